"""The backward ops that `torch.func` transforms leave in a graph, where PyTorch decomposes none."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

aten = torch.ops.aten


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _convolution(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_sizes: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    rank = x.dim() - 2
    stride, padding, dilation = (list(n) * (rank // len(n)) for n in (stride, padding, dilation))

    def convolve(a: Tensor, b: Tensor, steps: list[int], gaps: list[int], like: Tensor) -> Tensor:
        whole = torch.convolution(a, b, None, steps, padding, gaps, False, [0] * rank, groups)
        return whole[(..., *map(slice, like.shape[2:]))]

    def of_input() -> Tensor:
        if transposed:
            return convolve(gradient, weight, stride, dilation, x)
        axes = x.shape[2:], gradient.shape[2:], weight.shape[2:], stride, padding, dilation
        unread = [
            size + 2 * pad - (count - 1) * step - (taps - 1) * gap - 1
            for size, count, taps, step, pad, gap in zip(*axes, strict=True)
        ]
        return torch.convolution(
            gradient, weight, None, stride, padding, dilation, True, unread, groups
        )

    def of_weight() -> Tensor:
        """A convolution that sums over the batch, with stride and dilation exchanged."""
        image, filters = (gradient, x) if transposed else (x, gradient)
        image = image.unflatten(1, (groups, -1)).transpose(0, 2).flatten(1, 2)
        return convolve(image, filters.transpose(0, 1), dilation, stride, weight).transpose(0, 1)

    def of_bias() -> Tensor:
        return gradient.sum([0, *range(2, x.dim())])

    parts = zip((of_input, of_weight, of_bias), wanted, strict=True)
    return tuple(part() if is_wanted else None for part, is_wanted in parts)


def _attention(op: Any, *positional: Any, **named: Any) -> Any:
    """Computes the probabilities again. The four ops differ only in their arguments."""
    given = dict(zip((a.name for a in op._schema.arguments), positional, strict=False)) | named
    if given["dropout_p"]:
        return NotImplemented
    gradient, query, key, value = map(_widened, positional[:4])
    bias = given.get("attn_mask", given.get("attn_bias"))
    scale = query.shape[-1] ** -0.5 if given.get("scale") is None else given["scale"]
    heads = key.shape[1]
    key, value = (x.repeat_interleave(query.shape[1] // heads, 1) for x in (key, value))

    scores = query @ key.mT * scale
    if bias is not None:
        scores = scores + bias
    if given.get("is_causal"):
        is_seen = torch.ones(scores.shape[-2:], dtype=torch.bool, device=scores.device).tril()
        scores = torch.where(is_seen, scores, -torch.inf)
    weights = aten._safe_softmax(scores, -1)
    of_weights = gradient @ value.mT
    of_scores = weights * (of_weights - (of_weights * weights).sum(-1, keepdim=True))
    of_key, of_value = (
        x.unflatten(1, (heads, -1)).sum(2)
        for x in (of_scores.mT @ query * scale, weights.mT @ gradient)
    )
    results = [x.to(positional[1].dtype) for x in (of_scores @ key * scale, of_key, of_value)]
    if "grad_input_mask" not in given:
        return tuple(results)
    if bias is None or not given["grad_input_mask"][3]:
        return *results, None
    return *results, of_scores.sum_to_size(bias.shape).to(bias.dtype)


def _max_pool(rank: int, gradient: Tensor, x: Tensor, *rest: Any) -> Tensor:
    """The last argument has the position of each maximum in its channel."""
    flat = _widened(gradient).flatten(-rank)
    total = flat.new_zeros(x.flatten(-rank).shape).scatter_add(-1, rest[-1].flatten(-rank), flat)
    return total.reshape(x.shape).to(x.dtype)


# Gives the gradient of a last axis of that size, for the spatial axis of that number.
_AlongAxis = Callable[[Tensor, int, int], Tensor]


def _separable(gradient: Tensor, sizes: Sequence[int], along: _AlongAxis) -> Tensor:
    """For an op that treats the last axes, which had `sizes`, one after the other."""
    result = _widened(gradient)
    for number, size in enumerate(sizes):
        axis = number - len(sizes)
        result = along(result.transpose(axis, -1), size, number).transpose(axis, -1)
    return result.to(gradient.dtype)


def _scattered(values: Tensor, positions: Tensor, size: int) -> Tensor:
    zeros = values.new_zeros((*values.shape[:-1], size))
    return zeros.scatter_add(-1, positions.expand(values.shape), values)


def _over_windows(shares: Tensor, start: Tensor, end: Tensor, longest: int, size: int) -> Tensor:
    positions = start[:, None] + torch.arange(longest, device=start.device)
    values = torch.where(positions < end[:, None], shares[..., None], 0)
    return _scattered(values.flatten(-2), positions.clamp(max=size - 1).flatten(), size)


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
    def along(part: Tensor, size: int, number: int) -> Tensor:
        taps, step, pad = (n[number % len(n)] for n in (window, stride or window, padding))
        first = torch.arange(part.shape[-1], device=part.device) * step - pad
        start, end = first.clamp(min=0), (first + taps).clamp(max=size)
        count = (first + taps).clamp(max=size + pad) - first if counts_padding else end - start
        return _over_windows(part if divisor else part / count, start, end, taps, size)

    return _separable(_widened(gradient) / (divisor or 1), x.shape[-rank:], along).to(x.dtype)


def _adaptive_average_pool(rank: int, gradient: Tensor, x: Tensor) -> Tensor:
    def along(part: Tensor, size: int, _number: int) -> Tensor:
        count = part.shape[-1]
        scaled = torch.arange(count, device=part.device) * size
        start, end = scaled // count, (scaled + size + count - 1) // count
        return _over_windows(part / (end - start), start, end, size // count + 2, size)

    return _separable(gradient, x.shape[-rank:], along)


def _replication(gradient: Tensor, x: Tensor, padding: list[int]) -> Tensor:
    def along(part: Tensor, size: int, number: int) -> Tensor:
        positions = torch.arange(part.shape[-1], device=part.device) - padding[-2 - 2 * number]
        return _scattered(part, positions.clamp(0, size - 1), size)

    return _separable(gradient, x.shape[-(len(padding) // 2) :], along)


def _sources(resize: Any, part: Tensor, size: int, *arguments: Any) -> Tensor:
    """Where each result of a resize comes from, found by resizing the positions themselves."""
    positions = torch.arange(size, dtype=part.dtype, device=part.device)
    sources: Tensor = resize(positions[None, None], [part.shape[-1]], *arguments)[0, 0]
    return sources


def _nearest(resize: Any, gradient: Tensor, _sizes: Any, before: list[int], *scales: Any) -> Tensor:
    def along(part: Tensor, size: int, number: int) -> Tensor:
        sources = _sources(resize, part, size, *scales[number : number + 1])
        return _scattered(part, sources.long(), size)

    return _separable(gradient, before[2:], along)


def _linear(
    gradient: Tensor, _sizes: Any, before: list[int], aligns_corners: bool, *scales: Any
) -> Tensor:
    def along(part: Tensor, size: int, number: int) -> Tensor:
        scale = scales[number : number + 1]
        sources = _sources(aten.upsample_linear1d.default, part, size, aligns_corners, *scale)
        low, fraction = sources.long(), sources - sources.floor()
        positions = torch.cat([low, (low + 1).clamp(max=size - 1)])
        return _scattered(torch.cat([part * (1 - fraction), part * fraction], -1), positions, size)

    return _separable(gradient, before[2:], along)


def _table() -> dict[str, Callable[..., Any]]:
    table: dict[str, Callable[..., Any]] = {
        "convolution_backward": _convolution,
        "hardshrink_backward": lambda gradient, x, limit: torch.where(
            x.abs() <= limit, 0, gradient
        ),
    }
    for kind in (
        "flash_attention_for_cpu",
        "flash_attention",
        "efficient_attention",
        "cudnn_attention",
    ):
        name = f"_scaled_dot_product_{kind}_backward"
        table[name] = partial(_attention, getattr(aten, name).default)
    for rank, linear in enumerate(("linear", "bilinear", "trilinear"), 1):
        table[f"replication_pad{rank}d_backward"] = _replication
        table[f"upsample_{linear}{rank}d_backward"] = _linear
        for kind in ("upsample_nearest", "_upsample_nearest_exact"):
            table[f"{kind}{rank}d_backward"] = partial(_nearest, getattr(aten, f"{kind}1d").default)
    for rank in (2, 3):
        table[f"avg_pool{rank}d_backward"] = partial(_average_pool, rank)
        table[f"_adaptive_avg_pool{rank}d_backward"] = partial(_adaptive_average_pool, rank)
        table[f"max_pool{rank}d_with_indices_backward"] = partial(_max_pool, rank)
        table[f"adaptive_max_pool{rank}d_backward"] = partial(_max_pool, rank)
    return table


DERIVATIVES = {getattr(aten, name).default: formula for name, formula in _table().items()}
