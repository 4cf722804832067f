"""The backend of `torch.compile`.

AOTAutograd turns Dynamo's graph into functional ATen ops, followed by the writes of changed inputs.
It is shown no input that requires grad, so it traces no backward pass but those of the `torch.func`
transforms inside the graph.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import exceptions_allowed_to_be_fallback
from torch._dynamo.utils import to_fake_tensor
from torch._functorch._aot_autograd.schemas import OutputType
from torch._functorch.compilers import nop
from torch.fx import GraphModule
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts

from tilewright._errors import CompileError, Error, warn
from tilewright._torch import reports, scope, trace_cache, updates
from tilewright._torch.decompositions import decompositions, tracing
from tilewright._torch.derivatives import DERIVATIVES
from tilewright._torch.gradients import (
    Histories,
    detached,
    in_pytorch,
    is_transformed,
    requires_grad,
)
from tilewright._torch.graph import CompiledGraph
from tilewright._torch.options import Options


def _grad_modes(module: GraphModule) -> list[bool]:
    """The mode in which the graph starts, and each that it sets."""
    changes = module.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled)
    return [torch.is_grad_enabled(), *(bool(node.args[0]) for node in changes)]


def _is_frozen(value: Any) -> bool:
    return isinstance(value, torch.nn.Parameter) and not value.requires_grad


def _example_outputs(module: GraphModule) -> list[torch.Tensor]:
    examples = (x.meta.get("example_value") for x in module.graph.output_node().all_input_nodes)
    return [example for example in examples if isinstance(example, torch.Tensor)]


def _calls_autograd(module: GraphModule) -> bool:
    """Whether the graph has calls that fail on a tensor that does not require grad."""
    return any(
        node.target is torch.autograd.grad
        or getattr(node.target, "__name__", node.target) in ("register_hook", "retain_grad")
        for node in module.graph.nodes
    )


def _make_leaves(module: GraphModule, positions: Collection[int]) -> None:
    """Has those inputs require grad inside the graph, where AOTAutograd takes no offence at it."""
    graph = module.graph
    inputs = graph.find_nodes(op="placeholder")
    for position in positions:
        users = list(inputs[position].users)
        with graph.inserting_before(inputs[-1].next):
            alias = graph.call_method("detach", (inputs[position],))
            leaf = graph.call_method("requires_grad_", (alias,))
        for user in users:
            user.replace_input_with(inputs[position], leaf)
    module.recompile()


def _aliases(facts: Any) -> dict[int, int]:
    """The outputs of AOTAutograd's graph that share an input's memory, and that input."""
    # The tokens that order effects come first among both.
    tokens = len(facts.tokens)
    first = tokens + len(facts.mutated_inp_runtime_indices)
    return {
        first + i: tokens + info.base_idx
        for i, info in enumerate(facts.output_info)
        if info.output_type in (OutputType.is_input, OutputType.alias_of_input)
    }


def _lower(module: GraphModule, inputs: Sequence[Any], options: Options) -> Any:
    def compile_graph(graph: GraphModule) -> CompiledGraph:
        facts = torch._guards.TracingContext.get().fw_metadata
        assert facts is not None
        weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        updates.return_views_of_inputs(graph.graph, _aliases(facts))
        return CompiledGraph(graph, weights, options, is_shared=True)

    table = decompositions(options) | DERIVATIVES
    compiler = trace_cache.as_compiler(compile_graph)
    # There is no backward pass. Without its own compiler for one, Dynamo would wrap ours in place.
    lower = aot_autograd(
        fw_compiler=compiler,
        bw_compiler=nop,
        decompositions=table,
        keep_inference_input_mutations=True,
    )
    with trace_cache.cached(module, inputs, options):
        return lower(module, inputs)


def _lower_in_grad_mode(
    module: GraphModule, example_inputs: Sequence[Any], options: Options
) -> Callable[..., Any]:
    mode = torch._guards.detect_fake_mode(example_inputs)
    assert mode is not None
    assert mode.shape_env is not None
    fakes = [to_fake_tensor(x, mode) if isinstance(x, torch.Tensor) else x for x in example_inputs]
    with mode:
        # Tensors of their own, since a run changes the fakes' histories and perhaps their shapes.
        plain = detached(fakes)
    with mode, enable_python_dispatcher(), mode.shape_env.ignore_fresh_unbacked_symbols():
        histories = Histories(PropagateUnbackedSymInts(module).run, fakes)
    mode.epoch += 1
    leaves_grad_enabled = _grad_modes(module)[-1]
    if _calls_autograd(module):
        tracked = {i for i, x in enumerate(example_inputs) if requires_grad(x)}
        _make_leaves(module, tracked - set(histories.written))
    run = _lower(module, plain, options)

    def call(*inputs: Any) -> Any:
        with torch.no_grad():
            outputs = run(*inputs)
        torch.set_grad_enabled(leaves_grad_enabled)
        return histories.record(inputs, outputs)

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
    chosen = Options.parse(options or {})
    outputs = _example_outputs(module)
    if is_transformed() or any(map(torch._C._functorch.is_functorch_wrapped_tensor, outputs)):
        return partial(in_pytorch, module.forward)
    tracks = any(_grad_modes(module))
    has_gradients = tracks and any(map(requires_grad, [*example_inputs, *outputs]))
    original = (
        GraphModule(module, copy.deepcopy(module.graph)) if _calls_autograd(module) else module
    )
    try:
        with tracing():
            lower = _lower_in_grad_mode if has_gradients else _lower
            run = lower(module, example_inputs, chosen)
    except exceptions_allowed_to_be_fallback as error:
        # Dynamo would take this for leave to run the graph in PyTorch, and in silence.
        cause = f"Tilewright cannot trace this graph: {error!r}"
        if chosen.strict:
            raise CompileError(cause) from error
        warn(f"{cause}. {reports.FALLBACK_NOTE}")
        return original.forward  # type: ignore[no-any-return]

    # Older versions of Dynamo do not check a parameter's `requires_grad` again.
    frozen = [i for i, x in enumerate(example_inputs) if tracks and _is_frozen(x)]

    def call(*inputs: Any) -> Any:
        if any(inputs[i].requires_grad for i in frozen):
            raise Error(
                "a weight has come to require grad, and Tilewright has no backward pass; "
                "call the model under torch.no_grad()"
            )
        try:
            return in_pytorch(original.forward, *inputs) if is_transformed() else run(*inputs)
        except updates.OverlapError:
            if chosen.strict:
                raise
        return updates.run_overlapping(original.forward, inputs)

    return call


backend._dynamo_backend_init = scope.attach  # type: ignore[attr-defined]
