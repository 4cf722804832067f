"""The backend of `torch.compile`.

AOTAutograd turns Dynamo's graph into functional ATen ops, followed by the writes of changed inputs.
If a gradient may be asked for, it traces the backward pass too; see training.py.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._dynamo.exc import TorchDynamoException, exceptions_allowed_to_be_fallback
from torch._dynamo.utils import to_fake_tensor
from torch._functorch._aot_autograd.schemas import OutputType
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import PropagateUnbackedSymInts

from tilewright._errors import CompileError, Error, warn
from tilewright._torch import reports, scope, trace_cache, training, updates
from tilewright._torch.decompositions import decompositions, tracing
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


def _lower(
    module: GraphModule, inputs: Sequence[Any], options: Options, trains: bool = False
) -> Any:
    def compile_forward(graph: GraphModule) -> CompiledGraph:
        facts = torch._guards.TracingContext.get().fw_metadata
        assert facts is not None
        weights = set(facts.static_input_indices) - set(facts.mutated_inp_runtime_indices)
        updates.return_views_of_inputs(graph.graph, _aliases(facts))
        return CompiledGraph(graph, weights, options, is_shared=True)

    def compile_backward(graph: GraphModule) -> CompiledGraph:
        return CompiledGraph(graph, (), options, is_shared=True)

    lower = aot_autograd(
        fw_compiler=trace_cache.as_compiler(compile_forward),
        bw_compiler=trace_cache.as_compiler(compile_backward),
        partition_fn=partial(training.partition, options),
        decompositions=decompositions(options) | (training.IN_PARTS if trains else {}),
        keep_inference_input_mutations=True,
    )
    with training.tracing_backward(), trace_cache.cached(module, inputs, options):
        return lower(module, inputs)


def _returns_hooked_view(module: GraphModule) -> bool:
    """AOTAutograd takes a returned view of an input anew, without the hooks that it was given."""

    def storages(nodes: Iterable[Node]) -> set[int]:
        examples = (node.meta.get("example_value") for node in nodes)
        return {torch._C._storage_address(x) for x in examples if isinstance(x, torch.Tensor)}

    graph = module.graph
    hooks = [x for x in graph.nodes if getattr(x.target, "__name__", x.target) == "register_hook"]
    return bool(hooks) and bool(
        storages(hook.all_input_nodes[0] for hook in hooks)
        & storages(graph.find_nodes(op="placeholder"))
        & storages(graph.output_node().all_input_nodes)
    )


def _lower_with_backward(module: GraphModule, inputs: Sequence[Any], options: Options) -> Any:
    # A snapshot would miss the optimiser's next step.
    lower = partial(_lower, module, inputs, replace(options, pack_weights=False), trains=True)
    if torch.is_grad_enabled():
        return lower()
    last_mode = _grad_modes(module)[-1]
    # AOTAutograd writes inputs in its caller's mode, so under no_grad they would get no history.
    with module.graph.inserting_before(
        next(x for x in module.graph.nodes if x.op != "placeholder")
    ):
        module.graph.call_function(torch._C._set_grad_enabled, (False,))
    module.recompile()
    with torch.enable_grad():
        run = lower()

    def call(*inputs: Any) -> Any:
        with torch.enable_grad():
            outputs = run(*inputs)
        torch.set_grad_enabled(last_mode)
        return outputs

    return call


def _lower_with_gradients(module: GraphModule, inputs: Sequence[Any], options: Options) -> Any:
    """As in eager, a pass that cannot be differentiated is an error only once that is asked for."""
    was_enabled = torch.is_grad_enabled()
    cause = "it returns a view of an input with a hook, which AOTAutograd would drop"
    try:
        if not _returns_hooked_view(module):
            return _lower_with_backward(module, inputs, options)
    except (TorchDynamoException, *exceptions_allowed_to_be_fallback):
        raise
    except CompileError as error:
        cause = str(error)
    except (RuntimeError, AssertionError) as error:
        cause = "PyTorch cannot trace one: " + str(error).partition("\n")[0]
    torch.set_grad_enabled(was_enabled)
    return _lower_without_backward(module, inputs, options, cause)


def _lower_without_backward(
    module: GraphModule, example_inputs: Sequence[Any], options: Options, cause: str
) -> Callable[..., Any]:
    """AOTAutograd is shown no input that requires grad."""
    mode = torch._guards.detect_fake_mode(example_inputs)
    assert mode is not None
    assert mode.shape_env is not None
    fakes = [to_fake_tensor(x, mode) if isinstance(x, torch.Tensor) else x for x in example_inputs]
    with mode:
        # Tensors of their own, since a run changes the fakes' histories and perhaps their shapes.
        plain = detached(fakes)
    with mode, enable_python_dispatcher(), mode.shape_env.ignore_fresh_unbacked_symbols():
        histories = Histories(PropagateUnbackedSymInts(module).run, fakes, cause)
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
            lower = _lower_with_gradients if has_gradients else _lower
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
                "a weight has come to require grad since the graph was compiled, which this "
                "PyTorch does not notice; call torch.compiler.reset()"
            )
        try:
            return in_pytorch(original.forward, *inputs) if is_transformed() else run(*inputs)
        except updates.OverlapError:
            if chosen.strict:
                raise
        return updates.run_overlapping(original.forward, inputs)

    return call


backend._dynamo_backend_init = scope.attach  # type: ignore[attr-defined]
