"""Drives torch-mlir's copy of MLIR, which has the ONNX and StableHLO lowerings.

Every op is located as `"the user's op"("the place":0:0)`. Passes hand that on to what they make of
it, so their errors and the compiler's can name both.
"""

import codecs
import re
from collections.abc import Callable, Iterator
from typing import Any

from torch_mlir import ir
from torch_mlir.passmanager import PassManager

from tilewright._importers.program import Refusal, first_line

# What MLIR calls a text that it was given as a string.
_OWN_TEXT = "-"


def located(op_name: str, place: str) -> Any:
    return ir.Location.name(op_name, ir.Location.file(place, 0, 0))


def origin_of(location: Any) -> tuple[str, str]:
    """The user's op and its place. Both are empty if a pass has lost them."""
    if isinstance(location, ir.NameLoc) and isinstance(location.child_loc, ir.FileLineColLoc):
        return location.name_str, location.child_loc.filename
    parts = location.locations if isinstance(location, ir.FusedLoc) else []
    parts = [location.callee, location.caller] if isinstance(location, ir.CallSiteLoc) else parts
    return next(filter(any, map(origin_of, parts)), ("", ""))


def location_of(diagnostic: Any) -> Any:
    """As an instance of the class for its kind."""
    with diagnostic.location:
        return ir.Operation.create("builtin.module", regions=1, ip=False).location


def refusal_at(location: Any, cause: str) -> Refusal:
    op_name, place = origin_of(location)
    return Refusal(f"'{op_name}' {cause}" if op_name else f"an op {cause}", place)


def ops_in(parent: Any) -> Iterator[Any]:
    """Each after those nested in it. The one that is given may be erased."""
    for region in parent.regions:
        for block in region.blocks:
            for op in [each.operation for each in block.operations]:
                yield from ops_in(op)
                yield op


def parse(content: bytes, name: str, prepare: Callable[[Any], None] = lambda _: None) -> Any:
    """A module of text or bytecode. `prepare` sees the locations that it came with."""
    try:
        module = ir.Module.parse(content.removeprefix(codecs.BOM_UTF8)).operation
    except ir.MLIRError as error:
        first = next(iter(error.error_diagnostics), None)
        cause = first_line(first.message if first else error)
        raise Refusal(cause, _place_of(location_of(first), name) if first else "") from None
    prepare(module)
    for op in ops_in(module):
        op.location = located(op.name, _place_of(op.location, name) or name)
    return module


def _place_of(location: Any, name: str) -> str:
    """A line of the file, or of the program that the file was exported from."""
    if isinstance(location, ir.FileLineColLoc):
        file = name if location.filename == _OWN_TEXT else location.filename
        return f"{file}:{location.start_line}:{location.start_col}" if location.start_line else ""
    if isinstance(location, ir.NameLoc):
        return _place_of(location.child_loc, name)
    return _place_of(location.callee, name) if isinstance(location, ir.CallSiteLoc) else ""


def run_passes(op: Any, passes: str) -> None:
    try:
        PassManager.parse(f"{op.name}({passes})").run(op)
    except ir.MLIRError as error:
        raise refusal_from(error) from None


def refusal_from(error: Any) -> Refusal:
    if not error.error_diagnostics:
        return Refusal(first_line(error))
    first = error.error_diagnostics[0]
    if first.message.startswith("failed to legalize"):
        return refusal_at(location_of(first), "is not supported with these operands and attributes")
    cause = re.sub(r"^'[\w.]+' op ", "", first_line(first.message))
    return refusal_at(location_of(first), f"cannot be imported: {cause}")


def text_of(module: Any, place: str) -> str:
    """The ops of `module`, and then its resources."""
    for op in ops_in(module):
        op_name, own = origin_of(op.location)
        op.location = located(op_name or op.name, own or place)
    module.location = ir.Location.file(place, 0, 0)
    text: str = module.get_asm(enable_debug_info=True, assume_verified=True)
    return text


def create(name: str, operands: Any = (), results: Any = (), **attributes: Any) -> Any:
    """An op at the current insertion point and location."""
    return ir.Operation.create(name, list(results), list(operands), attributes)


def replace(op: Any, values: Any) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()
