"""Imports an ONNX file."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy
import onnx
from google.protobuf.message import DecodeError
from onnx import inliner, numpy_helper, version_converter

from tilewright._importers import onnx_lowering
from tilewright._importers.onnx_graph import Graph
from tilewright._importers.onnx_nodes import (
    MOST_INLINE,
    Tensor,
    nodes_in,
    unsupported_element,
    used_by,
)
from tilewright._importers.onnx_rewrites import OLD, REWRITES
from tilewright._importers.onnx_sizes import Array, Size, new_size
from tilewright._importers.program import (
    IMPORTED_MARK,
    UNBOUNDED,
    Entry,
    Program,
    Refusal,
    Request,
    distinct,
    first_line,
)
from tilewright._importers.weights import Weight

# The rewrites, and most of torch-mlir's lowerings, know ops as they have been since this opset.
_OLDEST_OPSET = 18
# What some converters call every open size.
_NO_NAMES = ("", "?", "-1", "None")


def convert(request: Request) -> Program:
    model = onnx.ModelProto()
    try:
        model.ParseFromString(request.content)
    except DecodeError:
        raise Refusal("the ONNX file is cut short or corrupt") from None
    if not model.graph.output or not model.opset_import:
        raise Refusal("the ONNX file is cut short, or has no graph with outputs")
    for graph in (model.graph, *model.functions):
        for node in nodes_in(graph):
            label = node.name or next(iter(node.output), "")
            node.domain = "" if node.domain == "ai.onnx" else node.domain
            op = f"{node.domain or 'onnx'}.{node.op_type}"
            node.name = f'{op}\n{request.name}: node "{label}"'
    return convert_model(model, request)


def convert_model(model: Any, request: Request, function: str = "main") -> Program:
    """Each node's name must be its `origin`."""
    if model.graph.sparse_initializer:
        raise Refusal("sparse initializers are not supported")
    for tensor in _attribute_tensors(model.graph):
        tensor.CopyFrom(numpy_helper.from_array(_read(tensor, request), tensor.name))
    arrays = {x.name: _read(x, request) for x in model.graph.initializer}
    declared = [x for x in model.graph.input if x.name not in arrays]
    model = _upgraded(model, arrays)

    g = Graph(model, REWRITES)
    scope = {name: g.constant(array) for name, array in arrays.items()}
    for value in declared:
        scope[value.name] = g.declare(_input_type(value))
    outputs = g.run(model.graph, scope, f"a node that the opset converter made\n{request.name}")

    inputs = [scope[x.name] for x in declared]
    graph = g.proto(inputs, outputs)
    used = dict.fromkeys([*(x for node in graph.node for x in used_by(node)), *outputs])
    constants = {x: g.constants[x] for x in used if x in g.constants}
    large = [x for x, array in constants.items() if array.size > MOST_INLINE]
    graph.initializer.extend(
        numpy_helper.from_array(array, x) for x, array in constants.items() if x not in large
    )
    graph.input.extend(g.proto(large, []).input)
    lowered = onnx_lowering.lower(graph, g.opsets, request.name, f"{function}.graph")

    original = {new: old for old, new in scope.items()}
    keys = distinct(original.get(x, f"{function}.constant") for x in large)
    entry = Entry(request.name, request.scope)
    types = iter(lowered.argument_types)
    operands = [entry.argument(x.name, next(types)) for x in declared]
    symbols: dict[Size, str] = {}
    for value, operand in zip(declared, operands, strict=True):
        shape = g.shape(scope[value.name])
        own = {x: symbols.setdefault(x, f"s{len(symbols)}") for x in shape if isinstance(x, Size)}
        if own:
            ranges = dict.fromkeys(own.values(), (0, UNBOUNDED))
            entry.bind(value.name, operand, [own.get(x, str(x)) for x in shape], ranges)
    for key, type_ in zip(keys, types, strict=True):
        operands.append(entry.load(entry.declare(entry.parameter(key), type_), type_))
    results = entry.op(f"func.call @{lowered.symbol}", operands, lowered.result_types)
    names = distinct(x.name for x in model.graph.output)
    main = entry.text(zip(names, results, strict=True), name=function)
    weights = {key: _weight(constants[x]) for key, x in zip(keys, large, strict=True)}
    return Program(
        IMPORTED_MARK + lowered.text.replace("module {\n", "module {\n" + main, 1), weights
    )


def _attribute_tensors(graph: Any) -> Iterator[Any]:
    for attribute in (x for node in nodes_in(graph) for x in node.attribute):
        yield from [attribute.t] if attribute.HasField("t") else attribute.g.initializer


def _read(tensor: Any, request: Request) -> Array:
    try:
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            tensor = _with_external_data(tensor, Path(request.name).parent)
        return numpy.asarray(numpy_helper.to_array(tensor))
    except (ValueError, TypeError, KeyError, onnx.checker.ValidationError) as error:
        raise Refusal(f'the tensor "{tensor.name}" is corrupt: {first_line(error)}') from None


def _with_external_data(tensor: Any, folder: Path) -> Any:
    """ONNX's own reader refuses symbolic links, of which Hugging Face's cache is made."""
    fields = {x.key: x.value for x in tensor.external_data}
    name = PurePath(fields["location"])
    if name.is_absolute() or ".." in name.parts:
        raise Refusal(f'the tensor "{tensor.name}" lies outside the model\'s folder, in {name}')
    try:
        with (folder / name).open("rb") as file:
            file.seek(int(fields.get("offset", 0)))
            size = math.prod(tensor.dims) * Tensor(tensor.data_type, ()).dtype.itemsize
            data = file.read(min(int(fields.get("length", size)), (folder / name).stat().st_size))
    except OSError as error:
        raise Refusal(f"cannot read the weights in {folder / name}: {error.strerror}") from None
    return onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data)


def _upgraded(model: Any, arrays: Mapping[str, Array]) -> Any:
    """The model in a recent opset. It loses its initializers, which are the `arrays`."""
    graph = model.graph
    stated = {x.name for x in graph.input}
    graph.input.extend(
        onnx.helper.make_tensor_value_info(x.name, x.data_type, x.dims)
        for x in graph.initializer
        if x.name not in stated
    )
    del graph.initializer[:]
    for opset in model.opset_import:
        opset.domain = "" if opset.domain == "ai.onnx" else opset.domain
    version = next((x.version for x in model.opset_import if not x.domain), _OLDEST_OPSET)
    if version > onnx.defs.onnx_opset_version():
        raise Refusal(f"the model's opset, {version}, is newer than the installed onnx package")
    if version >= _OLDEST_OPSET:
        return model
    graph.initializer.extend(
        numpy_helper.from_array(x, name) for name, x in arrays.items() if x.size <= MOST_INLINE
    )
    try:
        return _converted(
            inliner.inline_local_functions(model) if model.functions else model, version
        )
    except (
        RuntimeError,
        ValueError,
        version_converter.ConvertError,
        onnx.shape_inference.InferenceError,
    ) as error:
        cause = first_line(error).rpartition("failed: ")[2]
        raise Refusal(
            f"the model cannot be brought from opset {version} up to date: {cause}"
        ) from None


def _converted(model: Any, version: int) -> Any:
    # The converter would flatten each one's input, and so hide attention from the compiler.
    if version < 13:
        model.opset_import.add(domain=OLD, version=1)
        for node in nodes_in(model.graph):
            node.domain = (
                OLD if node.op_type in ("Hardmax", "LogSoftmax", "Softmax") else node.domain
            )
    model = version_converter.convert_version(model, _OLDEST_OPSET)
    # It gives a Resize the new defaults, which sample other places.
    old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    for node in nodes_in(model.graph):
        if version < 11 and node.op_type == "Resize":
            node.attribute.extend(
                onnx.helper.make_attribute(*x)
                for x in old.items()
                if x[0] not in {y.name for y in node.attribute}
            )
    return model


def _input_type(value: Any) -> Tensor:
    symbols = {x.dim_param: Size((x.dim_param,)) for x in value.type.tensor_type.shape.dim}
    type_ = Tensor.stated(value.type, {x: y for x, y in symbols.items() if x not in _NO_NAMES})
    if not type_ or type_.shape is None:
        raise Refusal(f'the input "{value.name}" is not a tensor of known rank')
    if problem := unsupported_element(type_.element):
        raise Refusal(f'the input "{value.name}" {problem}')
    return Tensor(type_.element, tuple(new_size() if x is None else x for x in type_.shape))


def _weight(array: Array) -> Weight:
    data = numpy.ascontiguousarray(array).reshape(-1).view(numpy.uint8)
    return Weight(array.dtype.name, array.shape, data)
