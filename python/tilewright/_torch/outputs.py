"""Gives a graph's outputs the strides and the aliasing that they have in PyTorch.

Each result is computed in the order of its strides. Outputs that share memory with an input or with
each other, or that have gaps, are views: only their base is computed, and PyTorch takes the view,
which moves no element.
"""

from __future__ import annotations

import operator
from collections import Counter
from typing import Any

import torch
from torch.fx import Graph, Node

from tilewright._torch.glue import Glue, copy_view
from tilewright._torch.layouts import (
    base_of,
    constant,
    is_view,
    memory_order,
    meta,
)


class Outputs:
    """`glue.run(inputs, results)` gives the outputs, where `results` are those of `computed`.

    Those have their outputs' strides already, and are on `device`. If they are the outputs as they
    stand, `glue` is None.
    """

    def __init__(self, graph: Graph, device: torch.device) -> None:
        outputs = graph.output_node().args[0]
        assert isinstance(outputs, list | tuple)
        nodes = {output for output in outputs if isinstance(output, Node)}
        self.computed: list[Node] = []
        self._sharers = Counter(base_of(node) for node in nodes)
        self._positions = {node: i for i, node in enumerate(graph.find_nodes(op="placeholder"))}
        self._device = device
        self._graph = Graph()
        self._inputs, self._results = map(self._graph.placeholder, ("inputs", "results"))
        self._made: dict[Node, Any] = {}
        self._plain: list[Node] = []
        made = torch.fx.map_arg(list(outputs), self._output)
        self._graph.output(made)
        self.glue = None if made == self._plain else Glue(self._graph, {})

    def _output(self, node: Node) -> Any:
        base = base_of(node)
        is_alone = base is not node and base not in self._positions and self._sharers[base] == 1
        if is_alone and memory_order(meta(node)) is not None:
            return self._result(node)
        return self._value(node)

    def _value(self, node: Node) -> Any:
        if node not in self._made:
            self._made[node] = self._make(node)
        return self._made[node]

    def _make(self, node: Node) -> Any:
        if node in self._positions:
            return self._graph.call_function(
                operator.getitem, (self._inputs, self._positions[node])
            )
        if is_view(node):
            return copy_view(self._graph, node, self._value)
        if not isinstance(meta(node), torch.Tensor) and constant(meta(node)) is not None:
            return constant(meta(node))
        return self._result(node)

    def _result(self, node: Node) -> Node:
        value = meta(node)
        result = self._graph.call_function(operator.getitem, (self._results, len(self.computed)))
        self.computed.append(node)
        self._plain.append(result)
        if not isinstance(value, torch.Tensor):
            return result
        if value.device != self._device:
            result = self._graph.call_method("to", (result, value.device))
        if value.is_complex():
            pairs = self._graph.call_function(torch.view_as_complex, (result,))
            # Autograd restricts writes to a view, and in PyTorch this is none.
            return self._graph.call_method("detach", (pairs,))
        return result
