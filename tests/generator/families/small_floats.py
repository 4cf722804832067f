"""fp8, fp4 and their scales: conversions of every code, and matmuls in each scheme of scales.

Other families know nothing of these types, so only results of wider types are left for them to use.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from .. import scalars
from ..elements import BF16, F16, F32, F64, FLOATS, I4, I8
from ..linalg import element_of, generic, mapped, pointwise
from ..small_elements import E4M3, E8M0, SMALL_FLOATS, VALUES
from ..values import known, require, sum_of_products
from .contractions import contracted, einsum_of, epilogue, result_sizes, some_form
from .special import exactly


def convert(p, x, element):
    op = "extf" if element.bits > x.element.bits else "truncf"
    result = exactly(known(element, 0), x.data, signed_zeros=x.element is not E8M0)
    return p.emit(f"arith.{op} {x.typed} to {element}", result)


def widening(p):
    small, wide = p.choose.pick(SMALL_FLOATS), p.choose.pick(FLOATS)
    shape = p.choose.shape(p.choose.between(1, 3))
    source = p.fresh(shape, small, data=p.random.choice(small.table, shape))
    return mapped(p, [source], lambda x: convert(p, x[0], wide))


def narrowing(p):
    small, wide = p.choose.pick(SMALL_FLOATS), p.choose.pick(FLOATS)
    shape = p.choose.shape(p.choose.between(1, 3))
    nudge = 1 + p.random.randint(-1, 2, shape) * 2.0 ** (1 - wide.precision)
    data = p.sprinkled(p.random.choice(small.boundaries(), shape) * nudge, wide.extremes(), 0.05)
    source = p.fresh(shape, wide, data=wide.nearest(data))
    return mapped(p, [source], lambda x: convert(p, x[0], small))


def stored(p, shape, element, dynamic=None):
    """Small floats whose products add up exactly."""
    data = element.nearest(p.draw(shape, F32, coarse=True) * (6 if element.bits == 4 else 2))
    return p.fresh(shape, element, dynamic, data)


def powers_of_two(p, shape, element, dynamic=None):
    p.fits(shape)
    return p.fresh(shape, element, dynamic, 2.0 ** p.random.randint(-2, 2, shape))


def operand(p, part, size, kept, wide):
    """A factor in any of the ways that programs have to bring small floats to a matmul."""
    shape = [size[x] for x in part]
    kind = p.choose.pick(("stored", "stored", "scaled", "scaled", "quantised", "other"))
    if kind == "other":
        return p.fresh(shape, p.choose.pick((wide, wide, I8, I4)))
    small = p.choose.pick(VALUES)
    if kind == "quantised":
        source = p.fresh(shape, wide, data=p.draw(shape, wide, coarse=True) * 3)
        return mapped(p, [source], lambda x: replace(convert(p, x[0], small), final=False))
    values = stored(p, shape, small)
    if kind == "stored":
        return values
    loops = p.choose.subset(x for x in part if x in kept or p.choose.chance(0.2))
    scales = powers_of_two(p, [size[x] for x in loops], wide)

    def scaled(x):
        return scalars.arithmetic(p, "mul", scalars.cast(p, x[0], wide), x[1])

    return pointwise(p, [(values, part), (scales, loops)], scaled)


def matmul(p):
    parts, spell = some_form(p)
    size = {x: p.choose.size(3 if x == "b" else 160, 0.01) for x in sorted(set("".join(parts)))}
    if p.choose.chance(0.5):
        size["k"] = p.choose.pick((128, 32, 256, 384, 2048 if "b" not in size else 64))
    wide = p.choose.pick((F32, BF16, F16))
    ins = [operand(p, part, size, parts[2], wide) for part in parts[:2]]
    out = p.accumulator(p.choose.mostly([F32], (F64, wide)), result_sizes(ins, parts))
    count = np.prod([n for loop, n in size.items() if loop not in parts[2]])
    result = contracted(p, parts, ins, out, partial(sum_of_products, out, count=count), spell)
    return epilogue(p, result, parts[2]) if p.choose.chance(0.4) else result


def block_scaled_matmul(p):
    """K is two loops: `k` counts the blocks, and `l` runs within one."""
    size = {x: p.choose.size(160, empty=0) for x in "mn"}
    scale_type, block = p.choose.pick(((E8M0, 32), (E8M0, 32), (F32, 128), (E4M3, 16)))
    size["k"] = p.choose.pick((8, 4, 16, 1, 3, 12, 21) if block < 128 else (2, 3, 1, 6))
    size["l"] = p.choose.mostly([block], (64, 128, 16, 7))
    is_open = dict(zip("mnkl", (*p.open_sizes(3), False), strict=True))
    wide = p.choose.pick((F32, F32, BF16))

    def tensor(make, part, element):
        return make(p, [size[x] for x in part], element, [is_open[x] for x in part]), part

    values = [
        tensor(stored, p.choose.mostly([x + "kl"], ["kl" + x], 0.2), p.choose.pick(VALUES))
        for x in "mn"
    ]
    scales = [
        tensor(powers_of_two, p.choose.mostly([x + "k"], ["k" + x], 0.2), scale_type) for x in "mn"
    ]
    out = p.accumulator(
        F32, [(v, part.index(x)) for (v, part), x in zip(values, "mn", strict=True)]
    )
    arguments = [element_of(p, value) for value, _ in (*values, *scales, (out, "mn"))]

    def factor(side):
        x, scale = arguments[side], arguments[2 + side]
        if p.choose.chance(0.1):
            return scalars.cast(p, x, F32), known(F32, np.einsum(spec(side), x.data))
        data = np.einsum(spec(side, scales[side][1]), x.data, scale.data)
        if scale_type is not E8M0:
            x, scale = (scalars.cast(p, each, F32) for each in (x, scale))
            return p.emit(f"arith.mulf {x}, {scale.typed}", known(F32, 0)), known(F32, data)
        text = f"arith.scaling_extf {x}, {scale} : {x.type}, {scale.type} to {wide}"
        return scalars.cast(p, p.emit(text, known(wide, 0)), F32), known(F32, data)

    def spec(side, *more):
        return f"{','.join([values[side][1], *more])}->{'mn'[side]}kl"

    with p.region() as lines:
        (a, a_data), (b, b_data) = factor(0), factor(1)
        product = p.emit(f"arith.mulf {a}, {b.typed}", arguments[4])
        total = p.emit(f"arith.addf {arguments[4]}, {product.typed}", product)
    count = size["k"] * size["l"]
    require(count * size["m"] * size["n"] <= 150 * p.choose.room)
    result = sum_of_products(out, a_data, b_data, partial(einsum_of, "mkl,nkl->mn"), count)
    loops = p.choose.shuffled("mnkl")
    return generic(p, loops, values + scales, [(out, "mn")], arguments, lines, [total], [result])[0]


STEPS = [widening, narrowing, matmul, matmul, block_scaled_matmul]
