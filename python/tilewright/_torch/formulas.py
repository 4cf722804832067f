"""Ops that have neither a rule nor a decomposition in PyTorch, written in ops that do.

These run while a graph is traced, after it was made functional, so none may change a tensor in
place. One that returns NotImplemented leaves its op in the graph.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.nn import functional

from tilewright._torch.layouts import inverse, memory_order

aten, prims = torch.ops.aten, torch.ops.prims
FORMULAS: dict[Any, Callable[..., Any]] = {}
_F = TypeVar("_F", bound=Callable[..., Any])


def formula(*ops: Any) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        FORMULAS.update(dict.fromkeys(ops, function))
        return function

    return register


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
    aten.select_copy.int: lambda *arguments: aten.select(*arguments).clone(),
    aten.slice_copy.Tensor: lambda *arguments: aten.slice(*arguments).clone(),
    aten.split_copy.Tensor: lambda *arguments: [x.clone() for x in aten.split(*arguments)],
    prims.cbrt.default: lambda x: x.abs().pow(1 / 3).copysign(x),
    prims.fmax.default: lambda a, b: torch.where((a > b) | (b != b), a, b),
    prims.fmin.default: lambda a, b: torch.where((a < b) | (b != b), a, b),
}


@formula(aten.angle.default)
def _angle(x: Tensor) -> Any:
    if x.is_complex():
        return NotImplemented
    if not x.is_floating_point():
        return (x < 0) * math.pi
    return torch.where(x != x, x, (x < 0).to(x.dtype) * math.pi)


@formula(prims.hypot.default)
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    long, short = torch.maximum(a.abs(), b.abs()), torch.minimum(a.abs(), b.abs())
    length = torch.where(short == 0, long, long * (1 + (short / long) ** 2).sqrt())
    return torch.where(a.isinf() | b.isinf(), math.inf, length)


@formula(aten.addbmm.default)
def _addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@formula(aten._weight_int8pack_mm.default)
def _scaled_product(x: Tensor, weight: Tensor, scales: Tensor) -> Tensor:
    return torch.mm(x, weight.to(x.dtype).t()) * scales


@formula(aten._grouped_mm.default)
def grouped_product(x: Tensor, weights: Tensor, ends: Tensor | None = None, *rest: Any) -> Any:
    """Each run of rows times its own matrix, as in a mixture of experts."""
    if ends is None or (x.dim(), weights.dim()) != (2, 3) or any(r is not None for r in rest):
        return NotImplemented
    rows = torch.arange(x.shape[0], device=x.device, dtype=ends.dtype)
    groups = torch.searchsorted(ends, rows, right=True)
    own = weights[groups.clamp(max=weights.shape[0] - 1)]
    return torch.where(groups[:, None] < weights.shape[0], (x[:, None] @ own).squeeze(1), 0)


@formula(aten._cdist_forward.default)
def _distances(a: Tensor, b: Tensor, p: float, _mode: int | None) -> Any:
    return torch.linalg.vector_norm(a.unsqueeze(-2) - b.unsqueeze(-3), p, dim=-1)


@formula(aten._pdist_forward.default)
def _pairwise_distances(x: Tensor, p: float = 2) -> Any:
    rows, columns = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    return torch.linalg.vector_norm(x[rows] - x[columns], p, dim=-1)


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
    places = (mask.flatten().cumsum(0) - 1).clamp(min=0).view(mask.shape)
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


@formula(aten.searchsorted.Scalar)
def _search_number(row: Tensor, number: Any, **options: Any) -> Tensor:
    dtype = row.dtype if row.is_floating_point() else None
    value = torch.full([], number, dtype=dtype, device=row.device)
    return torch.searchsorted(row, value, **options)


@formula(aten.bincount.default)
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    length: Any = functional.pad(x.long() + 1, [0, 1], value=minlength).amax().item()
    torch._check(length >= 0)
    terms = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
    if weights is not None and weights.dtype != torch.float32:
        terms = terms.double()
    return terms.new_zeros(length).scatter_add(0, x.long(), terms)


@formula(aten.histc.default)
def _histogram(x: Tensor, bins: int = 100, least: Any = 0, most: Any = 0) -> Tensor:
    x = x.flatten()
    if least == most:
        is_flat = (x.amin() == x.amax()).to(x.dtype)
        least, most = x.amin() - is_flat, x.amax() + is_flat
    places = ((x - least) * bins / (most - least)).long().clamp(0, bins - 1)
    return x.new_zeros(bins).scatter_add(0, places, ((x >= least) & (x <= most)).to(x.dtype))


def _ranked(x: Tensor, dim: int, keep: bool, rank: Tensor) -> tuple[Tensor, ...]:
    """The element of that rank along `dim`, and its index. `rank` has a size of 1 there."""
    found = [part.gather(dim, rank) for part in x.sort(dim=dim, stable=True)]
    return tuple(part if keep else part.squeeze(dim) for part in found)


@formula(aten.kthvalue.default)
def _kth_value(x: Tensor, k: int, dim: int = -1, keep: bool = False) -> tuple[Tensor, ...]:
    return _ranked(x, dim, keep, torch.full_like(x.sum(dim, True), k - 1, dtype=torch.int64))


@formula(aten.median.dim)
def _median(x: Tensor, dim: int, keep: bool = False) -> tuple[Tensor, ...]:
    numbers = (x == x).sum(dim, True)
    return _ranked(x, dim, keep, torch.where((x != x).any(dim, True), numbers, (numbers - 1) // 2))


@formula(aten.nanmedian.dim)
def _nan_median(x: Tensor, dim: int, keep: bool = False) -> tuple[Tensor, ...]:
    return _ranked(x, dim, keep, ((x == x).sum(dim, True) - 1).clamp(min=0) // 2)


def _of_all(median: Callable[[Tensor, int], tuple[Tensor, ...]], x: Tensor) -> Tensor:
    if x.numel() == 0 and x.is_floating_point():
        return x.new_full((), math.nan)
    return median(x.flatten(), 0)[0]


FORMULAS[aten.median.default] = lambda x: _of_all(_median, x)
FORMULAS[aten.nanmedian.default] = lambda x: _of_all(_nan_median, x)


@formula(aten._embedding_bag.default, aten._embedding_bag_forward_only.default)
def _embedding_bag(
    table: Tensor,
    indices: Tensor,
    offsets: Tensor,
    _scale_gradient: bool = False,
    mode: int = 0,
    _sparse: bool = False,
    weights: Tensor | None = None,
    has_last_offset: bool = False,
    padding: int = -1,
) -> tuple[Tensor, ...]:
    count = offsets.shape[0] - has_last_offset
    positions = torch.arange(indices.shape[0], device=table.device, dtype=offsets.dtype)
    bags = torch.searchsorted(offsets, positions, right=True) - 1
    # What is left out goes to one more bag.
    bags = torch.where(indices == padding, count, bags)
    rows = table[indices] if weights is None else table[indices] * weights.unsqueeze(1)
    pooled = table.new_zeros(count + 1, table.shape[1]).scatter_reduce(
        0,
        bags.unsqueeze(1).expand_as(rows),
        rows,
        ("sum", "mean", "amax")[mode],
        include_self=False,
    )
    # The other results serve the backward pass.
    return pooled[:count].clone(), *(offsets.new_empty(0) for _ in range(3))


@formula(aten._native_multi_head_attention.default)
def _multi_head_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    in_weight: Tensor,
    in_bias: Tensor,
    out_weight: Tensor,
    out_bias: Tensor,
    mask: Tensor | None = None,
    needs_weights: bool = True,
    averages_weights: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    q, k, v = (
        functional.linear(x, weight, bias).unflatten(-1, (heads, -1)).transpose(1, 2)
        for x, weight, bias in zip(
            (query, key, value), in_weight.chunk(3), in_bias.chunk(3), strict=True
        )
    )
    scores = q @ k.transpose(2, 3) / math.sqrt(width // heads)
    if mask is not None:
        hides_keys = mask.dim() == 2 and mask_type == 1
        scores = scores.masked_fill((mask[:, None, None] if hides_keys else mask).bool(), -math.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if averages_weights else weights) if needs_weights else None


@formula(aten._transformer_encoder_layer_fwd.default)
def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (uses_gelu, norm_first, epsilon) = rest[:4], rest[4:7]
    norms, layers = (rest[7:9], rest[9:11]), (rest[11:13], rest[13:15])
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Tensor) -> Tensor:
        given: Any = (y, y, y, width, heads, *projections, mask, False, False, mask_type)
        return _multi_head_attention(*given)[0]

    def feed(y: Tensor) -> Tensor:
        y = functional.linear(y, *layers[0])
        return functional.linear(functional.gelu(y) if uses_gelu else y.relu(), *layers[1])

    for block, (weight, bias) in zip((attend, feed), norms, strict=True):
        norm = partial(
            functional.layer_norm, normalized_shape=[width], weight=weight, bias=bias, eps=epsilon
        )
        x = x + block(norm(x)) if norm_first else norm(x + block(x))
    return x


@formula(aten.adaptive_max_pool2d.default, aten.adaptive_max_pool3d.default)
def _adaptive_max_pool(x: Tensor, sizes: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Every window is made as long as the longest, by taking its last element again."""
    count = len(sizes)
    places = torch.zeros([1] * (2 * count), dtype=torch.int64, device=x.device)
    for axis, (old, new) in enumerate(zip(x.shape[-count:], sizes, strict=True)):
        windows = torch.arange(new, device=x.device)[:, None]
        taps = torch.arange(old if new == 1 else (old + new - 1) // new + 1, device=x.device)
        own = torch.minimum(windows * old // new + taps, ((windows + 1) * old - 1) // new)
        shape = [1] * (2 * count)
        shape[axis], shape[count + axis] = own.shape
        places = places * old + own.view(shape)
    places = places.flatten(count)
    greatest, tap = x.flatten(-count)[..., places].max(-1)
    return greatest, places.expand(*greatest.shape, -1).gather(-1, tap[..., None]).squeeze(-1)


def _antialiased(
    kernel: Callable[[Tensor], Tensor],
    x: Tensor,
    sizes: Sequence[int],
    aligns_corners: bool,
    *factors: float | None,
) -> Any:
    """A product along each axis with the weights of `kernel`, stretched where the image shrinks."""
    if not x.is_floating_point():
        return NotImplemented
    layout = torch._prims_common.suggest_memory_format(x)
    real = partial(torch.arange, device=x.device, dtype=torch.promote_types(x.dtype, torch.float32))
    for axis, size, factor in zip((2, 3), sizes, (*factors, None, None), strict=False):
        old = x.shape[axis]
        step = 1 / factor if factor else old / size
        if aligns_corners:
            step = (old - 1) / (size - 1) if size > 1 else 0.0
        centres = (real(size) + 0.5) * step
        weights = kernel(((real(old)[:, None] + 0.5 - centres) / torch.sym_max(step, 1.0)).abs())
        x = (x.movedim(axis, -1) @ (weights / weights.sum(0)).to(x.dtype)).movedim(-1, axis)
    return x.contiguous(memory_format=layout)


def _cubic(d: Tensor) -> Tensor:
    near, far = (1.5 * d - 2.5) * d * d + 1, ((-0.5 * d + 2.5) * d - 4) * d + 2
    return torch.where(d < 1, near, torch.where(d < 2, far, 0))


FORMULAS[aten._upsample_bilinear2d_aa.default] = partial(_antialiased, lambda d: (1 - d).relu())
FORMULAS[aten._upsample_bicubic2d_aa.default] = partial(_antialiased, _cubic)


@formula(aten.grid_sampler_3d.default)
def _sample_volume(x: Tensor, grid: Tensor, mode: int, padding: int, aligned: bool) -> Any:
    """`mode` is 0 for linear and 1 for nearest. `padding` is zeros, border or reflection."""
    if mode > 1:
        return NotImplemented
    nearest = mode == 1
    taps: list[tuple[Any, Any]] = [(0, 1)]
    for size, place in zip(x.shape[2:], reversed(grid.unbind(-1)), strict=True):
        start, span = (0.0, size - 1) if aligned else (-0.5, size)
        place = (place + 1) * (span / 2)
        if padding == 2 and span > 0:
            place = span - (place.abs() % (2 * span) - span).abs()
        place = (place + start).clamp(0, size - 1) if padding else place + start
        low = place.round() if nearest else place.floor()
        own = [(low, 1)] if nearest else [(low, low + 1 - place), (low + 1, place - low)]
        taps = [
            (index * size + i.clamp(0, size - 1).long(), weight * share * ((i >= 0) & (i < size)))
            for index, weight in taps
            for i, share in own
        ]
    shape = (*x.shape[:2], *grid.shape[1:4])
    terms = [
        x.flatten(2).gather(2, index.flatten(1)[:, None].expand(*shape[:2], -1)).view(shape)
        * weight[:, None]
        for index, weight in taps
    ]
    return sum(terms[1:], terms[0])
