"""Imports the MLIR that torch-mlir's and IREE's ONNX importers write.

Each function is turned back into an ONNX model, which then goes the way of any other.
"""

import re
from typing import Any

import numpy
import onnx
from onnx import helper
from torch_mlir import ir
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras.onnx_importer import ELEM_TYPE_TO_IR_TYPE_CB

from tilewright._importers import onnx_model, upstream
from tilewright._importers.program import Program, Refusal, Request


def convert(request: Request) -> Program:
    with ir.Context() as context, ir.Location.unknown():
        torch_dialect.register_dialect(context)
        module = upstream.parse(request.content, request.name)
        upstream.run_passes(module, 'inline{default-pipeline=""},symbol-dce')
        functions = [x.opview for x in upstream.ops_in(module) if x.name == "func.func"]
        if len(functions) != 1 or functions[0].is_external:
            raise Refusal("ONNX operators are read only from a file with one exported function")
        model, name = _Reader(module).model(functions[0]), functions[0].name.value
    return onnx_model.convert_model(model, request, name)


class _Reader:
    def __init__(self, module: Any) -> None:
        self._elements = {str(make()): number for number, make in ELEM_TYPE_TO_IR_TYPE_CB.items()}
        self._names: dict[Any, str] = {}
        # The bindings cannot read a resource. Its first four bytes are its alignment.
        text = module.get_asm(assume_verified=True).rpartition("{-#")[2]
        found = re.findall(r'^ *(\S+): "0x[0-9A-F]{8}([0-9A-F]*)"', text, re.MULTILINE)
        self._resources = {key: bytes.fromhex(data) for key, data in found}

    def model(self, function: Any) -> Any:
        stated = function.attributes
        if "torch.onnx_meta.opset_version" not in stated:
            raise upstream.refusal_at(function.location, "needs a torch.onnx_meta.opset_version")
        opset = helper.make_opsetid("", stated["torch.onnx_meta.opset_version"].value)
        return helper.make_model(self._graph(function.entry_block), opset_imports=[opset])

    def _graph(self, block: Any) -> Any:
        self._names |= {x: f"input{len(self._names) + i}" for i, x in enumerate(block.arguments)}
        *ops, end = (x.operation for x in block.operations)
        nodes = [self._node(op) for op in ops if op.name != "torch.constant.none"]
        made = [x for op in ops for x in op.results if self._names.get(x)]
        outputs = [self._info(x, end) for x in end.operands]
        if end.name == "func.return":
            for i, output in enumerate(outputs):
                nodes.append(helper.make_node("Identity", [output.name], [f"output{i}"]))
                output.name = f"output{i}"
        inputs = [self._info(x, block.owner) for x in block.arguments]
        stated = [
            self._info(x, x.owner) for x in made if str(x.type).startswith("!torch.vtensor<[")
        ]
        return helper.make_graph(nodes, "graph", inputs, outputs, value_info=stated)

    def _info(self, value: Any, user: Any) -> Any:
        found = re.fullmatch(r"!torch\.vtensor<\[(.*)\],(\w+)>", str(value.type))
        if not found or found[2] not in self._elements:
            raise upstream.refusal_at(user.location, f"has a {value.type}, which is not supported")
        sizes = [None if size == "?" else int(size) for size in found[1].split(",") if size]
        return helper.make_tensor_value_info(self._names[value], self._elements[found[2]], sizes)

    def _node(self, op: Any) -> Any:
        name = op.attributes["name"].value if op.name == "torch.operator" else op.name
        name = "onnx.Constant" if name == "torch.vtensor.literal" else name
        if not name.startswith("onnx."):
            raise upstream.refusal_at(op.location, "is not supported among ONNX operators")
        op_type = name.removeprefix("onnx.")
        attributes = {
            key.removeprefix("torch.onnx."): self._value(op.attributes[key], op)
            for key in op.attributes
            if key.startswith("torch.onnx.") or key == "value"
        }
        # The importer orders the regions by their attributes' names.
        keys = ["else_branch", "then_branch"] if op_type == "If" else ["body"]
        attributes |= {
            key: self._graph(x.blocks[0]) for key, x in zip(keys, op.regions, strict=False)
        }
        for result in op.results:
            self._names[result] = f"value{len(self._names)}"
        inputs, outputs = (
            [self._names.get(x, "") for x in each] for each in (op.operands, op.results)
        )
        origin = f"{name}\n{upstream.origin_of(op.location)[1]}"
        given = {key: value for key, value in attributes.items() if value != []}
        return helper.make_node(op_type, inputs, outputs, origin, **given)

    def _value(self, attribute: Any, op: Any) -> Any:
        if isinstance(attribute, ir.ArrayAttr):
            return [self._value(item, op) for item in attribute]
        if isinstance(attribute, ir.IntegerAttr | ir.FloatAttr | ir.StringAttr):
            return attribute.value
        element = str(getattr(attribute.type, "element_type", ""))
        if isinstance(attribute, ir.DenseElementsAttr):
            data = _bytes_of(attribute)
        else:
            key = re.match("dense_resource<(.*?)>", str(attribute))
            data = self._resources.get(key[1]) if key else None
        number = self._elements.get(element) or self._elements.get(f"s{element}")
        if data is None or not number:
            raise upstream.refusal_at(op.location, "has an attribute whose values cannot be read")
        return onnx.TensorProto(dims=attribute.type.shape, data_type=number, raw_data=data)


def _bytes_of(dense: Any) -> bytes | None:
    try:
        return numpy.asarray(memoryview(dense)).tobytes()
    # The bindings give no buffer for types that NumPy lacks.
    except (BufferError, TypeError, ValueError):
        return None
