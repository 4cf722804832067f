"""f32 matmul against OpenBLAS (through NumPy), and compile time against iree-compile.

Needs numpy, threadpoolctl and iree-base-compiler. Rounds alternate between the two sides, and each
side's best median counts, so that a busy moment hurts neither.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits
from workloads import TILEWRIGHT, iree_compile, json_of, matmul, output_of

SHAPES = [(1024, 1024, 1024), (2048, 1280, 1280)]
IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-data-tiling",
]


def median_ms(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats + 1):
        start = time.perf_counter()
        work()
        times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times[1:])


def compare_speed(folder: Path, flags: list[str], rounds: int) -> None:
    print("shape           sizes    threads  ours GFLOP/s  OpenBLAS  ratio")
    for m, n, k in SHAPES:
        rng = np.random.default_rng(0)
        a, b = (rng.standard_normal(shape, np.float32) for shape in ((m, k), (k, n)))
        c = a @ b
        for dynamic in (False, True):
            function, result = matmul(m, n, k, "f32", dynamic=dynamic)
            source, module = folder / "matmul.mlir", folder / "matmul.twm"
            source.write_text(function.text(result))
            output_of(TILEWRIGHT, "verify", source, *function.inputs(), *flags)
            output_of(TILEWRIGHT, "compile", source, "-o", module, *flags)
            for threads in (1, 2):
                ours, theirs = [], []
                for _ in range(rounds):
                    options = [f"--threads={threads}", "--min-time=0.2", *function.inputs()]
                    ours.append(json_of(TILEWRIGHT, "bench", module, *options)["median_ms"])
                    with threadpool_limits(threads):
                        theirs.append(median_ms(partial(np.matmul, a, b, out=c), 7))
                    time.sleep(0.2)  # OpenBLAS's threads spin for a while
                rates = [2e-6 * m * n * k / min(times) for times in (ours, theirs)]
                print(
                    f"{f'{m}x{n}x{k}':15} {'dynamic' if dynamic else 'static':8} {threads:7}"
                    f"  {rates[0]:12.1f}  {rates[1]:8.1f}  {rates[0] / rates[1]:5.2f}"
                )


def compare_compile_time(folder: Path) -> None:
    function, result = matmul(*SHAPES[0], "f32")
    source, out = folder / "matmul.mlir", folder / "out"
    source.write_text(function.text(result))
    ours = median_ms(partial(output_of, TILEWRIGHT, "compile", source, "-o", out), 5)
    command = [iree_compile(), str(source), "-o", str(out), *IREE_FLAGS]
    theirs = min(median_ms(partial(output_of, *words), 5) for words in (command, command[:-1]))
    print(f"compile time: {ours:.0f} ms, iree-compile {theirs:.0f} ms, ratio {ours / theirs:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tilewright.")
    parser.add_argument("--rounds", type=int, default=3)
    options, flags = parser.parse_known_args()
    for library in threadpool_info():
        print(library["internal_api"], library["version"], library.get("architecture", ""))
    with tempfile.TemporaryDirectory() as folder:
        compare_speed(Path(folder), flags, options.rounds)
        compare_compile_time(Path(folder))


if __name__ == "__main__":
    main()
