"""The StableHLO ops that upstream's lowering leaves.

Control flow becomes `scf`. Sorts and scatters become `iree_linalg_ext` ops, whose regions take
scalars where StableHLO's take tensors of rank 0.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo

from tilewright._importers import upstream
from tilewright._importers.upstream import create

# Returns the op's new results, or None to leave it.
Rule = Callable[[Any], Sequence[Any] | None]
# arith.cmpi's eq, sgt, ult and ugt.
_EQUAL, _GREATER, _BELOW, _ABOVE = 0, 4, 6, 8


def apply(module: Any, rules: Mapping[str, Rule]) -> None:
    for op in upstream.ops_in(module):
        name = op.name
        if name == "stablehlo.custom_call":
            name = op.attributes["call_target_name"].value
        elif name == "stablehlo.composite":
            name = op.attributes["name"].value
        if name in rules:
            with ir.InsertionPoint(op), op.location:
                results = rules[name](op)
            if results is not None:
                upstream.replace(op, results)


def _integer(value: int, bits: int = 64) -> Any:
    return ir.IntegerAttr.get(ir.IntegerType.get_signless(bits), value)


def _index(value: int) -> Any:
    type_ = ir.IndexType.get()
    return create("arith.constant", [], [type_], value=ir.IntegerAttr.get(type_, value)).result


def _tensor(shape: Sequence[int], element: Any) -> Any:
    return ir.RankedTensorType.get(list(shape), element)


def _cast(value: Any, type_: Any) -> Any:
    if value.type == type_:
        return value
    return create("builtin.unrealized_conversion_cast", [value], [type_]).result


def _signless(value: Any) -> Any:
    element = value.type.element_type
    if isinstance(element, ir.IntegerType):
        element = ir.IntegerType.get_signless(element.width)
    return _cast(value, _tensor(value.type.shape, element))


def _scalar(tensor: Any) -> Any:
    tensor = _signless(tensor)
    return create("tensor.extract", [tensor], [tensor.type.element_type]).result


def _dim(tensor: Any, axis: int) -> Any:
    return create("tensor.dim", [tensor, _index(axis)], [ir.IndexType.get()]).result


def _empty(model: Any, shape: Sequence[int], element: Any) -> Any:
    """Its dynamic sizes are those of `model`."""
    dynamic = [_dim(model, i) for i, x in enumerate(shape) if ir.ShapedType.is_dynamic_size(x)]
    return create("tensor.empty", dynamic, [_tensor(shape, element)]).result


def _with_regions(name: str, op: Any, operands: Sequence[Any], **attributes: Any) -> Any:
    """An op that takes over the results' types and the regions of `op`, which end in scf.yield."""
    made = ir.Operation.create(
        name, list(op.results.types), list(operands), attributes, regions=len(op.regions)
    )
    # scf.index_switch has its default first.
    shift = name == "scf.index_switch"
    for i, region in enumerate(op.regions):
        block = region.blocks[0]
        block.append_to(made.regions[(i + shift) % len(op.regions)])
        end = block.operations[len(block.operations) - 1]
        with ir.InsertionPoint(end):
            if name == "scf.while" and i == 0:
                create("scf.condition", [_scalar(end.operands[0]), *block.arguments])
            else:
                create("scf.yield", end.operands)
        end.erase()
    return made.results


def _case(op: Any) -> Any:
    index = create("arith.index_cast", [_scalar(op.operands[0])], [ir.IndexType.get()]).result
    cases = ir.DenseI64ArrayAttr.get(list(range(len(op.regions) - 1)))
    return _with_regions("scf.index_switch", op, [index], cases=cases)


def _ext(name: str, ins: Sequence[Any], outs: Sequence[Any], **attributes: Any) -> Any:
    attributes |= {"input_count": _integer(len(ins)), "output_count": _integer(len(outs))}
    types = [x.type for x in outs]
    return ir.Operation.create(
        f"iree_linalg_ext.{name}", types, [*ins, *outs], attributes, regions=1
    )


def _adopt(made: Any, source: Any, elements: Sequence[Any], order: Sequence[int]) -> None:
    """Gives `made` the ops of the block `source`, whose argument i is its own `order[i]`."""
    block = made.regions[0].blocks.append(*elements)
    *ops, end = source.operations
    with ir.InsertionPoint(block):
        for old, position in zip(source.arguments, order, strict=True):
            new = block.arguments[position]
            wrapped = create("tensor.from_elements", [new], [_tensor([], new.type)]).result
            old.replace_all_uses_with(_cast(wrapped, old.type))
        last = create("iree_linalg_ext.yield")
    for op in ops:
        op.move_before(last)
    with ir.InsertionPoint(last):
        create("iree_linalg_ext.yield", [_scalar(end.operands[0])])
    last.erase()
    end.erase()
    _unwrap(block)


def _as_results(op: Any, made: Any) -> list[Any]:
    return [_cast(x, type_) for x, type_ in zip(made.results, op.results.types, strict=True)]


def _sort(op: Any) -> Any:
    operands = [_signless(x) for x in op.operands]
    axis = op.attributes["dimension"].value if "dimension" in op.attributes else -1
    made = _ext("sort", [], operands, dimension=_integer(axis % operands[0].type.rank))
    elements = [x.type.element_type for x in operands for _ in "ab"]
    _adopt(made, op.regions[0].blocks[0], elements, range(len(elements)))
    return _as_results(op, made)


def _keep_top_k(op: Any) -> Any:
    """As the custom call for it, which upstream does not turn into a whole sort."""
    target = ir.StringAttr.get("mhlo.topk")
    return create(
        "stablehlo.custom_call", op.operands, op.results.types, call_target_name=target
    ).results


def _top_k(op: Any) -> Any:
    source, shape = op.operands[0], op.results[0].type.shape
    if ir.ShapedType.is_dynamic_size(shape[-1]):
        raise upstream.refusal_at(op.location, "needs a k that is static")
    values = _signless(source)
    element = values.type.element_type
    outs = [_empty(values, shape, x) for x in (element, op.results[1].type.element_type)]
    made = _ext("topk_v2", [values], outs, dimension=_integer(len(shape) - 1))
    block = made.regions[0].blocks.append(element, element)
    with ir.InsertionPoint(block):
        is_float = isinstance(element, ir.FloatType)
        keys = map(_in_total_order, block.arguments) if is_float else block.arguments
        is_signed = is_float or (element.width > 1 and not source.type.element_type.is_unsigned)
        create("iree_linalg_ext.yield", [_compare(_GREATER if is_signed else _ABOVE, *keys)])
    return _as_results(op, made)


def _in_total_order(number: Any) -> Any:
    """An integer that compares as IEEE 754's total order has the float."""
    type_ = ir.IntegerType.get_signless(number.type.width)
    zero, magnitude = (
        create("arith.constant", [], [type_], value=_integer(value, type_.width)).result
        for value in (0, 2 ** (type_.width - 1) - 1)
    )
    bits = create("arith.bitcast", [number], [type_]).result
    turned = create("arith.xori", [bits, magnitude], [type_]).result
    return create("arith.select", [_compare(_GREATER, zero, bits), turned, bits], [type_]).result


def _generate(model: Any, shape: Sequence[int], element: Any, body: Callable[[Any], Any]) -> Any:
    """`body` gives the element at a position. Dynamic sizes are those of `model`."""
    dynamic = [_dim(model, i) for i, x in enumerate(shape) if ir.ShapedType.is_dynamic_size(x)]
    made = ir.Operation.create("tensor.generate", [_tensor(shape, element)], dynamic, regions=1)
    block = made.regions[0].blocks.append(*[ir.IndexType.get()] * len(shape))
    with ir.InsertionPoint(block):
        create("tensor.yield", [body(list(block.arguments))])
    return made.result


def _compare(predicate: int, a: Any, b: Any) -> Any:
    truth = ir.IntegerType.get_signless(1)
    return create("arith.cmpi", [a, b], [truth], predicate=_integer(predicate)).result


def _scatter(op: Any) -> Any:
    """Each update gets its coordinates, and is masked if they are out of range. The last dimensions
    stay whole as slices, where the updates have them as the operand does."""
    if len(op.results) != 1:
        raise upstream.refusal_at(op.location, "is supported only with one input")
    numbers = _stablehlo.ScatterDimensionNumbers(op.attributes["scatter_dimension_numbers"])
    is_unsigned = op.operands[1].type.element_type.is_unsigned
    operand, indices, updates = map(_signless, op.operands)
    if operand.type.rank == 0:
        raise upstream.refusal_at(op.location, "needs an input of rank 1 or more")
    absent = [*numbers.inserted_window_dims, *numbers.input_batching_dims]
    axes = [axis for axis in range(operand.type.rank) if axis not in absent]
    windows = dict(zip(axes, numbers.update_window_dims, strict=True))
    indexed = list(numbers.scattered_dims_to_operand_dims)
    batched = dict(
        zip(numbers.input_batching_dims, numbers.scatter_indices_batching_dims, strict=True)
    )
    depth, lead = operand.type.rank, updates.type.rank
    while (
        depth > 1
        and depth - 1 not in indexed
        and windows.get(depth - 1) == lead - 1
        and operand.type.shape[depth - 1] == updates.type.shape[lead - 1] >= 0
    ):
        depth, lead = depth - 1, lead - 1
    index, vector = ir.IndexType.get(), numbers.index_vector_dim

    def coordinate(at: Sequence[Any], axis: int) -> Any:
        picked = [x for i, x in enumerate(at[:lead]) if i not in numbers.update_window_dims]
        if axis in batched:
            return picked[batched[axis] - (batched[axis] > vector)]
        offset = at[windows[axis]] if axis in windows else _index(0)
        if axis not in indexed:
            return offset
        if vector < indices.type.rank:
            picked.insert(vector, _index(indexed.index(axis)))
        start = create("tensor.extract", [indices, *picked], [indices.type.element_type]).result
        start = create(
            "arith.index_castui" if is_unsigned else "arith.index_cast", [start], [index]
        )
        return create("arith.addi", [start.result, offset], [index]).result

    def listed(at: Sequence[Any]) -> Any:
        value = coordinate(at, 0)
        for axis in range(1, depth):
            is_asked = _compare(_EQUAL, at[-1], _index(axis))
            value = create("arith.select", [is_asked, coordinate(at, axis), value], [index]).result
        return value

    sizes = [_dim(operand, axis) for axis in range(depth)]

    def is_inside(at: Sequence[Any]) -> Any:
        first, *rest = (_compare(_BELOW, coordinate(at, i), x) for i, x in enumerate(sizes))
        for other in rest:
            first = create("arith.andi", [first, other], [first.type]).result
        return first

    shape = updates.type.shape[:lead]
    coordinates = _generate(updates, [*shape, depth], index, listed)
    mask = _generate(updates, shape, ir.IntegerType.get_signless(1), is_inside)
    made = _ext(
        "scatter",
        [updates, coordinates, mask],
        [operand],
        dimension_map=ir.ArrayAttr.get([_integer(axis) for axis in range(depth)]),
        unique_indices=ir.BoolAttr.get(
            "unique_indices" in op.attributes and op.attributes["unique_indices"].value
        ),
    )
    _adopt(made, op.regions[0].blocks[0], [operand.type.element_type] * 2, [1, 0])
    return _as_results(op, made)


def _batch_norm(op: Any) -> Any:
    x, scale, offset, mean, variance = op.operands
    if not x.type.has_static_shape:
        raise upstream.refusal_at(op.location, "needs static sizes")
    along = ir.DenseI64ArrayAttr.get([op.attributes["feature_index"].value])

    def compute(name: str, *operands: Any) -> Any:
        return create(f"stablehlo.{name}", operands, [operands[0].type]).result

    def spread(vector: Any) -> Any:
        return create(
            "stablehlo.broadcast_in_dim", [vector], [x.type], broadcast_dimensions=along
        ).result

    small = ir.FloatAttr.get(x.type.element_type, op.attributes["epsilon"].value)
    epsilon = create(
        "stablehlo.constant",
        [],
        [variance.type],
        value=ir.DenseElementsAttr.get_splat(variance.type, small),
    )
    factor = compute("divide", scale, compute("sqrt", compute("add", variance, epsilon.result)))
    centred = compute("subtract", x, spread(mean))
    return [compute("add", compute("multiply", centred, spread(factor)), spread(offset))]


def _assertion(op: Any) -> Any:
    if op.operands[0].type.rank:
        raise upstream.refusal_at(op.location, "needs a condition of rank 0")
    message = op.attributes.get("error_message")
    text = message.value if message else "a shape assertion failed"
    create("cf.assert", [_scalar(op.operands[0])], msg=ir.StringAttr.get(text))
    return []


def _dynamic_broadcast(op: Any) -> None:
    """A dynamic size does not broadcast, here as everywhere in the compiler."""
    if not {"known_expanding_dimensions", "known_nonexpanding_dimensions"} & set(op.attributes):
        source = op.operands[0].type
        dynamic = [i for i in range(source.rank) if source.is_dynamic_dim(i)]
        op.attributes["known_nonexpanding_dimensions"] = ir.DenseI64ArrayAttr.get(dynamic)


def _dimension_size(op: Any) -> Any:
    size = _dim(op.operands[0], op.attributes["dimension"].value)
    narrow = create("arith.index_cast", [size], [op.result.type.element_type]).result
    return create("tensor.from_elements", [narrow], [op.result.type]).results


def _elementwise(name: str) -> Rule:
    """For an op that the compiler has whole, and upstream would approximate."""
    return lambda op: create(name, op.operands, op.results.types).results


def _passed_on(op: Any) -> Any:
    return list(op.operands)


# Before CHLO is lowered. The names include those of custom calls and composites.
FIRST: dict[str, Rule] = {
    "Sharding": _passed_on,
    "chlo.erf": _elementwise("math.erf"),
    "chlo.top_k": _keep_top_k,
    "mhlo.erf": _elementwise("math.erf"),
    "shape_assertion": _assertion,
}
SECOND: dict[str, Rule] = {
    "stablehlo.batch_norm_inference": _batch_norm,
    "stablehlo.case": _case,
    "stablehlo.dynamic_broadcast_in_dim": _dynamic_broadcast,
    "stablehlo.dynamic_reshape": lambda op: (
        create(
            "tensor.reshape", [op.operands[0], _signless(op.operands[1])], op.results.types
        ).results
    ),
    "stablehlo.get_dimension_size": _dimension_size,
    "stablehlo.if": lambda op: _with_regions("scf.if", op, [_scalar(op.operands[0])]),
    "stablehlo.optimization_barrier": _passed_on,
    "stablehlo.while": lambda op: _with_regions("scf.while", op, op.operands),
}
# Once upstream has lowered the ops in their regions, and has no more passes to run.
LAST: dict[str, Rule] = {
    "mhlo.topk": _top_k,
    "stablehlo.scatter": _scatter,
    "stablehlo.sort": _sort,
}


def _unwrap(block: Any) -> None:
    """Computes on scalars what the block computes on tensors of rank 0."""
    scalars: dict[Any, Any] = {}
    wrappers = []

    def scalar_of(tensor: Any) -> Any:
        return scalars[tensor] if tensor in scalars else _scalar(tensor)

    for op in [each.operation for each in block.operations]:
        with ir.InsertionPoint(op), op.location:
            if op.name == "tensor.extract" and op.operands[0] in scalars:
                op.result.replace_all_uses_with(scalars[op.operands[0]])
            elif not any(isinstance(x, ir.RankedTensorType) for x in op.results.types):
                continue
            elif any(x.rank for x in op.results.types):
                raise upstream.refusal_at(op.location, "must compute scalars in this region")
            elif op.name == "tensor.from_elements":
                scalars[op.result] = op.operands[0]
            elif op.name == "builtin.unrealized_conversion_cast":
                scalars[op.result] = scalar_of(op.operands[0])
            elif op.name == "linalg.generic":
                body = op.regions[0].blocks[0]
                for argument, operand in zip(body.arguments, op.operands, strict=True):
                    if any(True for _ in argument.uses):
                        argument.replace_all_uses_with(scalar_of(operand))
                *inner, end = body.operations
                for each in inner:
                    each.move_before(op)
                scalars.update(zip(op.results, end.operands, strict=True))
            elif op.name != "tensor.empty":
                raise upstream.refusal_at(op.location, "is not supported in this region")
        wrappers.append(op)
    for op in reversed(wrappers):
        op.erase()
