"""Decides which nodes of a graph go together, when PyTorch must run some of them.

The graph runs as a series of stages. PyTorch runs the even ones, and each odd one is a compiled
part. With `c` and `d` left to PyTorch:

    a = x @ w;  b = a.relu();  y = c(b);  m = mask.float();  z = d(x);  return y * m + z

    stage 0: nothing    stage 1: a, b    stage 2: y, z    stage 3: m, the result

First each node takes the earliest stage of its kind that its operands allow, which gives the fewest
parts. Then it moves to the last one before its first use, as `m` does, so that it can be fused
there and its value is not held meanwhile. Nodes with effects keep their order throughout.

The write of an input is no such effect. It comes as soon as the new value is there and the old one
has been read, so that it shares a part with the ops that make the change.

Views, constants and arithmetic on sizes have no stage. They cost nothing, so every stage that uses
one repeats it. Only tensors that own their memory pass between stages, and a view that PyTorch is
given has the strides and the aliasing that it was traced with.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Sequence

import torch
from torch.fx import Node

from tilewright._torch.builder import SYMBOLIC
from tilewright._torch.effects import has_effect, writes_input
from tilewright._torch.layouts import is_view, meta

aten = torch.ops.aten

_UNINITIALISED = aten.empty.memory_format, aten.empty_strided.default
_NUMBER_CHECKS = aten._assert_scalar.default, aten.sym_constrain_range.default


def is_compiled(stage: int) -> bool:
    return stage % 2 == 1


def _is_number(node: Node) -> bool:
    return isinstance(meta(node), (*SYMBOLIC, int, float))


def _is_repeated(node: Node) -> bool:
    is_arithmetic = _is_number(node) and not isinstance(node.target, torch._ops.OperatorBase)
    return (
        node.op == "get_attr"
        or node.target is operator.getitem
        or node.target in _UNINITIALISED
        or is_view(node)
        or is_arithmetic
    )


def _runs_anywhere(node: Node) -> bool:
    """Reading a size or a number, or checking one, is not worth a part of its own."""
    return _is_number(node) or node.target in _NUMBER_CHECKS


def _readers(write: Node, stages: Collection[Node]) -> set[Node]:
    """The nodes that read the old value of the input that is written."""
    readers: set[Node] = set()
    pending = list(write.all_input_nodes[0].users)
    while pending:
        node = pending.pop()
        if node in stages:
            readers.add(node)
        # A collective goes on reading until it has been waited for.
        pending += (x for x in node.users if is_view(node) or "wait_tensor" in str(x.target))
    return readers


def stages_of(nodes: Sequence[Node], in_pytorch: Collection[Node]) -> dict[Node, int]:
    """The stage of each of the `nodes` that has one, in their order."""
    stages: dict[Node, int] = {}
    # The nodes with a stage that a node must follow.
    follows: dict[Node, set[Node]] = {}
    last_effect: Node | None = None
    for node in nodes:
        follows[node] = {
            x
            for given in node.all_input_nodes
            for x in ([given] if given in stages else follows[given])
        }
        if node.op == "placeholder" or (node not in in_pytorch and _is_repeated(node)):
            continue
        runs_anywhere = _runs_anywhere(node)
        if writes_input(node):
            runs_anywhere = not any(is_compiled(stages[x]) for x in follows[node])
            follows[node] |= _readers(node, stages)
        elif has_effect(node):
            follows[node].update([last_effect] if last_effect else [])
            last_effect = node
        stage = max((stages[x] for x in follows[node]), default=0)
        if node in in_pytorch:
            stage += is_compiled(stage)
        elif not runs_anywhere:
            stage += not is_compiled(stage)
        stages[node] = stage

    first_use: dict[Node, int] = {}
    for node in reversed(stages):
        if node in first_use:
            room = first_use[node] - stages[node]
            stages[node] += room - room % 2
        for x in follows[node]:
            first_use[x] = min(first_use.get(x, stages[node]), stages[node])
    return stages
