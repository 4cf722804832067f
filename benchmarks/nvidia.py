"""NVIDIA kernels beside PyTorch's cuBLAS and cuDNN, with checked values.

    nvidia.py compile DIR [--only WORD] [flags for tilewright]    # where the compiler is
    nvidia.py run DIR... --tool tilewright-runtime                # where the GPU and PyTorch are

With `--draw held-out` or `--draw tuning`, `compile` takes the 60 shapes of drawn_shapes.py in place
of the fixed cases. Folders that were compiled with different flags can be run side by side.
`--device cpu --small` for both actions tries the script without a GPU.

Both sides replay a CUDA graph on random data and are timed by device events; the median counts.
"""

from __future__ import annotations

import argparse
import importlib
import json
import math
import os
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from drawn_shapes import DRAWS, draw
from nvidia_cases import Case, cases, drawn_case
from workloads import TILEWRIGHT, geometric_mean, json_of, output_of

SECONDS = 0.15
BACKENDS = ["CUDNN_ATTENTION", "FLASH_ATTENTION", "EFFICIENT_ATTENTION"]
# Of the greatest error, relative to the greatest value.
TOLERANCES = {"f16": 2e-3, "f32": 2e-3, "bf16": 1.6e-2}
DRAWN = "drawn.json"
# As `bench` times. A card at its power limit runs faster with any pause between samples.
WARM_UP_SECONDS, SAMPLE_MS, ROUND_MS = 0.05, 0.25, 10


def peer_ms(torch: Any, work: Callable[[], object]) -> float:
    def measure(run: Callable[[], object], count: int) -> list[float]:
        events = [torch.cuda.Event(enable_timing=True) for _ in range(count + 1)]
        events[0].record()
        for event in events[1:]:
            run()
            event.record()
        events[-1].synchronize()
        return [start.elapsed_time(end) for start, end in pairwise(events)]

    def rounds(seconds: float) -> list[float]:
        times, deadline = measure(graph.replay, 2), time.monotonic() + seconds
        while time.monotonic() < deadline:
            times += measure(graph.replay, math.ceil(ROUND_MS / times[-1]))
        return times

    graph, calls = torch.cuda.CUDAGraph(), math.ceil(SAMPLE_MS / min(measure(work, 4)))
    with torch.cuda.graph(graph):
        for _ in range(calls):
            work()
    rounds(WARM_UP_SECONDS)
    return statistics.median(rounds(SECONDS)) / calls


def cpu_ms(work: Callable[[], object]) -> float:
    work()
    times: list[float] = []
    while len(times) < 5 or sum(times) < 0.5:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def best_backend(torch: Any, work: Callable[[], object]) -> tuple[float, str]:
    backends = importlib.import_module("torch.nn.attention")
    times = []
    for name in BACKENDS:
        with backends.sdpa_kernel(getattr(backends.SDPBackend, name)):
            try:
                with warnings.catch_warnings(action="ignore"):
                    work()
            except RuntimeError:  # It does not take these shapes or types.
                continue
            times.append((peer_ms(torch, work), name.split("_")[0].lower()))
    return min(times) if times else (peer_ms(torch, work), "math")


def copy_ms(torch: Any, moved: int) -> float:
    """The faster of the driver's copy and an elementwise kernel's."""
    source = torch.ones(moved // 8, device="cuda")
    return min(peer_ms(torch, source.clone), peer_ms(torch, source.neg))


def torch_type(torch: Any, element: str) -> Any:
    names = {"f16": "float16", "bf16": "bfloat16", "f32": "float32", "i8": "int8", "i32": "int32"}
    return getattr(torch, names[element])


def random_inputs(torch: Any, case: Case, device: str) -> list[Any]:
    def values(shape: list[int], element: str) -> Any:
        if element == "i4":
            return torch.randint(256, (math.prod(shape) // 2,), dtype=torch.uint8, device=device)
        if element[0] == "i":
            return torch.randint(-128, 128, shape, dtype=torch_type(torch, element), device=device)
        scale = 1e-3 if case.group == "int8_layer" else 1.0
        return (torch.rand(shape, device=device) * 2 - 1).mul(scale).to(torch_type(torch, element))

    return [values(shape, element) for _, shape, element in case.function.arguments]


def input_flags(torch: Any, case: Case, inputs: list[Any], folder: str) -> list[str]:
    flags = []
    for (name, shape, element), value in zip(case.function.arguments, inputs, strict=True):
        path = f"{folder}/{name[1:]}.bin"
        value.cpu().view(torch.uint8).numpy().tofile(path)
        flags.append(f"--input={'x'.join(map(str, shape))}x{element}=@{path}")
    return flags


def error_of(torch: Any, path: str, want: Any) -> float:
    """Of the result whose bytes are in that file."""
    got = torch.from_numpy(np.fromfile(path, np.uint8)).to(want.device).view(want.dtype)
    return float((got.view(want.shape).double() - want).abs().max() / want.double().abs().max())


def library_ms(torch: Any, case: Case, inputs: list[Any]) -> float:
    work = partial(case.peer, torch, *inputs)
    if inputs[0].is_cpu:
        return cpu_ms(work)
    return best_backend(torch, work)[0] if case.group == "attention" else peer_ms(torch, work)


def run(folders: list[Path], tool: str, device: str, selected: list[Case]) -> bool:
    """Returns whether all values were right."""
    torch = importlib.import_module("torch")
    torch.backends.cudnn.benchmark = True
    print("CPU" if device == "cpu" else torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    ratios: dict[tuple[str, str], list[float]] = {}
    rates: dict[str, float] = {}
    all_right = True
    for case in selected:
        name = f"{case.group}_{case.name}"
        if not (modules := [m for folder in folders if (m := folder / f"{name}.twm").exists()]):
            continue
        inputs = random_inputs(torch, case, device)
        want = case.peer(torch, *inputs)
        if case.baseline in rates:
            against, theirs = "static", case.work / rates[case.baseline]
        elif case.work or device == "cpu":
            against, theirs = "peer", library_ms(torch, case, inputs)
        else:
            against, theirs = "copy", copy_ms(torch, sum(t.nbytes for t in [*inputs, want]))
        line = f"{case.group:20}{case.name:44}{against:6}{theirs * 1000:8.1f} us"
        line += f"{case.work / theirs / 1e9:5.0f} T/s" if case.work else " " * 9
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
            flags = [f"--output=@{scratch}/out.bin", f"--min-time={SECONDS}"]
            flags += input_flags(torch, case, inputs, scratch)
            for module in modules:
                ours = json_of(tool, "bench", module, *flags)["median_ms"]
                right = error_of(torch, f"{scratch}/out.bin", want) <= TOLERANCES.get(
                    case.result[2], 0
                )
                all_right &= right
                line += f" | {module.parent.name} {theirs / ours:.2f}x" + " WRONG" * (not right)
                ratios.setdefault((module.parent.name, case.group), []).append(theirs / ours)
                rates.setdefault(name, case.work / ours)
        print(line, flush=True)
    for (folder, group), values in ratios.items():
        if len(values) > 1:
            print(f"{folder} {group}: mean {geometric_mean(values):.2f}x, least {min(values):.2f}x")
    return all_right


def compile_all(folder: Path, selected: list[Case], flags: list[str]) -> None:
    def compile_one(case: Case) -> None:
        module = folder / f"{case.group}_{case.name}.twm"
        output_of(
            TILEWRIGHT, "compile", "-", "-o", module, *flags, text=case.function.text(case.result)
        )

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as workers:
        list(workers.map(compile_one, selected))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("action", choices=["compile", "run"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--only", default="", help="words, of which a case's name must hold one")
    parser.add_argument("--draw", choices=DRAWS)
    parser.add_argument("--small", action="store_true", help="shrink the drawn shapes")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tool", default=f"{TILEWRIGHT}-runtime")
    options, flags = parser.parse_known_args()
    folder = options.folders[0]
    folder.mkdir(parents=True, exist_ok=True)
    # The draw stays with the modules, so that running them needs none of the models' packages.
    if options.draw:
        (folder / DRAWN).write_text(json.dumps(draw(options.draw)))
    known = [*cases()]
    if (folder / DRAWN).exists():
        known = [
            drawn_case(shape, options.small) for shape in json.loads((folder / DRAWN).read_text())
        ]
    words = options.only.split(",")
    selected = [c for c in known if any(word in f"{c.group}_{c.name}" for word in words)]
    if options.action == "run":
        raise SystemExit(not run(options.folders, options.tool, options.device, selected))
    compile_all(
        folder, selected, [f"--target={'cpu' if options.device == 'cpu' else 'sm_90'}", *flags]
    )


if __name__ == "__main__":
    main()
