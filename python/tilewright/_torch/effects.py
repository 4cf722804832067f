"""What a node does besides giving a value, and whose op it is."""

from __future__ import annotations

from typing import Any

import torch
from torch._ops import HigherOrderOperator, OperatorBase, OpOverload
from torch.fx import GraphModule, Node

from tilewright._torch.rules import rule_for

aten = torch.ops.aten

_ASSERTIONS = {
    aten._assert_async.default,
    aten._assert_async.msg,
    aten._assert_scalar.default,
    aten.sym_constrain_range.default,
}
# Functionalisation puts these around an op that writes to an operand, or has another effect.
_WRAPPERS = {"auto_functionalized", "auto_functionalized_v2", "with_effects"}
_NAMESPACES = {"aten", "prims", "tilewright"}


def op_of(node: Node) -> Any:
    """The op that the user called, if the node only wraps it."""
    if isinstance(node.target, HigherOrderOperator) and node.target.name() in _WRAPPERS:
        return next(x for x in node.args if isinstance(x, OperatorBase))
    return node.target


def named_arguments(node: Node) -> dict[str, Any]:
    """The arguments of a call of an op's overload, with the defaults, in the schema's order."""
    assert isinstance(node.target, OpOverload)
    declared = node.target._schema.arguments
    given = dict(zip((a.name for a in declared), node.args, strict=False)) | node.kwargs
    return {a.name: given.get(a.name, a.default_value) for a in declared}


def is_custom(node: Node) -> bool:
    """Whether it is a custom op, a collective or a Triton kernel, which are not ours to compile."""
    op = op_of(node)
    if isinstance(op, HigherOrderOperator):
        return bool(op.name().startswith(("triton_kernel_wrapper", "call_torchbind")))
    return isinstance(op, OpOverload) and op.namespace not in _NAMESPACES


def draws_random(node: Node) -> bool:
    op = node.target
    if not isinstance(op, OpOverload) or torch.Tag.nondeterministic_seeded not in op.tags:
        return False
    given = named_arguments(node)
    return not any(given.get(switch) == 0 for switch in ("train", "training", "dropout_p"))


def writes_in_place(node: Node) -> bool:
    return isinstance(node.target, OpOverload) and bool(node.target._schema.is_mutable)


def writes_input(node: Node) -> bool:
    """Whether it is the `copy_` that gives an input its new value; see updates.py."""
    return node.target is aten.copy_.default and node.all_input_nodes[0].op == "placeholder"


def subgraphs(node: Node) -> list[GraphModule]:
    names = [str(x.target) for x in node.all_input_nodes if x.op == "get_attr"]
    values = [getattr(node.graph.owning_module, name, None) for name in names]
    return [x for x in values if isinstance(x, GraphModule)]


def has_effect(node: Node) -> bool:
    """Whether the node must run even if nothing uses it, and in order with others like it.

    Nothing is known of a custom op, so each is taken to have one.
    """
    op = node.target
    if isinstance(op, HigherOrderOperator):
        inner = (x for module in subgraphs(node) for x in module.graph.nodes)
        return op_of(node) is not op or is_custom(node) or any(map(has_effect, inner))
    if not isinstance(op, OpOverload):
        return False
    is_only_called = not op._schema.returns and not rule_for(op)
    return (
        op in _ASSERTIONS
        or is_only_called
        or is_custom(node)
        or writes_in_place(node)
        or draws_random(node)
    )


def needed(graph: torch.fx.Graph, results: list[Node]) -> list[Node]:
    """The nodes that the results and the effects depend on, in order."""
    found = {*results}
    for node in reversed(graph.nodes):
        if node in found or has_effect(node):
            found.update([node], node.all_input_nodes)
    return [node for node in graph.nodes if node in found]
