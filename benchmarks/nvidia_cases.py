"""The programs that nvidia.py times, each with the PyTorch call that it is compared with."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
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


def convolution_3x3(group: str, size: tuple[int, int, int], batch: int = 2) -> Case:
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


def linear(m: int, n: int, k: int, element: str, transposed: bool) -> Case:
    case = gemm("linear", (m, n, k), element, transposed=transposed)
    return replace(case, name=f"{case.name}_{element}_{'nt' if transposed else 'nn'}")


def gated(m: int, n: int, k: int, element: str) -> Case:
    """SwiGLU, with two weights."""
    f, gate = matmul(m, n, k, element, transposed=True)
    x, weight = f.arguments[0], f.argument([n, k], element)
    up = f.contraction("m,k;n,k->m,n", x, weight, [(x, 0), (weight, 0)])
    body = (
        "%one = arith.constant 1.0 : f32; %n = arith.negf %x0 : f32; %e = math.exp %n : f32; "
        "%d = arith.addf %one, %e : f32; %s = arith.divf %x0, %d : f32; "
        f"%p = arith.mulf %s, %x1 : f32; %y = arith.truncf %p : f32 to {element}"
    )
    result = f.generic("m,n;m,n->m,n", [gate, up], f.like(up, element), body)

    def peer(torch: Any, x: Any, gate: Any, up: Any) -> Any:
        return torch.nn.functional.silu(x @ gate.T) * (x @ up.T)

    return Case("gated", f"{m}x{n}x{k}", f, result, peer, 4 * m * n * k)


def convolution(
    image: list[int],
    outputs: int,
    taps: list[int],
    stride: list[int],
    padding: list[int],
    groups: int = 1,
    element: str = "f16",
) -> Case:
    """With the channels last, as they are in `image`."""
    batch, *sides, channels = image
    edges = zip(sides, taps, stride, padding, strict=True)
    shape = [batch, *((side + 2 * pad - tap) // step + 1 for side, tap, step, pad in edges)]
    shape += [groups, outputs // groups]
    f = Function()
    x = f.argument([batch, *sides, groups, channels // groups], element)
    w = f.argument([groups, outputs // groups, *taps, channels // groups], element)
    maps = f"n,{stride[0]}*h+r,{stride[1]}*w+s,g,c;g,k,r,s,c->n,h,w,g,k"
    like = [(("", shape, element), i) for i in range(len(shape))]
    result = f.narrow(f.contraction(maps, f.padded(x, [0, *padding, 0, 0]), w, like), element)

    def peer(torch: Any, x: Any, w: Any) -> Any:
        x, w = x.flatten(3).permute(0, 3, 1, 2), w.flatten(0, 1).permute(0, 3, 1, 2)
        return torch.conv2d(x, w, None, stride, padding, 1, groups).permute(0, 2, 3, 1)

    name = "{}x{}x{}x{}_{}_{}x{}_s{}_p{}_g{}".format(
        *image, outputs, *taps, stride[1], padding[1], groups
    )
    return Case("convolution", name, f, result, peer, 2 * math.prod([*shape, *w[1][2:]]))


def attention(
    queries: list[int], keys: list[int], causal: bool, mask: list[int] | None, element: str
) -> Case:
    """A mask is added to the scores."""
    f = Function()
    operands = [f.argument(shape, element) for shape in (queries, keys, keys, mask) if shape]
    names, types = ", ".join(x[0] for x in operands), ", ".join(map(f.type, operands))
    result = f.op(f"tw.attention {'causal ' * causal}{names} : ({types}) -> {f.type(operands[0])}")

    def peer(torch: Any, *tensors: Any) -> Any:
        attend = torch.nn.functional.scaled_dot_product_attention
        return attend(*tensors, is_causal=causal, enable_gqa=queries[1] != keys[1])

    name = (
        "x".join(map(str, [*queries, *keys[1:3]]))
        + f"_{element}"
        + "_causal" * causal
        + "_mask" * bool(mask)
    )
    work = math.prod(queries) * keys[2] * (2 if causal else 4)
    return Case("attention", name, f, (result, queries, element), peer, work)


def drawn_case(shape: dict[str, Any], small: bool) -> Case:
    """A shape of drawn_shapes.py. If `small`, it has few rows or images."""
    given = dict(shape)
    make: dict[str, Callable[..., Case]] = {f.__name__: f for f in (linear, convolution, attention)}
    limits = {
        "image": [1, 20, 20, 4096],
        "queries": [1, 64, 40, 512],
        "keys": [1, 64, 40, 512],
        "mask": [1, 64, 40, 40],
    }
    for key in limits.keys() & given if small else ():
        given[key] = given[key] and [*map(min, given[key], limits[key])]
    for key in {"m", "n"} & given.keys() if small else ():
        given[key] = min(given[key], 100)
    return make[given.pop("kind")](**given)


def other_kinds() -> Iterator[Case]:
    """Kinds that SDXL has none of."""
    yield from (
        replace(case, group=f"kinds_{case.group}")
        for case in (
            linear(777, 3001, 515, "bf16", False),
            linear(777, 3001, 515, "bf16", True),
            linear(1000, 1000, 1000, "f16", False),
            linear(4096, 50257, 768, "f16", True),
            gemm("dynamic", (777, 3001, 515), "bf16", dynamic=True),
            gated(2048, 8192, 2048, "bf16"),
            gated(16, 14336, 4096, "bf16"),
            convolution([32, 56, 56, 128], 128, [3, 3], [1, 1], [1, 1], 32),
            convolution([32, 28, 28, 256], 256, [3, 3], [1, 1], [1, 1], 32),
            convolution([32, 14, 14, 512], 512, [3, 3], [1, 1], [1, 1], 32),
            convolution([32, 56, 56, 96], 96, [7, 7], [1, 1], [3, 3], 96),
            convolution([32, 112, 112, 96], 96, [3, 3], [2, 2], [1, 1], 96),
            convolution([16, 57, 57, 96], 192, [3, 3], [2, 2], [1, 1]),
            convolution([6, 57, 57, 67], 131, [3, 3], [2, 2], [1, 1]),
            convolution([32, 224, 224, 3], 64, [7, 7], [2, 2], [3, 3]),
            convolution([6, 224, 224, 3], 64, [7, 7], [2, 2], [3, 3]),
        )
    )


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
    yield from (convolution_3x3("conv3x3", size) for size in CONVOLUTIONS)
    for group in ("conv_data", "conv_weights", "conv_nchw", "conv_nchw_data", "conv_nchw_weights"):
        yield convolution_3x3(group, CONVOLUTIONS[1])
    for group in ("conv_resnet", "conv_resnet_data", "conv_resnet_weights"):
        yield from (convolution_3x3(group, size, 64) for size in [(128, 28, 128), (256, 14, 256)])
    yield weight_gradient()
    yield from other_kinds()
    yield from memory_bound()
