"""Attention, as `tw.attention` and written out as two matmuls around a softmax."""

import numpy as np

from .. import scalars
from ..elements import BF16, F16, F32, F64, I1
from ..linalg import generic, pointwise
from ..program import names, types
from ..values import matmul_ulps, require, rounded, sum_of_products
from .contractions import einsum_of, epilogue, multiply_add
from .reductions import against, fold, softmax_along

ELEMENTS = (F32, F16, F16, BF16, F32, F16, F64)


def lengths(p):
    """Queries, keys, and the head sizes of the keys and of the values."""
    limits = p.choose.mostly([(160, 160)], ((17, 4097), (1025, 65), (300, 300)))
    queries, keys = (p.choose.pick((8, 0, 0, 0)) + p.choose.size(limit) for limit in limits)
    depth = p.choose.size(p.choose.mostly((33, 96, 129), (300, 513)))
    return queries, keys, depth, p.choose.size(160) if p.choose.chance(0.3) else depth


def whole(p):
    element = p.choose.pick(ELEMENTS)
    queries, keys, depth, width = lengths(p)
    heads = tuple(
        p.choose.mostly((1, 2, 3, 4), (6, 8, 17)) for _ in range(p.choose.pick((1, 2, 0)))
    )
    shared = tuple(p.choose.pick(d for d in (n, 2, 1) if n % d == 0) for n in heads)
    require(np.prod(heads) * queries * keys <= 4 * p.choose.room)
    # Heads are shared only by static sizes.
    dynamic = None if shared == heads else (False,) * len(heads) + p.open_sizes(2)
    q = p.shaped((*heads, queries, depth), element, dynamic)
    k, v = (p.shaped((*shared, keys, n), element, dynamic) for n in (depth, width))
    require(q.exact and k.exact)
    operands = [q, k, v]
    scale = p.choose.pick((None, 0.25, 1.0, -0.5))
    causal = p.choose.chance(0.4)

    def for_each_head(array):
        for axis, (own, fewer) in enumerate(zip(heads, shared, strict=True)):
            array = np.repeat(array, own // fewer, axis)
        return array

    factor = scale or max(depth, 1) ** -0.5
    transposed = for_each_head(k.data).swapaxes(-1, -2)
    scores, magnitude = q.data @ transposed * factor, np.abs(q.data) @ np.abs(transposed)
    if p.choose.chance(0.5):
        full = scores.shape[p.choose.below(scores.ndim) :]
        shape = [1 if p.choose.chance(0.3) else n for n in full]
        dynamic = [n > 1 and is_open for n, is_open in zip(shape, p.open_sizes(9), strict=False)]
        mask = p.fresh(shape, p.choose.pick((I1, element, F32)), dynamic)
        operands.append(mask)
        scores = scores + (np.where(mask.data, 0, -np.inf) if mask.element is I1 else mask.data)
    if causal:
        scores = np.where(np.tri(queries, keys, dtype=bool), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-1e300))
    weights /= np.maximum(weights.sum(-1, keepdims=True), 1)

    # The scores' errors count above and below the line. Weights are then rounded, and summed.
    wide = F64 if element is F64 else F32
    slack = (depth + 8) * wide.ulp(magnitude.max(initial=0) * abs(factor) + 1)
    require(slack < 0.25)
    relative = (
        np.expm1(2 * slack) + element.ulp(1) + (2 * matmul_ulps(keys, wide) + 20) * wide.ulp(1)
    )
    sizes = for_each_head(np.abs(v.data) + v.error)
    error = (weights * relative + element.ulp(0) * (weights < 2**-14)) @ sizes
    error += weights @ for_each_head(v.error)
    dynamic = (*q.dynamic[:-1], v.dynamic[-1])
    result = rounded(element, weights @ for_each_head(v.data), error, 1, dynamic)
    return p.emit(
        f"tw.attention {'causal ' * causal}{names(operands)}"
        + f" {{scale = {scale}}}" * (scale is not None)
        + f" : ({types(operands)}) -> {result.type}",
        result,
    )


def product(p, ins, loops, element):
    """`ins` are two (tensor, subscripts), and `loops` are the result's."""
    (a, left), (b, right) = ins
    sizes = [(a, left.index(x)) if x in left else (b, right.index(x)) for x in loops]
    out = p.filled(p.constant(element, 0), sizes)
    arguments, lines, total, cast = multiply_add(p, [a, b], out)
    [summed] = set(left) - set(loops)
    spec = f"{''.join(left)},{''.join(right)}->{''.join(loops)}"
    result = sum_of_products(
        out, *cast, lambda x, y: einsum_of(spec, x, y), a.shape[left.index(summed)]
    )
    return generic(p, [*loops, summed], ins, [(out, loops)], arguments, lines, [total], [result])[0]


def written_out(p):
    element = p.choose.pick(ELEMENTS)
    wide = F32 if element.bits == 16 and p.choose.chance(0.6) else element
    size = dict(zip("mjdn", lengths(p), strict=True)) | {x: p.choose.size(3, 0) for x in "bg"}
    require(size["j"] > 0)
    batch, group = "b" * p.choose.chance(0.7), "g" * p.choose.chance(0.3)

    def order(loops):
        return p.choose.shuffled(loops) if p.choose.chance(0.3) else list(loops)

    def operand(loops, kind=element):
        loops = order(loops)
        return p.shaped([size[x] for x in loops], kind), loops

    def converted(tensor, loops, to):
        if tensor.element is to:
            return tensor
        return pointwise(p, [(tensor, loops)], lambda x: scalars.cast(p, x[0], to))

    def score(x):
        name, number = p.choose.pick((("mulf", 0.125), ("divf", 8), ("mulf", -0.25)))
        scaled = scalars.binary(p, name, x[0], p.constant(wide, number))
        if p.choose.chance(0.15):
            scaled = scalars.smooth(p, "tanh", scaled)
        return scalars.binary(p, "addf", scaled, x[1]) if x[1:] else scaled

    loops, out = order(batch + group + "mj"), order(batch + group + "mn")
    scores = product(p, [operand(batch + group + "md"), operand(batch + "jd")], loops, wide)
    bias = [operand(p.choose.pick(("j", "mj", batch + "mj")), wide)] * p.choose.chance(0.4)
    scores = pointwise(p, [(scores, loops), *bias], score)
    axes, totals = (loops.index("j"),), None
    if p.choose.chance(0.7):
        weights = softmax_along(p, scores, axes[0])
    else:  # The division comes after the second matmul.
        top = fold(p, scores, axes, "maxnumf", start=-np.inf)
        weights = against(
            p, scores, axes, [top],
            lambda x, m: scalars.smooth(p, "exp", scalars.binary(p, "subf", x, m)),
        )  # fmt: skip
        totals = fold(p, weights, axes, "addf", start=0)
    if p.choose.chance(0.8):
        weights = converted(weights, loops, element)
    result = product(p, [(weights, loops), operand(batch + "jn")], out, wide)
    if totals:
        ins = [(result, out), (totals, [x for x in loops if x != "j"])]
        result = pointwise(p, ins, lambda x: scalars.binary(p, "divf", *x))
    result = converted(result, out, element)
    return epilogue(p, result, out) if p.choose.chance(0.3) else result


STEPS = [whole, written_out]
