"""Inputs that a graph writes.

The graph stays functional. For each such input it ends with one `copy_(input, new)`, which the
writer turns into an updated argument of the module, and the compiler into writes of just the
elements that change. A `copy_` that cannot go into a module is run by PyTorch.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from tilewright._errors import Error, warn
from tilewright._torch.effects import writes_input
from tilewright._torch.layouts import base_of, is_view, memory_order, meta

aten = torch.ops.aten
_storage_of = torch._C._storage_address


def _inputs(graph: Graph) -> list[Node]:
    return list(graph.find_nodes(op="placeholder"))


def _outputs(graph: Graph) -> list[Any]:
    return list(torch.utils._pytree.tree_leaves(graph.output_node().args[0], lambda x: x is None))


def writes_of(graph: Graph) -> list[Node]:
    return list(
        filter(writes_input, graph.find_nodes(op="call_function", target=aten.copy_.default))
    )


def operands_of(write: Node) -> tuple[Node, Node]:
    """The input, and its new value."""
    target, new = write.args[:2]
    assert isinstance(target, Node)
    assert isinstance(new, Node)
    return target, new


def written_positions(graph: Graph) -> set[int]:
    written = {write.args[0] for write in writes_of(graph)}
    return {i for i, node in enumerate(_inputs(graph)) if node in written}


def append_writes(graph: Graph, positions: Sequence[int]) -> None:
    """Turns the first outputs, which are new values for those inputs, into writes."""
    inputs, outputs = _inputs(graph), _outputs(graph)

    def call(op: Any, target: Node, value: Node) -> Node:
        node = graph.call_function(op, (target, value))
        node.meta = value.meta | {"val": meta(target)}
        return node

    with graph.inserting_before(graph.output_node()):
        # Another write may reach that input first.
        values = [
            call(aten.copy.default, inputs[i], x) if base_of(x).op == "placeholder" else x
            for i, x in zip(positions, outputs, strict=False)
        ]
        for position, value in zip(positions, values, strict=True):
            call(aten.copy_.default, inputs[position], value)
    graph.output_node().args = (tuple(outputs[len(positions) :]),)


def is_written_only_by(base: Node | None, call: Node) -> bool:
    """Whether the custom op that `call` wraps may be given `base` itself, in place of a clone: it
    is an input whose final value the op leaves, and nothing else reads its old one."""
    if base is None or base.op != "placeholder":
        return False
    others = [x for x in base.users if x is not call and x.target is not aten.sym_size.int]
    if len(others) != 1 or not writes_input(others[0]):
        return False
    target, new = operands_of(others[0])
    # The op's own results come first, and then the new value of each base.
    bases: Any = call.kwargs["_all_bases"]
    position = len(meta(call)) - len(bases) + bases.index(base)
    return target is base and new.target is operator.getitem and new.args == (call, position)


def lies_like(value: Node, other: Node) -> bool:
    """Whether both are dense and in one order, so that a view of one may be taken of the other."""
    order = memory_order(meta(value))
    return order is not None and order == memory_order(meta(other))


def return_views_of_inputs(graph: Graph, aliases: Mapping[int, int]) -> None:
    """`aliases` has the outputs that share an input's memory in PyTorch, and that input's position.

    A functional graph takes them from the input's new value, which would be a copy of all of it.
    """
    inputs, outputs = _inputs(graph), _outputs(graph)
    writes = {write.args[0]: write for write in writes_of(graph)}

    def moved(node: Node, write: Node) -> Node | None:
        target, new = operands_of(write)
        if node is write or node is new:
            return target
        # `as_strided` counts from the start of the storage, where the input need not lie.
        if (
            not is_view(node)
            or node.target is aten.as_strided.default
            or not lies_like(new, target)
        ):
            return None
        viewed = moved(node.all_input_nodes[0], write)
        if viewed is None:
            return None
        view = graph.node_copy(node)
        view.replace_input_with(node.all_input_nodes[0], viewed)
        return view

    with graph.inserting_before(graph.output_node()):
        for position, source in aliases.items():
            if write := writes.get(inputs[source]):
                outputs[position] = moved(outputs[position], write) or outputs[position]
    graph.output_node().args = (tuple(outputs),)
    for write in writes.values():
        write.replace_all_uses_with(operands_of(write)[1])


class OverlapError(Error):
    """Nothing has run yet."""


def run_overlapping(graph: Callable[..., Any], inputs: Iterable[Any]) -> Any:
    warn(
        "PyTorch runs this graph, since it writes an input that overlaps another, and was traced "
        "for inputs that do not; pass a clone of the one that is only read"
    )
    return graph(*inputs)


def _overlap(a: torch.Tensor, b: torch.Tensor) -> bool:
    """Whether the ranges of memory meet in which they lie."""

    def end(x: torch.Tensor) -> int:
        last = sum((size - 1) * stride for size, stride in zip(x.shape, x.stride(), strict=True))
        return int(x.data_ptr() + (last + 1) * x.element_size())

    if 0 in (a.numel(), b.numel()):
        return False
    return bool(a.data_ptr() < end(b) and b.data_ptr() < end(a))


class OverlapCheck:
    """In PyTorch a write shows through every input that shares the memory. Tracing follows that,
    and guards it, for inputs that share a storage at the time. Nothing guards the others."""

    def __init__(self, graph: Graph, weights: Collection[int]) -> None:
        self._written = written_positions(graph)
        traced = {
            i: _storage_of(meta(node))
            for i, node in enumerate(_inputs(graph))
            if isinstance(meta(node), torch.Tensor) and (i in self._written or i not in weights)
        }
        # For each input that is watched, the first one that had its storage.
        first: dict[int, int] = {}
        self._groups = {i: first.setdefault(storage, i) for i, storage in traced.items()}
        self._group_count = len(first)

    def __call__(self, inputs: Sequence[Any]) -> None:
        storages = [_storage_of(inputs[i]) for i in self._groups]
        if len(set(storages)) >= self._group_count:
            return
        for written in self._written:
            own = _storage_of(inputs[written])
            for (other, group), storage in zip(self._groups.items(), storages, strict=True):
                is_new = storage == own and group != self._groups[written]
                if is_new and _overlap(inputs[written], inputs[other]):
                    raise OverlapError(
                        "the graph writes an input that overlaps another, and was traced for "
                        "inputs that do not"
                    )
