"""Time and memory on one thread at ten times a usual size. Needs numpy."""

from __future__ import annotations

import math
import os
import subprocess
import tempfile
from pathlib import Path

from cpu_cases import Case, convolution, gemm, int4, layer_norm, softmax
from workloads import TILEWRIGHT, json_of, output_of

RUNTIME = f"{TILEWRIGHT}-runtime"
PAIRS = [
    *(
        (gemm(1024, 1024, 1024, False, "f32"), gemm(*sizes, False, "f32"))
        for sizes in [(10240, 1024, 1024), (1024, 10240, 1024), (1024, 1024, 10240)]
    ),
    (convolution(64, 56, 64, 3, 1), convolution(64, 177, 64, 3, 1)),
    (int4(11008, 32, 128), int4(110080, 32, 128)),
    (softmax(64, 32000), softmax(64, 320000)),
    (layer_norm(2048, 1280), layer_norm(20480, 1280)),
]


def measure(case: Case, module: Path) -> tuple[float, float]:
    """Milliseconds, and the most memory that the process held, in MB."""
    output_of(TILEWRIGHT, "compile", "-", "-o", module, text=case.function.text(case.result))
    words = [str(module), "--threads=1", *case.function.inputs()]
    report = json_of(RUNTIME, "bench", *words, "--min-time=0.1", "--min-samples=3")
    process = subprocess.Popen([RUNTIME, "run", *words, "--output="], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise SystemExit(f"{case.name} failed")
    return report["median_ms"], usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    print(f"{'case':28} times as long  memory MB  tensors MB")
    with tempfile.TemporaryDirectory() as folder:
        for usual, large in PAIRS:
            (before, _), (after, memory) = (measure(c, Path(folder, "m")) for c in (usual, large))
            values = [*large.function.arguments, large.result]
            tensors = sum(math.prod(shape) * int(type_[1:]) / 8e6 for _, shape, type_ in values)
            print(f"{large.name:28} {after / before:13.1f} {memory:10.0f} {tensors:11.0f}")


if __name__ == "__main__":
    main()
