"""Reductions: plain, with an index, order-dependent, and those inside softmax and norms."""

import numpy as np

from .. import scalars
from ..elements import F16, F32, F64, FLOATS, I1, I32, I64, INTEGERS, NUMBERS
from ..linalg import LETTERS, element_of, generic, loop_index, operands, pointwise, spread
from ..program import block, parameters, sizes_of
from ..values import known, pairwise_sum, require, rounded, sum_over, sum_ulps

RANKS = (2, 1, 2, 3, 3, 4)
FOLDS = scalars.EXTREMES | scalars.WRAPPING | {"mulf": np.multiply}


def identity(name, element):
    if name.startswith(("max", "min")):
        top = np.inf if element.is_float else 2 ** (element.bits - 1) - 1
        return top if name.startswith("min") else -top - (not element.is_float)
    return {"muli": 1, "mulf": 1, "andi": -1}.get(name, 0)


def fold(p, source, axes, name, prologue=None, start=None):
    """Reduces with the arith op `name`, after an optional function of each element."""
    loops = LETTERS[: source.rank]
    kept = [axis for axis in range(source.rank) if axis not in axes]
    x = element_of(p, source)
    with p.region() as lines:
        term = prologue(x) if prologue else x
    element = term.element
    name = name or ("addf" if element.is_float else "addi")
    sizes = sizes_of(source, kept)
    if start is None:
        out = p.accumulator(element, sizes, identity(name, element))
    else:
        out = p.filled(p.constant(element, start), sizes)
    terms = term.moved(lambda array: np.broadcast_to(array, source.shape))
    if name == "addf":
        result = sum_over(out, terms, axes)
    else:
        partial = FOLDS[name].reduce(terms.data, axes, initial=identity(name, element))
        error = np.maximum(terms.error.max(axes, initial=0), out.error)
        result = known(element, FOLDS[name](out.data, partial), error, out.dynamic)
    so_far = element_of(p, out)
    pair = (term, so_far) if p.choose.chance(0.5) else (so_far, term)
    combined = p.named(so_far)
    lines.append(f"{combined} = arith.{name} {pair[0]}, {pair[1]} : {element}")
    alike = out.dynamic == tuple(source.dynamic[axis] for axis in kept)
    if prologue is None and p.choose.chance(0.4) and alike:
        body = block([*lines, f"linalg.yield {combined.typed}"])
        text = f"linalg.reduce {operands([source], [out])} dimensions = {list(axes)}"
        return p.emit(f"{text} ({parameters([x, so_far])}) {body}", result)
    order = p.choose.shuffled(loops) if p.choose.chance(0.3) else loops
    outs = [(out, [loops[axis] for axis in kept])]
    return generic(p, order, [(source, loops)], outs, [x, so_far], lines, [combined], [result])[0]


def some_axes(p, rank):
    return tuple(p.choose.subset(range(rank), 0.4)) or (rank - 1,)


def some_fold(p, element):
    floats = ("addf", "addf", "addf", *scalars.EXTREMES)
    integers = ("addi", "addi", "maxsi", "minsi", "muli", "andi", "ori", "xori")
    return p.choose.pick(floats if element.is_float else integers)


def plain(p):
    source = p.tensor((*NUMBERS, I1), RANKS)
    return fold(p, source, some_axes(p, source.rank), some_fold(p, source.element))


def of_identity(p):
    """Every term is the identity, as in a sum of zeros, so that the compiler may drop them all."""
    element, shape = p.choose.pick((*NUMBERS, I1)), p.choose.shape(p.choose.pick(RANKS))
    name = some_fold(p, element)
    source = p.uniform(shape, element, p.open_sizes(len(shape)), identity(name, element))
    return fold(p, source, some_axes(p, source.rank), name)


def product(p):
    """Of signs and a few powers of two, so that no order of the factors rounds or overflows."""
    element, shape = p.choose.pick(FLOATS), p.choose.shape(p.choose.pick(RANKS))
    data = p.random.choice((1.0, -1.0), shape)
    if data.size:
        data.flat[p.random.randint(data.size, size=8)] *= p.random.choice((2, 0.5), 8)
    source = p.fresh(shape, element, data=data)
    return fold(p, source, some_axes(p, source.rank), "mulf", start=1)


def sum_of_function(p):
    source = p.tensor(NUMBERS, RANKS)
    return fold(p, source, some_axes(p, source.rank), None, lambda x: scalars.expression(p, [x]))


def with_index(p):
    """argmax and argmin. Ties go to the first or the last, as the comparison says."""
    source = p.tensor(NUMBERS, RANKS, exact=True)
    axis = source.rank - 1 - p.choose.below(source.rank)
    order, index_type = p.choose.pick(("gt", "lt", "ge", "le")), p.choose.pick((I32, I64))
    require(source.shape[axis] > 0)
    kept = [other for other in range(source.rank) if other != axis]
    start = identity("max" if order[0] == "g" else "min", source.element)
    best = p.filled(p.constant(source.element, start), sizes_of(source, kept))
    place = p.filled(p.constant(index_type, 0), sizes_of(source, kept))
    x = element_of(p, source)
    carried = [element_of(p, out.moved(lambda a: np.expand_dims(a, axis))) for out in (best, place)]
    with p.region() as lines:
        index = scalars.cast(p, loop_index(p, axis, source.shape), index_type)
        better = scalars.compare(p, order, x, carried[0])
        yielded = [
            scalars.select(p, better, *pair) for pair in zip((x, index), carried, strict=True)
        ]
    find = np.argmax if order[0] == "g" else np.argmin
    found = find(source.data, axis)
    if order[1] == "e":
        found = source.shape[axis] - 1 - find(np.flip(source.data, axis), axis)
    extreme = source.data.max(axis) if order[0] == "g" else source.data.min(axis)
    results = [
        known(o.element, data, 0, o.dynamic) for o, data in ((best, extreme), (place, found))
    ]
    loops = LETTERS[: source.rank]
    outs = [(out, [loops[other] for other in kept]) for out in (best, place)]
    return generic(p, loops, [(source, loops)], outs, [x, *carried], lines, yielded, results)


def in_order(p):
    """A body that is not associative, so the elements must be taken in the loops' order."""
    source = p.tensor(INTEGERS, RANKS)
    axes = some_axes(p, source.rank)
    kept = [axis for axis in range(source.rank) if axis not in axes]
    out = p.accumulator(source.element, sizes_of(source, kept))
    x, so_far = element_of(p, source.moved(lambda a: np.zeros((), a.dtype))), element_of(p, out)
    factor = p.choose.pick((3, -1, 31))
    with p.region() as lines:
        if factor == -1:
            yielded = scalars.binary(p, "subi", x, so_far)
        else:
            scaled = scalars.binary(p, "muli", so_far, p.constant(source.element, factor))
            yielded = scalars.binary(p, "addi", scaled, x)
    count = int(np.prod([source.shape[axis] for axis in axes]))
    terms = source.data.transpose([*kept, *axes]).reshape(*out.shape, count)
    powers = np.cumprod([1, *[factor] * count])
    data = out.data * powers[-1] + terms @ powers[:-1][::-1]
    loops = LETTERS[: source.rank]
    outs, result = [(out, [loops[axis] for axis in kept])], known(out.element, data, 0, out.dynamic)
    return generic(p, loops, [(source, loops)], outs, [x, so_far], lines, [yielded], [result])


def against(p, source, axes, statistics, body):
    """A pointwise op of `source` and of what was reduced from it."""
    loops = LETTERS[: source.rank]
    kept = [loop for axis, loop in enumerate(loops) if axis not in axes]
    return pointwise(
        p, [(source, loops), *((value, kept) for value in statistics)], lambda x: body(*x)
    )


def softmax(p):
    source = p.tensor(FLOATS, RANKS)
    return softmax_along(p, source, source.rank - 1 - p.choose.below(source.rank))


def softmax_along(p, source, axis):
    element = source.element
    require(source.shape[axis] > 0)
    if p.choose.chance(0.5):
        top = fold(p, source, (axis,), "maximumf", start=-np.inf)
        powers = against(
            p, source, (axis,), [top],
            lambda x, m: scalars.smooth(p, "exp", scalars.binary(p, "subf", x, m)),
        )  # fmt: skip
        total = fold(p, powers, (axis,), "addf", start=0)
        return against(p, powers, (axis,), [total], lambda x, s: scalars.binary(p, "divf", x, s))
    shifted = source.data - source.data.max(axis, keepdims=True)
    data = np.exp(shifted) / np.expand_dims(pairwise_sum(np.exp(shifted), (axis,)), axis)
    # The exponents' errors count above and below the line, and so do the roundings after them.
    slack = (2 * source.error + element.ulp(np.abs(shifted))).max(axis, keepdims=True)
    require(np.all(slack < 0.25))
    count = source.shape[axis]
    summing = (sum_ulps(count) + 20) * (F64 if element is F64 else F32).ulp(1)
    summing += count * element.ulp(0)
    error = data * (np.expm1(2 * slack) + 3 * element.ulp(1) + summing) + element.ulp(0)
    out = p.empty(element, sizes_of(source))
    text = f"linalg.softmax dimension({axis}) {operands([source], [out])} -> {out.type}"
    return p.emit(text, rounded(element, data, error, 1, out.dynamic))


def norm(p):
    """Layer norm, or without the mean RMS norm, over the last axes."""
    source = p.tensor(FLOATS, RANKS)
    element = source.element
    axes = tuple(range(source.rank - 1 - p.choose.below(min(source.rank, 2)), source.rank))
    count = float(element.nearest(max(1, np.prod([source.shape[axis] for axis in axes]))))
    require(count < 2**15 or element is not F16)

    def mean(total):
        return scalars.binary(p, "divf", total, p.constant(element, count))

    def scaled(x, squares):
        variance = scalars.binary(p, "addf", mean(squares), p.constant(element, 2**-6))
        return scalars.binary(p, "mulf", x, scalars.smooth(p, "rsqrt", variance))

    if p.choose.chance(0.6):
        total = fold(p, source, axes, "addf", start=0)
        source = against(
            p, source, axes, [total], lambda x, s: scalars.binary(p, "subf", x, mean(s))
        )
    squares = fold(p, source, axes, "addf", lambda x: scalars.binary(p, "mulf", x, x), start=0)
    result = against(p, source, axes, [squares], scaled)
    if p.choose.chance(0.5):
        loops = LETTERS[: source.rank]
        ins = [(result, loops), (p.shaped(source.shape[-1:], element), loops[-1])]
        result = pointwise(p, ins, lambda x: scalars.binary(p, "mulf", *x))
    return result


def two_sums(p):
    """A sum and a sum of squares in one op, into transposed results."""
    source = p.tensor(NUMBERS, RANKS)
    axes, loops = some_axes(p, source.rank), LETTERS[: source.rank]
    kept = p.choose.shuffled(axis for axis in range(source.rank) if axis not in axes)
    part = [loops[axis] for axis in kept]
    outs = [p.accumulator(source.element, sizes_of(source, kept)) for _ in range(2)]
    x = element_of(p, spread(source, loops, "".join(part + [loops[axis] for axis in axes])))
    carried = [element_of(p, out) for out in outs]
    with p.region() as lines:
        terms = [x, scalars.arithmetic(p, "mul", x, x)]
        add = "addf" if source.element.is_float else "addi"
        yielded = [
            p.emit(f"arith.{add} {so_far}, {term.typed}", so_far)
            for so_far, term in zip(carried, terms, strict=True)
        ]
    last = tuple(range(len(kept), source.rank))
    results = [sum_over(out, term, last) for out, term in zip(outs, terms, strict=True)]
    outs = [(out, part) for out in outs]
    return generic(p, loops, [(source, loops)], outs, [x, *carried], lines, yielded, results)


STEPS = [
    *[plain] * 4,
    of_identity,
    product,
    sum_of_function,
    with_index,
    in_order,
    softmax,
    softmax,
    norm,
    norm,
    two_sums,
]
