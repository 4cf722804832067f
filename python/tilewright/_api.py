"""The two ways to get a module."""

import importlib
import os
import sys
from collections.abc import Callable
from typing import Any, Protocol, overload

from tilewright import _files
from tilewright._errors import UsageError
from tilewright._files import StrPath
from tilewright._module import Module
from tilewright._operands import Parameters
from tilewright._source import check_options, check_placement, compile_source, load_image


class _ExportedProgram(Protocol):
    """Stands for torch.export.ExportedProgram, so that checking types needs no PyTorch."""

    @property
    def graph_signature(self) -> Any: ...


@overload
def compile(
    source: str | bytes | os.PathLike[str],
    *,
    target: str = ...,
    device: str = ...,
    threads: int | None = ...,
    parameters: Parameters | None = ...,
    cpu: str | None = ...,
    backend: str | None = ...,
    opt_level: int | None = ...,
    tuning: StrPath | None = ...,
    dump_dir: StrPath | None = ...,
    cache: bool = ...,
) -> Module: ...
@overload
def compile(
    source: _ExportedProgram,
    *,
    target: str = ...,
    device: str = ...,
    threads: int | None = ...,
    cpu: str | None = ...,
    backend: str | None = ...,
    opt_level: int | None = ...,
    tuning: StrPath | None = ...,
    dump_dir: StrPath | None = ...,
    cache: bool = ...,
    pack_weights: bool = ...,
    strict: bool = ...,
) -> Callable[..., Any]: ...
def compile(
    source: object,
    *,
    target: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    parameters: Parameters | None = None,
    cpu: str | None = None,
    backend: str | None = None,
    opt_level: int | None = None,
    tuning: StrPath | None = None,
    dump_dir: StrPath | None = None,
    cache: bool = True,
    pack_weights: bool = False,
    strict: bool = False,
) -> Any:
    """Compiles MLIR text, bytecode or a file of either, or a `torch.export` program.

    The options are those of the `tilewright` command, and the default target is `cpu`.
    `parameters` is files, `{"scope": files}` or `{"scope": {"name": tensor}}`; tensors are not read
    after this returns. Without parameters no device is opened until the first call.
    An exported program reads its weights on every call, unless `pack_weights` takes a snapshot now.
    PyTorch runs the ATen ops that Tilewright lacks, with a warning; `strict` makes that an error.
    """
    options: dict[str, Any] = {
        "target": target,
        "cpu": cpu,
        "backend": backend,
        "opt_level": opt_level,
        "tuning": tuning,
        "threads": threads,
        "dump_dir": dump_dir,
        "device": device,
        "parameters": parameters,
        "cache": cache,
    }
    if _is_exported_program(source):
        # Tracing takes seconds, so a wrong option is reported first.
        check_options(device, threads, tuning, dump_dir)
        options |= {"pack_weights": pack_weights, "strict": strict}
        given = {name: value for name, value in options.items() if value is not None}
        return importlib.import_module("tilewright._torch").compile_exported(source, **given)
    if pack_weights:
        raise UsageError("pack_weights is for PyTorch's programs; `parameters` are always packed")
    return compile_source(source, **options)


def load(
    source: StrPath | bytes,
    *,
    device: str = "auto",
    threads: int | None = None,
    parameters: Parameters | None = None,
) -> Module:
    """Loads a `.twm` file, or its bytes, on a device. It is native code, like a shared library."""
    check_placement(device, threads)
    if isinstance(source, bytes | bytearray | memoryview):
        return load_image(bytes(source), "", device, threads, parameters)
    if isinstance(source, str | os.PathLike):
        _files.check_path("a module's file", source)
        return load_image(_files.read(source), os.fspath(source), device, threads, parameters)
    raise UsageError(f"a module must be a path or bytes, not {type(source).__name__}")


def _is_exported_program(source: object) -> bool:
    # Whoever has such a program has imported PyTorch already.
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(source, export.ExportedProgram)
