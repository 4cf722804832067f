"""Writes an exported program as a function that needs no PyTorch.

The graph becomes a private function of all its inputs, as for any other call. `main` takes the
user's inputs by name and in row-major order, checks their sizes, and keeps the state in globals.
Whatever a `state_dict` holds is a parameter under its name there, so published weights fit too.
Other buffers and constants are written into the text.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

from tilewright._errors import CompileError
from tilewright._importers.program import (
    IMPORTED_MARK,
    UNBOUNDED,
    Entry,
    Program,
    distinct,
    location,
)
from tilewright._importers.weights import Weight
from tilewright._torch import reports
from tilewright._torch.builder import SYMBOLIC, Unsupported, permuted, type_of
from tilewright._torch.dialect import INT, PARAMETER_SCOPE
from tilewright._torch.layouts import inverse, meta, transposition
from tilewright._torch.writer import Source, Writer

Value = tuple[str, str]


def _bytes_of(tensor: torch.Tensor) -> Any:
    flat = tensor.detach().cpu().resolve_neg().flatten()
    dense = flat if flat.stride() == (1,) else flat.clone(memory_format=torch.contiguous_format)
    return dense.view(torch.uint8).numpy()


def _literal(tensor: torch.Tensor) -> str:
    data = _bytes_of(tensor)
    if not data.any():
        return "#util.uninitialized"
    text = str(tensor.tolist()).lower() if tensor.dtype == torch.bool else f'"0x{data.data.hex()}"'
    return f"dense<{text}>"


def _leaf_names(spec: Any, path: tuple[str, ...] = ()) -> Iterator[str]:
    """`logits` for a key or a field, and `output1` for a position."""
    if spec.is_leaf():
        name = ".".join(path)
        yield name if name[:1].isidentifier() else f"output{name}"
        return
    keys = getattr(spec.context, "_fields", spec.context)
    # A dataclass lists its fields, and then those that are None.
    keys = keys[0] if isinstance(keys, list) and keys and isinstance(keys[0], list) else keys
    if not isinstance(keys, list | tuple) or len(keys) != spec.num_children:
        keys = range(spec.num_children)
    for i, key in enumerate(keys):
        yield from _leaf_names(spec.child(i), (*path, str(key)))


def _graph_text(source: Source, place: str) -> str:
    head, *lines = source.text.split("\n")
    for i, origin in enumerate(source.origins):
        if not lines[i].endswith(("{", ":")):
            op, _, rest = origin.partition(" ")
            lines[i] += " " + location(f"{place} {rest}".strip(), op)
    text = "\n".join([head.replace("@main", "private @graph", 1), *lines])
    for key, tensor in source.constants.items():
        text = text.replace(
            f'#stream.parameter.named<"{PARAMETER_SCOPE}"::"{key}">', _literal(tensor)
        )
    return text


class _Main:
    def __init__(
        self, program: ExportedProgram, original: ExportedProgram, place: str, scope: str
    ) -> None:
        self.entry = Entry(place, scope)
        self.weights: dict[str, Weight] = {}
        self._ranges, self._state_dict = original.range_constraints, original.state_dict
        self._tensors = {**program.constants, **original.constants, **original.state_dict}
        # Tied weights have the first of their names, which is the one that checkpoints keep.
        self._keys = {self._identity(x): name for name, x in reversed(original.state_dict.items())}
        self._globals: dict[Any, str] = {}

    @staticmethod
    def _identity(tensor: torch.Tensor) -> Any:
        return tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype

    def global_for(self, name: str, is_mutable: bool) -> str:
        tensor = self._tensors[name]
        if tensor.is_meta:
            raise Unsupported(f"{name} has no values")
        identity = self._identity(tensor)
        if identity not in self._globals:
            if name in self._state_dict:
                key, dtype = self._keys[identity], str(tensor.dtype).removeprefix("torch.")
                self.weights[key] = Weight(dtype, tuple(tensor.shape), _bytes_of(tensor))
                initial = self.entry.parameter(key)
            else:
                initial = _literal(tensor)
            self._globals[identity] = self.entry.declare(initial, type_of(tensor), is_mutable)
        return self._globals[identity]

    def argument(self, name: str, example: Any) -> Value:
        value = self.entry.argument(name, type_of(example))
        sizes = [
            x.node.expr if isinstance(x, SYMBOLIC) else x for x in getattr(example, "shape", ())
        ]
        symbols = sorted({s for x in sizes for s in getattr(x, "free_symbols", ())}, key=str)
        if symbols:
            self.entry.bind(
                name, value, list(map(str, sizes)), {str(x): self._range(x) for x in symbols}
            )
        return value

    def _range(self, symbol: Any) -> tuple[int, int]:
        bounds = self._ranges.get(symbol)
        return (max(bounds.lower, 0), min(bounds.upper, UNBOUNDED)) if bounds else (0, UNBOUNDED)

    def permute(self, value: Value, order: Sequence[int] | None) -> Value:
        if not order:
            return value
        axes = [self.entry.emit(f"torch.constant.int {axis}", [INT])[0] for axis in order]
        listed = self.entry.op("torch.prim.ListConstruct", axes, ["!torch.list<int>"])
        return self.entry.op("torch.aten.permute", [value, *listed], [permuted(value[1], order)])[0]


def write(
    functional: ExportedProgram, original: ExportedProgram, place: str, scope: str
) -> Program:
    """`functional` is `original`, decomposed. Errors name `place`, and parameters have `scope`."""
    try:
        return _write(functional, _Main(functional, original, place, scope))
    except Unsupported as reason:
        raise CompileError(f"the program cannot run without PyTorch: {reason}") from None


def _write(program: ExportedProgram, main: _Main) -> Program:
    signature, graph = program.graph_signature, program.graph
    inputs = list(zip(signature.input_specs, graph.find_nodes(op="placeholder"), strict=True))
    outputs = zip(signature.output_specs, graph.output_node().args[0], strict=True)
    names = iter(distinct(_leaf_names(program.call_spec.out_spec)))
    labelled = [(x.kind, x.target or next(names), node) for x, node in outputs]
    labelled = [each for each in labelled if isinstance(each[2], Node)]
    nodes = [node for _, _, node in labelled]
    for value in map(meta, [*nodes, *(node for _, node in inputs)]):
        if isinstance(value, torch.Tensor) and value.is_complex():
            raise Unsupported("it takes, keeps or returns a complex tensor")
    writer = Writer(program.graph_module, nodes, ())
    if writer.gaps:
        raise CompileError(reports.unsupported(writer.gaps))
    source = writer.source()

    written = {name for kind, name, _ in labelled if kind != OutputKind.USER_OUTPUT}
    values: dict[int, Value] = {}
    positions: dict[str, int] = {}
    for i, (spec, node) in enumerate(inputs):
        if spec.kind == InputKind.USER_INPUT and isinstance(meta(node), (torch.Tensor, *SYMBOLIC)):
            positions[node.name] = len(positions)
            values[i] = main.argument(node.name, meta(node))
        elif i in source.arguments:
            symbol = main.global_for(spec.target, spec.target in written)
            values[i] = main.entry.load(symbol, type_of(meta(node)))
    operands = [
        main.permute(values[i], transposition(meta(inputs[i][1]))) for i in source.arguments
    ]
    orders = [transposition(meta(node)) for node in nodes]
    types = [type_of(meta(node)) for node in nodes]
    stored = [permuted(x, order) if order else x for x, order in zip(types, orders, strict=True)]
    given = main.entry.op("func.call @graph", operands, stored)

    results, updates = [], []
    for (kind, name, _), value, order in zip(labelled, given, orders, strict=True):
        result = main.permute(value, order and inverse(order))
        if kind == OutputKind.USER_OUTPUT:
            results.append((name, result))
        elif kind == OutputKind.USER_INPUT_MUTATION:
            updates.append((positions[name], result))
        else:
            main.entry.emit(
                f"util.global.store {result[0]}, {main.global_for(name, True)} : {result[1]}"
            )
    text = IMPORTED_MARK + main.entry.text(results, updates) + _graph_text(source, main.entry.place)
    return Program(text, main.weights)
