"""PyTorch's tensors have strides and share storage. Tilewright's are dense, row-major values."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Node


def meta(node: Node) -> Any:
    """What tracing knows of the node's value: a fake tensor, a number, or a sequence of them."""
    return node.meta.get("val")


def constant(number: Any) -> Any:
    """The number, or None if it is known only when the program runs."""
    if not isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool):
        return number
    expression = number.node.expr
    return None if expression.free_symbols else number.node.pytype(expression)


def _typical(number: int | torch.SymInt) -> int:
    """A value for the number. Unlike `int`, this does not specialise the graph to it."""
    if not isinstance(number, torch.SymInt):
        return number
    if number.node.hint is not None:
        return int(number.node.hint)
    expression = number.node.expr
    return int(expression.xreplace(dict.fromkeys(expression.free_symbols, 1009)))


def memory_order(tensor: torch.Tensor) -> list[int] | None:
    """The permutation that makes the tensor contiguous, or None if it has gaps or overlaps."""
    sizes, strides = ([_typical(n) for n in part] for part in (tensor.shape, tensor.stride()))
    order = list(range(len(sizes)))
    if 0 in sizes:
        return order
    long = [axis for axis in order if sizes[axis] != 1]
    stride = 1
    for place, axis in zip(reversed(long), sorted(long, key=strides.__getitem__), strict=True):
        if strides[axis] != stride:
            return None
        order[place] = axis
        stride *= sizes[axis]
    return order


def transposition(value: Any) -> list[int] | None:
    """The memory order of a dense, real tensor that is not row-major, and otherwise None."""
    is_real = isinstance(value, torch.Tensor) and not value.is_complex()
    order = memory_order(value) if is_real else None
    return order if order and order != sorted(order) else None


def inverse(order: list[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return isinstance(node.target, torch._ops.OpOverload) and node.target.is_view


def base_of(node: Node) -> Node:
    """The node that owns the storage which this one views."""
    while is_view(node):
        node = node.all_input_nodes[0]
    return node
