"""Runs an importer of `tilewright._importers`, in a process of its own."""

import os
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import NamedTuple

from tilewright import _importers, _native
from tilewright._errors import CompileError, Error, InternalError

_STARTUP = (
    "import sys; sys.path = sys.argv[1].split('\\n'); "
    "from tilewright._importers.main import main; main(*sys.argv[2:])"
)


class NamelessFile:
    """It lasts as long as this object, and no interruption can leave it behind."""

    def __init__(self, content: bytes = b"") -> None:
        with tempfile.TemporaryFile() as file:
            file.write(content)
            self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)
        self.path = Path(f"/proc/self/fd/{self.descriptor}")


class Importer(NamedTuple):
    module: str
    extra: str
    """What `pip install 'tilewright[...]'` must name for it."""
    description: str

    @staticmethod
    def of(content: bytes, name: str) -> "Importer | None":
        found = _native.importer_of(content, os.fsencode(name))
        return Importer(*found) if found else None

    def lack(self, name: str) -> Error:
        advice = f"needs `pip install 'tilewright[{self.extra}]'`"
        return CompileError(f"{name}: error: reading {self.description} {advice}")

    def run(self, content: bytes, name: str) -> tuple[bytes, NamelessFile]:
        """The MLIR text, and the safetensors file of its parameters."""
        _, text, weights = files = NamelessFile(content), NamelessFile(), NamelessFile()
        arguments = ["\n".join(map(str, sys.path)), self.module, name, "model"]
        done = subprocess.run(
            [sys.executable, "-c", _STARTUP, *arguments, *(file.path for file in files)],
            pass_fds=[file.descriptor for file in files],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=False,
        )
        if done.returncode == 0:
            return text.path.read_bytes(), weights
        if done.returncode == _importers.LACKS_PACKAGES:
            raise self.lack(name)
        if done.returncode == _importers.REFUSED:
            raise CompileError(os.fsdecode(text.path.read_bytes()).replace("\n", ": error: "))
        if done.returncode < 0:
            raise CompileError(
                f"{name}: error: the importer was ended by signal {-done.returncode}"
            )
        raise InternalError(f"the importer failed:\n{done.stderr.decode(errors='replace')}")
