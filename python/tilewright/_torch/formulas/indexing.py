"""Ops that move elements to and from places that are data."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from tilewright._torch.formulas.table import aten, formula
from tilewright._torch.layouts import inverse, memory_order


@formula(aten.as_strided_scatter.default)
def _as_strided_scatter(
    x: Tensor, part: Tensor, sizes: Any, strides: Any, start: Any = None
) -> Any:
    order = memory_order(x)
    if order is None:
        return NotImplemented
    storage = x.permute(order)
    offset = 0 if start is None else start - x.storage_offset()
    places = torch.arange(x.numel(), device=x.device).as_strided(sizes, strides, offset)
    changed = storage.flatten().index_put([places.flatten()], part.flatten())
    return changed.view(storage.shape).permute(inverse(order))


@formula(aten.diagonal_scatter.default)
def _diagonal_scatter(x: Tensor, part: Tensor, *diagonal: int) -> Tensor:
    places = torch.arange(x.numel(), device=x.device).view(x.shape).diagonal(*diagonal)
    return _put(x, places, part)


@formula(aten.nonzero_static.default)
def _first_nonzeros(x: Tensor, *, size: int, fill_value: int = -1) -> Tensor:
    ranks = torch.arange(size, device=x.device)
    flat = torch.searchsorted((x != 0).flatten().cumsum(0), ranks, right=True)
    columns = [flat // math.prod(x.shape[i + 1 :]) % n for i, n in enumerate(x.shape) if x.numel()]
    places = torch.stack(columns, 1) if columns else flat.new_zeros(size, x.dim())
    return torch.where(flat[:, None] < x.numel(), places, fill_value)


@formula(aten.masked_scatter.default)
def _masked_scatter(x: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    x, mask = torch.broadcast_tensors(x, mask)
    counts = mask.flatten().cumsum(0)
    has_enough = (counts[-1:] <= source.numel()).all()
    aten._assert_async.msg(has_enough, "masked_scatter needs an element for each one in its mask")
    places = (counts - 1).clamp(min=0).view(mask.shape)
    return torch.where(mask, source.flatten()[places], x) if source.numel() else x.clone()


@formula(aten.put.default)
def _put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
    return x.flatten().index_put([index.flatten()], source.flatten(), accumulate).view(x.shape)


@formula(aten.index_reduce.default)
def _index_reduce(
    x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, *, include_self: bool = True
) -> Tensor:
    shape = [-1 if axis == dim % source.dim() else 1 for axis in range(source.dim())]
    places = index.long().view(shape).expand(source.shape)
    return x.scatter_reduce(dim, places, source, how, include_self=include_self)
