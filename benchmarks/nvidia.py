"""NVIDIA kernels beside PyTorch's cuBLAS and cuDNN, with checked values.

    nvidia.py compile DIR [--only WORD] [flags for tilewright]    # where the compiler is
    nvidia.py run DIR... --tool tilewright-runtime                # where the GPU and PyTorch are

Both sides replay a CUDA graph on random data and are timed by device events; the median counts.
"""

from __future__ import annotations

import argparse
import importlib
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from nvidia_cases import Case, cases
from workloads import TILEWRIGHT, geometric_mean, json_of, output_of

SECONDS = 0.15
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


def copy_ms(torch: Any, moved: int) -> float:
    """The faster of the driver's copy and an elementwise kernel's."""
    source = torch.ones(moved // 8, device="cuda")
    return min(peer_ms(torch, source.clone), peer_ms(torch, source.neg))


def random_inputs(torch: Any, case: Case) -> list[Any]:
    def draw(shape: list[int], element: str) -> Any:
        if element == "i4":
            return torch.randint(256, (math.prod(shape) // 2,), dtype=torch.uint8, device="cuda")
        if element[0] == "i":
            kind = torch.int8 if element == "i8" else torch.int32
            return torch.randint(-128, 128, shape, dtype=kind, device="cuda")
        kind = torch.float16 if element == "f16" else torch.float32
        scale = 1e-3 if case.group == "int8_layer" else 1.0
        return (torch.rand(shape, device="cuda") * 2 - 1).mul(scale).to(kind)

    return [draw(shape, element) for _, shape, element in case.function.arguments]


def input_flags(case: Case, inputs: list[Any], folder: str) -> list[str]:
    flags = []
    for (name, shape, element), value in zip(case.function.arguments, inputs, strict=True):
        path = f"{folder}/{name[1:]}.bin"
        value.cpu().numpy().tofile(path)
        flags.append(f"--input={'x'.join(map(str, shape))}x{element}=@{path}")
    return flags


def run(folders: list[Path], tool: str, selected: list[Case]) -> bool:
    """Returns whether all values were right."""
    torch = importlib.import_module("torch")
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    ratios: dict[tuple[str, str], list[float]] = {}
    rates: dict[str, float] = {}
    all_right = True
    for case in selected:
        name = f"{case.group}_{case.name}"
        if not (modules := [m for folder in folders if (m := folder / f"{name}.twm").exists()]):
            continue
        inputs = random_inputs(torch, case)
        want = case.peer(torch, *inputs)
        if case.baseline in rates:
            against, theirs = "static", case.work / rates[case.baseline]
        elif case.work:
            against, theirs = "peer", peer_ms(torch, partial(case.peer, torch, *inputs))
        else:
            against, theirs = "copy", copy_ms(torch, sum(t.nbytes for t in [*inputs, want]))
        line = f"{case.group:20}{case.name:18}{against:6}{theirs * 1000:8.1f} us"
        line += f"{case.work / theirs / 1e9:5.0f} T/s" if case.work else " " * 9
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
            flags = [f"--output=@{scratch}/out.npy", f"--min-time={SECONDS}"]
            flags += input_flags(case, inputs, scratch)
            for module in modules:
                ours = json_of(tool, "bench", module, *flags)["median_ms"]
                got = torch.from_numpy(np.load(f"{scratch}/out.npy")).cuda()
                error = (got.double() - want.double()).abs().max() / want.double().abs().max()
                right = bool(error <= (2e-3 if got.is_floating_point() else 0))
                all_right &= right
                line += f" | {module.parent.name} {theirs / ours:.2f}x" + " WRONG" * (not right)
                ratios.setdefault((module.parent.name, case.group), []).append(theirs / ours)
                rates.setdefault(name, case.work / ours)
        print(line, flush=True)
    for (folder, group), values in ratios.items():
        if len(values) > 1:
            print(f"{folder} {group}: mean {geometric_mean(values):.2f}x, least {min(values):.2f}x")
    return all_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("action", choices=["compile", "run"])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--only", default="", help="words, of which a case's name must hold one")
    parser.add_argument("--tool", default=f"{TILEWRIGHT}-runtime")
    options, flags = parser.parse_known_args()
    words = options.only.split(",")
    selected = [c for c in cases() if any(word in f"{c.group}_{c.name}" for word in words)]
    if options.action == "run":
        raise SystemExit(not run(options.folders, options.tool, selected))
    options.folders[0].mkdir(parents=True, exist_ok=True)
    for case in selected:
        module = options.folders[0] / f"{case.group}_{case.name}.twm"
        text = case.function.text(case.result)
        output_of(TILEWRIGHT, "compile", "-", "-o", module, "--target=sm_90", *flags, text=text)


if __name__ == "__main__":
    main()
