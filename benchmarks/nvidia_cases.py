"""The programs that nvidia.py times, each with the PyTorch call that it is compared with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from workloads import SDXL_GEMMS, Function, Value, matmul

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
    baseline: str = ""  # a case of our own to compare with, in place of the peer


def gemm(group: str, size: tuple[int, int, int], element: str, **options: bool) -> Case:
    f, result = matmul(*size, element, **options)
    transposed = options.get("transposed", False)

    def peer(torch: Any, a: Any, b: Any) -> Any:
        return (torch._int_mm if element == "i8" else torch.mm)(a, b.T if transposed else b)

    if element != "i8":
        result = f.narrow(result, element)
    return Case(group, "x".join(map(str, size)), f, result, peer, 2 * math.prod(size))


def quantized_layer(m: int, n: int, k: int) -> Case:
    f, accumulators = matmul(m, n, k, "i8", transposed=True)
    inputs = [accumulators, f.argument([n], "i32"), f.argument([n], "f32")]
    body = (
        "%s = arith.addi %x0, %x1 : i32; %f = arith.sitofp %s : i32 to f32; "
        "%t = arith.mulf %f, %x2 : f32; %y = arith.truncf %t : f32 to f16"
    )
    compiled: list[Any] = []

    def peer(torch: Any, *tensors: Any) -> Any:
        def layer(a: Any, b: Any, bias: Any, scale: Any) -> Any:
            return ((torch._int_mm(a, b.T) + bias).float() * scale).half()

        # Autotuning lets Inductor fuse the epilogue into a matmul of its own. nvidia.py captures
        # the CUDA graph itself.
        if not compiled:
            compiled.append(torch.compile(layer, dynamic=False, mode="max-autotune-no-cudagraphs"))
        return compiled[0](*tensors)

    result = f.generic("m,n;n;n->m,n", inputs, f.like(accumulators, "f16"), body)
    return Case("int8_layer", f"{m}x{n}x{k}", f, result, peer, 2 * m * n * k)


def convolution(group: str, size: tuple[int, int, int], batch: int = 2) -> Case:
    """3x3 and padded. The group's name holds `data`, `weights` or `nchw` for those kinds."""
    (c, side, k), first = size, "nchw" in group

    def arranged(outer: Any, row: Any, column: Any, channel: Any) -> list[Any]:
        return [outer, channel, row, column] if first else [outer, row, column, channel]

    shapes = {
        "x": arranged(batch, side, side, c),
        "w": arranged(k, 3, 3, c),
        "y": arranged(batch, side, side, k),
    }
    plain = {"x": "nhwc", "w": "krsc", "y": "nhwk"}
    shifted = {"x": ("n", "h+r", "w+s", "c"), "y": ("n", "h+2-r", "w+2-s", "k")}
    a, b, out = "ywx" if "data" in group else "xyw" if "weights" in group else "xwy"
    f = Function()
    lhs, rhs = f.argument(shapes[a], "f16"), f.argument(shapes[b], "f16")
    maps = "{};{}->{}".format(*(",".join(arranged(*m)) for m in (shifted[a], plain[b], plain[out])))
    like = [(("", shapes[out], "f16"), i) for i in range(4)]
    result = f.contraction(maps, f.padded(lhs, arranged(0, 1, 1, 0)), rhs, like)

    def peer(torch: Any, *tensors: Any) -> Any:
        given = {a: tensors[0], b: tensors[1], out: tensors[0].new_empty(shapes[out])}
        x, w, y = (given[name] if first else given[name].permute(0, 3, 1, 2) for name in "xwy")
        if out == "y":
            value = torch.conv2d(x, w, padding=1)
        else:
            ones, wanted = [1, 1], [out == "x", out == "w", False]
            value = torch.ops.aten.convolution_backward(
                y, x, w, None, ones, ones, ones, False, [0, 0], 1, wanted
            )[out == "w"]
        return value if first else value.permute(0, 2, 3, 1)

    work = 2 * batch * side * side * 9 * c * k
    return Case(group, f"{c}x{side}x{k}", f, f.narrow(result, "f16"), peer, work)


def weight_gradient() -> Case:
    f = Function()
    x, dy = f.argument([256, 512, 8, 3], "f16"), f.argument([256, 2048, 8, 3], "f16")
    result = f.narrow(f.contraction("n,k,h,w;n,c,h,w->k,c", dy, x, [(dy, 1), (x, 1)]), "f16")

    def peer(torch: Any, x: Any, dy: Any) -> Any:
        return torch.nn.grad.conv2d_weight(x, (2048, 512, 1, 1), dy).view(2048, 512)

    return Case("weight_gradient", "256x512x8x3x2048", f, result, peer, 2 * 256 * 24 * 512 * 2048)


def norm(name: str, shape: list[int], reduced: str, weighted: str) -> Case:
    """Normalises over the last loops, `reduced`, and scales along the loops `weighted`."""
    f, loops = Function(), "abcd"[: len(shape)]
    every, rows, along = (",".join(part) for part in (loops, loops[: -len(reduced)], weighted))
    x = f.argument(shape, "f16")
    gain = f.argument([shape[loops.index(d)] for d in weighted], "f16")
    like = [(x, i) for i in range(len(loops) - len(reduced))]
    share = f"%n = arith.constant {1 / math.prod(shape[len(like) :]):.9e} : f32; "
    wide = "%w = arith.extf %x0 : f16 to f32; "
    centred = f"{wide}{share}%m = arith.mulf %x1, %n : f32; %d = arith.subf %w, %m : f32; "
    total = f.generic(
        f"{every}->{rows}", [x], f.zeros(like, "f32"), wide + "%y = arith.addf %acc, %w : f32"
    )
    body = centred + "%q = arith.mulf %d, %d : f32; %y = arith.addf %acc, %q : f32"
    squares = f.generic(f"{every};{rows}->{rows}", [x, total], f.zeros(like, "f32"), body)
    body = centred + (
        "%e = arith.constant 1.0e-5 : f32; %v = math.fma %x2, %n, %e : f32; "
        "%r = math.rsqrt %v : f32; %s = arith.mulf %d, %r : f32; %g = arith.extf %x3 : f16 to f32; "
        "%t = arith.mulf %s, %g : f32; %y = arith.truncf %t : f32 to f16"
    )
    inputs = [x, total, squares, gain]
    result = f.generic(f"{every};{rows};{rows};{along}->{every}", inputs, f.like(x, "f16"), body)

    def peer(torch: Any, x: Any, gain: Any) -> Any:
        sizes = [n if d in weighted else 1 for d, n in zip(loops, shape, strict=True)]
        return torch.layer_norm(x, shape[len(like) :]) * gain.view(sizes)

    return Case("memory", name, f, result, peer)


def int4_matvec(rows: int, groups: int) -> Case:
    f = Function()
    weights, x = f.argument([rows, groups, 128], "i4"), f.argument([groups, 128], "f16")
    scale, zero = f.argument([rows, groups], "f16"), f.argument([rows, groups], "f16")
    body = (
        "%i = arith.extui %x0 : i4 to i32; %f = arith.uitofp %i : i32 to f16; "
        "%d = arith.subf %f, %x2 : f16; %y = arith.mulf %d, %x1 : f16"
    )
    full = f.generic("i,g,k;i,g;i,g->i,g,k", [weights, scale, zero], f.like(weights, "f16"), body)
    result = f.narrow(f.contraction("i,g,k;g,k->i", full, x, [(full, 0)]), "f16")

    def peer(torch: Any, packed: Any, x: Any, scale: Any, zero: Any) -> Any:
        nibbles = torch.stack([packed & 15, packed >> 4], -1).view(rows, groups, 128)
        return ((nibbles.half() - zero[..., None]) * scale[..., None]).view(rows, -1) @ x.view(-1)

    return Case("memory", "matvec_int4", f, result, peer)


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
        yield Case("memory", f"softmax_{element}", f, f.softmax(a), lambda _, a: a.softmax(1))
    f = Function()
    a, b = f.argument([16384, 8192], "f16"), f.argument([8192], "f16")
    result = f.narrow(f.contraction("i,k;k->i", a, b, [(a, 0)]), "f16")
    yield Case("memory", "matvec", f, result, lambda _, a, b: a @ b)
    yield int4_matvec(65536, 64)
    yield norm("layer_norm", [65536, 1280], "b", "b")
    yield norm("group_norm", [16, 32, 40, 4096], "cd", "bc")


def cases() -> Iterator[Case]:
    yield gemm("f16_nn", LARGE_GEMMS[0], "f16")
    yield gemm("f32", LARGE_GEMMS[0], "f32")
    for size in LARGE_GEMMS:
        yield gemm("f16", size, "f16", transposed=True)
        yield gemm("i8", size, "i8", transposed=True)
    for aligned in [LARGE_GEMMS[0], *SDXL_GEMMS[::2], SDXL_GEMMS[5]]:
        odd = (aligned[0] - 8, aligned[1] - 8, aligned[2] - 8)
        for group, size in [("dynamic", aligned), ("dynamic_odd", odd), ("odd", odd)]:
            case = gemm(group, size, "f16", transposed=True, dynamic="dynamic" in group)
            case.baseline = "f16_" + "x".join(map(str, aligned))
            yield case
    yield from (quantized_layer(*size) for size in (SDXL_GEMMS[3], SDXL_GEMMS[2]))
    yield from (convolution("conv3x3", size) for size in CONVOLUTIONS)
    for group in ("conv_data", "conv_weights", "conv_nchw", "conv_nchw_data", "conv_nchw_weights"):
        yield convolution(group, CONVOLUTIONS[1])
    for group in ("conv_resnet", "conv_resnet_data", "conv_resnet_weights"):
        yield from (convolution(group, size, 64) for size in [(128, 28, 128), (256, 14, 256)])
    yield weight_gradient()
    yield from memory_bound()
