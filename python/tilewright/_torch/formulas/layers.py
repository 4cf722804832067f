"""Ops that are a whole layer or loss of `torch.nn`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._decomp import decomposition_table
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.nn import functional

from tilewright._torch.formulas.table import FORMULAS, aten, formula, widened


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
    rows = widened(aten.embedding(table, indices))
    if weights is not None:
        rows = rows * weights.unsqueeze(1)
    if mode == 2:
        # PyTorch's maximum passes over a NaN, unless it is the bag's first element.
        firsts = positions.new_zeros(count + 1)
        firsts = firsts.scatter_reduce(0, bags, positions, "amin", include_self=False)
        rows = rows.masked_fill(rows.isnan() & (firsts[bags] != positions).unsqueeze(1), -math.inf)
    pooled = rows.new_zeros(count + 1, table.shape[1]).scatter_reduce(
        0,
        bags.unsqueeze(1).expand_as(rows),
        rows,
        ("sum", "mean", "amax")[mode],
        include_self=False,
    )
    # The other results serve the backward pass: each index's bag, the bags' sizes, and the row of
    # the table that each maximum is from.
    sizes = offsets.new_zeros(count + 1).scatter_add(0, bags, torch.ones_like(positions))[:count]
    chosen = sizes.clone()
    if mode == 2:
        last = indices.shape[0]
        is_chosen = (rows == pooled[bags]) | rows.isnan()
        places = positions.new_full(pooled.shape, last).scatter_reduce(
            0, bags.unsqueeze(1).expand_as(rows), positions[:, None].where(is_chosen, last), "amin"
        )
        chosen = functional.pad(indices, (0, 1))[places[:count]]
    return pooled[:count].to(table.dtype, copy=True), bags.clamp(max=count - 1), sizes, chosen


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
    scores = (q / math.sqrt(width // heads)) @ k.transpose(2, 3)
    if mask is not None:
        hides_keys = mask.dim() == 2 and mask_type == 1
        scores = scores.masked_fill((mask[:, None, None] if hides_keys else mask).bool(), -math.inf)
    weights = scores.softmax(-1)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    if not needs_weights:
        return result, None
    return result, weights.mean(1) if averages_weights else weights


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
    if any(guard_or_false(size == 0) for size in sizes):
        shape = [*x.shape[:-count], *sizes]
        return x.new_empty(shape), x.new_empty(shape, dtype=torch.int64)
    places = torch.zeros([1] * (2 * count), dtype=torch.int64, device=x.device)
    for axis, (old, new) in enumerate(zip(x.shape[-count:], sizes, strict=True)):
        windows = torch.arange(new, device=x.device)[:, None]
        taps = torch.arange(old if new == 1 else (old + new - 1) // new + 1, device=x.device)
        own = torch.minimum(windows * old // new + taps, ((windows + 1) * old - 1) // new)
        shape = [1] * (2 * count)
        shape[axis], shape[count + axis] = own.shape
        places = places * old + own.view(shape)
    places = places.flatten(count)
    taken = x.flatten(-count)[..., places]
    greatest = taken.amax(-1)
    # The index is that of the first greatest element, but of the last NaN, whose key is negative.
    keys = torch.where(taken == greatest[..., None], places, torch.iinfo(torch.int64).max)
    key = torch.where(taken.isnan(), -1 - places, keys).amin(-1)
    return greatest, torch.maximum(key, -1 - key)


def _negative_log_likelihood(op: Any, x: Tensor, target: Tensor, weight: Any, *rest: Any) -> Any:
    """A sum or a count in f16 could overflow where the mean does not."""
    results = decomposition_table[op](
        widened(x), target, weight if weight is None else widened(weight), *rest
    )
    return tuple(result.to(x.dtype) for result in results)


FORMULAS |= {
    op: partial(_negative_log_likelihood, op)
    for op in (aten.nll_loss_forward.default, aten.nll_loss2d_forward.default)
}


def _max_unpool(op: Any, x: Tensor, indices: Tensor, sizes: Sequence[int], *rest: Any) -> Any:
    """The decomposition indexes all channels at once, so a bad index could reach the next one."""
    is_inside = (indices >= 0) & (indices < math.prod(sizes))
    aten._assert_async.msg(is_inside.all(), "an index is out of range for the output's size")
    return decomposition_table[op](x, indices, sizes, *rest)


FORMULAS |= {
    op: partial(_max_unpool, op) for op in (aten.max_unpool2d.default, aten.max_unpool3d.default)
}


def _reduced(losses: Tensor, reduction: int) -> Tensor:
    """By PyTorch's numbers for none, mean and sum."""
    return (losses, losses.mean(), losses.sum())[reduction]


@formula(aten.multi_margin_loss.default)
def _multi_margin_loss(
    x: Tensor, target: Tensor, p: int = 1, margin: Any = 1, weight: Any = None, reduction: int = 1
) -> Tensor:
    """In this loss and the next, a margin that is NaN counts for nothing."""
    scores, labels = torch.atleast_2d(widened(x)), target.reshape(-1, 1)
    excess = margin - scores.gather(1, labels) + scores
    counts = (excess > 0) & (torch.arange(scores.shape[1], device=x.device) != labels)
    terms = excess**p if weight is None else excess**p * weight.reshape(-1)[labels]
    return _reduced(terms.where(counts, 0).mean(1).view(target.shape), reduction).to(x.dtype)


@formula(aten.multilabel_margin_loss_forward.default)
def _multilabel_margin_loss(x: Tensor, target: Tensor, reduction: int) -> tuple[Tensor, Tensor]:
    scores, labels = torch.atleast_2d(widened(x), target)
    is_listed = ((labels < 0).cumsum(1) == 0)[:, :, None]
    classes = torch.arange(scores.shape[1], device=x.device)
    is_target = (is_listed & (labels[:, :, None] == classes)).any(1)
    own = scores.gather(1, labels.where(is_listed[:, :, 0], 0))
    excess = 1 - own[:, :, None] + scores[:, None]
    losses = excess.where((excess > 0) & is_listed & ~is_target[:, None], 0).sum(1).mean(1)
    # Here the mean of an empty batch is 0.
    is_empty = reduction == 1 and guard_or_false(losses.numel() == 0)
    loss = losses.sum() if is_empty else _reduced(losses.view(x.shape[:-1]), reduction)
    return loss.to(x.dtype), is_target.to(x.dtype).view(target.shape)


@formula(aten._softmax_backward_data.default)
def _softmax_gradient(gradient: Tensor, y: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    gradient, y = widened(gradient), widened(y)
    return (y * (gradient - (gradient * y).sum(dim, True))).to(dtype).contiguous()
