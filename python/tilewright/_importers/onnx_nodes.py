"""ONNX's nodes and types, in a form that is easier to work with than their protocol buffers."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy
import onnx
from onnx import helper, numpy_helper

from tilewright._importers.onnx_sizes import Array, Size, new_size
from tilewright._importers.program import Refusal

# A constant of more elements is a weight. Lowerings read the smaller ones, which stay in the text.
MOST_INLINE = 64
# The types of our own nodes, which stand for an ATen op, an scf.if and an scf.while.
ATEN, IF, WHILE = "Aten", "ScfIf", "ScfWhile"

_ELEMENTS = re.compile(r"BOOL|DOUBLE|B?FLOAT(16)?|U?INT(8|16|32|64)|FLOAT8E[45].*")
# ONNX defines these by functions, but they have better lowerings of their own.
_NOT_EXPANDED = {"Gelu", "LayerNormalization", "LogSoftmax", "Range", "Relu", "Softmax", "Softplus"}


def unsupported_element(element: int) -> str:
    known = element in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(element) if known else f"type {element}"
    return "" if _ELEMENTS.fullmatch(name) else f"has {name} elements, which are not supported"


class Tensor(NamedTuple):
    element: int
    shape: Any
    """Of integers and Sizes. Until a type is complete, the shape or any size may be None."""

    @staticmethod
    def stated(proto: Any, symbols: Mapping[str, Size] | None = None) -> Tensor | None:
        if not proto.tensor_type.elem_type:
            return None
        sizes = tuple(
            x.dim_value
            if x.HasField("dim_value") and x.dim_value >= 0
            else (symbols or {}).get(x.dim_param)
            for x in proto.tensor_type.shape.dim
        )
        return Tensor(
            proto.tensor_type.elem_type, sizes if proto.tensor_type.HasField("shape") else None
        )

    @property
    def dtype(self) -> Any:
        return helper.tensor_dtype_to_np_dtype(self.element)

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(size, int) for size in self.shape)

    def refined(self, other: Tensor | None) -> Tensor:
        """With the sizes of `other` where its own are not known."""
        if not other or other.shape is None:
            return self
        if self.shape is None:
            return Tensor(self.element, other.shape)
        if len(self.shape) != len(other.shape):
            return self
        pairs = zip(self.shape, other.shape, strict=True)
        return Tensor(self.element, tuple(b if a is None else a for a, b in pairs))

    def proto(self, symbols: dict[str, Size]) -> Any:
        """Adds the names that it gives its sizes to `symbols`."""
        symbols |= {repr(size): size for size in self.shape if isinstance(size, Size)}
        sizes = [repr(size) if isinstance(size, Size) else size for size in self.shape]
        return helper.make_tensor_type_proto(self.element, sizes)


@dataclass
class Node:
    op_type: str
    domain: str
    inputs: list[str]
    """An empty name stands for an input that is left out."""
    attributes: dict[str, Any]
    stated: Sequence[Tensor | None]
    """For each output, what the file says of its type."""
    origin: str
    """The user's op and its place, on two lines."""
    scope: Mapping[str, str] = field(default_factory=dict)
    """The new names of the values that its subgraphs can see."""
    results: Sequence[Tensor | None] = ()
    """For each output, what is inferred of its type."""
    is_final: bool = False
    """Whether it is to have no rewrite."""

    @staticmethod
    def of(
        proto: Any, names: Mapping[str, str], stated: Mapping[str, Tensor | None], origin: str
    ) -> Node:
        outputs = list(proto.output)
        while len(outputs) > 1 and not outputs[-1]:
            outputs.pop()
        attributes = {x.name: _value_of(x) for x in proto.attribute}
        types = [stated.get(x) for x in outputs]
        # The nodes of ONNX's own functions have no place in the user's file.
        origin = proto.name if "\n" in proto.name else origin
        node = Node(proto.op_type, proto.domain, [], attributes, types, origin, names)
        for name in proto.input:
            if name not in names:
                raise node.refusal(f'reads "{name}", which no earlier node makes')
            node.inputs.append(names[name])
        return node

    @property
    def kind(self) -> str:
        return f"{self.domain}.{self.op_type}".lstrip(".")

    @property
    def subgraphs(self) -> list[Any]:
        return [x for x in self.attributes.values() if isinstance(x, onnx.GraphProto)]

    def padded(self, count: int) -> list[str]:
        return [*self.inputs, *[""] * (count - len(self.inputs))]

    def refusal(self, cause: str) -> Refusal:
        op, _, place = self.origin.partition("\n")
        part = "" if op.endswith(f".{self.op_type}") else f"needs {self.op_type}, which "
        return Refusal(f"'{op}' {part}{cause}", place)

    def schema(self, opsets: Mapping[str, int]) -> Any:
        version = opsets.get(self.domain, 0)
        has_one = onnx.defs.has(self.op_type, version, self.domain)
        return onnx.defs.get_schema(self.op_type, version, self.domain) if has_one else None

    def proto(self, outputs: Sequence[str]) -> Any:
        node = helper.make_node(self.op_type, self.inputs, outputs, self.origin, domain=self.domain)
        for name, value in self.attributes.items():
            kind = onnx.AttributeProto.INTS if isinstance(value, list) and not value else None
            node.attribute.append(helper.make_attribute(name, value, attr_type=kind))
        return node

    def typed_results(self) -> list[Tensor]:
        types = []
        for inferred, stated in zip(self.results or self.stated, self.stated, strict=True):
            type_ = inferred.refined(stated) if inferred else stated
            if not type_:
                raise self.refusal("is supported only where it gives tensors")
            if problem := unsupported_element(type_.element):
                raise self.refusal(problem)
            if type_.shape is None:
                raise self.refusal("gives a tensor whose rank is not known before it runs")
            sizes = (new_size() if size is None else size for size in type_.shape)
            types.append(Tensor(type_.element, tuple(sizes)))
        return types

    def constant_value(self) -> Array:
        for name, value in self.attributes.items():
            if name == "value":
                return numpy.asarray(numpy_helper.to_array(value))
            if name.startswith(("value_int", "value_float")):
                return numpy.array(value, numpy.int64 if "int" in name else numpy.float32)
        raise self.refusal("is supported only for dense tensors of numbers")


def _value_of(attribute: Any) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def nodes_in(graph: Any) -> Iterator[Any]:
    """Those of its subgraphs too."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            yield from nodes_in(attribute.g) if attribute.HasField("g") else ()


def used_by(node: Any) -> Iterator[str]:
    yield from node.input
    for graph in (x.g for x in node.attribute if x.HasField("g")):
        yield from (x.name for x in graph.output)
        yield from (name for inner in graph.node for name in used_by(inner))


def function_for(
    node: Node, model: Any, opsets: Mapping[str, int], types: Mapping[str, Tensor]
) -> Any:
    """The FunctionProto that defines the node, with the node's attributes in it. Or else None."""
    call = node.proto([f"result{i}" for i in range(len(node.stated))])
    function = onnx.FunctionProto()
    own = [x for x in model.functions if (x.domain, x.name) == (node.domain, node.op_type)]
    schema = node.schema(opsets)
    if own:
        function.CopyFrom(own[0])
        defaults = list(function.attribute_proto)
    elif (
        schema
        and node.op_type not in _NOT_EXPANDED
        and (body := _body(schema, call, opsets, types))
    ):
        function.ParseFromString(body)
        defaults = [x.default_value for x in schema.attributes.values() if x.default_value.type]
    else:
        return None
    values = {x.name: x for x in (*defaults, *call.attribute)}
    for inner in nodes_in(function):
        for attribute in [x for x in inner.attribute if x.ref_attr_name]:
            name = attribute.name
            if attribute.ref_attr_name in values:
                attribute.CopyFrom(values[attribute.ref_attr_name])
                attribute.name = name
            else:
                inner.attribute.remove(attribute)
    return function


def _body(schema: Any, call: Any, opsets: Mapping[str, int], types: Mapping[str, Tensor]) -> Any:
    def latest(versions: Sequence[int]) -> int:
        return max((x for x in versions if x <= opsets[call.domain]), default=0)

    if version := latest(schema.context_dependent_function_opset_versions):
        given = [types[x].proto({}).SerializeToString() if x else b"" for x in call.input]
        return schema.get_context_dependent_function_with_opset_version(
            version, call.SerializeToString(), given
        )
    version = latest(schema.function_opset_versions)
    return version and schema.get_function_with_opset_version(version)
