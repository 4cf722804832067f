"""`interpolate`, where the rules do not reach, with the pixels that PyTorch's CPU kernels pick."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch._decomp.decompositions import upsample_compute_output_size
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import guard_or_false, statically_known_true

from tilewright._torch.formulas.table import FORMULAS, aten, formula, widened

Filter = Callable[[Tensor], Tensor]


def _triangle(distance: Tensor) -> Tensor:
    return (1 - distance.abs()).relu()


def cubic(distance: Tensor, a: float) -> Tensor:
    """Keys' filter, factored so that it is accurate near its zeros. A NaN stays one."""
    d = distance.abs()
    near, far = (d - 1) * (((a + 2) * d - 1) * d - 1), a * (d - 1) * (d - 2) ** 2
    return torch.where(d >= 2, 0, torch.where(d <= 1, near, far))


def _lanczos(distance: Tensor) -> Tensor:
    return torch.where(distance.abs() < 3, distance.sinc() * (distance / 3).sinc(), 0)


def _step(old: int, new: int, factor: float | None, aligns_corners: bool = False) -> Any:
    """The input's distance for one step of the output."""
    if aligns_corners:
        return (old - 1) / torch.sym_max(new - 1, 1) * torch.sym_min(new - 1, 1)
    return 1 / factor if factor else old / new


def _axes(x: Tensor, sizes: Sequence[int], factors: Sequence[Any]) -> list[tuple[int, int, Any]]:
    """Each resized axis with its new size and its factor, from the last."""
    return list(zip(range(2, x.dim()), sizes, (*factors, None, None, None), strict=False))[::-1]


def _number(value: Any, like: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
    """As a tensor, a dynamic size can be compared without fixing the graph to the outcome."""
    return torch.scalar_tensor(value, dtype=dtype, device=like.device)


def _has_channels_last(x: Tensor) -> bool:
    is_last = suggest_memory_format(x) != torch.contiguous_format
    return is_last and guard_or_false(x.shape[1] > 3)


def _nearest(is_exact: bool, x: Tensor, sizes: Sequence[int], *factors: float | None) -> Any:
    """PyTorch has a kernel for small or channels-last images and one for the rest, which round
    differently. The first also disregards a factor that keeps or doubles the size."""
    is_plain = x.dtype != torch.float64 and all(not f or f == int(f) for f in factors)
    if not is_exact and (is_plain or not _has_channels_last(x)):
        return NotImplemented
    is_small = _number(x.dim() == 4 and sum(sizes) <= 128, x, torch.bool) | _has_channels_last(x)
    places = []
    for axis, new, factor in _axes(x, sizes, factors):
        old, i = x.shape[axis], torch.arange(new, device=x.device, dtype=torch.float64)
        step = _number(_step(old, new, factor), x)
        small = ((i + 0.5 * is_exact) * step.float().double()).float()
        if is_exact:
            real = torch.float64 if x.dtype == torch.float64 else torch.float32
            large = ((i + 0.5) * step.to(real).double() - 0.5).to(real).clamp(min=0) + 0.5
            place = torch.where(is_small, small, large.float())
        else:
            ratio = _number(new, x) / old
            place = torch.where((ratio == 1) | (ratio == 2), i / ratio, small)
        places.append(place.long().clamp(max=old - 1).view(-1, *[1] * len(places)))
    picked = aten.index(x, [None, None, *reversed(places)])
    return picked.contiguous(memory_format=suggest_memory_format(x))


def _filtered(x: Tensor, axis: int, places: Tensor, weights: Tensor, is_used: Tensor) -> Tensor:
    """Sums taps along an axis. The other operands have a row for each tap."""
    shape = (*places.shape, *[1] * (x.dim() - 1 - axis))
    taken = aten.index(x, [*[None] * axis, places.clamp(0, x.shape[axis] - 1)])
    if x.dtype != torch.uint8:
        return (taken * weights.view(shape)).where(is_used.view(shape), 0).sum(axis)
    # Bytes are filtered in fixed point, with as many bits as let each weight fit an i16.
    powers = torch.arange(1, 23, device=x.device).double().exp2()
    bits = (weights.amax() * powers + 0.5 < 2**15).sum()
    whole = (weights * bits.double().exp2() + weights.sign() / 2).long()
    total = (taken * whole.view(shape)).sum(axis) + (1 << (bits - 1))
    return (total >> bits).clamp(0, 255).to(torch.uint8)


def _antialiased(
    filter_: Filter, radius: int, x: Tensor, sizes: Any, aligns_corners: bool, *factors: Any
) -> Tensor:
    """The filter is stretched where the image shrinks. An axis that keeps its size is copied."""
    y = widened(x)
    real = y.dtype if y.is_floating_point() else torch.float64
    for axis, new, factor in _axes(x, sizes, factors):
        old = x.shape[axis]
        if statically_known_true(old == new):
            continue
        given, keeps_size = _step(old, new, factor, aligns_corners), _number(old, x) == new
        step = _number(given, x, real).masked_fill(keeps_size, 1)
        stretch = step.clamp(min=1)
        i = torch.arange(new, device=x.device)
        centres = ((i.double() + 0.5) * step.double()).to(real)
        first = (centres - radius * stretch + 0.5).long().clamp(min=0)
        end = (centres + radius * stretch + 0.5).long().clamp(max=old)
        taps = 2 * math.ceil(radius * torch.sym_max(given, 1.0)) + 1
        places = first + torch.arange(taps, device=x.device)[:, None]
        is_used = torch.where(keeps_size, places == i, places < end)
        weights = filter_((places - centres + 0.5) * (1 / stretch)).where(is_used, 0)
        total = weights.sum(0)
        y = _filtered(y, axis, places, weights / total.where(total != 0, 1), is_used)
    return y.to(x.dtype, memory_format=suggest_memory_format(x), copy=True)


def _bytes(
    filter_: Filter, radius: int, x: Tensor, sizes: Any, aligns_corners: bool, *factors: Any
) -> Tensor:
    """Without antialiasing. A tap outside the image gives its weight to the border's pixel."""
    y = x
    for axis, new, factor in _axes(x, sizes, factors):
        old, i = x.shape[axis], torch.arange(new, device=x.device, dtype=torch.float64)
        step = _step(old, new, factor, aligns_corners)
        centres = i * step if aligns_corners else (i + 0.5) * step - 0.5
        centres = torch.where(
            _number(old, x) == new, i, centres.clamp(min=0 if radius == 1 else -1)
        )
        taps = torch.arange(2 * radius, device=x.device)[:, None]
        own = centres.floor().clamp(max=old - 1) + (taps + 1 - radius)
        places = own[0].clamp(min=0) + taps
        shares = filter_(own - centres.clamp(max=old)).where(
            own.clamp(0, old - 1) == places[:, None], 0
        )
        y = _filtered(y, axis, places.long(), shares.sum(1), places < old)
    return y.contiguous(memory_format=suggest_memory_format(x))


@formula(aten.upsample_bilinear2d.default)
def _bilinear(x: Tensor, *rest: Any) -> Any:
    return _bytes(_triangle, 1, x, *rest) if x.dtype == torch.uint8 else NotImplemented


@formula(aten.upsample_bicubic2d.default)
def _bicubic(x: Tensor, *rest: Any) -> Any:
    if x.dtype == torch.uint8:
        return _bytes(partial(cubic, a=-0.75), 2, x, *rest)
    return decomposition_table[aten.upsample_bicubic2d.default](x, *rest)


FORMULAS |= {
    getattr(aten, f"{name}{count}d").default: partial(_nearest, "exact" in name)
    for name in ("upsample_nearest", "_upsample_nearest_exact")
    for count in (1, 2, 3)
}
FORMULAS |= {
    getattr(aten, f"_upsample_{name}2d_aa").default: partial(_antialiased, filter_, radius)
    for name, filter_, radius in (
        ("bilinear", _triangle, 1),
        ("bicubic", partial(cubic, a=-0.5), 2),
        ("lanczos", _lanczos, 3),
    )
    if hasattr(aten, f"_upsample_{name}2d_aa")
}


def with_sizes(op: Any, x: Tensor, sizes: Any, *rest: Any) -> Any:
    """The overload `vec`, which takes sizes or factors, as `op`, which takes both."""
    *flags, factors = rest
    return op(x, upsample_compute_output_size(x.shape, sizes, factors), *flags, *(factors or ()))


RESIZING = [
    *(getattr(aten, f"upsample_nearest{count}d") for count in (1, 2, 3)),
    *(getattr(aten, f"_upsample_nearest_exact{count}d") for count in (1, 2, 3)),
    *(aten.upsample_linear1d, aten.upsample_bilinear2d, aten.upsample_trilinear3d),
    aten.upsample_bicubic2d,
]
FORMULAS |= {ops.vec: partial(with_sizes, ops.default) for ops in RESIZING}
