#!/usr/bin/env python3
"""Shows whether two builds of the compiler generate the same code.

    scripts/same_code.py OLD/bin/tilewright build/bin/tilewright --seeds 0:500 models/

Both compile each program for each target. Two modules are the same if their binaries, launches,
constants and host programs are, byte for byte; only the text that `explain` shows may differ. The
last lines give the CPU time that each build took, and the number of programs that differ.
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import resource
import shlex
import struct
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parent.parent
TARGETS = {
    "cpu": "--cpu=x86-64-v3 --triple=x86_64-linux-gnu",
    "avx512": "--cpu=znver4 --triple=x86_64-linux-gnu",
    "aarch64": "--cpu=neoverse-v1 --triple=aarch64-linux-gnu",
    **{chip: f"--target={chip}" for chip in ["gfx90a", "gfx942", "gfx950", "sm_80", "sm_90"]},
    "direct": "--target=gfx942 --backend=direct",
}
# docs/reference/module-format.md describes the header.
HEADER_BYTES, FLATBUFFER_LENGTH_AT = 32, 12


@dataclass
class Outcome:
    digest: str
    seconds: float


def digest_of(module: Path) -> str:
    content = module.read_bytes()
    end = HEADER_BYTES + struct.unpack_from("<I", content, FLATBUFFER_LENGTH_AT)[0]
    flatbuffer = module.with_suffix(".bin")
    flatbuffer.write_bytes(content[HEADER_BYTES:end])
    flags = ["--json", "--strict-json", "--raw-binary", "-o", str(module.parent)]
    subprocess.run(
        ["flatc", *flags, REPOSITORY / "format/Module.fbs", "--", flatbuffer], check=True
    )
    tables = json.loads(module.with_suffix(".json").read_text())
    for kernel in tables.get("kernels", []):
        del kernel["report"]
    constants = content[-(-end // 256) * 256 :]
    return hashlib.sha256(json.dumps(tables).encode() + constants).hexdigest()


def compile_once(tool: Path, source: bytes, flags: list[str]) -> Outcome:
    """A refusal counts as the same only as another refusal with that exit code."""
    with tempfile.TemporaryDirectory() as folder:
        module = Path(folder) / "module.twm"
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [str(tool), "compile", "-", "--threads=1", *flags, "-o", str(module)]
        code = subprocess.run(command, input=source, capture_output=True, check=False).returncode
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
        return Outcome(f"exit {code}" if code else digest_of(module), seconds)


def compile_both(options: argparse.Namespace, job: tuple[bytes, str]) -> tuple[Outcome, Outcome]:
    source, target = job
    flags = shlex.split(f"{TARGETS[target]} {options.flags}")
    name = hashlib.sha256(repr((str(options.old), flags)).encode() + source).hexdigest()
    kept = options.cache and options.cache / name
    if kept and kept.exists():
        old = Outcome(**json.loads(kept.read_text()))
    else:
        old = compile_once(options.old, source, flags)
        if kept:
            kept.write_text(json.dumps(asdict(old)))
    return old, compile_once(options.new, source, flags)


def programs_of(options: argparse.Namespace) -> dict[str, bytes]:
    programs = {}
    for path in options.paths:
        for file in sorted(path.rglob("*.mlir")) if path.is_dir() else [path]:
            programs[str(file)] = file.read_bytes()
    if options.seeds:
        first, end = options.seeds.split(":")
        command = [sys.executable, "-m", "tests.generator", "--print", f"--seeds={first}:{end}"]
        texts = subprocess.check_output(command, cwd=REPOSITORY).split(b"// -----\n")
        programs |= {f"seed {seed}": text for seed, text in enumerate(texts, int(first))}
    return programs


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old", type=Path, help="the tilewright to compare with")
    parser.add_argument("new", type=Path, help="the changed one")
    parser.add_argument("paths", type=Path, nargs="*", help="MLIR files, or folders of them")
    parser.add_argument("--seeds", metavar="FIRST:END", help="programs of the test generator")
    parser.add_argument("--targets", default=",".join(TARGETS), help="default: %(default)s")
    parser.add_argument("--flags", default="", help="more for both, as --flags=--plan=stages=1")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--cache", type=Path, help="a folder that keeps the old build's outcomes")
    options = parser.parse_intermixed_args()
    if unknown := set(options.targets.split(",")) - set(TARGETS):
        parser.error(f"unknown targets: {', '.join(sorted(unknown))}")
    if not options.paths and not options.seeds:
        parser.error("give some files or --seeds")
    return options


def main() -> int:
    options = parse_arguments()
    if options.cache:
        options.cache.mkdir(parents=True, exist_ok=True)
    programs = programs_of(options)
    cases = [(name, target) for name in programs for target in options.targets.split(",")]
    jobs = [(programs[name], target) for name, target in cases]
    old_seconds = new_seconds = 0.0
    different = refused = 0
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(partial(compile_both, options), jobs)
        for (name, target), (old, new) in zip(cases, outcomes, strict=True):
            old_seconds += old.seconds
            new_seconds += new.seconds
            if old.digest != new.digest:
                different += 1
                print(f"{name}, {target}: {old.digest[:12]} became {new.digest[:12]}", flush=True)
            elif old.digest.startswith("exit"):
                refused += 1
    print(f"CPU seconds: old {old_seconds:.1f}, new {new_seconds:.1f}")
    print(f"{len(cases)} compilations, {refused} refused by both, {different} different")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
