"""Runs `tilewright compile`.

The compiler has a process of its own, so its LLVM never meets another library's, its memory is
given back, and an interrupt stops it.
"""

import functools
import os
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tilewright import _files, _native
from tilewright._cache import Cache, key_of
from tilewright._errors import CompileError, Error, InternalError, UsageError, warn

_FAILURES: dict[int, type[Error]] = {1: CompileError, 2: UsageError}

# The lines of /proc/cpuinfo that LLVM's choice of a CPU rests on, for x86 and for Arm.
_CPU_FIELDS = {b"vendor_id", b"cpu family", b"model", b"model name", b"cache size", b"flags"} | {
    b"CPU implementer",
    b"CPU part",
    b"Features",
}


@dataclass(frozen=True)
class Job:
    """`source` is the program itself, or its file."""

    source: bytes | Path
    target: str
    cpu: str | None = None
    backend: str | None = None
    opt_level: int | None = None
    tf32: str | None = None
    tuning: _files.StrPath | None = None
    threads: int | None = None
    dump_dir: _files.StrPath | None = None

    def run(self) -> bytes:
        flags = self._deciding_flags() + _flags(
            {"--tuning": self.tuning, "--threads": self.threads, "--dump-dir": self.dump_dir}
        )
        # A module names its source's file, and the command takes `-` for its input.
        name = self.source.absolute() if isinstance(self.source, Path) else "-"
        try:
            done = subprocess.run(
                [_files.COMPILER, "compile", *flags, "-o", "-", name],
                input=self.source if isinstance(self.source, bytes) else b"",
                capture_output=True,
                check=False,
            )
        except OSError as error:
            raise Error(f"cannot run {_files.COMPILER}: {error.strerror}") from error
        except ValueError as error:
            raise UsageError(f"an option cannot be passed on: {error}") from error
        report = done.stderr.decode(errors="backslashreplace").strip()
        if done.returncode < 0:
            raise Error(f"the compiler was ended by signal {-done.returncode}\n{report}".strip())
        if done.returncode != 0:
            raise _FAILURES.get(done.returncode, InternalError)(report.removeprefix("error: "))
        if report:
            warn(report)
        return done.stdout

    def run_cached(self) -> bytes:
        # A pipe can be read only once.
        files = [self.source if isinstance(self.source, Path) else None, self.tuning]
        if not all(file is None or os.path.isfile(file) for file in files):
            return self.run()
        cache, key = Cache(), key_of(self._deciding_facts())
        image = cache.get(key)
        if image is None or not _is_whole(image):
            image = self.run()
            # The compiler read the files for itself, and they may have changed meanwhile.
            if key == key_of(self._deciding_facts()):
                cache.put(key, image)
        return image

    def _deciding_flags(self) -> list[str]:
        named = {"--target": self.target, "--cpu": self.cpu, "--backend": self.backend}
        named["--tf32"] = None if self.tf32 == "none" else self.tf32
        return _flags(named) + ([] if self.opt_level is None else [f"-O{self.opt_level}"])

    def _deciding_facts(self) -> Iterator[bytes]:
        is_file = isinstance(self.source, Path)
        yield repr((self._deciding_flags(), is_file, self.tuning is None)).encode()
        if isinstance(self.source, Path):
            yield os.fsencode(self.source.absolute())
            yield _files.read(self.source)
        else:
            yield self.source
        yield b"" if self.tuning is None else _files.read(self.tuning)
        yield _host_cpu() if self.target == "cpu" else b""
        yield compiler_build()


def _flags(values: Mapping[str, _files.StrPath | int | None]) -> list[str]:
    return [
        f"{flag}={os.fspath(value) if isinstance(value, os.PathLike) else value}"
        for flag, value in values.items()
        if value is not None
    ]


def _is_whole(image: bytes) -> bool:
    try:
        _native.describe(image, b"")
    except Error:
        return False
    return True


@functools.cache
def _host_cpu() -> bytes:
    lines = _files.read("/proc/cpuinfo").splitlines()
    return b"\n".join(sorted({x for x in lines if x.partition(b":")[0].strip() in _CPU_FIELDS}))


def compiler_build() -> bytes:
    files = [_files.COMPILER, *sorted(_files.LIBRARIES.glob("*.so*"))]
    statuses = [(path.name, path.stat()) for path in files if path.exists()]
    return repr([_native.version, *((n, s.st_size, s.st_mtime_ns) for n, s in statuses)]).encode()
