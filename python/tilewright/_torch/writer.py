"""Writes an FX graph of functional ATen ops in the torch dialect."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

from tilewright._errors import Error
from tilewright._torch import complex_ops, effects, float4, indices, reports, seeding
from tilewright._torch.arithmetic import arithmetic
from tilewright._torch.builder import (
    NUMBER_DTYPES,
    SYMBOLIC,
    Builder,
    Complex,
    Unsupported,
    permuted,
    type_of,
)
from tilewright._torch.dialect import BOOL, INT, NONE, Value, names_of, types_of
from tilewright._torch.layouts import base_of, constant, inverse, memory_order, meta, transposition
from tilewright._torch.reports import Gap
from tilewright._torch.rules import rule_for

aten = torch.ops.aten
higher_order = torch.ops.higher_order

# Constants of up to this many elements are written into the text, where they can be folded.
_LITERAL_LIMIT = 64
# PyTorch's number for torch.contiguous_format.
_ROW_MAJOR = 0


def _is_from_data(number: Any) -> bool:
    return isinstance(number, SYMBOLIC) and number.node.hint is None


def _reason_against(node: Node, arguments: dict[str, Any]) -> str:
    if arguments.get("train") or arguments.get("training") or "_with_update" in str(node.target):
        return "it is in training mode; call eval() on the model"
    return "it draws random numbers" if effects.draws_random(node) else ""


def _located(error: Error, line_count: int) -> tuple[int, str] | None:
    """The line of the function's body that an error of the compiler or runtime names, and why."""
    found = re.search(r":(\d+):\d+: (?:error: )?(?:'torch[\w.]+' )?(.*)", str(error), re.DOTALL)
    if not found or not 0 <= int(found[1]) - 2 < line_count:
        return None
    return int(found[1]) - 2, found[2]


def _stand_in(value: Any) -> Any:
    """Takes the place of a result that cannot be computed, so that the search for gaps goes on."""
    if isinstance(value, list | tuple):
        return [_stand_in(part) for part in value]
    if not isinstance(value, (torch.Tensor, *SYMBOLIC, int, float)):
        return Value("%missing", NONE)
    try:
        missing = Value("%missing", type_of(value))
    except Unsupported as reason:
        return reason
    is_complex = isinstance(value, torch.Tensor) and value.is_complex()
    return Complex(missing, missing) if is_complex else missing


class Source(NamedTuple):
    """The `text` of a function that gives a graph's results, each in its memory order.

    `arguments` and `parameters` are the positions of the graph's inputs that it takes as such, each
    in its memory order too. A parameter's key is its position. A complex tensor is row-major, with
    a last dimension for its two parts. `constants` are the graph's own tensors that became
    parameters. `origins` has the user's op and line for each line of the body.
    """

    text: str
    arguments: list[int]
    parameters: list[int]
    constants: dict[str, torch.Tensor]
    origins: list[str]
    is_empty: bool

    def explain(self, error: Error) -> Error:
        """The error with the user's op and line in place of a line of the text."""
        found = _located(error, len(self.origins))
        return type(error)(f"{self.origins[found[0]]}: {found[1]}") if found else error


class Writer:
    """Writes the function that gives `results`. Only inputs among `weights` become parameters.

    `gaps` are the nodes that cannot be written. Without any, there is a `source`.
    """

    def __init__(
        self, module: GraphModule, results: Sequence[Node], weights: Collection[int]
    ) -> None:
        self.gaps: list[Gap] = []
        self._results = results
        self._arguments: list[int] = []
        self._parameters: list[int] = []
        self._constants: dict[str, torch.Tensor] = {}
        # The argument that each input has become, and the new value of each one that is written.
        self._stored: dict[Node, Value] = {}
        self._updates: dict[Node, Value] = {}
        self._b = Builder()
        self._function = self._b.function
        # The node being written, after the control flow that it lies in.
        self._open: list[Node] = []
        # For each line, the graph's own node and the innermost one.
        self._origins: list[tuple[Node, Node]] = []
        # Equal sizes are read from one place, so the compiler sees that they are equal.
        self._sizes: dict[Any, Callable[[], Value]] = {}

        needed = effects.needed(module.graph, list(results))
        self.is_empty = not needed
        inputs = {node: i for i, node in enumerate(module.graph.find_nodes(op="placeholder"))}
        taken = [node for node in needed if node in inputs]
        for node in sorted(taken, key=lambda node: not isinstance(meta(node), torch.Tensor)):
            self._define(node, partial(self._input, node, inputs[node], inputs[node] in weights))
        self._body(needed)

    def source(self) -> Source:
        updates = [(self._stored[node], new) for node, new in self._updates.items()]
        text = self._function.text([self._result(node) for node in self._results], updates)
        nodes = [node for _, node in self._origins]
        places = {node: reports.name_of(node) + reports.place_of(node) for node in set(nodes)}
        origins = [places[node] for node in nodes]
        return Source(
            text, self._arguments, self._parameters, self._constants, origins, self.is_empty
        )

    def gap_for(self, error: Error) -> Gap | None:
        """The op that the compiler refused, if the error names one."""
        found = _located(error, len(self._origins))
        if not found or self._origins[found[0]][0].op != "call_function":
            return None
        return Gap(*self._origins[found[0]], found[1].partition("\n")[0])

    def _define(self, node: Node, write: Callable[[], Any]) -> None:
        self._open.append(node)
        self._b.attributes = indices.attributes_of(node)
        try:
            self._b.values[node] = write()
        except Unsupported as reason:
            # An input of a type that we lack is a gap of each op that reads it.
            if node.op != "placeholder":
                self.gaps.append(Gap(self._open[0], node, str(reason)))
            self._b.values[node] = _stand_in(meta(node))
        self._origins += [(self._open[0], node)] * (len(self._function.lines) - len(self._origins))
        self._b.attributes = ""
        self._open.pop()

    def _body(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.op != "placeholder":
                self._define(node, partial(self._node, node))

    def _input(self, node: Node, position: int, is_weight: bool) -> Value | Complex:
        value = meta(node)
        if not isinstance(value, torch.Tensor):
            if known := self._known_number(value):
                return known
            self._arguments.append(position)
            return self._function.argument(type_of(value))
        order, type_ = transposition(value), type_of(value)
        type_ = permuted(type_, order) if order else type_
        type_ = complex_ops.paired(type_) if value.is_complex() else type_
        if is_weight and "?" not in type_:
            self._parameters.append(position)
            stored = self._function.parameter(str(position), type_)
        else:
            self._arguments.append(position)
            stored = self._stored[node] = self._function.argument(type_)
        tensor = self._b.permute(stored, order and inverse(order))
        for axis, size in enumerate(value.shape):
            if constant(size) is None:
                self._sizes.setdefault(
                    size.node.expr, partial(self._b.op, "size.int", [tensor, axis], INT)
                )
        return complex_ops.split(self._b, tensor) if value.is_complex() else tensor

    def _result(self, node: Node) -> Value:
        value = self._b.values[node]
        if isinstance(value, Complex):
            return complex_ops.join(self._b, value)
        return self._b.permute(value, transposition(meta(node)))

    def _known_number(self, number: Any) -> Value | None:
        if not isinstance(number, SYMBOLIC) or constant(number) is not None:
            return self._function.constant(constant(number))
        size = self._sizes.get(number.node.expr)
        return size() if size else None

    def _node(self, node: Node) -> Any:
        target, value = node.target, meta(node)
        if node.op == "get_attr":
            assert isinstance(target, str)
            return self._attribute(operator.attrgetter(target)(node.graph.owning_module))
        for operand in map(self._b.values.get, node.all_input_nodes):
            if isinstance(operand, Unsupported):
                raise Unsupported(*operand.args)
        if effects.is_custom(node):
            raise Unsupported
        if effects.writes_input(node) and node.args[0] in self._stored:
            return self._write(*node.args[:2])
        if target is operator.getitem:
            return self._b.values[node.all_input_nodes[0]][node.args[1]]
        if target in (higher_order.cond, higher_order.while_loop):
            write = self._cond if target is higher_order.cond else self._while
            return write([type_of(part) for part in value], *node.args)
        if target is higher_order.invoke_subgraph:
            return self._inline(node.all_input_nodes[0], node.args[2:], list(map(type_of, value)))
        # What is known of a number that comes from data is known only once it has been asserted.
        is_number = isinstance(value, (*SYMBOLIC, int, float))
        if is_number and not _is_from_data(value) and (known := self._known_number(value)):
            return known
        if isinstance(target, torch._ops.OpOverload):
            return self._aten(node, target)
        if target in seeding.SEEDED.values():
            return self._b.op(getattr(target, "__name__", ""), node.args, type_of(value))
        if is_number:
            return arithmetic(self._b, target, node.args, type_of(value))
        raise Unsupported

    def _write(self, target: Any, source: Any) -> Value:
        old, new = self._b.values[target], self._b.values[source]
        if isinstance(old, Complex) or isinstance(new, Complex):
            raise Unsupported
        value: Value = (
            new if new.type == old.type else self._b.op("copy", [old, new, False], old.type)
        )
        self._updates[target] = self._b.permute(value, transposition(meta(target)))
        return value

    def _attribute(self, value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        type_ = type_of(value)
        if value.is_complex():
            raise Unsupported("it is a complex constant")
        if not 0 < value.numel() <= _LITERAL_LIMIT:
            key = f"constant{len(self._constants)}"
            self._constants[key] = value
            return self._function.parameter(key, type_)
        with torch.utils._python_dispatch._disable_current_modes():
            if value.dtype == torch.bool:
                data = str(value.tolist()).lower()
            else:
                raw = value.detach().cpu().flatten().clone(memory_format=torch.contiguous_format)
                data = f'"0x{bytes(raw.view(torch.uint8).tolist()).hex()}"'
        literal = f"torch.vtensor.literal(dense<{data}> : {type_}) : {type_}"
        return self._function.pure(literal, [type_])[0]

    def _aten(self, node: Node, op: torch._ops.OpOverload[..., Any]) -> Any:
        named = effects.named_arguments(node)
        operands = list(named.values())
        if op is aten.sym_stride.int:
            return self._stride(*operands)
        if op is aten.as_strided.default:
            operands = self._on_storage(*operands)
        float4.refuse_arithmetic(node, op.overloadpacket)
        rule, value = rule_for(op), meta(node)
        if complex_ops.has_complex(node):
            return complex_ops.write(self._b, node, rule, operands)
        if not rule:
            raise Unsupported(_reason_against(node, named))
        if not op._schema.returns:
            return self._b.ops(rule, operands, [])
        if isinstance(value, list | tuple):
            return self._b.ops(rule, operands, [type_of(part) for part in value])
        return self._b.op(rule, operands, type_of(value))

    def _stride(self, tensor: Node, axis: int) -> Value:
        order = memory_order(meta(tensor))
        if order is None:
            raise Unsupported("the tensor has gaps")
        stride = self._b.operand(1)
        for inner in order[order.index(axis % len(order)) + 1 :]:
            stride = self._b.op("mul", [stride, self._b.op("size.int", [tensor, inner], INT)], INT)
        return stride

    def _on_storage(self, tensor: Node, sizes: Any, strides: Any, offset: Any) -> list[Any]:
        """The operands of `as_strided`, whose rule takes a tensor as its own row-major storage."""
        base = base_of(tensor)
        order, start = memory_order(meta(base)), constant(meta(base).storage_offset())
        if offset is None:
            offset = constant(meta(tensor).storage_offset())
        if order is None or start is None or offset is None:
            raise Unsupported("the storage that it reads has gaps, or a dynamic offset")
        if meta(base).dtype != meta(tensor).dtype:
            raise Unsupported("the storage that it reads has another type")
        storage = self._b.permute(self._b.values[base], transposition(meta(base)))
        storage = self._b.op("clone", [storage, _ROW_MAJOR], storage.type)
        return [storage, sizes, strides, self._b.op("sub", [offset, start], INT)]

    def _inline(self, function: Node, operands: Sequence[Any], types: Sequence[str]) -> list[Value]:
        """Writes a subgraph in place. Its results are given the `types`."""
        graph = self._b.values[function].graph
        inputs = graph.find_nodes(op="placeholder")
        self._b.values.update(zip(inputs, map(self._b.operand, operands), strict=True))
        self._body(effects.needed(graph, graph.output_node().all_input_nodes))
        results = map(self._b.operand, torch.utils._pytree.tree_leaves(graph.output_node().args))
        return [self._as(result, type_) for result, type_ in zip(results, types, strict=True)]

    def _as(self, value: Value, type_: str) -> Value:
        if value.type == type_:
            return value
        return self._b.op("item" if type_ in NUMBER_DTYPES else "alias", [value], type_)

    def _cond(self, types: Sequence[str], *arguments: Any) -> list[Value]:
        condition, when_true, when_false, operands = arguments
        taken = self._as(self._b.operand(condition), BOOL)
        results = self._function.emit(f"scf.if {taken.name} -> ({', '.join(types)}) {{", types)
        for branch, closing in ((when_true, "} else {"), (when_false, "}")):
            with self._function.region(closing):
                self._end("scf.yield", self._inline(branch, operands, types))
        return results

    def _while(self, types: Sequence[str], *arguments: Any) -> list[Value]:
        test, body, initial, operands = arguments
        first = [self._as(self._b.operand(x), t) for x, t in zip(initial, types, strict=True)]
        state = [Value(f"%s{len(self._function.lines)}_{i}", t) for i, t in enumerate(types)]
        bound = ", ".join(f"{s.name} = {x.name}" for s, x in zip(state, first, strict=True))
        signature = f"({types_of(state)}) -> ({types_of(state)})"
        results = self._function.emit(f"scf.while ({bound}) : {signature} {{", types)
        declared = ", ".join(f"{name}: {type_}" for name, type_ in state)
        with self._function.region(f"}} do {{ ^body({declared}):"):
            (more,) = self._inline(test, [*state, *operands], [BOOL])
            self._end(f"scf.condition({more.name})", state)
        with self._function.region():
            self._end("scf.yield", self._inline(body, [*state, *operands], types))
        return results

    def _end(self, terminator: str, values: Sequence[Value]) -> None:
        self._function.emit(f"{terminator} {names_of(values)} : {types_of(values)}", [])
