"""Copies, and ops that compute each element from the same element of their operands."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from tilewright._torch.formulas.table import FORMULAS, aten, formula, prims, widened
from tilewright._torch.layouts import inverse, memory_order

FORMULAS |= {
    aten._add_relu.Tensor: lambda a, b, alpha=1: torch.add(a, b, alpha=alpha).relu(),
    aten._efficientzerotensor.default: torch.zeros,
    aten._is_all_true.default: torch.all,
    aten._is_any_true.default: torch.any,
    aten._neg_view.default: torch.neg,
    aten._reshape_copy.default: lambda x, sizes: x.reshape(sizes).clone(),
    aten.__lshift__.Tensor: torch.bitwise_left_shift,
    aten.__rshift__.Tensor: torch.bitwise_right_shift,
    aten.detach_copy.default: torch.clone,
    aten.empty_permuted.default: lambda sizes, order, **options: torch.empty(
        [sizes[axis] for axis in order], **options
    ).permute(inverse(order)),
    aten.frac.default: lambda x: x - x.trunc(),
    aten.select_copy.int: lambda *arguments: aten.select(*arguments).clone(),
    aten.slice_copy.Tensor: lambda *arguments: aten.slice(*arguments).clone(),
    aten.split_copy.Tensor: lambda *arguments: [x.clone() for x in aten.split(*arguments)],
    prims.cbrt.default: lambda x: x.abs().pow(1 / 3).copysign(x),
    prims.fmax.default: lambda a, b: torch.where((a > b) | (b != b), a, b),
    prims.fmin.default: lambda a, b: torch.where((a < b) | (b != b), a, b),
}


@formula(prims.copy_strided.default)
def _copy_with_strides(x: Tensor, strides: Sequence[int]) -> Any:
    order = memory_order(x.new_empty_strided(x.shape, strides))
    if order is None:
        return NotImplemented
    return x.permute(order).clone(memory_format=torch.contiguous_format).permute(inverse(order))


def _linspace(op: Any, start: Any, end: Any, steps: int, **options: Any) -> Any:
    """For integers, PyTorch cuts the ends to whole numbers first."""
    dtype = options.get("dtype")
    if dtype is not None and not dtype.is_floating_point and not dtype.is_complex:
        start, end = (
            x.to(dtype) if isinstance(x, Tensor) else torch.sym_int(x) for x in (start, end)
        )
    return decomposition_table[op](start, end, steps, **options)


FORMULAS |= {
    op: partial(_linspace, op)
    for op in (
        aten.linspace.Tensor_Tensor,
        aten.linspace.Tensor_Scalar,
        aten.linspace.Scalar_Tensor,
    )
}


@formula(aten.angle.default)
def _angle(x: Tensor) -> Any:
    if x.is_complex():
        return NotImplemented
    if not x.is_floating_point():
        return (x < 0) * math.pi
    return torch.where(x != x, x, x.signbit().to(x.dtype) * math.pi)


@formula(prims.hypot.default)
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    long, short = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    length = torch.where(short == 0, long, long * (1 + (short / long) ** 2).sqrt())
    return torch.where(a.isinf() | b.isinf(), math.inf, length)


@formula(aten.round.decimals)
def _round(x: Tensor, *, decimals: int) -> Tensor:
    if decimals == 0:
        return x.round()
    wide, power = widened(x), 10.0 ** abs(decimals)
    rounded = (wide * power).round() / power if decimals > 0 else (wide / power).round() * power
    return rounded.to(x.dtype)


@formula(aten.ldexp.Tensor)
def _ldexp(x: Tensor, exponent: Tensor) -> Any:
    """The power of two may be out of range where the result is not, so it comes in three parts."""
    if exponent.is_floating_point() or not x.is_floating_point():
        return x * torch.pow(2.0, exponent)
    wide = widened(x)
    most = 3 * (math.frexp(torch.finfo(wide.dtype).max)[1] - 3)
    whole = exponent.int().to(wide.dtype).clamp(-most, most)
    third = (whole / 3).trunc()
    return (wide * third.exp2() * third.exp2() * (whole - 2 * third).exp2()).to(x.dtype)


def _in_default_type(op: Any, position: int, *operands: Any, **options: Any) -> Any:
    """Integers meet a Python float in the default type, which the rules take to be f32."""
    x, number, dtype = operands[position], operands[1 - position], torch.get_default_dtype()
    is_mixed = isinstance(number, float | torch.SymFloat) and not x.is_floating_point()
    if not is_mixed or x.is_complex() or dtype == torch.float32:
        return NotImplemented
    return op(*operands[:position], x.to(dtype), *operands[position + 1 :], **options)


FORMULAS |= {
    op.Scalar: partial(_in_default_type, op.Scalar, int(op is aten.bucketize))
    for op in (
        aten.eq,
        aten.ne,
        aten.lt,
        aten.le,
        aten.gt,
        aten.ge,
        aten.searchsorted,
        aten.bucketize,
    )
}


@formula(
    *(
        aten.floor_divide.default,
        aten.floor_divide.Scalar,
        aten.div.Tensor_mode,
        aten.div.Scalar_mode,
    ),
    *(aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor),
    *(aten.fmod.Tensor, aten.fmod.Scalar),
)
def _check_divisor(a: Any, b: Any, *, rounding_mode: str | None = "floor") -> Any:
    """An integer division by zero is an error in eager on the CPU. On a GPU it is none."""
    tensors = [x for x in (a, b) if isinstance(x, Tensor)]
    is_whole = not any(
        x.is_floating_point() or x.is_complex()
        if isinstance(x, Tensor)
        else isinstance(x, float | torch.SymFloat)
        for x in (a, b)
    )
    is_checked = all(x.is_cpu and not guard_or_false(x.numel() == 0) for x in tensors)
    if not (tensors and rounding_mode and is_whole and is_checked):
        return NotImplemented
    if isinstance(b, torch.SymInt) and not statically_known_true(b != 0):
        b = torch.scalar_tensor(b, dtype=torch.int64, device="cpu")
    if isinstance(b, Tensor):
        aten._assert_async.msg((b != 0).all(), "an integer is divided by zero")
    return NotImplemented


@formula(aten.isin.Scalar_Tensor)
def _is_among(number: Any, x: Tensor, *, assume_unique: bool = False, invert: bool = False) -> Any:
    return (x != number).all() if invert else (x == number).any()
