"""From a typed ONNX graph to ops that the compiler reads, by torch-mlir.

Its pipeline ends in ATen ops. Those that the compiler has a rule for stay as they are, so they take
the same fast paths as a PyTorch model's. Each of the others moves to a function of its own, which
torch-mlir lowers on to linalg.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import onnx
from torch_mlir import ir
from torch_mlir.dialects import func
from torch_mlir.dialects import torch as torch_dialect
from torch_mlir.extras import onnx_importer

from tilewright._importers import onnx_own_ops, upstream
from tilewright._importers.program import Refusal, first_line, quoted

_RULES = frozenset((Path(__file__).parents[1] / "_torch/rules.txt").read_text().split())
_PASSIVE = ("torch.constant.", "torch.prim.ListConstruct", "torch.derefine")
_LEGAL = ",".join(sorted(f"aten.{name}" for name in _RULES))
_TO_TORCH = f"torch-onnx-to-torch-backend-pipeline{{backend-legal-ops={_LEGAL}}}"
_TO_LINALG = (
    "torch-decompose-complex-ops,canonicalize,convert-torch-to-linalg,convert-torch-to-arith,"
    "convert-torch-to-tensor,canonicalize"
)


class Lowered(NamedTuple):
    text: str
    symbol: str
    argument_types: list[str]
    result_types: list[str]


def lower(graph: Any, opsets: Mapping[str, int], place: str, name: str) -> Lowered:
    imports = [onnx.helper.make_opsetid(*each) for each in opsets.items()]
    config = onnx_importer.Config(function_expansion_allowlists_by_domain={})
    graph.name = name
    info = onnx_importer.ModelInfo(
        onnx.helper.make_model(graph, opset_imports=imports), config=config
    )
    with ir.Context() as context, ir.Location.unknown():
        torch_dialect.register_dialect(context)
        context.enable_multithreading(False)
        module = info.create_module(context).operation
        try:
            onnx_importer.NodeImporter.define_function(info.main_graph, module).import_all()
        except onnx_importer.OnnxImportError as error:
            raise Refusal(first_line(error)) from None
        for op in upstream.ops_in(module):
            origin = op.location.name_str if isinstance(op.location, ir.NameLoc) else ""
            if "\n" in origin:
                op.location = upstream.located(*origin.split("\n", 1))
            onnx_own_ops.expand(op)
        upstream.run_passes(module, f"{_TO_TORCH},func.func(convert-torch-to-scf)")
        (function,) = module.regions[0].blocks[0]
        _lower_the_rest(function)
        function.attributes["sym_visibility"] = ir.StringAttr.get("private")
        inputs, results = ([*map(str, x)] for x in (function.type.inputs, function.type.results))
        return Lowered(upstream.text_of(module, place), quoted(name), inputs, results)


def _is_read(op: Any) -> bool:
    name: str = op.attributes["name"].value if op.name == "torch.operator" else op.name
    short = name.removeprefix("torch.").removeprefix("aten.")
    return not name.startswith("torch.") or name.startswith(_PASSIVE) or short in _RULES


def _lower_the_rest(function: Any) -> None:
    for number, op in enumerate(upstream.ops_in(function)):
        for type_ in map(str, op.results.types):
            if type_ == "!torch.vtensor" or re.search(r"<\*|unk>|complex<|!torch\.q", type_):
                raise upstream.refusal_at(op.location, "is not supported with these operands")
        if op.name == "torch.operator" and not op.attributes["name"].value.startswith("torch."):
            raise upstream.refusal_at(op.location, "is not supported")
        if _is_read(op):
            continue
        with op.location:
            callee = _outline(op, function, f"{function.name.value}.{number}")
            upstream.run_passes(callee.operation, _TO_LINALG)
        for left in upstream.ops_in(callee):
            if not _is_read(left):
                raise upstream.refusal_at(
                    callee.location, f"needs {left.name}, which is not supported"
                )


def _outline(op: Any, beside: Any, name: str) -> Any:
    """Replaces `op` by a call. Constants and lists go with it, since its lowering reads them."""
    arguments: list[Any] = []
    moved: list[Any] = []

    def collect(user: Any) -> None:
        for value in user.operands:
            maker = value.owner.operation if isinstance(value, ir.OpResult) else None
            if maker is not None and maker.name.startswith(_PASSIVE):
                collect(maker)
            elif value not in arguments:
                arguments.append(value)
        moved.append(user)

    collect(op)
    type_ = ir.FunctionType.get([x.type for x in arguments], list(op.results.types))
    callee = func.FuncOp(name, type_, visibility="private", ip=ir.InsertionPoint(beside))
    with ir.InsertionPoint(callee.add_entry_block()):
        copies = dict(zip(arguments, callee.arguments, strict=True))
        for original in moved:
            copy = original.clone().operation
            for i, value in enumerate(original.operands):
                copy.operands[i] = copies[value]
            copies.update(zip(original.results, copy.results, strict=True))
        func.ReturnOp([copies[x] for x in op.results])
    with ir.InsertionPoint(op):
        upstream.replace(op, func.CallOp(callee, arguments).results)
    return callee
