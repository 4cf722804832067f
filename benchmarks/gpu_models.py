"""Whole models on a GPU through torch.compile, against Inductor and eager PyTorch.

    gpu_models.py results.json                              # every model
    gpu_models.py results.json --peers max-autotune         # adds Inductor's slowest mode
    gpu_models.py small.json --device=cpu --small           # tries the script, on tiny models

Needs the packages tilewright, torch, timm and transformers, and no network. Tilewright has its
default settings, and `strict`. Each side of each model has a process of its own, with empty caches.
As many as `--jobs` compile at once, and then they are timed one at a time, in turns. Compilers that
run at once share the cores, so `--jobs=1` gives the truest times for a first call.

The file keeps what has been measured, and a later run adds only the sides that it lacks.
"""

from __future__ import annotations

import argparse
import fcntl
import importlib
import json
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import architectures
import numpy as np
from workloads import geometric_mean, worker

OURS, EAGER, TRIVIAL = "tilewright", "eager", "trivial"
GRAPHS = {"triton.cudagraphs": True}
# The options of each of Inductor's sides.
INDUCTOR: dict[str, dict[str, bool]] = {
    "inductor": GRAPHS,
    "freezing": GRAPHS | {"freezing": True},
    "max-autotune": GRAPHS
    | {"freezing": True, "max_autotune": True, "coordinate_descent_tuning": True},
}
CACHES = ["TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "TILEWRIGHT_CACHE_DIR", "CUDA_CACHE_PATH"]
# A side's distance from the result in f32 may be this many times eager's, and that much more.
ERROR_FACTOR, ERROR_FLOOR = 2, 1e-3
MOST_COMPARED = 1 << 20
# For each model and side: `ms`, `first_call_s`, `peak_mb` and `error`, or else `failure`.
Results = dict[str, dict[str, dict[str, Any]]]
# In a side's process: the call, which returns once its result is there.
CALL: list[Callable[[], Any]] = []


def sample_of(result: Any) -> Any:
    """Elements from all over it. The step is odd, so as not to stay in one column."""
    return result.flatten()[:: result.numel() // MOST_COMPARED | 1].double().cpu().numpy()


def autotune_in_turns(lock: Path) -> None:
    """Inductor chooses kernels by timing them, which another process's timing would disturb."""
    benchmarker = importlib.import_module("torch._inductor.runtime.benchmarking").benchmarker
    measure = benchmarker.benchmark_gpu

    def alone(*arguments: Any, **keywords: Any) -> Any:
        with lock.open("w") as file:
            fcntl.lockf(file, fcntl.LOCK_EX)
            return measure(*arguments, **keywords)

    benchmarker.benchmark_gpu = alone


def compiled(torch: Any, model: Any, side: str, scratch: Path) -> Any:
    if side == EAGER:
        torch.backends.cudnn.benchmark = True
        return model
    if side == OURS:
        importlib.import_module("tilewright")
        flags: dict[str, Any] = {"backend": "tilewright", "options": {"strict": True}}
    else:
        torch.backends.cudnn.benchmark = True
        autotune_in_turns(scratch / "lock")
        # Dynamo reads some of these too, and sees only the global settings.
        importlib.import_module("torch._inductor.config").load_config(INDUCTOR[side])
        flags = {}
    return torch.compile(model, dynamic=False, fullgraph=True, **flags)


def prepare(name: str, side: str, options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    for cache in CACHES:
        os.environ[cache] = str(scratch / f"{name}-{side}" / cache)
    torch = importlib.import_module("torch")
    torch.set_grad_enabled(False)
    on_gpu = options.device != "cpu"
    model, inputs = architectures.build(
        architectures.ALL[name], options.device, small=options.small
    )
    measured = {}
    if side == EAGER:
        measured["exact"] = sample_of(architectures.in_f32(model, inputs))
    run = compiled(torch, model, side, scratch)

    def call() -> Any:
        result = run(*inputs)
        if on_gpu:
            torch.cuda.synchronize()
        return result

    start = time.perf_counter()
    call()
    measured["first_call_s"] = time.perf_counter() - start
    # CUDA graphs are recorded in the next calls, and what is checked must be their replay.
    for _ in range(3):
        call()
    measured["sample"] = sample_of(call())
    CALL.append(call)
    if not on_gpu:
        return measured | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3}
    # A graph's memory counts as reserved, and not as allocated.
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    call()
    return measured | {"peak_mb": torch.cuda.max_memory_reserved() / 1e6}


def median_ms(seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end or len(times) < 3:
        CALL[0]()
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def measure(wave: dict[str, list[str]], options: argparse.Namespace) -> Results:
    """`wave` has the sides of each of its models, eager PyTorch first."""
    results: Results = {name: {} for name in wave}
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers: dict[tuple[str, str], ProcessPoolExecutor] = {}
        prepared: dict[tuple[str, str], Future[dict[str, Any]]] = {}
        for name, side in [(model, side) for model, sides in wave.items() for side in sides]:
            while sum(not job.done() for job in prepared.values()) >= options.jobs:
                time.sleep(0.1)
            workers[name, side] = stack.enter_context(worker())
            prepared[name, side] = workers[name, side].submit(prepare, name, side, options, scratch)
        for (name, side), job in prepared.items():
            if failure := job.exception():
                results[name][side] = {
                    "failure": " ".join(str(failure).split())[:500] or repr(failure)
                }
                del workers[name, side]
                continue
            own = results[name][side] = {
                key: value for key, value in job.result().items() if key != "exact"
            }
            sample = own.pop("sample")
            if not prepared[name, EAGER].exception():
                exact = prepared[name, EAGER].result()["exact"]
                own["error"] = float(np.linalg.norm(sample - exact) / np.linalg.norm(exact))
        for _ in range(options.rounds):
            for (name, side), process in workers.items():
                taken = process.submit(median_ms, options.seconds).result()
                results[name][side]["ms"] = min(taken, results[name][side].get("ms", taken))
    return results


def waves(wanted: dict[str, list[str]], jobs: int) -> Iterator[dict[str, list[str]]]:
    """Whole models, with about as many sides as may compile at once."""
    wave: dict[str, list[str]] = {}
    for name, sides in wanted.items():
        if wave and sum(map(len, wave.values())) + len(sides) > jobs:
            yield wave
            wave = {}
        wave[name] = sides
    if wave:
        yield wave


def fault_of(sides: dict[str, dict[str, Any]], side: str) -> str:
    own = sides[side]
    if "failure" in own:
        return str(own["failure"])
    if "error" not in own or "error" not in sides[EAGER]:
        return "there is no result of eager PyTorch's to compare with"
    if not own["error"] <= ERROR_FACTOR * sides[EAGER]["error"] + ERROR_FLOOR:
        return f"WRONG: its error is {own['error']:.1e}, and eager's {sides[EAGER]['error']:.1e}"
    return ""


def report(results: Results) -> bool:
    """Returns whether Tilewright gave the right values for every model."""
    print(
        "| Model | Eager, ms | Inductor, ms | Its mode | Tilewright, ms | Ratio to Inductor ",
        end="",
    )
    print("| To the faster peer | First call, s | Inductor's | Peak memory, MB | Inductor's |")
    print("|---" * 11 + "|")
    faults, ratios = [], []
    for name, sides in results.items():
        faults += [(name, side, fault) for side in sides if (fault := fault_of(sides, side))]
        right = {side: own for side, own in sides.items() if not fault_of(sides, side)}
        modes = sorted(right.keys() & INDUCTOR, key=lambda side: right[side]["ms"])
        if OURS not in right or not modes:
            continue
        ours, eager, best = right[OURS], right[EAGER], right[modes[0]]
        # Against the mode that starts soonest, and the one that needs the least memory.
        first, peak = (
            min(right[mode][key] for mode in modes) for key in ("first_call_s", "peak_mb")
        )
        speed, to_faster = best["ms"] / ours["ms"], min(best["ms"], eager["ms"]) / ours["ms"]
        print(
            f"| {name} | {eager['ms']:.3f} | {best['ms']:.3f} | {modes[0]} | {ours['ms']:.3f} "
            f"| {speed:.2f} | {to_faster:.2f} | {ours['first_call_s']:.1f} | {first:.1f} "
            f"| {ours['peak_mb']:.0f} | {peak:.0f} |"
        )
        if name != TRIVIAL:
            ratios.append((speed, to_faster, first / ours["first_call_s"], ours["peak_mb"] / peak))
    if ratios:
        speeds, to_fasters, starts, memories = zip(*ratios, strict=True)
        mean_speed, mean_start = geometric_mean(speeds), geometric_mean(starts)
        print(f"\nOf {len(ratios)} models: {mean_speed:.2f}x Inductor's speed in the mean.")
        print(f"Against the faster peer: at least {min(to_fasters):.2f}x.")
        print(f"First calls: {mean_start:.1f}x as fast in the mean, at least {min(starts):.1f}x.")
        print(f"Peak memory: at most {max(memories):.2f}x Inductor's.")
    for name, side, fault in faults:
        print(f"{name}, {side}: {fault}")
    return all(side != OURS for _, side, _ in faults)


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument(
        "--models", nargs="+", choices=architectures.ALL, default=[TRIVIAL, *architectures.TIMED]
    )
    parser.add_argument("--peers", nargs="*", choices=INDUCTOR, default=["inductor", "freezing"])
    parser.add_argument("--again", action="store_true", help="measure Tilewright anew")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=0.15, help="for each median")
    return parser.parse_args()


def main() -> None:
    options = parse()
    results: Results = json.loads(options.results.read_text()) if options.results.exists() else {}
    wanted = {}
    for name in options.models:
        known = [side for side, own in results.get(name, {}).items() if "ms" in own]
        missing = [
            side
            for side in (OURS, *options.peers)
            if side not in known or (side == OURS and options.again)
        ]
        if missing:
            wanted[name] = [EAGER, *missing]
    for wave in waves(wanted, options.jobs):
        for name, sides in measure(wave, options).items():
            results.setdefault(name, {}).update(sides)
        options.results.write_text(json.dumps(results, indent=1))
    raise SystemExit(not report({name: results[name] for name in options.models}))


if __name__ == "__main__":
    main()
