"""Matmuls and distances."""

from __future__ import annotations

import itertools
import math
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false

from tilewright._torch.formulas.table import aten, formula


@formula(aten.addbmm.default)
def _addbmm(x: Tensor, a: Tensor, b: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Tensor:
    return torch.addmm(x, a.transpose(0, 1).flatten(1), b.flatten(0, 1), beta=beta, alpha=alpha)


@torch.library.custom_op("tilewright::_grouped_mm", mutates_args=())  # type: ignore[untyped-decorator]
def grouped_matmul(x: Tensor, weights: Tensor, ends: Tensor) -> Tensor:
    """ATen's op, with the same rule, for the types that tracing refuses: all but bf16."""
    result = x.new_zeros(x.shape[0], weights.shape[2])
    for weight, (start, end) in zip(weights, itertools.pairwise([0, *ends.tolist()]), strict=True):
        result[start:end] = x[start:end] @ weight
    return result


grouped_matmul.register_fake(lambda x, weights, _: x.new_empty(x.shape[0], weights.shape[2]))


def _lengths(differences: Tensor, p: float) -> Any:
    if p == 0:
        return differences.abs().ceil().clamp(max=1).sum(-1)
    if p != math.inf or guard_or_false(differences.shape[-1] == 0):
        return torch.linalg.vector_norm(differences, 1 if p == math.inf else p, dim=-1)
    return differences.abs().amax(-1)


@formula(aten._cdist_forward.default)
def _distances(a: Tensor, b: Tensor, p: float, _mode: int | None) -> Any:
    differences = a.unsqueeze(-2) - b.unsqueeze(-3)
    # PyTorch's greatest difference passes over NaNs.
    return _lengths(differences.where(~differences.isnan(), 0) if p == math.inf else differences, p)


@formula(aten._pdist_forward.default)
def _pairwise_distances(x: Tensor, p: float = 2) -> Any:
    rows, columns = torch.triu_indices(x.shape[0], x.shape[0], 1, device=x.device)
    return _lengths(x[rows] - x[columns], p)
