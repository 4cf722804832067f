"""Python's arithmetic on sizes and other numbers that are known only when the program runs."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch

from tilewright._torch.builder import NUMBER_DTYPES, Builder, Unsupported
from tilewright._torch.dialect import FLOAT, INT, Value, tensor_type

# The rules on numbers.
_ON_NUMBERS: dict[Any, str] = {
    **{getattr(operator, name): name for name in ("add", "sub", "mul")},
    **{getattr(operator, name): f"{name}.int" for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    operator.truediv: "div",
    operator.neg: "neg.int",
    operator.mod: "remainder.int",
    operator.and_: "__and__.bool",
    operator.or_: "__or__.bool",
    torch.sym_not: "__not__",
    torch.sym_float: "Float.Scalar",
    torch.sym_int: "Int.Scalar",
    math.trunc: "Int.Scalar",
}
_FUNCTIONS = "sqrt log2 sin cos tan asin acos atan sinh cosh tanh"
# The rest, as the op on tensors of rank 0 that means the same.
_ON_TENSORS: dict[Any, str] = {
    operator.floordiv: "floor_divide",
    operator.pow: "pow.Tensor_Tensor",
    operator.abs: "abs",
    operator.lshift: "bitwise_left_shift.Tensor",
    operator.rshift: "bitwise_right_shift.Tensor",
    operator.xor: "bitwise_xor.Tensor",
    math.pow: "pow.Tensor_Tensor",
    math.floor: "floor",
    math.ceil: "ceil",
    round: "round",
    torch.sym_ite: "where.self",
    **{getattr(torch, f"_sym_{name}"): name for name in _FUNCTIONS.split()},
}


# Up to here, a power of ten times either part of a split f64 is exact.
_MOST_DIGITS = 10


def _round_to_digits(b: Builder, number: Value, digits: Any) -> Value:
    """Python rounds the number itself, so a tie is told from the exact product with 10^digits."""
    if not isinstance(digits, int) or abs(digits) > _MOST_DIGITS:
        raise Unsupported(f"it needs a constant number of digits, up to {_MOST_DIGITS}")
    real, power = tensor_type([], "float64"), 10.0 ** abs(digits)

    def op(name: str, *given: Any) -> Value:
        return b.op(name, given, real)

    x = op("scalar_tensor", number)
    scale, unscale = ("mul.Scalar", "div.Scalar")[:: 1 if digits >= 0 else -1]
    tie = op("add.Scalar", op("floor", op(scale, x, power)), 0.5)
    if digits >= 0:
        high = op("_to_copy", b.op("_to_copy", [x], tensor_type([], "float32")))
        excess = op(
            "add.Tensor",
            op("sub.Tensor", op("mul.Scalar", high, power), tie),
            op("sub.Tensor", x, high),
            power,
        )
    else:
        excess = op("sub.Tensor", x, tie, power)
    whole = op("round", op("add.Tensor", tie, op("sign", excess), 0.25))
    return b.op("item", [op(unscale, whole, power)], FLOAT)


def arithmetic(b: Builder, target: Any, arguments: Sequence[Any], type_: str) -> Value:
    if target is torch.sym_sum:
        total, *rest = arguments[0] if isinstance(arguments[0], list | tuple) else arguments
        for term in rest:
            total = b.op("add", [total, term], type_)
        return b.operand(total)
    # `round(x)` comes as `round(x, None)`.
    operands = [b.operand(given) for given in arguments if given is not None]
    if target is round and len(operands) > 1:
        return _round_to_digits(b, operands[0], arguments[1])
    if target is operator.pos:
        return operands[0]
    if target in (torch.sym_max, torch.sym_min):
        return b.op(f"prim.{target.__name__[4:]}.int", operands, type_)
    if target is operator.floordiv and type_ == INT:
        return b.op("floordiv.int", operands, type_)
    if target in _ON_NUMBERS:
        return b.op(_ON_NUMBERS[target], operands, type_)
    if target not in _ON_TENSORS:
        raise Unsupported
    common = FLOAT if FLOAT in (type_, *(number.type for number in operands)) else type_
    scalar = tensor_type([], NUMBER_DTYPES[common])
    tensors = [b.op("scalar_tensor", [number], scalar) for number in operands]
    return b.op("item", [b.op(_ON_TENSORS[target], tensors, scalar)], type_)
