"""Reads the `.pt2` archives of `torch.export.save`."""

from __future__ import annotations

import contextlib
import importlib
import io
import logging
import re
import zipfile

import torch
from torch.export import ExportedProgram

from tilewright._errors import CompileError
from tilewright._importers.program import first_line


def _import_containers(archive: zipfile.ZipFile) -> None:
    """A type that holds a model's outputs, as those of transformers do, is known to PyTorch only
    once its module has been imported."""
    programs = (x for x in archive.namelist() if re.search(r"models/[^/]*\.json$", x))
    text = b"".join(map(archive.read, programs)).decode(errors="replace")
    for module in set(re.findall(r'\\"type\\": \\"([\w.]+)\.\w+\\"', text)):
        with contextlib.suppress(ImportError):
            importlib.import_module(module)


class _Cause(logging.Filter):
    """`torch.export.load` logs what went wrong, and raises an error that points to the log."""

    error: BaseException | None = None

    def filter(self, record: logging.LogRecord) -> bool:
        self.error = record.exc_info[1] if record.exc_info else self.error
        return not record.exc_info


def load(content: bytes, name: str) -> ExportedProgram:
    cause, log = _Cause(), logging.getLogger("torch.export")
    log.addFilter(cause)
    try:
        _import_containers(zipfile.ZipFile(io.BytesIO(content)))
        return torch.export.load(io.BytesIO(content))
    except zipfile.BadZipFile:
        raise CompileError(f"{name}: error: the archive is cut short or corrupt") from None
    except Exception as error:
        reason = first_line(cause.error or error)
        raise CompileError(f"{name}: error: PyTorch cannot load the archive: {reason}") from error
    finally:
        log.removeFilter(cause)
