"""The CPU target against OpenBLAS, oneDNN, PyTorch and IREE, with every result checked.

Needs numpy, torch, iree-base-compiler and iree-base-runtime, a C++ compiler, and OpenBLAS and
oneDNN 3 under --libraries. Rounds alternate between the sides, and each side's best median counts.
IREE reports a mean in place of a median.
"""

from __future__ import annotations

import argparse
import ctypes
import hashlib
import importlib
import json
import os
import re
import statistics
import tempfile
import time
import timeit
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from cpu_cases import Array, Case, cases
from workloads import TILEWRIGHT, geometric_mean, iree_compile, json_of, matmul, output_of

IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-opt-data-tiling",
    "--iree-llvmcpu-enable-ukernels=all",
    "--iree-global-opt-use-im2col-for-convs",
]
AGAINST = {
    "f32": "the faster of OpenBLAS and oneDNN",
    "dynamic": "our static code",
    "i8": "oneDNN",
    "conv": "oneDNN",
    "int4": "OpenBLAS sgemv",
    "fused": "PyTorch eager",
}


def iree_tool(name: str) -> Path:
    return Path(str(importlib.import_module("iree._runtime_libs").__file__)).parent / name


def openblas_core() -> list[str]:
    """OpenBLAS takes its AVX2 kernels on a CPU that is newer than it is, unless told otherwise."""
    has_avx512 = "avx512vl" in Path("/proc/cpuinfo").read_text()
    return ["OPENBLAS_CORETYPE=SkylakeX"] if has_avx512 else []


def build_libraries(options: argparse.Namespace) -> Path:
    source = Path(__file__).with_name("cpu_libraries.cpp")
    program, prefix = options.cache / "cpu_libraries", options.libraries
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        paths = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
        flags = ["-std=c++20", "-O1", *paths, "-ldnnl", "-lopenblas", "-Wl,--allow-shlib-undefined"]
        output_of(os.environ.get("CXX", "c++"), source, "-o", program, *flags)
    return Path(program)


class Contest:
    """One case's files, and a method for each side that times it and returns milliseconds."""

    def __init__(self, case: Case, options: argparse.Namespace, flags: list[str]) -> None:
        self.case, self.options = case, options
        self.folder = options.cache / hashlib.sha256(case.text().encode()).hexdigest()[:16]
        self.folder /= case.name.replace("/", "-")
        self.source, self.out = self.folder / "main.mlir", options.cache / "result.bin"
        if not self.source.exists():
            self.write_files()
        count = len(case.function.arguments)
        self.arguments = [
            f"--input=@{self.folder}/{i}.npy" for i in range(count) if i != case.weights
        ]
        if case.weights is not None:
            self.arguments.append(f"--parameters=model={self.folder}/weights.irpa")
        self.checked: set[str] = set()
        self.notes: set[str] = set()
        output_of(TILEWRIGHT, "compile", self.source, "-o", self.folder / "main.twm", *flags)

    def write_files(self) -> None:
        case, inputs = self.case, self.case.draw()
        self.folder.mkdir(parents=True, exist_ok=True)
        for i, array in enumerate(inputs):
            np.save(self.folder / f"{i}.npy", array)
        np.save(self.folder / "expected.npy", case.reference(*inputs))
        for name, array in zip(
            "ab", case.operands(*inputs) if case.libraries else (), strict=False
        ):
            own = [i for i, given in enumerate(inputs) if given is array]
            path = self.folder / f"{name}.npy"
            path.unlink(missing_ok=True)
            path.symlink_to(f"{own[0]}.npy") if own else np.save(path, array)
        if case.weights is not None:
            weights = inputs[case.weights].ravel()
            if case.function.arguments[case.weights][2] == "i4":
                weights = weights[0::2] | weights[1::2] << 4
            index = importlib.import_module("iree.runtime").ParameterIndex()
            index.add_buffer("w", weights)
            index.create_archive_file(str(self.folder / "weights.irpa"))
        self.source.write_text(case.text())

    def check(self, side: str, result: Array | None = None) -> None:
        if side in self.checked:
            return
        self.checked.add(side)
        expected = np.load(self.folder / "expected.npy").ravel()
        exact = expected.dtype == np.int32
        if result is None:
            result = np.fromfile(self.out, np.int32 if exact else np.float32)
        bound = 0 if exact else 1e-4 * np.abs(expected).max()
        if np.abs(result.ravel() - expected).max() <= bound:
            return
        if side.startswith("ours"):
            raise SystemExit(f"{self.case.name}: our result is wrong")
        self.notes.add(f"{side} is inexact")

    def ours(self, threads: int) -> float:
        seconds, side = self.options.seconds, f"ours on {threads}"
        is_long = self.case.flops > 4e9
        flags = [f"--threads={threads}", f"--min-time={seconds}", "--min-samples=1"]
        flags += [f"--warmup-time={0 if is_long else seconds / 4}"]
        flags += [] if side in self.checked else [f"--output=@{self.out}"]
        report = json_of(TILEWRIGHT, "bench", self.folder / "main.twm", *flags, *self.arguments)
        self.check(side)
        return float(report["median_ms"])

    def library(self, name: str, threads: int) -> float:
        counts = [f"OMP_NUM_THREADS={threads}", f"OPENBLAS_NUM_THREADS={threads}"]
        if name != "openblas":  # idle OpenBLAS threads would spin beside oneDNN's
            counts[1:] = ["OPENBLAS_NUM_THREADS=1", "OMP_PROC_BIND=true"]
        files = [self.folder / "a.npy", self.folder / "b.npy", self.out]
        words = [name, str(self.options.seconds), *files, *map(str, self.case.libraries[name])]
        milliseconds = float(
            output_of("env", *counts, *openblas_core(), build_libraries(self.options), *words)
        )
        self.check(name)
        return milliseconds

    def torch(self, threads: int) -> float:
        assert self.case.eager
        torch = importlib.import_module("torch")
        torch.set_num_threads(threads)
        # Keeps malloc from returning each result's pages, which costs more than the op does.
        for trim_or_map_threshold in (-1, -3):
            ctypes.CDLL(None).mallopt(trim_or_map_threshold, 32 << 20)
        inputs = [torch.from_numpy(array).clone() for array in self.case.draw()]
        work = partial(self.case.eager, torch.nn.functional, *inputs)
        times: list[float] = []
        with torch.inference_mode():
            self.check("torch", work().numpy())
            while sum(times) < self.options.seconds or len(times) < 5:
                start = time.perf_counter()
                work()
                times.append(time.perf_counter() - start)
        time.sleep(0.05)  # its threads spin for a while
        return statistics.median(times) * 1000

    def iree(self, threads: int) -> float:
        module = self.folder / "main.vmfb"
        if not module.exists():
            output_of(iree_compile(), self.source, "-o", module, *IREE_FLAGS)
        words = [f"--module={module}", "--function=main", *self.arguments]
        pool = ["--device=local-task", f"--task_topology_group_count={threads}"]
        words += pool if threads > 1 else ["--device=local-sync"]
        if "iree" not in self.checked:
            output_of(iree_tool("iree-run-module"), *words, f"--output=@{self.out}")
            self.check("iree")
        seconds = self.options.seconds
        words += [f"--benchmark_min_time={seconds}s", f"--benchmark_min_warmup_time={seconds / 4}"]
        text = output_of(iree_tool("iree-benchmark-module"), *words, "--benchmark_format=json")
        return float(json.loads(text)["benchmarks"][0]["real_time"])

    def run(self, threads: int) -> dict[str, float]:
        sides: dict[str, Callable[[int], float]] = {"ours": self.ours}
        sides |= {name: partial(self.library, name) for name in self.case.libraries}
        sides |= {"torch": self.torch} if self.case.eager else {}
        sides |= {"iree": self.iree}
        sides = {name: side for name, side in sides.items() if name not in self.options.skip}
        best = {name: side(threads) for name, side in sides.items()}
        # Short runs are cheap, and suffer most from the machine's other guests.
        for repeat in range(self.options.rounds * (3 if best["ours"] < 5 else 1) - 1):
            for name, side in sides.items():
                # More runs of a side that is far behind would only cost time.
                is_early = repeat < self.options.rounds - 1 and best[name] < 100
                if is_early or best[name] < 1.5 * best["ours"]:
                    best[name] = min(best[name], side(threads))
        return best


def compare(options: argparse.Namespace, flags: list[str]) -> None:
    ratios: dict[tuple[str, int], list[tuple[float, str]]] = defaultdict(list)
    static: dict[tuple[str, int], float] = {}
    print(output_of("env", *openblas_core(), build_libraries(options)), end="")
    print(f"{'case':32} threads    ours ms  GFLOP/s   peer   IREE")
    for case in cases():
        label = f"{case.group} {case.name}"
        if not re.search(options.only, label):
            continue
        contest = Contest(case, options, flags)
        for threads in options.threads:
            times = contest.run(threads)
            ours, iree = times.pop("ours"), times.pop("iree", None)
            if case.group == "f32":
                static[case.name, threads] = ours
            peer = min(times.values(), default=None)
            peer = static.get((case.name, threads)) if case.group == "dynamic" else peer
            line = f"{label:32} {threads:7} {ours:10.4f} {case.flops / ours / 1e6:8.1f}"
            for group, other in ((case.group, peer), ("all", iree)):
                line += f" {other / ours:6.2f}" if other else "      -"
                ratios[group, threads] += [(other / ours, label)] if other else []
            notes = [min(times, key=times.__getitem__)] if len(times) > 1 else []
            print(f"{line}  {', '.join([*notes, *sorted(contest.notes)])}".rstrip(), flush=True)

    print(f"\n{'speed against':43} threads  geometric mean  lowest")
    for group, peer_name in (AGAINST | {"all": "IREE"}).items():
        for threads in options.threads:
            if found := ratios[group, threads]:
                mean, (lowest, label) = geometric_mean(r for r, _ in found), min(found)
                print(f"{group:8} {peer_name:34} {threads:7} {mean:15.2f} {lowest:7.2f}  {label}")


def compare_compile_time(folder: Path) -> None:
    """IREE's is that of its speed flags, or of its defaults for the host if that is less."""
    function, result = matmul(1024, 1024, 1024, "f32")
    source, out = folder / "matmul.mlir", folder / "matmul.out"
    source.write_text(function.text(result))

    def milliseconds(*command: str | Path) -> float:
        work = partial(output_of, *command, source, "-o", out)
        return statistics.median(timeit.repeat(work, number=1, repeat=5)) * 1000

    ours = milliseconds(TILEWRIGHT, "compile")
    theirs = min(milliseconds(iree_compile(), *flags) for flags in (IREE_FLAGS, IREE_FLAGS[:3]))
    print(f"\ncompiling f32 1024x1024x1024: {ours:.0f} ms, iree-compile {theirs:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tilewright.")
    parser.add_argument("--libraries", default="/usr", help="the prefix of OpenBLAS and oneDNN")
    parser.add_argument("--cache", type=Path, help="keeps the inputs and IREE's modules; 3 GB")
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    parser.add_argument("--skip", nargs="*", default=[], help="peers to leave out, such as iree")
    cores = len(os.sched_getaffinity(0))
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, cores}))
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--seconds", type=float, default=0.06, help="for each side in a round")
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        options.cache = options.cache or Path(folder)
        options.cache.mkdir(parents=True, exist_ok=True)
        compare(options, flags)
        if "iree" not in options.skip:
            compare_compile_time(options.cache)


if __name__ == "__main__":
    main()
