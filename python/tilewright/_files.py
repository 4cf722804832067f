"""Where the package's native parts lie, and whole-file input and output."""

import contextlib
import os
import secrets
from pathlib import Path

from tilewright import _native
from tilewright._errors import Error, UsageError

StrPath = str | os.PathLike[str]

PREFIX = Path(_native.__file__).parent / "_prefix"
COMPILER = PREFIX / "bin/tilewright"
LIBRARIES = PREFIX / "lib/tilewright"
EMULATOR = LIBRARIES / "emulator/libamdhip64.so"


def check_path(what: str, path: object) -> None:
    if not isinstance(path, str | os.PathLike) or "\0" in os.fsdecode(path):
        raise UsageError(f"{what} must be a path, not {path!r:.60}")


def read(path: StrPath) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise Error(f"{os.fspath(path)}: error: cannot read it: {error.strerror}") from error


def write(path: StrPath, content: bytes) -> None:
    try:
        # A pipe or a device must stay what it is.
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(content)
        else:
            replace(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise Error(f"{os.fspath(path)}: error: cannot write it: {error.strerror}") from error


def replace(path: Path, content: bytes) -> None:
    """Writes in one step, so that no reader and no failure finds a part. Raises OSError."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(8)}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()
