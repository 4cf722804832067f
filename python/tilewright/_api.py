"""The two ways to get a module."""

import importlib.util
import os
import sys
from typing import Any, Protocol, overload

from tilewright import _files
from tilewright._errors import UsageError
from tilewright._files import StrPath
from tilewright._module import Module
from tilewright._operands import Parameters
from tilewright._source import (
    check_options,
    check_placement,
    compile_source,
    find_importer,
    load_image,
)


class _ExportedProgram(Protocol):
    """Stands for torch.export.ExportedProgram, so that checking types needs no PyTorch."""

    @property
    def graph_signature(self) -> Any: ...


class _OnnxModel(Protocol):
    def SerializeToString(self) -> bytes: ...


class _JaxExport(Protocol):
    def serialize(self) -> bytearray: ...


class _CompiledProgram(Protocol):
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...
    def save(self, path: StrPath, parameters: StrPath | None = None) -> None: ...


@overload
def compile(
    source: str | bytes | os.PathLike[str] | _OnnxModel | _JaxExport,
    *,
    target: str = ...,
    device: str = ...,
    threads: int | None = ...,
    parameters: Parameters | None = ...,
    cpu: str | None = ...,
    backend: str | None = ...,
    opt_level: int | None = ...,
    tf32: str | None = ...,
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
    tf32: str | None = ...,
    tuning: StrPath | None = ...,
    dump_dir: StrPath | None = ...,
    cache: bool = ...,
    pack_weights: bool = ...,
    strict: bool = ...,
) -> _CompiledProgram: ...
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
    tf32: str | None = None,
    tuning: StrPath | None = None,
    dump_dir: StrPath | None = None,
    cache: bool = True,
    pack_weights: bool = False,
    strict: bool = False,
) -> Any:
    """Compiles MLIR, StableHLO, an ONNX model, or a JAX or PyTorch export, or a file of one.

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
        "tf32": tf32,
        "tuning": tuning,
        "threads": threads,
        "dump_dir": dump_dir,
        "device": device,
        "parameters": parameters,
        "cache": cache,
    }
    if not _is_exported_program(source):
        source = _load_archive(source) or source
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


def _load_archive(source: object) -> object:
    """The program in a `.pt2` archive, or None for any other source."""
    found = find_importer(source)
    if not found or found[0].extra != "torch":
        return None
    importer, content, name = found
    if not importlib.util.find_spec("torch"):
        raise importer.lack(name)
    return importlib.import_module("tilewright._torch.archive").load(content, name)


def _is_exported_program(source: object) -> bool:
    # Whoever has such a program has imported PyTorch already.
    export = sys.modules.get("torch.export")
    return export is not None and isinstance(source, export.ExportedProgram)
