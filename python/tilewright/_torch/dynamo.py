"""The backend of `torch.compile`.

AOTAutograd turns Dynamo's graph into functional ATen ops, and writes changed inputs back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import exceptions_allowed_to_be_fallback
from torch._functorch.aot_autograd import make_boxed_func
from torch.fx import GraphModule, Node

from tilewright._errors import CompileError, Error
from tilewright._torch.decompositions import decompositions, tracing
from tilewright._torch.graph import CompiledGraph


class _NoBackward(torch.autograd.Function):  # type: ignore[misc]
    """Gives a tensor a history that cannot be differentiated."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor, _anchor: torch.Tensor) -> torch.Tensor:
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise Error("Tilewright compiles for inference: its results have no backward pass")


def _drop_grad_modes(module: GraphModule) -> bool:
    """Removes the changes of grad mode. Returns the mode that the graph leaves."""
    enabled = torch.is_grad_enabled()
    for node in module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
        enabled = node.args[0]
        module.graph.erase_node(node)
    module.recompile()
    return bool(enabled)


def _requires_grad(output: Any) -> bool:
    example = output.meta.get("example_value") if isinstance(output, Node) else None
    return isinstance(example, torch.Tensor) and example.requires_grad


def _without_autograd(
    run: Callable[..., Any], tracked: Sequence[bool], leaves_grad_enabled: bool
) -> Callable[..., Any]:
    anchor = torch.empty(0, requires_grad=True)

    def call(*inputs: Any) -> Any:
        histories = [(x, x._version) for x in inputs if getattr(x, "grad_fn", None)]
        with torch.no_grad():
            outputs = run(*inputs)
        with torch.enable_grad():
            for tensor, version in histories:
                if tensor._version != version:
                    _NoBackward.apply(tensor, anchor)
            outputs = [
                _NoBackward.apply(output.data, anchor) if is_tracked else output
                for output, is_tracked in zip(outputs, tracked, strict=True)
            ]
        torch.set_grad_enabled(leaves_grad_enabled)
        return outputs

    return call


def backend(
    module: GraphModule,
    example_inputs: Sequence[Any],
    *,
    options: dict[str, Any] | None = None,
    mode: str | None = None,
    name: str | None = None,
) -> Callable[..., Any]:
    """`options` are those of `tilewright.compile`. Every `mode` means the same here."""

    def compile_graph(graph: GraphModule, _: Sequence[Any]) -> Any:
        facts = torch._guards.TracingContext.get().fw_metadata
        assert facts is not None
        weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        return make_boxed_func(CompiledGraph(graph, weights, options or {}).__call__)

    outputs = torch.utils._pytree.tree_leaves(module.graph.output_node().args)
    tracked = [_requires_grad(output) for output in outputs]
    leaves_grad_enabled = _drop_grad_modes(module)
    lower = aot_autograd(fw_compiler=compile_graph, decompositions=decompositions())
    try:
        with torch.no_grad(), tracing():
            run: Callable[..., Any] = lower(module, example_inputs)
    except exceptions_allowed_to_be_fallback as error:
        # Dynamo would take this for leave to run the graph in PyTorch.
        raise CompileError(f"Tilewright cannot trace this graph: {error!r}") from error
    if torch.is_grad_enabled() or leaves_grad_enabled or any(tracked):
        return _without_autograd(run, tracked, leaves_grad_enabled)
    return run


def _trace_recurrent_layers() -> None:
    """Otherwise Dynamo leaves LSTM, GRU and RNN layers to PyTorch, and does not say so."""
    torch._dynamo.config.allow_rnn = True


backend._dynamo_backend_init = _trace_recurrent_layers  # type: ignore[attr-defined]
