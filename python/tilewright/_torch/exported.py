"""Runs programs from `torch.export`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export._tree_utils import reorder_kwargs
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from tilewright._errors import UsageError
from tilewright._torch.decompositions import export_decompositions, tracing
from tilewright._torch.graph import CompiledGraph
from tilewright._torch.layouts import meta

# How many kinds of call are remembered to have passed the checks.
_CHECKED_LIMIT = 4096


def _kind_of(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.shape, value.dtype
    # A list or an array in a tensor's place must get as far as the checks, which refuse it.
    return value if isinstance(value, Hashable) else None, type(value)


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    # A program from a file has ranges for derived sizes too, which decomposing takes for symbols.
    mode = torch._guards.detect_fake_mode([meta(node) for node in program.graph.nodes])
    ranges = mode.shape_env.var_to_range if mode and mode.shape_env else {}
    for size in [size for size in ranges if not size.is_Symbol]:
        del ranges[size]
    with tracing():
        return program.run_decompositions(export_decompositions())


class _Exported:
    def __init__(self, program: ExportedProgram, options: dict[str, Any]) -> None:
        functional = _decomposed(program)
        signature = functional.graph_signature
        inputs, outputs = signature.input_specs, signature.output_specs
        state = functional.constants | program.constants | program.state_dict
        self._state = [state[spec.target] for spec in inputs if spec.target is not None]
        self._program = program
        self._checked: set[tuple[Any, ...]] = set()

        # The state comes first among the inputs, and the changed ones first among the outputs.
        positions = {
            (spec.kind != InputKind.USER_INPUT, spec.target or spec.arg.name): i
            for i, spec in enumerate(inputs)
        }
        self._changed = [
            positions[spec.kind != OutputKind.USER_INPUT_MUTATION, spec.target]
            for spec in outputs
            if spec.target is not None
        ]
        weights = set(range(len(self._state))) - set(self._changed)
        self._graph = CompiledGraph(functional.graph_module, weights, options)
        self._graph.load(self._state)
        placeholders = functional.graph.find_nodes(op="placeholder")
        self._examples = {node.name: meta(node) for node in placeholders[len(self._state) :]}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs = [*self._state, *self._flatten(args, kwargs)]
        with torch.no_grad():
            outputs = self._graph(*inputs)
            for position, value in zip(self._changed, outputs, strict=False):
                inputs[position].copy_(value)
        return pytree.tree_unflatten(
            outputs[len(self._changed) :], self._program.call_spec.out_spec
        )

    def _flatten(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
        """The leaves, once they are found to be what the program was exported for."""
        wanted = self._program.call_spec.in_spec
        try:
            arguments = (args, reorder_kwargs(kwargs, wanted))
            leaves: list[Any] = wanted.flatten_up_to(arguments)
            kinds = tuple(map(_kind_of, leaves))
            if kinds not in self._checked:
                self._program._get_flat_args_with_check(args, kwargs)
                self._check_types(leaves)
        except (ValueError, RuntimeError) as error:
            raise UsageError(f"the arguments do not fit the exported program: {error}") from None
        if len(self._checked) >= _CHECKED_LIMIT:
            self._checked.clear()
        self._checked.add(kinds)
        return leaves

    def _check_types(self, leaves: list[Any]) -> None:
        for (name, example), leaf in zip(self._examples.items(), leaves, strict=True):
            if isinstance(example, torch.Tensor) and example.dtype != leaf.dtype:
                raise ValueError(f"{name} must be of {example.dtype}, not {leaf.dtype}")


def compile_exported(program: ExportedProgram, **options: Any) -> Callable[..., Any]:
    """A callable that takes and gives what `program.module()` does."""
    return _Exported(program, options)
