"""Variances, counts and order statistics."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.nn import functional

from tilewright._torch.formulas.table import FORMULAS, aten, formula


def _in_f64(op: Any, x: Tensor, *arguments: Any, **options: Any) -> Any:
    """As in PyTorch, the variance of f32 is taken in f64 on the CPU, and in f32 on a GPU."""
    if x.dtype != torch.float32 or not x.is_cpu:
        return NotImplemented
    return torch.utils._pytree.tree_map(Tensor.float, op(x.double(), *arguments, **options))


FORMULAS |= {op: partial(_in_f64, op) for op in (aten.var.correction, aten.var_mean.correction)}


@formula(aten.bincount.default)
def _bincount(x: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    aten._assert_async.msg((x >= 0).all(), "bincount needs numbers that are not negative")
    length: Any = functional.pad(x.long() + 1, [0, 1], value=minlength).amax().item()
    torch._check(length >= 0)
    terms = torch.ones_like(x, dtype=torch.int64) if weights is None else weights
    if weights is not None and weights.dtype != torch.float32:
        terms = terms.double()
    return terms.new_zeros(length).scatter_add(0, x.long(), terms)


@formula(aten.histc.default)
def _histogram(x: Tensor, bins: int = 100, least: Any = 0, most: Any = 0) -> Tensor:
    x = x.flatten()
    if guard_or_false(x.numel() == 0):
        return x.new_zeros(bins)
    if least == most:
        aten._assert_async.msg(x.isfinite().all(), "histc needs a finite range")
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


def _median_of_all(skips_nans: bool, x: Tensor) -> Tensor:
    """One more element, after the greatest, is the median of nothing."""
    nothing = math.nan if x.is_floating_point() else torch.iinfo(x.dtype).min
    ordered = torch.cat([x.flatten().sort()[0], x.new_full([1], nothing)])
    numbers = (x == x).sum().view(1)
    rank = (numbers - 1).clamp(min=0) // 2
    return ordered[rank if skips_nans else rank.where(numbers == x.numel(), numbers)].squeeze(0)


FORMULAS[aten.median.default] = partial(_median_of_all, False)
FORMULAS[aten.nanmedian.default] = partial(_median_of_all, True)
