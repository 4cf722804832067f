"""How the ops without a rule become ops with one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch._inductor.config
from torch._decomp import decomposition_table

from tilewright._torch.derivatives import DERIVATIVES
from tilewright._torch.formulas import FORMULAS
from tilewright._torch.formulas.attention import UNFUSED, unfused_attention
from tilewright._torch.formulas.matmuls import grouped_matmul
from tilewright._torch.formulas.random import RANDOM_FORMULAS
from tilewright._torch.formulas.resizing import RESIZING
from tilewright._torch.options import Options
from tilewright._torch.rules import rule_for

aten, prims = torch.ops.aten, torch.ops.prims
Table = dict[Any, Callable[..., Any]]

# PyTorch's decompositions end in these primitives. Each names an ATen op that has a rule.
_PRIMITIVES = """
    abs acos acosh add amax amin asin asinh atan atan2 atanh bitwise_and bitwise_not bitwise_or
    bitwise_xor broadcast_in_dim cat ceil clone collapse collapse_view cos cosh div empty_permuted
    empty_strided eq erf erfc exp exp2 expm1 fill floor fmod ge gt isfinite le log log10 log1p log2
    lt maximum minimum mul ne neg pow prod reciprocal remainder reshape rev round rsqrt
    scalar_tensor shift_left shift_right_arithmetic sign signbit sin sinh split_dim sqrt sub sum tan
    tanh transpose trunc var view_of where
"""
# Their decompositions work in place, or on real tensors, which tracing does not allow.
_UNTRACEABLE = {aten.complex, aten.polar, aten.lift_fresh}
# Composites that only torch.export can keep whole.
_WHOLE = {aten.linear, aten.matmul, aten.scaled_dot_product_attention, aten.rms_norm}
_MARGIN_LOSSES = aten.multi_margin_loss.default, aten.multilabel_margin_loss_forward.default


def _is_wanted(op: Any) -> bool:
    return (
        isinstance(op, torch._ops.OpOverload)
        and not rule_for(op)
        and op.overloadpacket not in _UNTRACEABLE
        and torch.Tag.nondeterministic_seeded not in op.tags
    )


@functools.cache
def _for_aten() -> Table:
    primitives = (getattr(prims, name).default for name in _PRIMITIVES.split())
    table = {op: decompose for op, decompose in decomposition_table.items() if _is_wanted(op)}
    return table | {op: op.impl_aten for op in primitives} | FORMULAS | DERIVATIVES


def decompositions(options: Options) -> Table:
    # Hugging Face's mixtures of experts use this op of their own for aten._grouped_mm.
    own = getattr(torch.ops.transformers, "grouped_mm_fallback", None)
    # Dynamo declares this one when it first traces an optimiser.
    fma = getattr(prims, "fma", None)
    late = [(own, grouped_matmul), (fma, lambda a, b, c: a * b + c)]
    table = _for_aten() | ({} if options.fallback_random else RANDOM_FORMULAS)
    return table | {op.default: formula for op, formula in late if op}


def export_decompositions(options: Options) -> Table:
    """Export keeps every composite op that its table does not list."""
    composites = {
        op: decompose
        for op, decompose in torch.export.default_decompositions().items()
        if torch._export.utils._is_cia_op(op)
    }
    table = decompositions(options) | composites | FORMULAS
    return {op: decompose for op, decompose in table.items() if op.overloadpacket not in _WHOLE}


def _resize(op: Any, theirs: Any, x: torch.Tensor, *rest: Any) -> Any:
    """Where we lack the gradient of a resizing, we have that of its decomposition."""
    gradient = getattr(aten, f"{op.overloadpacket.__name__}_backward").default
    return (theirs if x.requires_grad and gradient not in DERIVATIVES else FORMULAS[op])(x, *rest)


@contextmanager
def _own_kernels() -> Iterator[None]:
    """While it traces, PyTorch decomposes some ops before it consults any table, and not always
    into what eager computes. `torch.export` sets such kernels aside in the same way."""
    keys = torch._C.DispatchKey.CompositeImplicitAutograd, torch._C.DispatchKey.Autograd
    resizing = [op for ops in RESIZING for op in (ops.default, ops.vec)]
    saved = {op: dict(op.py_kernels) for op in (*resizing, *_MARGIN_LOSSES, UNFUSED)}
    try:
        for op, kernels in saved.items():
            for key in kernels.keys() & keys:
                del op.py_kernels[key]
                if op in _MARGIN_LOSSES:
                    op.py_kernels[key] = FORMULAS[op]
                elif op._overloadname == "vec":
                    op.py_kernels[key] = functools.partial(_resize, op, kernels[key])
            op._dispatch_cache.clear()
        UNFUSED.py_kernels[keys[0]] = unfused_attention
        yield
    finally:
        for op, kernels in saved.items():
            op.py_kernels.clear()
            op.py_kernels.update(kernels)
            op._dispatch_cache.clear()


@contextmanager
def _keeping_effects() -> Iterator[None]:
    """Tracing drops ops whose results are not used. But a random one moves the generator on, and
    older releases of PyTorch do not know that the check after a factorisation raises its errors."""
    kept = torch.fx.node._side_effectful_functions
    added = {aten._linalg_check_errors.default} - kept
    kept |= added
    try:
        with torch._inductor.config.patch(fallback_random=True):
            yield
    finally:
        kept -= added


@contextmanager
def tracing() -> Iterator[None]:
    """Keeps PyTorch from choosing oneDNN's and cuDNN's own ops, and from the above."""
    onednn, cudnn = torch._C._get_mkldnn_enabled(), torch._C._get_cudnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    torch._C._set_cudnn_enabled(False)
    try:
        with _own_kernels(), _keeping_effects():
            yield
    finally:
        torch._C._set_mkldnn_enabled(onednn)
        torch._C._set_cudnn_enabled(cudnn)
