"""SDXL's unet beside its peers.

    sdxl.py compile unet.mlir                       # time and memory, beside iree-compile -O3
    sdxl.py run unet.twm --tool tilewright-runtime  # on an NVIDIA GPU, beside PyTorch in f16

`run` gives both sides the weights of --parameters=random, and compares their results too.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from sdxl_unet import FULL, Unet, example_inputs
from weights import random_parameter
from workloads import IREE_GFX942, TILEWRIGHT, iree_compile, json_of, output_of

ROUNDS = 10


def measured(*command: str | Path) -> str:
    start = time.monotonic()
    _, status, usage = os.wait4(subprocess.Popen(command).pid, 0)
    wall, cpu = time.monotonic() - start, usage.ru_utime + usage.ru_stime
    outcome = f"{wall:.1f} s, {cpu:.1f} s of CPU, {usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    return outcome if status == 0 else f"failed after {outcome}"


def most_live_bytes(host_program: str) -> int:
    """The largest sum of the temporaries that some launch reads, writes or leaves for later."""
    sizes: dict[str, int] = {}
    spans: dict[str, list[int]] = {}
    pattern = r"(%\d+)(:\d+)? = host.launch (.*) bytes ?\((.*?)\)"
    for step, (name, several, operands, amounts) in enumerate(re.findall(pattern, host_program)):
        for used in re.findall(r"%\d+(?:#\d+)?", operands):
            spans.get(used, []).append(step)
        for i, amount in enumerate(re.findall(r"%c(\d+)", amounts)):
            output = f"{name}#{i}" if several else name
            sizes[output], spans[output] = int(amount), [step]
    live = np.zeros(step + 1, np.int64)
    for name, steps in spans.items():
        live[steps[0] : steps[-1] + 1] += sizes[name]
    return int(live.max())


def compile_both(source: Path, folder: Path) -> None:
    ours = (TILEWRIGHT, "compile", source, "--target=gfx942", "-o", folder / "unet.twm")
    print("tilewright:", measured(*ours), flush=True)
    print(
        "iree-compile:", measured(iree_compile(), source, *IREE_GFX942, "-o", folder / "unet.vmfb")
    )
    output_of(*ours, f"--dump-dir={folder}")
    text = next(folder.glob("*tw-allocate-buffers.mlir")).read_text()
    main = text.partition("func.func @main")[2].partition("\n  }")[0]
    arena, live = int(re.findall(r"arena_bytes = (\d+)", main)[0]), most_live_bytes(main)
    print(f"working memory: {arena / 1e6:.1f} MB, {arena / live:.2f} times the most that is live")


def median_ms(torch: Any, work: Callable[[], object]) -> float:
    times = []
    for _ in range(ROUNDS + 2):
        torch.cuda.synchronize()
        start = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
    return statistics.median(times[2:])


def distance(got: Any, want: Any) -> float:
    return float(np.linalg.norm(got.astype(np.float64) - want) / np.linalg.norm(want))


def run_both(module: Path, tool: str, folder: Path) -> None:
    torch = importlib.import_module("torch")
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    inputs = example_inputs(torch, FULL)
    for i, value in enumerate(inputs):
        np.save(folder / f"{i}.npy", value.numpy())
    flags = ["--parameters=random", *(f"--input=@{folder}/{i}.npy" for i in range(len(inputs)))]
    ours = json_of(tool, "bench", module, *flags, f"--output=@{folder}/result.npy")["median_ms"]
    print(f"tilewright: {ours:.2f} ms", flush=True)

    @functools.cache
    def weight(name: str, shape: Sequence[int]) -> Any:
        return random_parameter(name, shape, functools.partial(torch.arange, device="cuda")).half()

    @functools.cache
    def channels_last(name: str, shape: Sequence[int]) -> Any:
        value = weight(name, shape)
        return value.contiguous(memory_format=torch.channels_last) if len(shape) == 4 else value

    inputs = tuple(value.cuda() for value in inputs)
    for label, source in (("as exported", weight), ("channels last", channels_last)):
        step = functools.partial(Unet(torch, FULL, source).step, *inputs)
        theirs, graph = median_ms(torch, step), torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = step()
        replayed = median_ms(torch, graph.replay)
        print(f"PyTorch eager, {label}: {theirs:.2f} ms; replayed as a graph: {replayed:.2f} ms")

    torch.backends.cudnn.benchmark = torch.backends.cudnn.allow_tf32 = False
    wide = Unet(torch, FULL, lambda name, shape: weight(name, shape).float())
    exact = wide.step(*(x.float() if x.is_floating_point() else x for x in inputs)).cpu().numpy()
    print(
        f"relative L2 error against PyTorch in f32: "
        f"tilewright {distance(np.load(folder / 'result.npy'), exact):.1e}, "
        f"PyTorch in f16 {distance(result.cpu().numpy(), exact):.1e}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["compile", "run"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--tool", default=TILEWRIGHT)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if options.action == "compile":
            compile_both(options.file, Path(folder))
        else:
            run_both(options.file, options.tool, Path(folder))


if __name__ == "__main__":
    main()
