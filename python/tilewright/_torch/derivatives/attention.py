"""The gradients of fused attention, as five matmuls.

The forward pass keeps only its result and each query's log-sum-exp. From those, the probabilities
and the scores' gradient are the epilogues of two matmuls:

    P  = exp(scale * Q K^T + bias - lse)
    dS = P * (dO V^T - sum(dO * O))
    dV = P^T dO        dQ = scale * dS K        dK = scale * dS^T Q

P and dS are rounded to the operands' type, as in PyTorch's kernels, so all five use its matrix
instructions. They are temporaries, which for a long sequence hold one block of queries at a time.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tilewright._torch.derivatives.table import derivative, laid_out_like
from tilewright._torch.formulas.table import aten, widened
from tilewright._torch.layouts import constant

# A block of queries should have no more scores than this. But each block is more code and more
# launches, and a matmul needs rows.
_BLOCK_SCORES = 1 << 26
_MOST_BLOCKS = 8
_BLOCK_ROWS = 128


def _blocks(query: Tensor, key: Tensor) -> list[tuple[int, int]]:
    """The first query of each, and the one after its last."""
    length, scores = query.shape[2], constant(math.prod(query.shape[:3]) * key.shape[2])
    if scores is None or scores <= _BLOCK_SCORES:
        return [(0, length)]
    count = min(math.ceil(scores / _BLOCK_SCORES), _MOST_BLOCKS)
    rows = math.ceil(length / count / _BLOCK_ROWS) * _BLOCK_ROWS
    return [(start, min(start + rows, length)) for start in range(0, length, rows)]


def _product(a: Tensor, b: Tensor) -> Tensor:
    """The compiler multiplies widened operands as they are, and keeps the sum in f32."""
    return widened(a) @ widened(b)


def _attention(op: Any, *positional: Any, **named: Any) -> Any:
    """The four ops differ only in their arguments."""
    given = dict(zip((a.name for a in op._schema.arguments), positional, strict=False)) | named
    if given["dropout_p"]:
        return NotImplemented
    gradient, query, key, value = positional[:4]
    bias, is_causal = given.get("attn_mask", given.get("attn_bias")), given.get("is_causal")
    scale = query.shape[-1] ** -0.5 if given.get("scale") is None else given["scale"]
    batch, heads, length, _ = query.shape
    # One kernel pads it, and another adds an axis.
    log_sum = given["logsumexp"].flatten(2)[..., :length, None]
    expected = (widened(gradient) * widened(given["out"])).sum(-1, keepdim=True)

    def grouped(x: Tensor) -> Tensor:
        """The queries of all the heads that share a key head become rows of one matrix."""
        return x.reshape(batch, key.shape[1], heads // key.shape[1] * x.shape[2], x.shape[3])

    def of_block(start: int, end: int, seen: int) -> tuple[Tensor, ...]:
        def by_head(x: Tensor) -> Tensor:
            return x.reshape(batch, heads, end - start, x.shape[3])

        q, g = (grouped(x[:, :, start:end]) for x in (query, gradient))
        k, v = key[:, :, :seen], value[:, :, :seen]
        scores = by_head(_product(q, k.mT)) * scale
        if bias is not None:
            scores = scores + bias.expand(*query.shape[:3], key.shape[2])[:, :, start:end, :seen]
        if is_causal:
            rows = torch.arange(start, end, device=q.device)[:, None]
            scores = scores.where(torch.arange(seen, device=q.device) <= rows, -math.inf)
        weights = (scores - log_sum[:, :, start:end]).exp().to(q.dtype)
        excess = by_head(_product(g, v.mT)) - expected[:, :, start:end]
        of_scores = (weights * excess).to(q.dtype)
        of_query = by_head(_product(grouped(of_scores), k)) * scale
        of_key = _product(grouped(of_scores).mT, q) * scale
        return of_query.to(q.dtype), of_key, _product(grouped(weights).mT, g), of_scores

    blocks = _blocks(query, key)
    if len(blocks) == 1:
        of_query, of_key, of_value, of_scores = of_block(0, length, key.shape[2])
    else:
        keys = key.shape[2]
        seen = [min(end, keys) if is_causal else keys for _, end in blocks]
        parts = [of_block(*block, count) for block, count in zip(blocks, seen, strict=True)]
        of_query = torch.cat([part[0] for part in parts], 2)
        of_key, of_value = (
            sum(functional.pad(part[i], (0, 0, 0, keys - part[i].shape[2])) for part in parts)
            for i in (1, 2)
        )
        of_scores = torch.cat([functional.pad(x[3], (0, keys - x[3].shape[3])) for x in parts], 2)
    results = tuple(map(laid_out_like, (of_query, of_key, of_value), (query, key, value)))
    if "grad_input_mask" not in given:
        return results
    if bias is None or not given["grad_input_mask"][3]:
        return *results, None
    return *results, widened(of_scores).sum_to_size(bias.shape).to(bias.dtype)


for _kind in (
    "flash_attention_for_cpu",
    "flash_attention",
    "efficient_attention",
    "cudnn_attention",
):
    _name = f"_scaled_dot_product_{_kind}_backward"
    derivative(_name)(partial(_attention, getattr(aten, _name).default))
