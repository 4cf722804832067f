"""Runs programs from `torch.export`."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._dynamo.convert_frame import compile_lock
from torch._subclasses import FakeTensorMode
from torch.export import ExportedProgram
from torch.export._remove_effect_tokens_pass import _remove_effect_tokens
from torch.export._tree_utils import reorder_kwargs
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils import _pytree as pytree

from tilewright._errors import UsageError
from tilewright._files import StrPath
from tilewright._importers.program import Program
from tilewright._importers.weights import write_safetensors
from tilewright._importing import NamelessFile
from tilewright._module import check_destinations
from tilewright._source import compile_source
from tilewright._torch import standalone, updates
from tilewright._torch.decompositions import export_decompositions, tracing
from tilewright._torch.dialect import PARAMETER_SCOPE
from tilewright._torch.gradients import (
    Histories,
    autograd_state,
    in_pytorch,
    is_transformed,
    requires_grad,
)
from tilewright._torch.graph import CompiledGraph
from tilewright._torch.layouts import meta
from tilewright._torch.options import Options
from tilewright._torch.part import device_of

# How many kinds of call are remembered to have passed the checks.
_CHECKED_LIMIT = 4096


def _kind_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype
    # A list or an array in a tensor's place must get as far as the checks, which refuse it.
    return value if isinstance(value, Hashable) else None, type(value)


def _decomposed(program: ExportedProgram, options: Options) -> ExportedProgram:
    # A program from a file has ranges for derived sizes too, which decomposing takes for symbols.
    mode = torch._guards.detect_fake_mode([meta(node) for node in program.graph.nodes])
    ranges = mode.shape_env.var_to_range if mode and mode.shape_env else {}
    for size in [size for size in ranges if not size.is_Symbol]:
        del ranges[size]
    # Two threads that traced at once would not restore each other's settings.
    with compile_lock, tracing():
        functional = program.run_decompositions(export_decompositions(options))
    # We keep effects in order ourselves, and the tokens that would do so are no user's inputs.
    if any(spec.kind == InputKind.TOKEN for spec in functional.graph_signature.input_specs):
        return _remove_effect_tokens(functional)
    return functional


class _Graph:
    """A program's graph as a function of the user's inputs, which writes those that it changes."""

    def __init__(self, program: ExportedProgram, state_of: ExportedProgram) -> None:
        inputs, outputs = program.graph_signature.input_specs, program.graph_signature.output_specs
        self.module = program.graph_module
        tables = state_of.state_dict, state_of.constants, program.constants
        self._state = [
            (next(table for table in tables if spec.target in table), spec.target)
            for spec in inputs
            if spec.target is not None
        ]
        # The state comes first among the inputs, and the changed ones first among the outputs.
        positions = {
            (spec.kind != InputKind.USER_INPUT, spec.target or spec.arg.name): i
            for i, spec in enumerate(inputs)
        }
        self.changed = [
            positions[spec.kind != OutputKind.USER_INPUT_MUTATION, spec.target]
            for spec in outputs
            if spec.target is not None
        ]
        self.names = [name for _, name in self._state]

    def state(self) -> list[Any]:
        return [table[name] for table, name in self._state]

    def run(self, *inputs: Any) -> Sequence[Any]:
        outputs: Sequence[Any] = self.module(*inputs)
        for position, value in zip(self.changed, outputs, strict=False):
            # Such a leaf was written under no_grad, which a functional graph forgets.
            tensor = inputs[position]
            (tensor.detach() if tensor.is_leaf and tensor.requires_grad else tensor).copy_(value)
        return outputs[len(self.changed) :]

    def aliases(self) -> dict[int, str]:
        """The user's outputs that share an input's memory, and the name of that input."""

        def storage(node: Any) -> int | None:
            value = meta(node) if isinstance(node, torch.fx.Node) else None
            return torch._C._storage_address(value) if isinstance(value, torch.Tensor) else None

        graph = self.module.graph
        names = {storage(x): x.name for x in graph.find_nodes(op="placeholder") if storage(x)}
        outputs = graph.output_node().args[0][len(self.changed) :]
        return {i: names[storage(x)] for i, x in enumerate(outputs) if storage(x) in names}


def _with_writes(functional: _Graph, original: _Graph) -> torch.fx.GraphModule:
    """The functional graph, which now writes the inputs that it changes, as updates.py has it."""
    graph = functional.module.graph
    positions = {x.name: i for i, x in enumerate(graph.find_nodes(op="placeholder"))}
    aliases = {i: positions[name] for i, name in original.aliases().items() if name in positions}
    updates.append_writes(graph, functional.changed)
    updates.return_views_of_inputs(graph, aliases)
    return functional.module


def _enables_grad(program: ExportedProgram) -> bool:
    switches = torch.ops.higher_order.wrap_with_set_grad_enabled, torch._C._set_grad_enabled
    modules = [x for x in program.graph_module.modules() if isinstance(x, torch.fx.GraphModule)]
    return any(node.target in switches and node.args[0] for x in modules for node in x.graph.nodes)


def _histories(graph: _Graph, inputs: Sequence[Any]) -> Histories:
    sizes = ShapeEnv()
    mode = FakeTensorMode(shape_env=sizes, allow_non_fake_inputs=True, static_shapes=True)
    fakes = [mode.from_tensor(x) if isinstance(x, torch.Tensor) else x for x in inputs]
    with mode, enable_python_dispatcher(), sizes.ignore_fresh_unbacked_symbols():
        # Autograd would refuse to save a tensor from inference mode.
        fakes = [
            x.clone() if isinstance(x, torch.Tensor) and x.is_inference() else x for x in fakes
        ]
        return Histories(graph.run, fakes, "it was exported; train with torch.compile")


class _Exported:
    def __init__(self, program: ExportedProgram, options: Options) -> None:
        functional = _decomposed(program, options)
        self._program = program
        # Decomposing forgets `no_grad` and `detach`, so gradients are a matter of the original.
        self._original, self._functional = _Graph(program, program), _Graph(functional, program)
        self._enables_grad = _enables_grad(program)
        self._checked: set[tuple[Any, ...]] = set()
        self._histories: dict[tuple[Any, ...], Histories] = {}
        self._state = self._functional.state()
        module = _with_writes(self._functional, self._original)
        self._compiled = CompiledGraph(module, range(len(self._state)), options)
        self._packs, self._is_strict = options.pack_weights, options.strict
        self._settings = options.on(device_of(module))
        # A machine without that GPU can still save the program.
        if self._packs or not self._settings["target"].startswith("sm_"):
            self._compiled.load(self._state)
        nodes = functional.graph.find_nodes(op="placeholder")
        names = [*self._functional.names, *(node.name for node in nodes[len(self._state) :])]
        self._examples = list(zip(names, map(meta, nodes), strict=True))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A snapshot lasts only as long as the tensors that it was taken of.
        state = self._state if self._packs else self._functional.state()
        leaves = self._flatten(state, args, kwargs)
        tracks = torch.is_grad_enabled() or self._enables_grad
        if is_transformed():
            outputs = in_pytorch(self._original.run, *self._original.state(), *leaves)
        elif tracks and any(map(requires_grad, [*state, *leaves])):
            outputs = self._run_in_grad_mode(state, leaves)
        else:
            outputs = self._run(state, leaves)
        return pytree.tree_unflatten(outputs, self._program.call_spec.out_spec)

    def save(self, path: StrPath, parameters: StrPath | None = None) -> None:
        """Writes a `.twm` file that runs without PyTorch. The weights, as they are now, go into it,
        or to `parameters` as safetensors."""
        check_destinations(path, parameters)
        program = standalone_program(self._program, "<exported>", PARAMETER_SCOPE)
        module = compile_source(program.text, **self._settings)
        module._instance.weights = weights = NamelessFile()
        with weights.path.open("wb") as file:
            write_safetensors(file, program.weights)
        module.save(path, parameters)

    def _run(self, state: list[Any], leaves: list[Any]) -> Any:
        inputs = [*state, *leaves]
        try:
            outputs = self._compiled(*inputs)
        except updates.OverlapError:
            if self._is_strict:
                raise
            return updates.run_overlapping(self._original.run, [*self._original.state(), *leaves])
        if changed := self._functional.changed:
            torch.autograd.graph.increment_version([inputs[i] for i in changed])
        return outputs

    def _run_in_grad_mode(self, state: list[Any], leaves: list[Any]) -> list[Any]:
        inputs = [*self._original.state(), *leaves]
        key = torch.is_grad_enabled(), autograd_state(inputs)
        if key not in self._histories:
            self._histories[key] = _histories(self._original, inputs)
        with torch.no_grad():
            outputs = self._run(state, leaves)
        return self._histories[key].record(inputs, outputs)

    def _flatten(
        self, state: list[Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> list[Any]:
        """The leaves, once they and the state are found to be what the program was exported for."""
        wanted = self._program.call_spec.in_spec
        try:
            arguments = (args, reorder_kwargs(kwargs, wanted))
            leaves: list[Any] = wanted.flatten_up_to(arguments)
            kinds = tuple(map(_kind_of, [*state, *leaves]))
            if kinds not in self._checked:
                self._program._get_flat_args_with_check(args, kwargs)
                self._check_types(state, leaves)
        except (ValueError, RuntimeError) as error:
            raise UsageError(f"the arguments do not fit the exported program: {error}") from None
        if len(self._checked) >= _CHECKED_LIMIT:
            self._checked.clear()
        self._checked.add(kinds)
        return leaves

    def _check_types(self, state: list[Any], leaves: list[Any]) -> None:
        for i, value in enumerate([*state, *leaves]):
            name, example = self._examples[i]
            if not isinstance(example, torch.Tensor):
                continue
            if example.dtype != value.dtype:
                raise ValueError(f"{name} must be of {example.dtype}, not {value.dtype}")
            if i < len(state) and example.shape != value.shape:
                raise ValueError(f"{name} must be {list(example.shape)}, not {list(value.shape)}")


def standalone_program(program: ExportedProgram, place: str, scope: str) -> Program:
    return standalone.write(_decomposed(program, Options({})), program, place, scope)


def compile_exported(program: ExportedProgram, **options: Any) -> Callable[..., Any]:
    """A callable that takes and gives what `program.module()` does."""
    return _Exported(program, Options.parse(options))
