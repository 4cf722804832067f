"""Matmuls of packed integers, and the scaled matmuls that come down to `_scaled_mm_v2`.

The compiler fuses the unpacking into the matmul, so no weight is ever stored in a wider type.
"""

from __future__ import annotations

import platform
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from tilewright._torch.formulas.matmuls import grouped_matmul
from tilewright._torch.formulas.table import aten, formula

# The numbers of PyTorch's ScalingType and SwizzleType.
_ROWS, _BLOCKS_OF_16, _BLOCKS_OF_32, _BLOCKS_OF_128, _SQUARES_OF_128 = 1, 2, 3, 4, 5
_NO_SWIZZLE, _SWIZZLE_32_4_4 = 0, 1


def _is_rocm() -> bool:
    return torch.version.hip is not None


@formula(aten._weight_int8pack_mm.default)
def _int8_matmul(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return (torch.mm(x.float(), weight.to(x.dtype).float().t()) * scales).to(x.dtype)


def _nibbles(words: Tensor) -> Tensor:
    """In a new last dimension, the lowest first."""
    shifts = torch.arange(0, 8 * words.element_size(), 4, dtype=words.dtype, device=words.device)
    return (words.unsqueeze(-1) >> shifts) & 15


def _times_int4(x: Tensor, values: Tensor, group: int, scales_and_zeros: Tensor) -> Tensor:
    """`values` are [N, K], and `scales_and_zeros` are [K / group, N, 2]."""
    scales, zeros = scales_and_zeros.float().transpose(0, 1).unsqueeze(2).unbind(-1)
    weights = (values.unflatten(1, (-1, group)).float() - 8) * scales + zeros
    return torch.mm(x, weights.flatten(1).to(x.dtype).t())


def _columns_in_block() -> tuple[int, bool] | None:
    """How many columns PyTorch packs together on this CPU, and whether each of a block's first
    half shares its byte with one of the second half. Otherwise neighbours do."""
    if platform.machine() == "aarch64":
        return (16, False) if torch.backends.cpu.get_cpu_capability() == "DEFAULT" else None
    known = {"AVX512": (64, True), "AVX2": (32, True), "DEFAULT": (32, False)}
    return known.get(torch.backends.cpu.get_cpu_capability())


@formula(aten._weight_int4pack_mm_for_cpu.default)
def _int4_matmul_of_cpus(x: Tensor, packed: Tensor, group: int, scales_and_zeros: Tensor) -> Any:
    """Whatever its shape says, `packed` is blocks of [K, columns / 2] bytes. The last may be
    narrower."""
    layout = _columns_in_block()
    if layout is None or guard_or_false(packed.numel() == 0):
        return NotImplemented
    columns, k = packed.shape[0], x.shape[1]
    whole = columns - columns % layout[0]
    parts = []
    for first, end, (width, pairs_halves) in (
        (0, whole, layout),
        (whole, columns, (columns - whole, False)),
    ):
        if end > first:
            nibbles = _nibbles(packed[first:end].reshape(-1, k, width // 2))
            values = nibbles.permute((0, 3, 2, 1) if pairs_halves else (0, 2, 3, 1)).reshape(-1, k)
            parts.append(_times_int4(x, values, group, scales_and_zeros[:, first:end]))
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


@formula(aten._weight_int4pack_mm.default)
def _int4_matmul_of_gpus(x: Tensor, packed: Tensor, group: int, scales_and_zeros: Tensor) -> Any:
    """`packed` is [tile of N, tile of K, lane, word]. A word holds its lane's share of 32 of K for
    the vendor's matrix instruction: four pairs, the even element of each in the low half."""
    if packed.dim() != 4:
        return NotImplemented
    _, tiles, _, words = packed.shape
    if _is_rocm():
        # n, k tile, quarter, column, word, odd, upper sixteen, pair
        nibbles = _nibbles(packed.reshape(-1, tiles, 4, 16, words)).unflatten(-1, (2, 2, 2))
        values = nibbles.permute(0, 3, 1, 4, 6, 2, 7, 5)
    else:
        # n, k tile, column, pair, word, odd, eight
        nibbles = _nibbles(packed.reshape(-1, tiles, 8, 4, words)).unflatten(-1, (2, 4))
        values = nibbles.permute(0, 2, 1, 4, 6, 3, 5)
    return _times_int4(x, values.reshape(-1, x.shape[1]), group, scales_and_zeros)


@formula(aten._scaled_mm.default)
def _block_scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Any:
    """Names the scheme that the scales' types and shapes stand for, if that has blocks."""
    if scale_result is not None:
        return NotImplemented
    swizzle = _NO_SWIZZLE
    if scale_a.element_size() == 1:
        recipes = [_BLOCKS_OF_16 if scale_a.dtype == torch.float8_e4m3fn else _BLOCKS_OF_32] * 2
        swizzle = _NO_SWIZZLE if _is_rocm() else _SWIZZLE_32_4_4
    elif guard_or_false(scale_a.numel() == 1) and guard_or_false(scale_b.numel() == 1):
        return NotImplemented
    else:
        has_rows = scale_a.shape[0] == a.shape[0], scale_b.shape[1] == b.shape[1]
        if all(has_rows) and scale_a.shape[1] == 1:
            return NotImplemented
        recipes = [_BLOCKS_OF_128 if rows else _SQUARES_OF_128 for rows in has_rows]
        scale_a = scale_a if has_rows[0] else scale_a.t()
        scale_b = scale_b.t() if has_rows[1] else scale_b
    left, right = ([scale_a], recipes[:1], [swizzle]), ([scale_b], recipes[1:], [swizzle])
    return aten._scaled_mm_v2(a, b, *left, *right, bias, out_dtype, [], use_fast_accum)


@formula(aten._scaled_addmm.default)
def _scaled_addmm(
    x: Tensor, a: Tensor, b: Tensor, *scales: Any, beta: Any = 1, alpha: Any = 1, **_: Any
) -> Any:
    product = aten._scaled_mm_v2(a, b, *scales[:6], None, torch.float32) * alpha
    return (product if beta == 0 else product + x.float() * beta).to(x.dtype)


@formula(aten._scaled_grouped_mm.default)
def _scaled_grouped_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor,
    scale_b: Tensor,
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    scale_result: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    use_fast_accum: bool = False,
) -> Any:
    """With a scale for each row and column, and a matrix of `b` for each group."""
    is_rowwise = scale_a.dtype == torch.float32 and scale_b.dim() == 2 and a.dtype.itemsize == 1
    if not is_rowwise or b.dim() != 3 or bias is not None or scale_result is not None:
        return NotImplemented
    left, right = a.float() * scale_a.unsqueeze(-1), b.float() * scale_b.unsqueeze(1)
    if offs is not None and a.dim() != 2:
        return NotImplemented
    product = torch.bmm(left, right) if offs is None else grouped_matmul(left, right, offs)
    return product.to(out_dtype or torch.bfloat16)


@formula(aten._scaled_grouped_mm_v2.default)
def _scaled_grouped_matmul_by_recipe(
    a: Tensor,
    b: Tensor,
    scale_a: Sequence[Tensor],
    recipe_a: Sequence[int],
    _swizzle_a: Sequence[int],
    scale_b: Sequence[Tensor],
    recipe_b: Sequence[int],
    _swizzle_b: Sequence[int],
    offs: Tensor | None = None,
    bias: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
    contraction_dim: Sequence[int] = (),
    use_fast_accum: bool = False,
) -> Any:
    if [*recipe_a, *recipe_b] != [_ROWS, _ROWS] or contraction_dim:
        return NotImplemented
    return _scaled_grouped_matmul(a, b, scale_a[0], scale_b[0], offs, bias, None, out_dtype)
