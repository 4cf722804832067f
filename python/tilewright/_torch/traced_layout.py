"""Gives a tensor the strides and the offset that it was traced with.

Our results are dense. Tracing turns a write to a slice into a copy that keeps the slice's gaps, and
the ops after it may address that copy's storage. A custom op that writes to a view always does.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node, Proxy
from torch.fx.proxy import GraphAppendingTracer
from torch.utils._sympy.interp import sympy_interp
from torch.utils._sympy.reference import PythonReferenceAnalysis

from tilewright._torch.layouts import constant, memory_order, meta


def differs_from_ours(value: Any) -> bool:
    """Whether a part's result has another layout than this traced one."""
    if not isinstance(value, torch.Tensor):
        return False
    order = memory_order(value)
    is_dense = order is not None and constant(value.storage_offset()) == 0
    return not is_dense or (value.is_complex() and order != sorted(order or ()))


def _laid_out(tensor: torch.Tensor, strides: list[int], offset: int) -> torch.Tensor:
    axes = zip(tensor.shape, strides, tensor.stride(), strict=True)
    long = [(size, wanted, given) for size, wanted, given in axes if size > 1]
    is_same = offset == tensor.storage_offset() and all(x[1] == x[2] for x in long)
    # Elements that overlap cannot be written.
    if is_same or tensor.numel() == 0 or any(wanted == 0 for _, wanted, _ in long):
        return tensor
    extent = offset + 1 + sum((size - 1) * wanted for size, wanted, _ in long)
    return tensor.new_empty(extent).as_strided(tensor.shape, strides, offset).copy_(tensor).detach()


def _numbers(value: Any) -> Iterator[tuple[Any, str | None, tuple[int, ...]]]:
    """The numbers that can be read from a traced value, each with the method and its arguments."""
    if not isinstance(value, torch.Tensor):
        yield value, None, ()
    elif value.layout == torch.strided:
        yield from ((size, "size", (axis,)) for axis, size in enumerate(value.shape))
        yield from ((stride, "stride", (axis,)) for axis, stride in enumerate(value.stride()))
        yield value.storage_offset(), "storage_offset", ()


def as_traced(glue: Graph, tensor: Node, traced: torch.Tensor, known: dict[Node, Node]) -> Node:
    """Adds the conversion to the glue. Dynamic strides are computed from the `known` values."""
    layout = [*traced.stride(), traced.storage_offset()]
    dynamic = [x.node.expr for x in layout if constant(x) is None]
    unbound = {symbol for expression in dynamic for symbol in expression.free_symbols}
    tracer, bound = GraphAppendingTracer(glue), {}
    # The tensor's own strides are the ones in doubt.
    sources = [(tensor, x) for x in _numbers(traced) if x[1] == "size"]
    for node, value in known.items() if unbound else ():
        sources += [
            (value, x)
            for x in _numbers(meta(node))
            if node.op == "placeholder" or x[1] in (None, "size")
        ]
    for value, (number, method, arguments) in sources:
        if isinstance(number, torch.SymInt) and number.node.expr in unbound:
            unbound.remove(number.node.expr)
            read = glue.call_method(method, (value, *arguments)) if method else value
            bound[number.node.expr] = Proxy(read, tracer)
    if unbound:
        return tensor

    def computed(number: Any) -> Any:
        if constant(number) is not None:
            return constant(number)
        return sympy_interp(PythonReferenceAnalysis, bound, number.node.expr).node

    *strides, offset = map(computed, layout)
    return glue.call_function(_laid_out, (tensor, strides, offset))
