"""`grid_sample`, in two and three dimensions."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from tilewright._torch.formulas.resizing import cubic
from tilewright._torch.formulas.table import aten, formula, widened

# PyTorch's numbers for the modes of interpolation, and for those of padding.
_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


def _padded(place: Tensor, size: int, padding: int, aligned: bool, for_nan: int) -> Tensor:
    """Brings a position inside, unless what lies outside is zero."""
    if padding == _ZEROS:
        return place
    start, span = (0.0, size - 1) if aligned else (-0.5, size)
    if padding == _REFLECTION and guard_or_false(span == 0):
        return torch.zeros_like(place)
    if padding == _REFLECTION:
        rest = (place - start).abs() % (2 * span)
        place = torch.minimum(rest, 2 * span - rest) + start
    return place.clamp(0, size - 1).masked_fill(place.isnan(), for_nan)


def _taps(
    place: Tensor, mode: int, pad: Callable[[Tensor], Tensor]
) -> list[tuple[Tensor, Tensor | int]]:
    """The positions along one axis that a sample takes, and their weights."""
    if mode == _CUBIC:
        low = place.floor()
        return [(pad(low + i), cubic(place - low - i, -0.75)) for i in (-1, 0, 1, 2)]
    place = pad(place)
    if mode == _NEAREST:
        return [(place.round(), 1)]
    low = place.floor()
    return [(low, 1 - (place - low)), (low + 1, place - low)]


@formula(aten.grid_sampler_2d.default, aten.grid_sampler_3d.default)
def _sample(x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> Any:
    """For a position that is not finite, PyTorch's two kernels differ, and so does this."""
    is_image = x.dim() == 4
    skips_outside = not is_image and mode != _CUBIC
    elements, shape = widened(x).flatten(2), (*x.shape[:2], *grid.shape[1:-1])
    axes = []
    for size, place in zip(x.shape[2:], reversed(widened(grid).unbind(-1)), strict=True):
        place = (place + 1) * ((size - 1) / 2) if aligned else (place + 1) * (size / 2) - 0.5
        pad = partial(
            _padded,
            size=size,
            padding=padding,
            aligned=aligned,
            for_nan=0 if is_image else size - 1,
        )
        axes.append((size, _taps(place.flatten(1).unsqueeze(1), mode, pad)))

    def blend(axis: int, index: Any, is_inside: Any) -> Any:
        if axis == len(axes):
            return elements.gather(2, index.expand(*shape[:2], -1)).where(is_inside, 0)
        size, taps = axes[axis]
        terms = []
        for place, weight in taps:
            fits = (place >= 0) & (place < size)
            term = blend(axis + 1, index * size + place.where(fits, 0).long(), fits & is_inside)
            terms.append((term * weight).where(fits, 0) if skips_outside else term * weight)
        return sum(terms[1:], terms[0])

    return blend(0, 0, True).view(shape).to(x.dtype)
