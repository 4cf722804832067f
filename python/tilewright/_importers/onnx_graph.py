"""Rebuilds an ONNX graph, node by node, into one that torch-mlir converts well.

Each node is replaced if there is a rewrite or a function for it, and folded if its inputs are small
constants. Every value that is left gets a type of known rank.
"""

from __future__ import annotations

import copy
import itertools
import json
import math
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import onnx
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from tilewright._importers import onnx_sizes
from tilewright._importers.onnx_nodes import (
    ATEN,
    MOST_INLINE,
    Node,
    Tensor,
    function_for,
    used_by,
)
from tilewright._importers.onnx_sizes import Array, Dim, Size
from tilewright._importers.program import Refusal, first_line

# A rewrite returns the values of the node's outputs, or None to leave the node as it is.
Rewrite = Callable[["Graph", Node], str | Sequence[str] | None]

Body = Callable[["Graph", list[str]], Sequence[str]]

_MOST_NESTED = 64
_RANDOM = ("Random", "Bernoulli", "Multinomial", "Dropout")


@dataclass(frozen=True)
class Item:
    """For `Graph.aten`: the integer that a tensor of one element holds."""

    tensor: str


class Graph:
    """`g.Add(x, y)` adds a node and gives its output's name. A Python number among the inputs is a
    constant of the first input's type, and a list is a vector of int64."""

    def __init__(self, model: Any, rewrites: Mapping[str, Rewrite]) -> None:
        self.opsets = {"": onnx.defs.onnx_opset_version()} | {
            each.domain: each.version for each in model.opset_import
        }
        self.types: dict[str, Tensor] = {}
        self.constants: dict[str, Array] = {}
        self.nodes: list[Any] = []
        self._model, self._rewrites = model, rewrites
        self._sizes: dict[str, Array] = {}
        # For each symbol, the first tensor that has it as a size, and the axis.
        self._homes: dict[str, tuple[str, int]] = {}
        self._serial = itertools.count()
        # The nodes that are being replaced, the user's first.
        self._open: list[Node] = []

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        if not op_type[0].isupper():
            raise AttributeError(op_type)
        return lambda *inputs, **attributes: self.add(op_type, inputs, attributes)[0]

    def add(
        self,
        op_type: str,
        inputs: Sequence[Any],
        attributes: Mapping[str, Any],
        is_new: bool = False,
    ) -> list[str]:
        """An op is not rewritten within its own rewrite, unless it `is_new`."""
        names = [x for x in inputs if isinstance(x, str) and x]
        model = names[-1 if op_type == "Where" else 0] if names else ""
        inputs = [x if isinstance(x, str) else self._literal(x, model) for x in inputs]
        node = Node(op_type, "", list(inputs), dict(attributes), [None], self._open[-1].origin)
        node.is_final = not is_new and self._open[-1].kind == op_type
        return self._visit(node)

    def aten(self, name: str, *operands: Any, result: Tensor | None = None) -> str:
        """An op that goes to the compiler as it is. By default it gives what the node being
        rewritten does."""
        return self.atens(name, operands, [result or self._open[-1].typed_results()[0]])[0]

    def atens(self, name: str, operands: Sequence[Any], results: Sequence[Tensor]) -> list[str]:
        """An operand is a tensor, a number, a Size, an Item, None, text as bytes, or a list."""
        inputs: list[str] = []

        def encoded(operand: Any) -> Any:
            if isinstance(operand, str):
                inputs.append(operand)
                return {"tensor": len(inputs) - 1}
            if isinstance(operand, Item):
                return {"item": encoded(operand.tensor)}
            if isinstance(operand, Size):
                sizes = [
                    [encoded(x), axis] for x, axis in map(self._homes.__getitem__, operand.symbols)
                ]
                return {"sizes": sizes, "factor": operand.factor}
            if isinstance(operand, list | tuple):
                return [encoded(item) for item in operand]
            return operand.decode() if isinstance(operand, bytes) else operand

        call = json.dumps([name, encoded(operands)])
        return self.keep(Node(ATEN, "", inputs, {"call": call}, results, self._open[-1].origin))

    def can_compute(self, size: Dim) -> bool:
        """Whether `aten` can take it."""
        return isinstance(size, int) or all(symbol in self._homes for symbol in size.symbols)

    def declare(self, type_: Tensor) -> str:
        """A new value."""
        name = self.new_name()
        self.types[name] = type_
        for axis, size in enumerate(type_.shape):
            if isinstance(size, Size) and size == Size(size.symbols[:1]):
                self._homes.setdefault(size.symbols[0], (name, axis))
        return name

    def constant(self, value: Any, name: str = "") -> str:
        array = numpy.asarray(value)
        name = name or self.new_name()
        self.constants[name] = array
        self.types[name] = Tensor(helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
        return name

    def known(self, name: str) -> Any:
        """The value of a small constant, as Python numbers. Otherwise None."""
        is_small = name in self.constants and self.constants[name].size <= MOST_INLINE
        return self.constants[name].tolist() if is_small else None

    def shape(self, name: str) -> list[Any]:
        return list(self.types[name].shape)

    def size(self, name: str, axis: int) -> str:
        """As a tensor of rank 0."""
        return self.Gather(self.Shape(name), numpy.int64(axis))

    def rank(self, name: str) -> int:
        return len(self.types[name].shape)

    def element(self, name: str) -> int:
        return self.types[name].element

    def cast(self, name: str, element: int) -> str:
        return name if self.element(name) == element else self.Cast(name, to=element)

    def along(self, vector: str, axis: int, rank: int) -> str:
        """So that it broadcasts along that axis of a tensor of that rank."""
        return self.Reshape(vector, [-1] + [1] * (rank - 1 - axis % rank))

    def new_name(self) -> str:
        return f"%{next(self._serial)}"

    def run(self, graph: Any, scope: Mapping[str, str], origin: str = "") -> list[str]:
        """Adds the nodes of a GraphProto or a FunctionProto. `scope` has the names here of the
        values that it can see. Returns those of its outputs."""
        names = ChainMap({"": ""}, dict(scope))
        stated = {}
        if isinstance(graph, onnx.GraphProto):
            stated = {x.name: Tensor.stated(x.type) for x in (*graph.value_info, *graph.output)}
            for tensor in graph.initializer:
                names[tensor.name] = self.constant(numpy_helper.to_array(tensor))
        for proto in graph.node:
            node = Node.of(proto, names, stated, origin)
            names.update((x, y) for x, y in zip(proto.output, self._visit(node), strict=False) if x)
        if isinstance(graph, onnx.FunctionProto):
            return [names.get(x, "") for x in graph.output]
        for missing in (x.name for x in graph.output if not names.get(x.name)):
            raise Refusal(f'no node makes the output "{missing}"')
        return [names[x.name] for x in graph.output]

    def _literal(self, value: Any, model: str) -> str:
        if isinstance(value, list | tuple):
            return self.constant(numpy.array(value, numpy.int64))
        if isinstance(value, numpy.ndarray | numpy.generic):
            return self.constant(value)
        dtype = helper.tensor_dtype_to_np_dtype(self.element(model))
        return self.constant(numpy.array(value).astype(dtype))

    def _visit(self, node: Node) -> list[str]:
        if len(self._open) > _MOST_NESTED:
            raise node.refusal("is made of functions or subgraphs that nest too deeply")
        self._open.append(node)
        try:
            return self._outputs_of(node)
        finally:
            self._open.pop()

    def _outputs_of(self, node: Node) -> list[str]:
        if not node.domain and node.op_type == "Constant":
            return [self.constant(node.constant_value())]
        if not node.subgraphs and node.schema(self.opsets):
            node.results = self._infer(node)
            if folded := self._fold(node):
                return folded
        sizes = self._follow_sizes(node) if node.results and node.results[0] else None
        if sizes is not None and not any(x is None or isinstance(x, Size) for x in sizes.flat):
            return [self.constant(sizes.astype(node.typed_results()[0].dtype))]
        outputs = self._replace(node) or self.keep(node)
        if sizes is not None:
            self._sizes[outputs[0]] = sizes
        return outputs

    def _replace(self, node: Node) -> list[str] | None:
        rewrite = self._rewrites.get(node.kind)
        if rewrite and not node.is_final and (made := rewrite(self, node)):
            return [made] if isinstance(made, str) else list(made)
        if function := function_for(node, self._model, self.opsets, self.types):
            given = itertools.chain(node.inputs, itertools.repeat(""))
            return self.run(function, dict(zip(function.input, given, strict=False)), node.origin)
        if node.domain or node.subgraphs or not node.schema(self.opsets):
            raise node.refusal("is not supported")
        return None

    def keep(self, node: Node) -> list[str]:
        """Adds the node as it is."""
        outputs = [self.declare(type_) for type_ in node.typed_results()]
        self.nodes.append(node.proto(outputs))
        return outputs

    def _infer(self, node: Node) -> list[Tensor | None]:
        names = [x for x in node.inputs if x]
        data = {
            x: numpy_helper.from_array(self.constants[x])
            for x in names
            if self.known(x) is not None
        }
        symbols: dict[str, Size] = {}
        outputs = [f"result{i}" for i in range(len(node.stated))]
        try:
            types = onnx.shape_inference.infer_node_outputs(
                node.schema(self.opsets),
                node.proto(outputs),
                {x: self.types[x].proto(symbols) for x in names},
                data,
                opset_imports=[helper.make_opsetid(*each) for each in self.opsets.items()],
            )
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise node.refusal(f"is not valid: {first_line(error)}") from None
        results = [Tensor.stated(types[x], symbols) if x in types else None for x in outputs]
        if results and results[0] and (shape := self._shape_from_sizes(node)) is not None:
            results[0] = Tensor(results[0].element, tuple(shape)).refined(results[0])
        return results

    def sizes_in(self, name: str) -> Array | None:
        """The elements of a small tensor of integers or booleans, as far as they are known."""
        if name in self._sizes:
            return self._sizes[name]
        element, shape = self.types[name]
        if element not in (onnx.TensorProto.INT64, onnx.TensorProto.INT32, onnx.TensorProto.BOOL):
            return None
        if self.known(name) is not None:
            return self.constants[name].astype(object)
        is_small = len(shape) <= 1 and all(isinstance(x, int) and x <= 32 for x in shape)
        return numpy.full(shape, None, object) if is_small else None

    def _shape_from_sizes(self, node: Node) -> list[Any] | None:
        """What ONNX's own inference of one node does not find."""
        op, inputs = node.op_type, node.inputs
        if op in ("Add", "And", "Div", "Equal", "Max", "Min", "Mul", "Or", "Pow", "Sub", "Where"):
            return onnx_sizes.broadcast([self.shape(x) for x in inputs])
        if op == "Range" and self.known(inputs[0]) == 0 and self.known(inputs[2]) == 1:
            limit = self.sizes_in(inputs[1])
            return [
                limit.item() if limit is not None and onnx_sizes.is_size(limit.item()) else None
            ]
        if op not in ("ConstantOfShape", "Expand", "Reshape"):
            return None
        given = self.sizes_in(inputs[-1])
        if given is None or given.ndim != 1:
            return None
        if op == "Reshape":
            return onnx_sizes.reshaped(self.shape(inputs[0]), given.tolist(), node.attributes)
        wanted = [x if onnx_sizes.is_size(x) else None for x in given]
        return onnx_sizes.broadcast([self.shape(inputs[0]), wanted]) if op == "Expand" else wanted

    def _follow_sizes(self, node: Node) -> Array | None:
        op, inputs = node.op_type, [x for x in node.inputs if x]
        if op == "Shape":
            part = slice(node.attributes.get("start"), node.attributes.get("end"))
            return numpy.array(self.shape(inputs[0])[part], object)
        values = [x for x in map(self.sizes_in, inputs) if x is not None]
        if len(values) != len(inputs) or not any(x in self._sizes for x in inputs):
            return None
        if op == "Cast":
            is_wide = node.attributes["to"] in (onnx.TensorProto.INT64, onnx.TensorProto.INT32)
            return (
                values[0] if is_wide and self.element(inputs[0]) != onnx.TensorProto.BOOL else None
            )
        if op == "Concat":
            return numpy.concatenate(values, node.attributes["axis"])
        if op in onnx_sizes.MOVING and all(x in self.constants for x in inputs[1:]):
            positions = numpy.arange(values[0].size).reshape(values[0].shape)
            moved = self._evaluate(node, {inputs[0]: positions})
            return numpy.asarray(values[0].reshape(-1)[moved[0]], object) if moved else None
        return onnx_sizes.elementwise(op, values)

    def _fold(self, node: Node) -> list[str] | None:
        if node.op_type.startswith(_RANDOM) or any(
            x and self.known(x) is None for x in node.inputs
        ):
            return None
        values = self._evaluate(node, {})
        return [self.constant(x) for x in values] if values else None

    def _evaluate(self, node: Node, given: Mapping[str, Array]) -> list[Array] | None:
        """By ONNX's reference implementation, if the results are small and it knows the op."""
        results = [x for x in node.results if x and x.is_static]
        if len(results) < len(node.results) or any(
            math.prod(x.shape) > MOST_INLINE for x in results
        ):
            return None
        inputs = {x: given[x] if x in given else self.constants[x] for x in node.inputs if x}
        proto = node.proto([f"result{i}" for i in range(len(results))])
        try:
            values = ReferenceEvaluator(proto, opsets=self.opsets).run(None, inputs)
            return [
                numpy.asarray(x, None if given else type_.dtype).reshape(type_.shape)
                for x, type_ in zip(values, results, strict=True)
            ]
        # Whatever is wrong with the node is then the compiler's to report.
        except Exception:
            return None

    def subgraph(self, inputs: Sequence[Tensor], body: Body) -> tuple[Any, list[Tensor]]:
        """A GraphProto of the nodes that `body` adds, and the types of what that returns."""
        inner = copy.copy(self)
        inner.nodes, inner._homes, inner._open = [], dict(self._homes), list(self._open)
        names = [inner.declare(type_) for type_ in inputs]
        outputs = body(inner, names)
        return inner.proto(names, outputs), [self.types[x] for x in outputs]

    def add_control(
        self, op_type: str, inputs: Sequence[str], results: Sequence[Tensor], *regions: Any
    ) -> list[str]:
        """`op_type` is IF or WHILE."""
        graphs = {f"region{i}": graph for i, graph in enumerate(regions)}
        return self.keep(Node(op_type, "", list(inputs), graphs, results, self._open[-1].origin))

    def proto(self, inputs: Sequence[str], outputs: Sequence[str]) -> Any:
        """A GraphProto of the nodes that `outputs` need. It reads constants from outside."""
        needed = set(outputs)
        nodes: list[Any] = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                nodes.insert(0, node)
                needed.update(used_by(node))

        def infos(names: Any) -> list[Any]:
            return [helper.make_value_info(x, self.types[x].proto({})) for x in names]

        made = infos(x for node in nodes for x in node.output)
        return helper.make_graph(nodes, "graph", infos(inputs), infos(outputs), value_info=made)
