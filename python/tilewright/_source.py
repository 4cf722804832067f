"""From MLIR to a module. `tilewright.compile` and the PyTorch front end both end here."""

import os
import re
from pathlib import Path

from tilewright import _files
from tilewright._compiler import Job
from tilewright._errors import UsageError
from tilewright._files import StrPath
from tilewright._importing import Importer
from tilewright._module import Module
from tilewright._operands import Parameters

_MOST_THREADS = 1024


def compile_source(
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
) -> Module:
    """`tilewright.compile` of anything but an exported program."""
    check_options(device, threads, tuning, dump_dir)
    program, weights = _content_or_path(source), None
    if found := find_importer(program):
        importer, content, name = found
        program, weights = importer.run(content, name)
    job = Job(
        program,
        target="cpu" if target is None else target,
        cpu=cpu,
        backend=backend,
        opt_level=opt_level,
        tf32=tf32,
        tuning=tuning,
        threads=threads,
        dump_dir=dump_dir,
    )
    image = job.run_cached() if cache and dump_dir is None else job.run()
    module = Module(image, "", device, threads or 0)
    module._instance.weights = weights
    if parameters is not None:
        module._instance.get(parameters)
    return module


def find_importer(source: object) -> tuple[Importer, bytes, str] | None:
    """With the source's content and its name, if it is not MLIR that the compiler reads itself."""
    program = _content_or_path(source)
    # A pipe can be read only once, and the compiler reports a missing file.
    if isinstance(program, Path) and not (program.is_file() and os.access(program, os.R_OK)):
        return None
    content, name = (
        (program, "<source>")
        if isinstance(program, bytes)
        else (_files.read(program), str(program))
    )
    importer = Importer.of(content, name)
    return (importer, content, name) if importer else None


def load_image(
    image: bytes, place: str, device: str, threads: int | None, parameters: Parameters | None
) -> Module:
    """A module that is on its device. Errors name the `place` that the bytes came from."""
    module = Module(image, place, device, threads or 0)
    module._instance.get(parameters)
    return module


def check_options(
    device: object, threads: object, tuning: StrPath | None, dump_dir: StrPath | None
) -> None:
    """Checks the options that the compiler's own process does not."""
    check_placement(device, threads)
    for what, path in [("tuning", tuning), ("dump_dir", dump_dir)]:
        if path is not None:
            _files.check_path(what, path)


def check_placement(device: object, threads: object) -> None:
    if not isinstance(device, str) or not re.fullmatch(
        r"auto|cpu|emulator|(cuda|hip)(://[0-9]{1,3})?", device
    ):
        raise UsageError(
            f"device must be auto, cpu, cuda, hip, emulator or such as cuda://1, not {device!r}"
        )
    if threads is not None and (not isinstance(threads, int) or not 1 <= threads <= _MOST_THREADS):
        raise UsageError(f"threads must be an integer from 1 to {_MOST_THREADS}, not {threads!r}")


def _content_or_path(source: object) -> bytes | Path:
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, str):
        is_path = os.path.isfile(source) or re.fullmatch(
            r"[^\s{\0]+|[^\n{\0]+\.(mlir(bc)?|onnx|pt2)", source
        )
        return Path(source) if is_path else source.encode(errors="surrogateescape")
    if isinstance(source, os.PathLike):
        return Path(source)
    # An onnx.ModelProto, and a jax.export.Exported.
    for method in ("SerializeToString", "serialize"):
        if hasattr(source, method):
            return bytes(getattr(source, method)())
    raise UsageError(
        "the source must be MLIR text, bytes, a path or a torch.export.ExportedProgram, "
        f"not {type(source).__name__}"
    )
