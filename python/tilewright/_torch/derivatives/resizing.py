"""The gradients of resizing, and of padding that repeats the edge."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from tilewright._torch.derivatives.table import derivative, scattered, separable
from tilewright._torch.formulas.table import aten


@derivative(*(f"replication_pad{rank}d_backward" for rank in (1, 2, 3)))
def _replication(gradient: Tensor, x: Tensor, padding: list[int]) -> Tensor:
    def along(part: Tensor, size: int, number: int) -> Tensor:
        positions = torch.arange(part.shape[-1], device=part.device) - padding[-2 - 2 * number]
        return scattered(part, positions.clamp(0, size - 1), size)

    return separable(gradient, x.shape[-(len(padding) // 2) :], along)


def _sources(resize: Any, part: Tensor, size: int, *arguments: Any) -> Tensor:
    """Where each result of a resize comes from, found by resizing the positions themselves."""
    positions = torch.arange(size, dtype=part.dtype, device=part.device)
    sources: Tensor = resize(positions[None, None], [part.shape[-1]], *arguments)[0, 0]
    return sources


def _nearest(resize: Any, gradient: Tensor, _sizes: Any, before: list[int], *scales: Any) -> Tensor:
    def along(part: Tensor, size: int, number: int) -> Tensor:
        scale = scales[number : number + 1]
        for factor in (1, 2, 4, 8):
            is_whole = statically_known_true(part.shape[-1] == factor * size)
            if is_whole and all(given in (None, factor) for given in scale):
                return part.unflatten(-1, (size, factor)).sum(-1)
        return scattered(part, _sources(resize, part, size, *scale).long(), size)

    return separable(gradient, before[2:], along)


@derivative(*(f"upsample_{kind}_backward" for kind in ("linear1d", "bilinear2d", "trilinear3d")))
def _linear(
    gradient: Tensor, _sizes: Any, before: list[int], aligns_corners: bool, *scales: Any
) -> Tensor:
    def along(part: Tensor, size: int, number: int) -> Tensor:
        scale = scales[number : number + 1]
        sources = _sources(aten.upsample_linear1d.default, part, size, aligns_corners, *scale)
        low, fraction = sources.long(), sources - sources.floor()
        positions = torch.cat([low, (low + 1).clamp(max=size - 1)])
        return scattered(torch.cat([part * (1 - fraction), part * fraction], -1), positions, size)

    return separable(gradient, before[2:], along)


for _kind in ("upsample_nearest", "_upsample_nearest_exact"):
    derivative(*(f"{_kind}{rank}d_backward" for rank in (1, 2, 3)))(
        partial(_nearest, getattr(aten, f"{_kind}1d").default)
    )
