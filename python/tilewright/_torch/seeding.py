"""Has a graph's kernels draw its random numbers.

Each call takes one seed from PyTorch's generator for the device. So it follows `torch.manual_seed`,
and a captured CUDA graph gets a new seed at each replay, as PyTorch's own random ops do. Every
`rand`, `randn` and `randint` then becomes a pure function of that seed and a stream number of its
own; formulas/random.py has turned the other random ops into those three.

A branch, a loop or a nested region gets a seed that is drawn from its parent's. A loop carries its
seed, and draws the next in each round.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import GraphModule, Node

from tilewright._torch.effects import named_arguments, subgraphs
from tilewright._torch.layouts import meta
from tilewright._torch.philox import seeded_rand, seeded_randint, seeded_randn

aten, higher_order = torch.ops.aten, torch.ops.higher_order
_INT64 = torch.iinfo(torch.int64)
_CONTROL = higher_order.cond, higher_order.while_loop, higher_order.invoke_subgraph


def draw_seed(device: torch.device) -> torch.Tensor:
    return torch.randint(_INT64.min, _INT64.max, (), device=device)


SEEDED: dict[Any, Callable[..., Any]] = {
    aten.rand.default: seeded_rand,
    aten.randn.default: seeded_randn,
    aten.randint.default: seeded_randint,
    aten.randint.low: seeded_randint,
}


def _first_draw(node: Node) -> Node | None:
    """The node itself if it needs a seed, or else one in its subgraphs that does."""
    if node.target in _CONTROL:
        inner = (x for module in subgraphs(node) for x in module.graph.nodes)
        return next(filter(None, map(_first_draw, inner)), None)
    is_seeded = node.target in SEEDED.values()
    return node if is_seeded or (node.target in SEEDED and not meta(node).is_complex()) else None


class _Seeder:
    def __init__(self, example: torch.Tensor) -> None:
        self._example = example
        self._streams = itertools.count()
        # A nested region may be called several times.
        self._done: set[GraphModule] = set()

    def _tagged(self, node: Node) -> Node:
        node.meta["val"] = self._example
        return node

    def _derived(self, seed: Node, before: Node) -> Node:
        arguments: Any = seed, next(self._streams), [], _INT64.min, _INT64.max
        with before.graph.inserting_before(before):
            options = {"dtype": torch.int64}
            return self._tagged(before.graph.call_function(seeded_randint, arguments, options))

    def seed(self, module: GraphModule, seed: Node) -> None:
        for node in [node for node in module.graph.nodes if _first_draw(node)]:
            if node.target in _CONTROL:
                self._pass_on(node, self._derived(seed, node))
                continue
            given = named_arguments(node)
            bounds = (given.get("low", 0), given["high"]) if "high" in given else ()
            node.meta.setdefault("original_aten", node.target)
            node.target = SEEDED[node.target]
            node.args = seed, next(self._streams), given["size"], *bounds
            node.kwargs = {"dtype": meta(node).dtype}

    def _pass_on(self, node: Node, seed: Node) -> None:
        arguments: list[Any] = list(node.args)
        position = None
        if node.target is higher_order.invoke_subgraph:
            arguments.append(seed)
        elif node.target is higher_order.cond:
            arguments[3] = (*arguments[3], seed)
        else:
            position = len(arguments[2])
            arguments[2] = (*arguments[2], seed)
            node.meta["val"] = (*meta(node), self._example)
        node.args = tuple(arguments)
        for number, module in enumerate(subgraphs(node)):
            if module not in self._done:
                self._done.add(module)
                self._seed_subgraph(module, position, position is not None and number == 1)

    def _seed_subgraph(self, module: GraphModule, position: int | None, is_body: bool) -> None:
        """The seed becomes the input at `position`, or else the last."""
        graph = module.graph
        inputs = graph.find_nodes(op="placeholder")
        with graph.inserting_before(list(graph.nodes)[position or len(inputs)]):
            seed = self._tagged(graph.placeholder("seed"))
        self.seed(module, seed)
        if is_body:
            output: Any = graph.output_node()
            output.args = ((*output.args[0], self._derived(seed, output)),)
        module.recompile()


def seed_random_ops(module: GraphModule, device: torch.device) -> Node | None:
    """Returns the node that draws the seed, which PyTorch must run, if the graph needs one."""
    first = next(filter(None, map(_first_draw, module.graph.nodes)), None)
    # A training graph is seeded before it is split into its passes.
    if first is None or first.target in SEEDED.values():
        return None
    with meta(first).fake_mode:
        example = torch.empty((), dtype=torch.int64, device=device)
    with module.graph.inserting_before(
        next(x for x in module.graph.nodes if x.op != "placeholder")
    ):
        seed = module.graph.call_function(draw_seed, (device,))
    seed.meta["val"] = example
    _Seeder(example).seed(module, seed)
    return seed
