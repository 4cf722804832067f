"""The table that the other files here fill."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

aten, prims = torch.ops.aten, torch.ops.prims
FORMULAS: dict[Any, Callable[..., Any]] = {}
_F = TypeVar("_F", bound=Callable[..., Any])


def formula(*ops: Any) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        FORMULAS.update(dict.fromkeys(ops, function))
        return function

    return register


def widened(x: Tensor) -> Tensor:
    """f16 and bf16 as f32, in which PyTorch's kernels compute."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x
