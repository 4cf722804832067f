"""Cuts a graph into a graph for each compiled stage, and the glue that calls them."""

from __future__ import annotations

import operator
from collections.abc import Collection
from functools import partial
from typing import Any

import torch
from torch._higher_order_ops.auto_functionalize import auto_functionalized_v2_dense
from torch.fx import Graph, GraphModule, Node

from tilewright._torch.effects import needed
from tilewright._torch.glue import copy_view
from tilewright._torch.layouts import base_of, is_view, meta
from tilewright._torch.stages import is_compiled, stages_of
from tilewright._torch.traced_layout import as_traced, differs_from_ours
from tilewright._torch.updates import is_written_only_by, lies_like, operands_of, writes_of


def _attribute(node: Node) -> Any:
    return operator.attrgetter(str(node.target))(node.graph.owning_module)


def _written_by(node: Node) -> Any:
    """The tensors that a custom op writes, perhaps through views of their storage."""
    return node.kwargs.get("_all_bases", ())


def _left_in_inputs(graph: Graph, stages: dict[Node, int]) -> dict[Node, Node]:
    """The new values that later stages can read from their input, each with the write that puts it
    there. An output must not come to share that memory, and `as_strided` would miss its offset."""
    strided = graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default)
    apart = {base_of(node) for node in (*graph.output_node().all_input_nodes, *strided)}
    return {
        new: write
        for write in writes_of(graph)
        for target, new in [operands_of(write)]
        if is_compiled(stages[write]) and base_of(new) not in apart and lies_like(new, target)
    }


class Piece:
    """The nodes of one compiled stage. All lists and keys hold nodes of the whole graph.

    `in_inputs` are the values that earlier stages have left in the graph's inputs.
    """

    def __init__(self, stage: int, stages: dict[Node, int], in_inputs: Collection[Node]) -> None:
        self.inputs: list[Node] = []
        self.outputs: list[Node] = []
        self.copies: dict[Node, Node] = {}
        self._stage, self._stages, self._in_inputs = stage, stages, in_inputs
        self._graph = Graph()
        self._attributes: dict[str, Any] = {}
        for node in stages:
            if stages[node] == stage:
                self._value(node)

    def _is_outside(self, node: Node) -> bool:
        if node in self._in_inputs:
            return True
        if node.target is operator.getitem:
            return self._is_outside(node.all_input_nodes[0])
        return node.op == "placeholder" or self._stages.get(node, self._stage) != self._stage

    def _value(self, node: Node) -> Node:
        if node in self.copies:
            return self.copies[node]
        if self._is_outside(node):
            copy = self._graph.placeholder(node.name)
            copy.meta = dict(node.meta)
            self.inputs.append(node)
        else:
            copy = self._graph.node_copy(node, self._value)
            if node.op == "get_attr":
                self._attributes[str(node.target)] = _attribute(node)
        self.copies[node] = copy
        return copy

    def finish(self) -> GraphModule:
        """Call this once, when the outputs are known."""
        self._graph.output([self._value(node) for node in self.outputs])
        return GraphModule(self._attributes, self._graph)


class Split:
    """`glue` takes and gives what the graph does. It reads `attributes`, and calls each of the
    `pieces` by its name, with that piece's inputs, for a list of its outputs."""

    def __init__(self, graph: Graph, in_pytorch: Collection[Node]) -> None:
        self.glue = Graph()
        self.attributes: dict[str, Any] = {}
        self.pieces: dict[str, Piece] = {}
        output = graph.output_node()
        self._stages = stages_of(needed(graph, output.all_input_nodes), in_pytorch)
        self._written = {base for node in self._stages for base in _written_by(node)}
        self._writes = _left_in_inputs(graph, self._stages)
        self._calls: dict[int, tuple[Piece, Node]] = {}
        self._values = {
            x: self.glue.placeholder(x.name) for x in graph.find_nodes(op="placeholder")
        }
        for node in sorted(self._stages, key=self._stages.__getitem__):
            stage = self._stages[node]
            if not is_compiled(stage):
                self._value(node)
            elif stage not in self._calls:
                self._call(stage)
        self.glue.output(torch.fx.map_arg(list(output.args[0]), self._value))

    def _call(self, stage: int) -> None:
        in_inputs = set(filter(self._is_in_input, self._writes))
        name, piece = f"part{len(self.pieces)}", Piece(stage, self._stages, in_inputs)
        self.pieces[name] = piece
        inputs = tuple(map(self._value, piece.inputs))
        self._calls[stage] = piece, self.glue.create_node("call_module", name, inputs)

    def _is_in_input(self, node: Node) -> bool:
        return node in self._writes and self._stages[self._writes[node]] in self._calls

    def _stage_of(self, node: Node) -> int:
        if node.target is operator.getitem:
            return self._stage_of(node.all_input_nodes[0])
        return self._stages.get(node, 0)

    def _value(self, node: Node) -> Node:
        if node not in self._values:
            value = self._make(node)
            is_ours = is_compiled(self._stage_of(node))
            if node in self._written or (is_ours and differs_from_ours(meta(node))):
                value = self._as_traced(node, value)
            self._values[node] = value
        return self._values[node]

    def _as_traced(self, node: Node, value: Node) -> Node:
        return as_traced(self.glue, value, meta(node), self._values)

    def _operand(self, node: Node, of: Node) -> Node:
        """An input may lie at another offset in each call. Only the op that minds gets a copy."""
        if node.op == "placeholder" and node in _written_by(of):
            return self._as_traced(node, self._values[node])
        return self._value(node)

    def _make(self, node: Node) -> Node:
        if self._is_in_input(node):
            return self._values[operands_of(self._writes[node])[0]]
        stage = self._stage_of(node)
        if is_compiled(stage):
            return self._result(node, *self._calls[stage])
        if node.op == "get_attr":
            name = f"attribute{len(self.attributes)}"
            self.attributes[name] = _attribute(node)
            return self.glue.create_node("get_attr", name)
        if is_view(node):
            return copy_view(self.glue, node, self._value)
        copy = self.glue.node_copy(node, partial(self._operand, of=node))
        bases = _written_by(node)
        cloned = tuple(i for i, base in enumerate(bases) if not is_written_only_by(base, node))
        if len(cloned) < len(bases):
            copy.target = auto_functionalized_v2_dense
            copy.update_kwarg("_only_clone_these_bases", cloned)
        return copy

    def _result(self, node: Node, piece: Piece, call: Node) -> Node:
        # The list of results is dropped at once, so that each lives only until its own last use.
        with self.glue.inserting_after(call):
            result = self.glue.call_function(operator.getitem, (call, len(piece.outputs)))
        piece.outputs.append(node)
        return result
