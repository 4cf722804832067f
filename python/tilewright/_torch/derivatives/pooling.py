"""The gradients of pooling.

Each position of the input collects from the few windows that can hold it. Unlike a scatter, that is
an elementwise kernel, which fuses with its neighbours. For 3 taps and a stride of 2:

    padded position   0 1 2 3 4 5 6
    last window       0 0 1 1 2 2 3      position // stride
    the one before    - - 0 0 1 1 2      which reaches only the even positions
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from tilewright._torch.derivatives.table import derivative, laid_out_like, scattered, separable
from tilewright._torch.formulas.table import widened

# Beyond so many windows for a position, the terms are not written out.
_MOST_WINDOWS = 32


class _Axis(NamedTuple):
    """`reach` is a window's length, with its gaps."""

    reach: int
    stride: int
    padding: int

    @property
    def overlaps(self) -> int:
        return -(-self.reach // self.stride)

    def windows(self, pooled: Tensor, axis: int, back: int, size: int, fill: int = 0) -> Tensor:
        """For each of `size` positions, the window that lies `back` before its last one."""
        moved = functional.pad(pooled.transpose(axis, -1), (back, self.overlaps), value=fill)
        repeated = moved[..., None].expand(*moved.shape, self.stride).flatten(-2)
        return repeated.narrow(-1, self.padding, size).transpose(axis, -1)


def _axes(rank: int, window: Any, stride: Any, padding: Any, dilation: Any = (1,)) -> list[_Axis]:
    lists = window, stride or window, padding, dilation
    each = ([int(n[number % len(n)]) for n in lists] for number in range(rank))
    return [_Axis((taps - 1) * gap + 1, step, pad) for taps, step, pad, gap in each]


def _scattered_maxima(rank: int, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    """The last argument has the position of each maximum in its channel."""
    flat = widened(gradient).flatten(-rank)
    total = scattered(flat, rest[-1].flatten(-rank), math.prod(x.shape[-rank:]))
    return laid_out_like(total.reshape(x.shape), x)


def _max_pool(rank: int, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    axes, sizes, indices = _axes(rank, *rest[:4]), x.shape[-rank:], rest[-1]
    if math.prod(axis.overlaps for axis in axes) > _MOST_WINDOWS:
        return _scattered_maxima(rank, gradient, x, indices)
    positions = torch.arange(math.prod(sizes), device=x.device).view(sizes)

    def windows(pooled: Tensor, backs: Sequence[int], fill: int) -> Tensor:
        for number, (axis, back, size) in enumerate(zip(axes, backs, sizes, strict=True)):
            pooled = axis.windows(pooled, number - rank, back, size, fill)
        return pooled

    first, *others = (
        torch.where(
            windows(indices, backs, -1) == positions, windows(widened(gradient), backs, 0), 0
        )
        for backs in itertools.product(*(range(axis.overlaps) for axis in axes))
    )
    return laid_out_like(sum(others, first), x)


def _over_windows(shares: Tensor, start: Tensor, end: Tensor, longest: int, size: int) -> Tensor:
    positions = start[:, None] + torch.arange(longest, device=start.device)
    values = torch.where(positions < end[:, None], shares[..., None], 0)
    return scattered(values.flatten(-2), positions.clamp(max=size - 1).flatten(), size)


def _average_pool(
    rank: int,
    gradient: Tensor,
    x: Tensor,
    window: list[int],
    stride: list[int],
    padding: list[int],
    _ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None,
) -> Tensor:
    axes = _axes(rank, window, stride, padding)

    def along(part: Tensor, size: int, number: int) -> Tensor:
        axis = taps, step, pad = axes[number]
        first = torch.arange(part.shape[-1], device=part.device) * step - pad
        start, end = first.clamp(min=0), (first + taps).clamp(max=size)
        count = (first + taps).clamp(max=size + pad) - first if counts_padding else end - start
        shares = part if divisor else part / count
        if math.prod(each.overlaps for each in axes) > _MOST_WINDOWS:
            return _over_windows(shares, start, end, taps, size)
        tap = (torch.arange(size, device=part.device) + pad) % step
        last, *earlier = (
            torch.where(tap + back * step < taps, axis.windows(shares, -1, back, size), 0)
            for back in range(axis.overlaps)
        )
        return sum(earlier, last)

    return laid_out_like(separable(widened(gradient) / (divisor or 1), x.shape[-rank:], along), x)


def _adaptive_average_pool(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    def along(part: Tensor, size: int, _number: int) -> Tensor:
        count = part.shape[-1]
        scaled = torch.arange(count, device=part.device) * size
        start, end = scaled // count, (scaled + size + count - 1) // count
        return _over_windows(part / (end - start), start, end, size // count + 2, size)

    return laid_out_like(separable(gradient, x.shape[-rank:], along), x)


for _rank in (2, 3):
    derivative(f"avg_pool{_rank}d_backward")(partial(_average_pool, _rank))
    derivative(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_average_pool, _rank))
    derivative(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool, _rank))
    derivative(f"adaptive_max_pool{_rank}d_backward")(partial(_scattered_maxima, _rank))
