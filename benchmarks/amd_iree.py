"""Our gfx942 kernels beside IREE's, on the same emulator. Nothing here is a GPU's time.

Needs numpy, iree-base-compiler and iree-base-runtime. Cycles are modelled: a kernel takes its
hottest loop's cycles for each iteration on its busiest SIMD, plus four for each other instruction.
"""

from __future__ import annotations

import argparse
import json
import math
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from workloads import (
    IREE_GFX942,
    SDXL_GEMMS,
    TILEWRIGHT,
    Function,
    geometric_mean,
    iree_compile,
    output_of,
)

COMPUTE_UNITS = 304
# The rest of SDXL's products: the unet's small ones, the VAE's and the prompt encoder's.
SMALL_GEMMS = [
    *[(2, n, k) for n, k in [(1280, 320), (1280, 1280), (1280, 2816), (320, 1280), (640, 1280)]],
    *[(128, n, 2048) for n in (640, 1280)],
    (16384, 512, 512),
    *[(64, n, k) for n, k in [(768, 768), (3072, 768), (768, 3072), (1280, 1280)]],
    *[(64, n, k) for n, k in [(5120, 1280), (1280, 5120)]],
    (1, 1280, 1280),
    *[(heads, 64, 64, 64) for heads in (12, 20)],
]


@dataclass
class Cost:
    cycles: float
    instructions: float
    global_bytes: float
    compile_seconds: float
    workgroups: float


def shapes() -> Iterator[tuple[tuple[int, ...], str]]:
    """M, N and K, after the batch if there is one. The int8 layers come at batch 1 and 2."""
    yield from ((size, "f16") for size in [*SDXL_GEMMS, *SMALL_GEMMS])
    for m, n, k in [*SDXL_GEMMS, (128, 640, 2048), (128, 1280, 2048)]:
        yield from (((rows, n, k), "i8") for rows in (m // 2, m))


def modelled_cycles(kernel: dict[str, Any]) -> float:
    waves, loop = kernel["waves"], kernel.get("hottest_loop")
    groups_on_a_unit = math.ceil(kernel["workgroups"] / COMPUTE_UNITS)
    on_a_simd = math.ceil(groups_on_a_unit * waves / kernel["workgroups"] / 4)
    instructions, matrix, in_loop = kernel["instructions"], kernel["mfma_cycles"], 0.0
    others = instructions["total"] - instructions["mfma"]
    if loop:
        each = loop["per_iteration"]
        others -= loop["iterations"] * (
            each["instructions"]["total"] - each["instructions"]["mfma"]
        )
        matrix -= loop["iterations"] * each["mfma_cycles"]
        in_loop = loop["iterations"] * loop["modelled"]["simd_cycles_per_iteration"]
    return float(on_a_simd * (in_loop + matrix + 4 * others) / waves)


def measure(folder: Path, build: list[str | Path], run: list[str | Path], want: Any) -> Cost:
    seconds = math.inf
    for _ in range(2):
        start = time.perf_counter()
        output_of(*build)
        seconds = min(seconds, time.perf_counter() - start)
    counts, out = folder / "counts.json", folder / "out.npy"
    inputs = [f"--input=@{folder}/{name}.npy" for name in "ab"]
    emulate: list[str | Path] = [
        TILEWRIGHT,
        "emulate",
        "--target=gfx942",
        f"--counts={counts}",
        "--",
    ]
    output_of(*emulate, *run, "--device=hip", "--function=main", *inputs, f"--output=@{out}")
    if not np.array_equal(np.load(out), want):
        raise SystemExit(f"{run[0]} gave wrong values")
    kernels = json.loads(counts.read_text())["kernels"]
    return Cost(
        sum(map(modelled_cycles, kernels)),
        sum(k["instructions"]["total"] for k in kernels),
        sum(k["global_bytes_read"] + k["global_bytes_written"] for k in kernels),
        seconds,
        max(kernels, key=lambda k: k["mfma_cycles"])["workgroups"],
    )


def compare(folder: Path, size: tuple[int, ...], element: str, flags: list[str]) -> list[Cost]:
    *batch, m, n, k = size
    function, outer = Function(), "b," * len(batch)
    x, y = (function.argument([*batch, rows, k], element) for rows in (m, n))
    like = [*((x, i) for i in range(len(batch) + 1)), (y, len(batch))]
    result = function.contraction(f"{outer}m,k;{outer}n,k->{outer}m,n", x, y, like)
    source, module = folder / "main.mlir", folder / "module"
    source.write_text(function.text(result))
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype(np.float32) for _, shape, _ in function.arguments)
    for name, values in (("a", a), ("b", b)):
        np.save(folder / f"{name}.npy", values.astype(np.int8 if element == "i8" else np.float16))
    iree_run = Path(sys.executable).parent / "iree-run-module"
    sides: list[tuple[list[str | Path], list[str | Path]]] = [
        (
            [TILEWRIGHT, "compile", source, "-o", module, "--target=gfx942", *flags],
            [TILEWRIGHT, "run", module],
        ),
        ([iree_compile(), source, "-o", module, *IREE_GFX942], [iree_run, f"--module={module}"]),
    ]
    return [measure(folder, build, run, a @ b.swapaxes(-1, -2)) for build, run in sides]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tilewright.")
    parser.add_argument("--only", default="", help="words, of which a row's name must hold one")
    options, flags = parser.parse_known_args()
    print("ours / IREE's         modelled cycles  instructions  global bytes  compile  workgroups")
    rows = []
    for size, element in shapes():
        name = "x".join(map(str, size)) + f"_{element}"
        if not any(word in name for word in options.only.split(",")):
            continue
        with tempfile.TemporaryDirectory() as folder:
            ours, theirs = compare(Path(folder), size, element, flags)
        rows.append([x / y for x, y in zip(astuple(ours)[:4], astuple(theirs), strict=False)])
        ratios = "".join(f"{ratio:14.2f}" for ratio in rows[-1])
        print(f"{name:20}{ratios}  {ours.workgroups} / {theirs.workgroups}", flush=True)
    means = "".join(f"{geometric_mean(column):14.2f}" for column in zip(*rows, strict=True))
    print(f"{'geometric mean':20}{means}")


if __name__ == "__main__":
    main()
