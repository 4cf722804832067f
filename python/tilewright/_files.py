"""Where the package's native parts lie, and whole-file input and output."""

import contextlib
import mmap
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


def write(path: StrPath, content: bytes | mmap.mmap) -> None:
    try:
        # A pipe or a device must stay what it is.
        if os.path.exists(path) and not os.path.isfile(path):
            Path(path).write_bytes(content)
        else:
            replace(Path(os.path.realpath(path)), content)
    except OSError as error:
        raise Error(f"{os.fspath(path)}: error: cannot write it: {error.strerror}") from error


def replace(path: Path, content: bytes | mmap.mmap) -> None:
    """Writes in one step, so that no reader and no failure finds a part. Raises OSError."""
    partial = path.with_name(f"{path.name}.{secrets.token_hex(8)}.partial")
    try:
        _create(partial, content)
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def _create(path: Path, content: bytes | mmap.mmap) -> None:
    """The file has no name until it is whole, so even a process that is killed leaves no part."""
    try:
        descriptor = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, 0o666)
    except OSError:
        # Network file systems have no such files.
        path.write_bytes(content)
        return
    with open(descriptor, "wb") as file:
        file.write(content)
        file.flush()
        # Only with a descriptor among its arguments does this follow the symbolic link.
        os.link(f"/proc/self/fd/{descriptor}", path, src_dir_fd=descriptor)
