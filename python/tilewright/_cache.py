"""Compiled modules on disk, under the hash of all that decided them.

Processes share the folder without locks. An entry appears by a rename and has a checksum, and one
that is missing, damaged or cannot be written only costs a compilation.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from tilewright import _files
from tilewright._errors import UsageError

DEFAULT_MEGABYTES = 2048

# Nothing else in the folder is ever removed. A killed writer's partial file ages like an entry.
_OURS = re.compile(r"[0-9a-f]{64}\.twm(\.[0-9a-f]+\.partial)?")


def key_of(parts: Iterable[bytes]) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).hexdigest()


class Cache:
    def __init__(self) -> None:
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._folder = Path(os.environ.get("TILEWRIGHT_CACHE_DIR") or Path(home, "tilewright"))
        megabytes = os.environ.get("TILEWRIGHT_CACHE_MB") or str(DEFAULT_MEGABYTES)
        if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", megabytes):
            raise UsageError(f"TILEWRIGHT_CACHE_MB must be a number from 0 up, not {megabytes!r}")
        # A container's user may have no home.
        is_homeless = self._folder.parts[:1] == ("~",)
        self._limit = 0 if is_homeless else int(float(megabytes) * 2**20)

    def get(self, key: str) -> bytes | None:
        if self._limit == 0:
            return None
        path = self._folder / f"{key}.twm"
        try:
            with path.open("rb") as file:
                # An entry is native code, which another user must not be able to plant.
                if os.fstat(file.fileno()).st_uid not in (os.geteuid(), 0):
                    return None
                image = file.read()
        except OSError:
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return image

    def put(self, key: str, image: bytes) -> None:
        if len(image) > self._limit:
            return
        with contextlib.suppress(OSError):
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            _files.replace(self._folder / f"{key}.twm", image)
            self._trim(spared=f"{key}.twm")

    def _trim(self, spared: str) -> None:
        """Removes the entries that were used longest ago."""
        entries = []
        for path in self._folder.iterdir():
            if _OURS.fullmatch(path.name):
                with contextlib.suppress(FileNotFoundError):
                    status = path.stat()
                    entries.append((path.name == spared, status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self._limit:
                path.unlink(missing_ok=True)
