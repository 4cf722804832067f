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
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from workloads import (
    SDXL_GEMMS,
    TILEWRIGHT,
    Function,
    Value,
    geometric_mean,
    json_of,
    matmul,
    output_of,
    tensor,
)

SECONDS = 0.15
LARGE_GEMMS = [(4096, 4096, 4096), (8192, 8192, 8192), *SDXL_GEMMS]
# Input channels, side and output channels of the commonest 3x3 convolutions in SDXL's unet.
CONVOLUTIONS = [(320, 128, 320), (640, 64, 640), (1280, 32, 1280), (1920, 64, 640)]


@dataclass
class Case:
    group: str
    name: str
    function: Function
    result: Value
    peer: Callable[..., Any]  # takes the torch module, then the inputs
    work: float = 0  # operations; 0 for a kernel that is measured against a copy of as many bytes


def gemm(group: str, size: tuple[int, int, int], element: str, **options: bool) -> Case:
    f, result = matmul(*size, element, **options)
    transposed = options.get("transposed", False)

    def peer(torch: Any, a: Any, b: Any) -> Any:
        return (torch._int_mm if element == "i8" else torch.mm)(a, b.T if transposed else b)

    if element != "i8":
        result = f.narrow(result, element)
    return Case(group, "x".join(map(str, size)), f, result, peer, 2 * math.prod(size))


def quantized_layer(m: int, n: int, k: int) -> Case:
    f, product = matmul(m, n, k, "i8", transposed=True)
    inputs = [product, f.argument([n], "i32"), f.argument([n], "f32")]
    body = (
        "%s = arith.addi %x0, %x1 : i32; %f = arith.sitofp %s : i32 to f32; "
        "%t = arith.mulf %f, %x2 : f32; %y = arith.truncf %t : f32 to f16"
    )
    compiled: list[Any] = []

    def peer(torch: Any, *tensors: Any) -> Any:
        def layer(a: Any, b: Any, bias: Any, scale: Any) -> Any:
            return ((torch._int_mm(a, b.T) + bias).float() * scale).half()

        compiled[:] = compiled or [torch.compile(layer, dynamic=False)]
        return compiled[0](*tensors)

    result = f.generic("m,n;n;n->m,n", inputs, f.like(product, "f16"), body)
    return Case("int8_layer", f"{m}x{n}x{k}", f, result, peer, 2 * m * n * k)


def convolution(c: int, side: int, k: int) -> Case:
    f = Function()
    x, w = f.argument([2, side, side, c], "f16"), f.argument([k, 3, 3, c], "f16")
    shape, zero = [2, side + 2, side + 2, c], f.op("arith.constant 0.0 : f16")
    padded = f.op(
        f"tensor.pad {x[0]} low[0, 1, 1, 0] high[0, 1, 1, 0] {{ ^bb0(%i: index, %j: index, "
        f"%k: index, %l: index): tensor.yield {zero} : f16 }} : {f.type(x)} to {tensor(shape, 'f16')}"
    )
    like = [(x, 0), (x, 1), (x, 2), (w, 0)]
    result = f.product("n,h+r,w+s,c;k,r,s,c->n,h,w,k", (padded, shape, "f16"), w, like)

    def peer(torch: Any, x: Any, w: Any) -> Any:
        y = torch.conv2d(x.permute(0, 3, 1, 2), w.permute(0, 3, 1, 2), padding=1)
        return y.permute(0, 2, 3, 1)

    work = 2 * 2 * side * side * 9 * c * k
    return Case("conv3x3", f"{c}x{side}x{k}", f, f.narrow(result, "f16"), peer, work)


def weight_gradient() -> Case:
    f = Function()
    x, dy = f.argument([256, 512, 8, 3], "f16"), f.argument([256, 2048, 8, 3], "f16")
    result = f.narrow(f.product("n,k,h,w;n,c,h,w->k,c", dy, x, [(dy, 1), (x, 1)]), "f16")

    def peer(torch: Any, x: Any, dy: Any) -> Any:
        return torch.nn.grad.conv2d_weight(x, (2048, 512, 1, 1), dy).view(2048, 512)

    return Case("weight_gradient", "256x512x8x3x2048", f, result, peer, 2 * 256 * 24 * 512 * 2048)


def memory_bound() -> Iterator[Case]:
    f = Function()
    a, b = f.argument([16384, 8192], "f16"), f.argument([16384, 8192], "f16")
    result = f.generic("i,j;i,j->i,j", [a, b], f.like(a, "f16"), "%y = arith.addf %x0, %x1 : f16")
    yield Case("memory", "add", f, result, lambda _, a, b: a + b)
    for element in ("f16", "f32"):
        f = Function()
        a = f.argument([16384, 8192], element)
        out = f.zeros([(a, 1), (a, 0)], element)
        result = f.generic("j,i->i,j", [a], out, f"%y = arith.bitcast %x0 : {element} to {element}")
        yield Case("memory", f"transpose_{element}", f, result, lambda _, a: a.T)
        f = Function()
        a = f.argument([32768, 4096], element)
        out, type_ = f.like(a, element), f.type(a)
        name = f.op(
            f"linalg.softmax dimension(1) ins({a[0]} : {type_}) outs({out[0]} : {type_}) -> {type_}"
        )
        result = (name, a[1], element)
        yield Case("memory", f"softmax_{element}", f, result, lambda _, a: a.softmax(1))
    f = Function()
    a, b = f.argument([16384, 8192], "f16"), f.argument([8192], "f16")
    result = f.narrow(f.product("i,k;k->i", a, b, [(a, 0)]), "f16")
    yield Case("memory", "matvec", f, result, lambda _, a, b: a @ b)


def cases() -> Iterator[Case]:
    yield gemm("f16_nn", LARGE_GEMMS[0], "f16")
    yield gemm("f32", LARGE_GEMMS[0], "f32")
    for size in LARGE_GEMMS:
        yield gemm("f16", size, "f16", transposed=True)
        yield gemm("i8", size, "i8", transposed=True)
    for size in [LARGE_GEMMS[0], (4088, 4072, 4056), (8184, 5112, 632)]:
        yield gemm("f16_dynamic", size, "f16", transposed=True, dynamic=True)
    yield quantized_layer(8192, 640, 640)
    yield from (convolution(*shape) for shape in CONVOLUTIONS)
    yield weight_gradient()
    yield from memory_bound()


def peer_ms(torch: Any, work: Callable[[], object]) -> float:
    def sample(run: Callable[[], object]) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        run()  # keeps the GPU busy while the timed run is queued
        start.record()
        run()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end))

    work()
    graph, calls = torch.cuda.CUDAGraph(), max(1, math.ceil(0.25 / sample(work)))
    with torch.cuda.graph(graph):
        for _ in range(calls):
            work()
    times, deadline = [], time.monotonic() + SECONDS
    while time.monotonic() < deadline:
        times.append(sample(graph.replay) / calls)
    return statistics.median(times)


def random_inputs(torch: Any, case: Case) -> list[Any]:
    def draw(shape: list[int], element: str) -> Any:
        if element[0] == "i":
            kind = torch.int8 if element == "i8" else torch.int32
            return torch.randint(-128, 128, shape, dtype=kind, device="cuda")
        kind = torch.float16 if element == "f16" else torch.float32
        scale = 1e-3 if case.group == "int8_layer" else 1.0
        return (torch.rand(shape, device="cuda") * 2 - 1).mul(scale).to(kind)

    return [draw(shape, element) for _, shape, element in case.function.arguments]


def run(folders: list[Path], tool: str, selected: list[Case]) -> None:
    torch = importlib.import_module("torch")
    torch.backends.cudnn.benchmark = True
    print(torch.cuda.get_device_name(), "PyTorch", torch.__version__)
    ratios: dict[tuple[str, str], list[float]] = {}
    for case in selected:
        modules = [f / f"{case.group}_{case.name}.twm" for f in folders]
        if not (modules := [module for module in modules if module.exists()]):
            continue
        inputs = random_inputs(torch, case)
        want = case.peer(torch, *inputs)
        if case.work:
            theirs = peer_ms(torch, lambda c=case, x=inputs: c.peer(torch, *x))  # type: ignore[misc]
        else:
            moved = sum(t.numel() * t.element_size() for t in [*inputs, want])
            source = torch.empty(moved // 2, dtype=torch.int8, device="cuda")
            theirs = peer_ms(torch, source.clone)
        line = f"{case.group:16}{case.name:18} peer {theirs * 1000:8.1f} us"
        line += f" {case.work / theirs / 1e9:5.0f} T/s" if case.work else " (copy)   "
        with tempfile.TemporaryDirectory(dir="/dev/shm") as scratch:
            flags = [f"--output=@{scratch}/out.npy", f"--min-time={SECONDS}"]
            for i, value in enumerate(inputs):
                np.save(f"{scratch}/{i}.npy", value.cpu().numpy())
                flags.append(f"--input=@{scratch}/{i}.npy")
            for module in modules:
                ours = json_of(tool, "bench", module, *flags)["median_ms"]
                got = torch.from_numpy(np.load(f"{scratch}/out.npy")).cuda()
                error = (got.double() - want.double()).abs().max() / want.double().abs().max()
                right = bool(error <= (2e-3 if got.is_floating_point() else 0))
                line += f" | {module.parent.name} {theirs / ours:.2f}x" + (
                    "" if right else " WRONG"
                )
                ratios.setdefault((module.parent.name, case.group), []).append(theirs / ours)
        print(line, flush=True)
    for (folder, group), values in ratios.items():
        print(f"{folder} {group}: mean {geometric_mean(values):.2f}x, least {min(values):.2f}x")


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
        run(options.folders, options.tool, selected)
        return
    options.folders[0].mkdir(parents=True, exist_ok=True)
    for case in selected:
        module = options.folders[0] / f"{case.group}_{case.name}.twm"
        text = case.function.text(case.result)
        output_of(TILEWRIGHT, "compile", "-", "-o", module, "--target=sm_90", *flags, text=text)


if __name__ == "__main__":
    main()
