"""The table that the other files here fill, and what they share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from torch import Tensor

from tilewright._torch.formulas.table import aten, widened
from tilewright._torch.layouts import inverse, memory_order

DERIVATIVES: dict[Any, Callable[..., Any]] = {}
_F = TypeVar("_F", bound=Callable[..., Any])

# Gives the gradient of a last axis of that size, for the spatial axis of that number.
AlongAxis = Callable[[Tensor, int, int], Tensor]


def derivative(*names: str) -> Callable[[_F], _F]:
    def register(function: _F) -> _F:
        DERIVATIVES.update({getattr(aten, name).default: function for name in names})
        return function

    return register


def laid_out_like(gradient: Tensor, x: Tensor) -> Tensor:
    """Autograd would copy a gradient whose strides are not those of its tensor."""
    order = memory_order(x) or list(range(x.dim()))
    return gradient.to(x.dtype).permute(order).contiguous().permute(inverse(order))


def separable(gradient: Tensor, sizes: Sequence[int], along: AlongAxis) -> Tensor:
    """For an op that treats the last axes, which had `sizes`, one after the other."""
    result = widened(gradient)
    for number, size in enumerate(sizes):
        axis = number - len(sizes)
        result = along(result.transpose(axis, -1), size, number).transpose(axis, -1)
    return result.to(gradient.dtype)


def scattered(values: Tensor, positions: Tensor, size: int) -> Tensor:
    zeros = values.new_zeros((*values.shape[:-1], size))
    return zeros.scatter_add(-1, positions.expand(values.shape), values)
