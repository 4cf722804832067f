"""The Python code around compiled modules: views of their results, and ops that PyTorch runs."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.fx import Graph, Node

from tilewright._torch.layouts import base_of

aten = torch.ops.aten


class Glue:
    """`run` is the graph as a function. Its `get_attr` and `call_module` nodes read `attributes`.

    Unlike a `GraphModule`, this is not traced again when it is unpickled.
    """

    def __init__(self, graph: Graph, attributes: dict[str, Any]) -> None:
        code = graph.python_code("self")
        self.attributes = attributes
        self._text = code.src
        self._modules = {
            k: x.__name__ for k, x in code.globals.items() if isinstance(x, ModuleType)
        }
        self._names = {k: x for k, x in code.globals.items() if k not in self._modules}
        self._define()

    def _define(self) -> None:
        names = self._names | {k: sys.modules[x] for k, x in self._modules.items()}
        exec(compile(self._text, "<tilewright glue>", "exec"), names)
        self.run: Callable[..., Any] = names["forward"].__get__(SimpleNamespace(**self.attributes))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "run"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._define()


def _in_grad_mode(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Autograd refuses to follow a write through a view that was taken under `no_grad`."""
    with torch.enable_grad():
        return op(*args, **kwargs)


def copy_view(graph: Graph, node: Node, value_of: Callable[[Node], Any]) -> Node:
    """Adds a view to a graph of glue."""
    view = graph.node_copy(node, value_of)
    # An exported program may be given other strides than it was traced with, and an op that
    # PyTorch runs may give others.
    if view.target is aten.view.default:
        view.target = aten.reshape.default
    if base_of(node).op != "placeholder" and isinstance(view.target, torch._ops.OpOverload):
        view.target, view.args = _in_grad_mode, (view.target, *view.args)
    return view
