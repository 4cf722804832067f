"""Imports StableHLO: text, bytecode or a portable artifact. Upstream lowers it to linalg."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any

from torch_mlir import ir
from torch_mlir._mlir_libs import _stablehlo
from torch_mlir.passmanager import PassManager

from tilewright._importers import stablehlo_rules, upstream
from tilewright._importers.program import IMPORTED_MARK, Program, Request

_DIALECTS = ("stablehlo.", "chlo.", "vhlo.", "sdy.", "shape.")
_MOST_COPIES = 1000


def convert(request: Request) -> Program:
    with context():
        return lower(read(request.content, request.name), request.name)


@contextlib.contextmanager
def context() -> Iterator[None]:
    _stablehlo.register_stablehlo_passes()
    with ir.Context() as made, ir.Location.unknown():
        _stablehlo.register_dialect(made)
        made.allow_unregistered_dialects = True
        made.enable_multithreading(False)
        # Only the passes that use them load CHLO and VHLO.
        passes = (
            "builtin.module(func.func(stablehlo-complex-math-expander),stablehlo-legalize-to-vhlo)"
        )
        PassManager.parse(passes).run(ir.Module.create().operation)
        yield


def read(content: bytes, name: str) -> Any:
    return upstream.parse(content, name, _prepare)


def _prepare(module: Any) -> None:
    if any(op.name.startswith("vhlo.") for op in upstream.ops_in(module)):
        latest = f"vhlo-to-version{{target={_stablehlo.get_current_version()}}}"
        upstream.run_passes(module, f"{latest},vhlo-legalize-to-stablehlo")
    functions = _functions(module)
    for function in functions:
        _name_values(function, functions)


def _functions(module: Any) -> list[Any]:
    return [op.opview for op in upstream.ops_in(module) if op.name == "func.func"]


def _marks(function: Any, key: str, count: int) -> list[dict[str, Any]]:
    if key not in function.attributes:
        return [{} for _ in range(count)]
    return [{x.name: x.attr for x in each} for each in function.attributes[key]]


def _set_marks(function: Any, key: str, marks: Sequence[dict[str, Any]]) -> None:
    function.attributes[key] = ir.ArrayAttr.get([ir.DictAttr.get(each) for each in marks])


def _path_of(argument: Any, functions: Sequence[Any]) -> str:
    """With dynamic sizes, JAX wraps the function that has the names in one that has none."""
    places = [argument.location]
    for use in argument.uses:
        if use.owner.operation.name == "func.call":
            callee = use.owner.attributes["callee"].value
            wrapped = (x for x in functions if x.name.value == callee == "_wrapped_jax_export_main")
            places += [x.arguments[use.operand_number].location for x in wrapped]
    return next((x.name_str for x in places if isinstance(x, ir.NameLoc)), "")


def _name_values(function: Any, functions: Sequence[Any]) -> None:
    """JAX names a value by its path, such as `params['w'][0]`, which becomes `params.w.0`."""

    def rename(key: str, paths: Sequence[str]) -> None:
        marks = _marks(function, key, len(paths))
        names = [re.sub(r"\['?(.*?)'?\]", r".\1", x).removeprefix("result.") for x in paths]
        names = [f"output{x}" if x[:1].isdigit() else x for x in names]
        for mark, name in zip(marks, names, strict=True):
            given = {"tw.name": ir.StringAttr.get(name)} if name and names.count(name) == 1 else {}
            kept = {x: y for x, y in mark.items() if x.startswith(("tw.", "iree.abi.name"))}
            mark.clear()
            mark.update(given | kept)
        _set_marks(function, key, marks)

    if not function.is_external:
        rename("arg_attrs", [_path_of(x, functions) for x in function.arguments])
        marks = _marks(function, "res_attrs", len(function.type.results))
        rename("res_attrs", [getattr(x.get("jax.result_info"), "value", "") for x in marks])


def insert_argument(module: Any, position: int, sizes: Sequence[int | None], dtype: str) -> None:
    """Gives `main` an argument that it does not read."""
    (main,) = (x for x in _functions(module) if x.name.value == "main")
    element = {"bool": "i1", "bfloat16": "bf16"}.get(dtype) or re.sub("loat|nt", "", dtype)
    type_ = ir.Type.parse(
        f"tensor<{''.join(f'{x}x' for x in sizes).replace('None', '?')}{element}>"
    )
    block, inputs = main.entry_block, list(main.type.inputs)
    marks = _marks(main, "arg_attrs", len(inputs))
    block.add_argument(type_, main.location)
    # Arguments can only be added at the end, so those that follow move behind it.
    for later in inputs[position:]:
        block.arguments[position].replace_all_uses_with(block.add_argument(later, main.location))
        block.erase_argument(position)
    signature = ir.FunctionType.get(list(block.arguments.types), main.type.results)
    main.attributes["function_type"] = ir.TypeAttr.get(signature)
    _set_marks(main, "arg_attrs", [*marks[:position], {}, *marks[position:]])


def _dissolve_complex(module: Any) -> None:
    """Complex numbers that live within one fused op become pairs of scalars. Upstream fuses only an
    op that has one user, so each user gets a copy."""
    copies = 0
    for op in reversed(list(upstream.ops_in(module))):
        if (
            op.name == "linalg.generic"
            and len(op.results) == 1
            and "complex<" in str(op.result.type)
        ):
            for use in list(op.result.uses)[1 : _MOST_COPIES - copies]:
                use.owner.operands[use.operand_number] = op.clone(ir.InsertionPoint(op)).result
                copies += 1
    upstream.run_passes(
        module, "linalg-fuse-elementwise-ops,convert-complex-to-standard,canonicalize"
    )


def lower(module: Any, name: str) -> Program:
    stablehlo_rules.apply(module, stablehlo_rules.FIRST)
    upstream.run_passes(module, "func.func(stablehlo-legalize-composite-to-call),inline,symbol-dce")
    upstream.run_passes(
        module,
        "func.func(chlo-legalize-to-stablehlo)",
    )
    stablehlo_rules.apply(module, stablehlo_rules.SECOND)
    upstream.run_passes(
        module,
        "stablehlo-legalize-to-linalg,func.func(remove-shape-constraints),canonicalize,convert-shape-to-std",
    )
    if any(op.name.startswith("complex.") for op in upstream.ops_in(module)):
        _dissolve_complex(module)
    stablehlo_rules.apply(module, stablehlo_rules.LAST)
    for op in upstream.ops_in(module):
        if op.name == "stablehlo.custom_call":
            target = op.attributes["call_target_name"].value
            raise upstream.refusal_at(op.location, f"calls @{target}, which is not supported")
        if op.name.startswith(_DIALECTS):
            raise upstream.refusal_at(op.location, "is not supported")
        if any("complex<" in str(type_) for type_ in op.results.types):
            raise upstream.refusal_at(op.location, "has complex numbers, which are not supported")
    for key in [key for key in module.attributes if key != "sym_name"]:
        del module.attributes[key]
    return Program(IMPORTED_MARK + upstream.text_of(module, name))
