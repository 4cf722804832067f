"""Numbers that compilers and hardware treat apart: signed zeros, inline constants, denormals, NaN,
infinities and the ends of each range. Each step is one op, so its result is known to the bit."""

from dataclasses import replace
from fractions import Fraction

import numpy as np

from .. import scalars
from ..choices import LARGE_ROOM
from ..elements import BF16, F16, F32, F64, FLOATS, I1, I8, I16, I32, I64, INDEX
from ..linalg import loop_index, mapped, operands
from ..values import known, require
from .contractions import contracted, result_sizes, some_form


def signed_extreme(function, sign):
    """maximumf or minimumf, for which -0 is less than 0."""
    return lambda x, y: np.where(x == y, np.where(np.signbit(x) == sign, x, y), function(x, y))


BINARY = {
    "arith.addf": np.add,
    "arith.mulf": np.multiply,
    "arith.subf": np.subtract,
    "arith.divf": np.divide,
    "arith.maximumf": signed_extreme(np.maximum, False),
    "arith.minimumf": signed_extreme(np.minimum, True),
    "arith.maxnumf": np.fmax,
    "arith.minnumf": np.fmin,
    "arith.remf": np.fmod,
}
UNARY = {
    "arith.negf": np.negative,
    "math.absf": np.abs,
    "math.sqrt": np.sqrt,
    "math.floor": np.floor,
    "math.ceil": np.ceil,
    "math.trunc": np.trunc,
    "math.roundeven": np.rint,
}


def exactly(like, data, signed_zeros=False):
    """The numbers, rounded once to the type of `like`."""
    value = known(like.element, like.element.nearest(data), 0, like.dynamic)
    return replace(value, final=True, signed_zeros=signed_zeros)


def odd_tensor(p, shape, element):
    data = p.sprinkled(p.draw(shape, element), element.special() + element.extremes(), 0.7)
    return p.fresh(shape, element, data=data)


def one_op(p):
    """Its second operand is a tensor, or a constant that invites a fold such as x + 0 or x * 0."""
    element, shape = p.choose.pick(FLOATS), p.choose.shape(p.choose.between(1, 2), 600)
    ins = [odd_tensor(p, shape, element) for _ in range(p.choose.between(1, 2))]
    # f16 and bf16 ops round to f32 first.
    wide = F64 if element is F64 else F32

    def body(x):
        kind = p.choose.pick(("binary", "binary", "binary", "unary", "compare", "convert"))
        if kind == "unary":
            op = p.choose.pick(UNARY)
            result = exactly(x[0], wide.nearest(UNARY[op](x[0].data)), signed_zeros=True)
            return p.emit(f"{op} {x[0].typed}", result)
        if kind == "convert":
            to = p.choose.pick(e for e in FLOATS if e.bits != element.bits)
            op = "extf" if to.bits > element.bits else "truncf"
            result = exactly(known(to, 0), x[0].data, signed_zeros=True)
            return p.emit(f"arith.{op} {x[0].typed} to {to}", result)
        number = p.choose.mostly(element.special(), element.extremes(), 0.3)
        a, b = p.choose.shuffled(x if x[1:] else [x[0], p.scalar(element, number)])
        if kind == "compare":
            order, unordered = p.choose.pick(scalars.ORDERS), p.choose.chance(0.5)
            either_nan = np.isnan(a.data) | np.isnan(b.data)
            data = np.where(either_nan, unordered, scalars.ORDERS[order](a.data, b.data))
            return p.emit(f"arith.cmpf {'ou'[unordered]}{order}, {a}, {b.typed}", known(I1, data))
        op = p.choose.pick(BINARY)
        result = exactly(a, wide.nearest(BINARY[op](a.data, b.data)), "numf" not in op)
        return p.emit(f"{op} {a}, {b.typed}", result)

    return mapped(p, ins, body)


def integer_to_float(p):
    """It rounds once, even from 64 bits."""
    source, to = p.choose.pick((I32, I64, I16, I8)), p.choose.pick(FLOATS)
    tensor = odd_tensor(p, p.choose.shape(p.choose.between(1, 2), 600), source)
    unsigned = p.choose.chance(0.5)

    def nearest(n):
        spare = max(abs(n).bit_length() - to.precision, 0)
        return float(round(Fraction(n, 2**spare)) * 2**spare)

    def body(x):
        data = scalars.one_by_one(nearest, float)(
            source.unsigned(x[0].data) if unsigned else x[0].data
        )
        text = f"arith.{'su'[unsigned]}itofp {x[0].typed} to {to}"
        return p.emit(text, exactly(known(to, 0), data, signed_zeros=True))

    return mapped(p, [tensor], body)


def by_position(p):
    """Each lane of a short row gets a constant of its own, which makes a constant vector."""
    element = p.choose.pick((F32, F32, F32, F32, F16, BF16, F64, I32, I16, I8, I64))
    width = p.choose.pick((4, 2, 4, 8, 2, 3, 16))
    rows = p.choose.size(1025, empty=0)
    if p.choose.chance(0.2):  # A GPU's threads take vectors only once there is work for them all.
        p.choose.room, rows = LARGE_ROOM, 800_000 // width
    data = p.draw((rows, width), element, coarse=True)
    source = p.fresh(data.shape, element, (p.choose.chance(0.5), False), data)
    verb = p.choose.pick(("mul", "add", "mul", "sub", "max"))

    def with_constants(x):
        lane = loop_index(p, 1, source.shape)
        chosen = p.constant(element, p.choose.mostly([0], element.special(), 0.5))
        for _ in range(p.choose.between(1, min(width - 1, 4))):
            here = scalars.compare(p, "eq", lane, p.constant(INDEX, p.choose.below(width)))
            number = p.constant(element, p.choose.pick(element.special()))
            chosen = scalars.select(p, here, number, chosen)
        return scalars.arithmetic(p, verb, x, chosen)

    return mapped(
        p, [source], lambda x: [with_constants(*x) for _ in range(p.choose.between(1, 3))]
    )


def denormals(p, shape, element, scale=1):
    """Up to 8 times the smallest float, or 8 times a number at which the denormals end."""
    unit = element.smallest * p.choose.pick((1, 8, 2 ** (element.precision - 3)))
    return p.fresh(shape, element, data=8 * p.draw(shape, element, coarse=True) * unit * scale)


def denormal_matmul(p):
    """One factor is denormal, wholly or in places. Every product and every sum is exact."""
    element, result = p.choose.pick(
        [*[(F16, F32)] * 3, (F16, F16), (BF16, F32), (BF16, BF16), (F32, F32), (F64, F64)]
    )
    parts, spell = some_form(p)
    size = {x: p.choose.size(3 if x == "b" else 160, empty=0) for x in sorted(set("".join(parts)))}
    small, other = p.choose.shuffled(parts[:2])
    # Along this loop some of the small factor is larger. Along K the other factor makes up for it.
    loop = p.choose.pick(small)
    raised = 2.0 ** (12 * p.choose.chance(0.4) * p.random.randint(2, size=size[loop]))

    def along(part, numbers):
        return numbers.reshape([-1 if x == loop else 1 for x in part])

    tiny = denormals(p, [size[x] for x in small], element, along(small, raised))
    shape = [size[x] for x in other]
    data = p.draw(shape, element, coarse=True) * p.choose.pick((8, 2.0 ** (element.top - 5)))
    if loop not in parts[2]:
        data = data / along(other, raised)
    ins = [tiny, p.fresh(shape, element, data=data)][:: 1 if small is parts[0] else -1]
    out = p.filled(p.constant(result, 0), result_sizes(ins, parts))

    def expect(_a, _b, contract):
        require(np.all(contract(*(np.abs(x.data) for x in ins)) < 2**15))
        return exactly(out, contract(*(x.data for x in ins)))

    return contracted(p, parts, ins, out, expect, spell)


def not_finite(p):
    """NaN and infinity propagate, through sums, maxima and products with zero."""
    element = p.choose.pick(FLOATS)
    rows, depth, columns = (p.choose.size(p.choose.pick((65, 257)), empty=0) for _ in range(3))
    data = p.draw((rows, depth), element, coarse=True)
    for special in (np.nan, np.inf, -np.inf):
        data[p.random.randint(rows), p.random.randint(depth)] = special
    a = p.argument(known(element, data, 0, p.open_sizes(2)))
    if p.choose.chance(0.5):
        name, start = p.choose.pick((("maximumf", -np.inf), ("minimumf", np.inf), ("addf", 0)))
        axis = 1 - p.choose.below(2)
        out = p.filled(p.constant(element, start), [(a, 1 - axis)])
        text = f"linalg.reduce {{ arith.{name} }} {operands([a], [out])} dimensions = [{axis}]"
        expected = scalars.EXTREMES.get(name, np.add).reduce(data, axis)
    else:
        shape = (depth, columns)
        if p.choose.chance(0.2):
            b = p.uniform(shape, element, p.open_sizes(2), p.choose.below(2))
        else:
            b = p.fresh(shape, element, data=p.draw(shape, element, coarse=True))
        out = p.filled(p.constant(max(F32, element, key=lambda e: e.bits), 0), [(a, 0), (b, 1)])
        text = f"linalg.matmul {operands([a, b], [out])} -> {out.type}"
        expected = np.einsum("mk,kn->mn", data, b.data)
    return p.emit(text, exactly(out, expected))


STEPS = [*[one_op] * 4, *[by_position, denormal_matmul, not_finite] * 2, integer_to_float]
