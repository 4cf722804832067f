"""Follows PyTorch's switches for tf32. They are read at each call, as eager reads them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import torch
from torch.fx import GraphModule

from tilewright._torch.layouts import meta

_precision = torch._C._get_fp32_precision_getter
_MATMULS = {"mm", "bmm", "addmm", "baddbmm", "matmul", "linear", "einsum"}


def _is_asked_of_cudnn() -> bool:
    """PyTorch starts with this switch on, which is not the user's asking."""
    try:
        return bool(_precision("cuda", "conv", True) != "default")
    except TypeError:
        # Versions that cannot tell.
        return False


def _allowed(has_matmuls: bool, has_convolutions: bool) -> str:
    matmuls = _precision("cuda", "matmul") == "tf32"
    if not has_convolutions:
        return "all" if matmuls else "none"
    if _precision("cuda", "conv") != "tf32":
        return "none"
    if matmuls:
        return "all"
    if not _is_asked_of_cudnn() and _precision("cuda", "all") != "tf32":
        return "none"
    return "convolutions" if has_matmuls else "all"


def switch_for(module: GraphModule) -> Callable[[], str] | None:
    """What gives the graph's `tf32` option. None if it multiplies no f32 matrices."""
    names = {
        node.target.overloadpacket.__name__.lstrip("_")
        for owner in module.modules()
        if isinstance(owner, GraphModule)
        for node in owner.graph.nodes
        if isinstance(node.target, torch._ops.OpOverload)
        and node.all_input_nodes
        and getattr(meta(node.all_input_nodes[0]), "dtype", None) == torch.float32
    }
    has_convolutions = any(name.startswith("conv") and "convert" not in name for name in names)
    has_matmuls = any(name in _MATMULS or "attention" in name for name in names)
    if not has_matmuls and not has_convolutions:
        return None
    return partial(_allowed, has_matmuls, has_convolutions)
