"""Keeps attention on f16 and bf16 in those types.

Where none of PyTorch's fused kernels accepts the operands, `scaled_dot_product_attention` is traced
as matmuls and a softmax in f32, and the 16-bit matrix instructions are lost. Our kernel accepts any
strides and any mask, so such a call stays one op.
"""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from tilewright._torch.formulas.table import aten

UNFUSED = aten._scaled_dot_product_attention_math.default


@torch.library.custom_op("tilewright::scaled_dot_product_attention", mutates_args=())  # type: ignore[untyped-decorator]
def _whole(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None,
) -> Tensor:
    """ATen's op under a name that tracing does not decompose. It has the same rule."""
    result = aten.scaled_dot_product_attention(
        query, key, value, attn_mask, dropout_p, is_causal, scale=scale
    )
    return result.contiguous()


_whole.register_fake(lambda q, k, v, *_: q.new_empty((*q.shape[:-1], v.shape[-1])))


def unfused_attention(*positional: Any, **named: Any) -> tuple[Tensor, Tensor]:
    """Stands in for PyTorch's own decomposition, of which the graph drops what is not used."""
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    result, probabilities = UNFUSED._op_dk(composite, *positional, **named)
    given = dict(zip((a.name for a in UNFUSED._schema.arguments), positional, strict=False)) | named
    query, key, value, mask = given["query"], given["key"], given["value"], given.get("attn_mask")
    is_differentiated = (
        result.requires_grad
        or torch._C._are_functorch_transforms_active()
        or torch.autograd.forward_ad._current_level >= 0
    )
    if (
        result.dtype not in (torch.float16, torch.bfloat16)
        or is_differentiated
        or given.get("dropout_p")
        or (mask is not None and not mask.is_floating_point())
    ):
        return result, probabilities

    def for_each_head(x: Tensor) -> Tensor:
        if given.get("enable_gqa") and x is not query:
            x = x.repeat_interleave(query.shape[-3] // x.shape[-3], -3)
        return x.expand(*result.shape[:-2], *x.shape[-2:])

    operands = map(for_each_head, (query, key, value))
    mask = None if mask is None else mask.expand(probabilities.shape)
    return _whole(
        *operands, mask, 0.0, given.get("is_causal", False), given.get("scale")
    ), probabilities
