"""Turns the nodes that are not ONNX's into the ops that they stand for, once they are in MLIR."""

import json
from collections.abc import Callable
from typing import Any

from torch_mlir import ir

from tilewright._importers import upstream
from tilewright._importers.onnx_nodes import ATEN, IF, WHILE

_ATTRIBUTES: dict[str, Callable[[Any], Any]] = {
    "bool": ir.BoolAttr.get,
    "float": ir.FloatAttr.get_f64,
    "int": lambda value: ir.IntegerAttr.get(ir.IntegerType.get_signless(64), value),
    "str": ir.StringAttr.get,
}


def expand(op: Any) -> None:
    name = op.attributes["name"].value if op.name == "torch.operator" else ""
    if rule := {f"onnx.{ATEN}": _aten, f"onnx.{IF}": _if, f"onnx.{WHILE}": _while}.get(name):
        with ir.InsertionPoint(op), op.location:
            upstream.replace(op, rule(op))


def _operator(name: str, operands: Any, types: Any) -> Any:
    """torch-mlir leaves a `torch.operator` alone, and the compiler reads it as the op it names."""
    attributes = {"name": ir.StringAttr.get(f"torch.aten.{name}")}
    return ir.Operation.create("torch.operator", list(types), list(operands), attributes).results


def _truth(tensor: Any) -> Any:
    flag = _operator("Bool.Tensor", [tensor], [ir.Type.parse("!torch.bool")])
    return upstream.create(
        "builtin.unrealized_conversion_cast", flag, [ir.IntegerType.get_signless(1)]
    ).result


def _as_types(values: Any, types: Any) -> list[Any]:
    pairs = zip(values, types, strict=True)
    return [x if x.type == type_ else _operator("alias", [x], [type_])[0] for x, type_ in pairs]


def _move_body(source: Any, region: Any, types: Any) -> None:
    block = source.blocks[0]
    block.append_to(region)
    *_, end = block.operations
    with ir.InsertionPoint(end):
        upstream.create("scf.yield", _as_types(end.operands, types))
    end.erase()


def _if(node: Any) -> Any:
    types = list(node.results.types)
    made = ir.Operation.create("scf.if", types, [_truth(node.operands[0])], regions=2)
    for source, region in zip(node.regions, made.regions, strict=True):
        _move_body(source, region, types)
    return made.results


def _while(node: Any) -> Any:
    """The first value of the state says whether to go on."""
    types = list(node.results.types)
    made = ir.Operation.create("scf.while", types, _as_types(node.operands, types), regions=2)
    test = made.regions[0].blocks.append(*types)
    with ir.InsertionPoint(test):
        upstream.create("scf.condition", [_truth(test.arguments[0]), *test.arguments])
    _move_body(node.regions[0], made.regions[1], types)
    return made.results


def _aten(node: Any) -> Any:
    """Writes what `Graph.atens` encoded."""

    def make(name: str, operands: Any, type_: str, **attributes: Any) -> Any:
        result = ir.Type.parse(f"!torch.{type_}")
        return upstream.create(f"torch.{name}", operands, [result], **attributes).result

    def value_of(operand: Any) -> Any:
        if operand is None:
            return make("constant.none", [], "none")
        if isinstance(operand, list):
            items = [value_of(item) for item in operand]
            is_ints = all(str(item.type) == "!torch.int" for item in items)
            return make(
                "prim.ListConstruct", items, "list<int>" if is_ints else "list<optional<vtensor>>"
            )
        if not isinstance(operand, dict):
            kind = type(operand).__name__
            return make(f"constant.{kind}", [], kind, value=_ATTRIBUTES[kind](operand))
        if "tensor" in operand:
            return node.operands[operand["tensor"]]
        if "item" in operand:
            return _operator("item", [value_of(operand["item"])], [ir.Type.parse("!torch.int")])[0]
        product = value_of(operand["factor"])
        for tensor_and_axis in operand["sizes"]:
            size = make("aten.size.int", map(value_of, tensor_and_axis), "int")
            product = make("aten.mul.int", [size, product], "int")
        return product

    name, operands = json.loads(node.attributes["torch.onnx.call"].value)
    return _operator(name, map(value_of, operands), node.results.types)
