"""The gradients of losses, embeddings and activations."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tilewright._torch.derivatives.table import derivative
from tilewright._torch.formulas.table import aten, widened

# PyTorch's numbers for a loss's reductions, and for the modes of an embedding bag.
_NONE, _MEAN, _SUM = range(3)
_BAG_SUM, _BAG_MEAN, _BAG_MAX = range(3)


@derivative("hardshrink_backward")
def _hardshrink(gradient: Tensor, x: Tensor, limit: float) -> Tensor:
    return torch.where(x.abs() <= limit, 0, gradient)


@derivative("nll_loss_backward", "nll_loss2d_backward")
def _negative_log_likelihood(
    gradient: Tensor,
    x: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: int,
    ignored: int,
    total_weight: Tensor,
) -> Tensor:
    """A comparison where PyTorch scatters, so that it fuses with the softmax's gradient."""
    axis = min(1, x.dim() - 1)
    along_classes = [-1, *[1] * (x.dim() - axis - 1)]
    labels = target.long().unsqueeze(axis) if axis else target.long()
    factor = -widened(gradient)
    if reduction == _NONE and axis:
        factor = factor.unsqueeze(axis)
    if reduction == _MEAN:
        factor = factor / widened(total_weight)
    if weight is not None:
        factor = factor * widened(weight).view(along_classes)
    classes = torch.arange(x.shape[axis], device=x.device).view(along_classes)
    return torch.where((classes == labels) & (labels != ignored), factor, 0).to(x.dtype)


@derivative("_embedding_bag_backward")
def _embedding_bag(
    gradient: Tensor,
    indices: Tensor,
    _offsets: Tensor,
    bags: Tensor,
    sizes: Tensor,
    chosen: Tensor,
    count: int,
    scales_by_frequency: bool,
    mode: int,
    is_sparse: bool,
    weights: Tensor | None,
    padding: int = -1,
) -> Any:
    if is_sparse:
        return NotImplemented
    wide = widened(gradient)
    if mode == _BAG_MAX:
        zeros = wide.new_zeros(count, wide.shape[1])
        terms = wide.where(sizes[:, None] > 0, 0)
        return zeros.scatter_add(0, chosen.long(), terms).to(gradient.dtype)
    if mode == _BAG_MEAN:
        wide = wide / sizes[:, None].clamp(min=1)
    rows = wide[bags] if weights is None else wide[bags] * weights[:, None]
    total = aten.embedding_dense_backward(rows, indices, count, padding, scales_by_frequency)
    return total.to(gradient.dtype)


@derivative("_embedding_bag_per_sample_weights_backward")
def _weights_of_a_bag(
    gradient: Tensor,
    table: Tensor,
    indices: Tensor,
    _offsets: Tensor,
    bags: Tensor,
    _mode: int,
    padding: int = -1,
) -> Tensor:
    products = (widened(gradient)[bags] * widened(table)[indices]).sum(1)
    return products.where(indices != padding, 0).to(gradient.dtype)


@derivative("masked_scatter_backward")
def _masked_scatter(gradient: Tensor, mask: Tensor, sizes: list[int]) -> Tensor:
    """Element k of the source went to the k-th place of the mask, if there is one."""
    flat, counts = gradient.flatten(), mask.expand(gradient.shape).flatten().cumsum(0)
    ranks = torch.arange(math.prod(sizes), device=gradient.device)
    places = torch.searchsorted(counts, ranks, right=True)
    return torch.cat([flat, flat.new_zeros(1)])[places].view(sizes)


@derivative("_weight_norm_interface_backward")
def _weight_norm(
    gradient: Tensor, direction: Tensor, length: Tensor, norms: Tensor, kept: int
) -> tuple[Tensor, Tensor]:
    wide, unit = widened(gradient), widened(direction) / norms
    summed = [axis for axis in range(direction.dim()) if axis != kept]
    of_length = (wide * unit).sum(summed, keepdim=True) if summed else wide * unit
    of_direction = widened(length) / norms * (wide - unit * of_length)
    return of_direction.to(direction.dtype), of_length.to(length.dtype)
