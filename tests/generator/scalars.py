"""The arith and math ops. Each takes scalars, a linalg body's scalars, or whole tensors."""

import math
from dataclasses import replace

import numpy as np

from .elements import ALL, I1, INDEX
from .program import names
from .values import Rejected, known, require, rounded

# A little above the worst bound in docs/reference/numerics.md, which has a test of its own.
FUNCTION_ULPS = 5


def one_by_one(function, dtype):
    """A function of Python numbers as one of arrays. It is called once for each distinct one."""

    def apply(array):
        distinct, where = np.unique(array, return_inverse=True)
        return np.array([*map(function, distinct.tolist())], dtype)[where].reshape(np.shape(array))

    return apply


# Name: the function, and a range in which it is smooth.
SMOOTH = {
    "exp": (np.exp, -30, 6),
    "tanh": (np.tanh, -1e4, 1e4),
    "erf": (one_by_one(math.erf, float), -1e4, 1e4),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1e-6, 1e9),
    "sqrt": (np.sqrt, 1e-6, 1e9),
    "log": (np.log, 1e-6, 1e9),
    "exp2": (np.exp2, -30, 8),
    "expm1": (np.expm1, -30, 6),
    "log2": (np.log2, 1e-6, 1e9),
    "log10": (np.log10, 1e-6, 1e9),
    "log1p": (np.log1p, -0.9, 1e9),
    "sin": (np.sin, -1e6, 1e6),
    "cos": (np.cos, -1e6, 1e6),
    "tan": (np.tan, -1.25, 1.25),
    "atan": (np.arctan, -1e4, 1e4),
    "sinh": (np.sinh, -6, 6),
    "cosh": (np.cosh, -6, 6),
    "asinh": (np.arcsinh, -1e4, 1e4),
    "cbrt": (np.cbrt, 1e-6, 1e9),
    "asin": (np.arcsin, -1, 1),
    "acos": (np.arccos, -1, 1),
    "atanh": (np.arctanh, -1 + 1e-3, 1 - 1e-3),
    "acosh": (np.arccosh, 1, 1e4),
    "erfc": (one_by_one(math.erfc, float), -1e4, 8),
}
ROUNDINGS = {
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "roundeven": np.rint,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
}
ORDERS = {
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
}
EXTREMES = {"maximumf": np.maximum, "minimumf": np.minimum, "maxnumf": np.fmax, "minnumf": np.fmin}
WRAPPING = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "maxsi": np.maximum,
    "minsi": np.minimum,
}
DIVIDING = {
    "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "remsi": np.fmod,
    "floordivsi": np.floor_divide,
    "ceildivsi": lambda a, b: a // b + (a % b != 0),
    "divui": np.floor_divide,
    "remui": np.remainder,
    "ceildivui": lambda a, b: a // b + (a % b != 0).astype(np.uint64),
}
SHIFTS = {"shli": np.left_shift, "shrsi": np.right_shift, "shrui": np.right_shift}
UNSIGNED = {"maxui": np.maximum, "minui": np.minimum}


def emit(p, op, operands, data, error=0.0, ulps=0):
    first = operands[0]
    value = rounded(first.element, data, error, ulps, first.dynamic)
    return p.emit(f"{op} {names(operands)} : {first.type}", value)


def binary(p, name, a, b):
    x, y = a.data, b.data
    ulps = 0
    if name in ("addf", "subf"):
        data, error = x + y if name == "addf" else x - y, a.error + b.error
    elif name == "mulf":
        data, error = x * y, a.error * (np.abs(y) + b.error) + b.error * np.abs(x)
    elif name == "divf":
        require(np.all(np.abs(y) > 2 * b.error + 1e-4))
        data, ulps = x / y, 1
        error = (a.error + np.abs(data) * b.error) / (np.abs(y) - b.error)
    elif name == "remf":
        require(a.exact and b.exact and np.all(y != 0))
        data, error = np.fmod(x, y), 0.0
    elif name in EXTREMES:
        data, error = EXTREMES[name](x, y), np.maximum(a.error, b.error)
    else:
        if name in DIVIDING:
            require(np.all((y != 0) & ((y != -1) | (x != -(2 ** (a.element.bits - 1))))))
        if name in SHIFTS:
            require(np.all((y >= 0) & (y < a.element.bits)))
        if name.endswith("ui"):
            x, y = a.element.unsigned(x), a.element.unsigned(y)
        data, error = (WRAPPING | DIVIDING | SHIFTS | UNSIGNED)[name](x, y), 0.0
    return emit(p, f"arith.{name}", [a, b], data, error, ulps)


def arithmetic(p, verb, a, b):
    """add, sub, mul, max or min, in the operands' type."""
    if verb in ("max", "min"):
        return binary(p, verb + ("imumf" if a.element.is_float else "si"), a, b)
    return binary(p, verb + ("f" if a.element.is_float else "i"), a, b)


def smooth(p, name, a):
    function, low, high = SMOOTH[name]
    require(np.all((a.data - a.error >= low) & (a.data + a.error <= high) & (a.error < 0.5)))
    data = function(a.data)
    # The factor covers an extremum between the two ends.
    error = 2 * np.maximum(*(np.abs(function(a.data + e) - data) for e in (a.error, -a.error)))
    return emit(p, f"math.{name}", [a], data, error, FUNCTION_ULPS)


def compare(p, order, a, b, unsigned=False):
    require(a.exact and b.exact)
    x, y = a.data, b.data
    if a.element.is_float:
        op = f"cmpf {'u' if unsigned else 'o'}{order}"
    else:
        op = f"cmpi {'' if order in ('eq', 'ne') else 'u' if unsigned else 's'}{order}"
        x, y = (a.element.unsigned(x), a.element.unsigned(y)) if unsigned else (x, y)
    return p.emit(f"arith.{op}, {a}, {b} : {a.type}", known(I1, ORDERS[order](x, y), 0, a.dynamic))


def select(p, condition, a, b):
    data, error = (
        np.where(condition.data, *pair) for pair in ((a.data, b.data), (a.error, b.error))
    )
    text = f"arith.select {condition}, {a}, {b} : {a.type}"
    return p.emit(text, known(a.element, data, error, a.dynamic))


def cast(p, a, element, unsigned=False):
    source, data = a.element, a.data
    if source is element:
        return a
    if INDEX in (source, element):
        require(not source.is_float and not element.is_float)
        op = "index_castui" if unsigned else "index_cast"
    elif source.is_float and element.is_float:
        require(source.bits != element.bits)
        if element.bits > source.bits:
            value = replace(a, element=element)
            return p.emit(f"arith.extf {a.typed} to {value.type}", value)
        op = "truncf"
    elif source.is_float:
        op, data = "fptosi", np.trunc(data)
        require(a.exact and np.all(np.abs(data) < 2 ** (element.bits - 1)))
    elif element.is_float:
        op = "uitofp" if unsigned else "sitofp"
    else:
        op = "trunci" if element.bits < source.bits else "extui" if unsigned else "extsi"
    if unsigned and not source.is_float:
        data = source.unsigned(data)
    value = rounded(
        element, data.astype(float) if element.is_float else data, a.error, 0, a.dynamic
    )
    return p.emit(f"arith.{op} {a.typed} to {value.type}", value)


def positive(p, a):
    """|a| + 1/2."""
    magnitude = emit(p, "math.absf", [a], np.abs(a.data), a.error)
    return binary(p, "addf", magnitude, p.constant(a.element, 0.5))


def float_op(p, a, b):
    kind = p.choose.pick(
        ("binary",) * 5 + ("smooth",) * 3 + ("sign", "divide", "round", "power", "fma")
    )
    if kind == "binary":
        return binary(p, p.choose.pick(("addf", "mulf", "subf") * 2 + tuple(EXTREMES)), a, b)
    if kind == "smooth":
        name = p.choose.pick(list(SMOOTH)[:6] + list(SMOOTH))
        return smooth(p, name, positive(p, a) if SMOOTH[name][1] > -0.95 else a)
    if kind == "sign":
        op, function = p.choose.pick((("arith.negf", np.negative), ("math.absf", np.abs)))
        return emit(p, op, [a], function(a.data), a.error)
    if kind == "divide":
        return binary(p, p.choose.pick(("divf", "divf", "remf")), a, positive(p, b))
    require(a.exact and b.exact)
    if kind == "round":
        name = p.choose.pick(ROUNDINGS)
        return emit(p, f"math.{name}", [a], ROUNDINGS[name](a.data))
    if kind == "fma":
        return emit(p, "math.fma", [a, b, a], a.data * b.data + a.data)
    base = positive(p, a)
    require(base.exact)
    return emit(p, "math.powf", [base, b], base.data**b.data, 0.0, FUNCTION_ULPS)


def integer_op(p, a, b):
    element = a.element
    kind = p.choose.pick(("wrapping",) * 4 + ("dividing", "dividing", "shift", "count"))
    if kind == "wrapping" or element is I1:
        return binary(p, p.choose.pick(WRAPPING | UNSIGNED), a, b)
    if kind == "shift":
        count = binary(p, "andi", b, p.constant(element, element.bits - 1))
        return binary(p, p.choose.pick(SHIFTS), a, count)
    if kind == "dividing":
        if p.choose.chance(0.4):
            b = binary(p, "andi", b, p.constant(element, min(element.bits - 1, 31)))
        if not b.data.all():
            b = binary(p, "ori", b, p.constant(element, 1))
        return binary(p, p.choose.pick(DIVIDING), a, b)
    counts = {
        "ctpop": int.bit_count,
        "absi": lambda n: min(n, 2**element.bits - n),
        "ctlz": lambda n: element.bits - n.bit_length(),
        "cttz": lambda n: (n & -n).bit_length() - 1 if n else element.bits,
    }
    require(element is not INDEX)
    name = p.choose.pick(counts)
    count = one_by_one(counts[name], np.uint64)
    return emit(p, f"math.{name}", [a], count(element.unsigned(a.data)))


def random_op(p, a, b):
    """Some function of two scalars of one type, in that type."""
    if p.choose.chance(0.12):
        return select(p, compare(p, p.choose.pick(ORDERS), a, b, p.choose.chance(0.3)), b, a)
    return float_op(p, a, b) if a.element.is_float else integer_op(p, a, b)


def expression(p, leaves, convert=0.2):
    """A chain of ops that uses each of the scalars, if it can."""
    result = leaves[0]
    for other in leaves[1:] + [None] * p.choose.between(len(leaves) == 1, 2):
        try:
            if other is None and p.choose.chance(convert):
                result = cast(p, result, p.choose.pick(ALL), p.choose.chance(0.3))
                continue
            if other is None:
                other = p.scalar(result.element) if p.choose.chance(0.7) else leaves[0]
            other = cast(p, other, result.element)
            result = random_op(p, result, other)
        except Rejected:
            continue
    return result
