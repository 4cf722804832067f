"""The programs of cpu_peers.py, each with its inputs and a way to compute its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from workloads import SDXL_GEMMS, Function, Value, matmul

Array = np.ndarray[Any, Any]

SQUARES = [(n, n, n) for n in (32, 64, 128, 256, 512, 1024, 2048)]
ODD = [(33, 47, 65), (127, 129, 131), (300, 500, 77), (1001, 999, 1003)]
SKINNY = [(1, 4096, 4096), (4, 4096, 1024), (16, 2048, 2048), (4096, 16, 1024), (2048, 2048, 16)]
# The time embedding and the prompt encoder. Like SDXL_GEMMS, their weights are N x K.
SDXL_SMALL = [(2, 1280, 1280), (64, 1280, 1280), (64, 3072, 768), (128, 1280, 2048)]
# Channels, image side, filters, filter side and stride.
RESNET50 = [
    *[(3, 224, 64, 7, 2), (64, 56, 64, 1, 1), (64, 56, 64, 3, 1), (64, 56, 256, 1, 1)],
    *[(256, 56, 64, 1, 1), (256, 56, 128, 1, 1), (128, 56, 128, 3, 2), (256, 56, 512, 1, 2)],
    *[(128, 28, 512, 1, 1), (512, 28, 128, 1, 1), (128, 28, 128, 3, 1), (512, 28, 256, 1, 1)],
    *[(256, 28, 256, 3, 2), (512, 28, 1024, 1, 2), (256, 14, 1024, 1, 1), (1024, 14, 256, 1, 1)],
    *[(256, 14, 256, 3, 1), (1024, 14, 512, 1, 1), (512, 14, 512, 3, 2), (1024, 14, 2048, 1, 2)],
    *[(512, 7, 2048, 1, 1), (2048, 7, 512, 1, 1), (512, 7, 512, 3, 1)],
]


@dataclass
class Case:
    group: str
    name: str
    function: Function
    result: Value
    flops: int
    # From the inputs to the expected result.
    reference: Callable[..., Array]
    # Each peer of cpu_libraries.cpp, with its sizes.
    libraries: dict[str, list[int]] = field(default_factory=dict)
    # From the inputs to the libraries' two operands.
    operands: Callable[..., tuple[Array, Array]] = lambda a, b: (a, b)
    # From torch.nn.functional and the inputs to the result.
    eager: Callable[..., Any] | None = None
    # The argument that is a parameter of the model, and so known at load.
    weights: int | None = None

    def draw(self) -> list[Array]:
        rng = np.random.default_rng(0)
        ranges = {"i8": (-128, 128, np.int8), "i4": (0, 16, np.uint8)}
        return [
            rng.standard_normal(shape, np.float32)
            if element == "f32"
            else rng.integers(*ranges[element][:2], shape, ranges[element][2])
            for _, shape, element in self.function.arguments
        ]

    def text(self) -> str:
        text = self.function.text(self.result)
        if self.weights is None:
            return text
        value = self.function.arguments[self.weights]
        type_ = self.function.type(value)
        text = text.replace(f", {value[0]}: {type_}", "", 1)
        text = text.replace("{\n", f"{{\n  {value[0]} = util.global.load @w : {type_}\n", 1)
        return f'util.global private @w = #flow.parameter.named<"model"::"w"> : {type_}\n{text}'


def gemm(m: int, n: int, k: int, transposed: bool, element: str, dynamic: bool = False) -> Case:
    def reference(a: Array, b: Array) -> Array:
        wide = np.float64 if element == "i8" else np.float32  # exact for these sums of integers
        product: Array = a.astype(wide) @ (b.T if transposed else b).astype(wide)
        return product.astype(np.int32) if element == "i8" else product

    peers = ["onednn_i8"] if element == "i8" else [] if dynamic else ["openblas", "onednn"]
    return Case(
        "i8" if element == "i8" else "dynamic" if dynamic else "f32",
        f"{m}x{n}x{k}" + "t" * transposed,
        *matmul(m, n, k, element, transposed=transposed, dynamic=dynamic),
        2 * m * n * k,
        reference,
        {peer: [m, n, k, int(transposed)] for peer in peers},
        weights=1 if element == "i8" else None,
    )


def convolution(c: int, h: int, k: int, r: int, stride: int) -> Case:
    f, pad = Function(), r // 2
    side = (h + 2 * pad - r) // stride + 1
    x, w = f.argument([1, h, h, c], "f32"), f.argument([r, r, c, k], "f32")
    if pad:
        x = f.padded(x, [0, pad, pad, 0])
    out = f.like(("", [1, side, side, k], "f32"), "f32")
    name = f.op(
        f"linalg.conv_2d_nhwc_hwcf {{strides = dense<{stride}> : vector<2xi64>, dilations = "
        f"dense<1> : vector<2xi64>}} ins({x[0]}, {w[0]} : {f.type(x)}, {f.type(w)}) "
        f"outs({out[0]} : {f.type(out)}) -> {f.type(out)}"
    )

    def reference(image: Array, weights: Array) -> Array:
        image = np.pad(image, [(0, 0), (pad, pad), (pad, pad), (0, 0)])
        taps = [(i, j) for i in range(r) for j in range(r)]
        parts = [image[:, i::stride, j::stride][:, :side, :side] @ weights[i, j] for i, j in taps]
        return np.asarray(sum(parts))

    return Case(
        "conv",
        f"{c}x{h}x{h}-{k}x{r}x{r}/{stride}",
        f,
        (name, *out[1:]),
        2 * side * side * k * r * r * c,
        reference,
        {"onednn_conv": [c, h, k, r, stride, pad]},
        weights=1,
    )


def int4(n: int, groups: int, width: int) -> Case:
    f = Function()
    x, w = f.argument([groups, width], "f32"), f.argument([n, groups, width], "i4")
    scale, zero = (f.argument([n, groups], "f32") for _ in range(2))
    body = (
        "%i = arith.extui %x0 : i4 to i32; %f = arith.uitofp %i : i32 to f32; "
        "%c = arith.subf %f, %x2 : f32; %y = arith.mulf %c, %x1 : f32"
    )
    wide = f.generic("n,g,k;n,g;n,g->n,g,k", [w, scale, zero], f.like(w, "f32"), body)

    def operands(x: Array, w: Array, scale: Array, zero: Array) -> tuple[Array, Array]:
        return x.ravel(), ((w - zero[..., None]) * scale[..., None]).reshape(n, -1)

    return Case(
        "int4",
        f"{n}x{groups}x{width}",
        f,
        f.contraction("g,k;n,g,k->n", x, wide, [(w, 0)]),
        2 * n * groups * width,
        lambda *inputs: np.matmul(*operands(*inputs)[::-1]),
        {"openblas": [1, n, groups * width, 1]},
        operands,
        weights=1,
    )


def softmax(rows: int, columns: int) -> Case:
    f = Function()
    x = f.argument([rows, columns], "f32")
    return Case(
        "fused",
        f"softmax-{rows}x{columns}",
        f,
        f.softmax(x),
        0,
        lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True),
        eager=lambda nn, x: nn.softmax(x, 1),
    )


def layer_norm(rows: int, columns: int) -> Case:
    f = Function()
    x = f.argument([rows, columns], "f32")
    gain, bias = (f.argument([columns], "f32") for _ in range(2))
    count, epsilon = (f.op(f"arith.constant {c:e} : f32") for c in (columns, 1e-5))

    def mean(maps: str, inputs: list[Value], term: str) -> Value:
        body = f"{term}%y = arith.addf %acc, {'%t' if term else '%x0'} : f32"
        total = f.generic(maps, inputs, f.zeros([(x, 0)], "f32"), body)
        return f.generic(
            "m->m", [total], f.like(total, "f32"), f"%y = arith.divf %x0, {count} : f32"
        )

    center = mean("m,n->m", [x], "")
    less = "%d = arith.subf %x0, %x1 : f32; "
    variance = mean("m,n;m->m", [x, center], f"{less}%t = arith.mulf %d, %d : f32; ")
    body = (
        f"{less}%e = arith.addf %x2, {epsilon} : f32; %r = math.rsqrt %e : f32; "
        "%s = arith.mulf %d, %r : f32; %g = arith.mulf %s, %x3 : f32; %y = arith.addf %g, %x4 : f32"
    )
    y = f.generic("m,n;m;m;n;n->m,n", [x, center, variance, gain, bias], f.like(x, "f32"), body)
    return Case(
        "fused",
        f"layernorm-{rows}x{columns}",
        f,
        y,
        0,
        lambda x, g, b: (x - x.mean(1)[:, None]) / np.sqrt(x.var(1)[:, None] + 1e-5) * g + b,
        eager=lambda nn, x, g, b: nn.layer_norm(x, [columns], g, b),
    )


def linear_gelu(m: int, n: int, k: int) -> Case:
    case = gemm(m, n, k, True, "f32")
    f = case.function
    bias = f.argument([n], "f32")
    half, root, one = (f.op(f"arith.constant {c} : f32") for c in (0.5, math.sqrt(0.5), 1.0))
    body = (
        f"%s = arith.addf %x0, %x1 : f32; %t = arith.mulf %s, {root} : f32; "
        f"%e = math.erf %t : f32; %o = arith.addf %e, {one} : f32; "
        f"%h = arith.mulf %s, {half} : f32; %y = arith.mulf %h, %o : f32"
    )

    def reference(a: Array, b: Array, bias: Array) -> Array:
        sums = a @ b.T + bias
        return np.asarray(sums * 0.5 * (1 + np.vectorize(math.erf)(sums * math.sqrt(0.5))))

    return replace(
        case,
        group="fused",
        name=f"gelu-{m}x{n}x{k}",
        result=f.generic("m,n;n->m,n", [case.result, bias], f.like(case.result, "f32"), body),
        reference=reference,
        libraries={},
        eager=lambda nn, a, b, bias: nn.gelu(nn.linear(a, b, bias)),
        weights=1,
    )


def cases() -> Iterator[Case]:
    shapes = [(*s, False) for s in SQUARES + ODD + SKINNY]
    for m, n, k, transposed in shapes + [(*s, True) for s in SDXL_SMALL + SDXL_GEMMS]:
        yield gemm(m, n, k, transposed, "f32")
        if min(m, n, k) >= 256:
            yield gemm(m, n, k, transposed, "f32", dynamic=True)
    yield from (gemm(*shape, True, "i8") for shape in [*SDXL_GEMMS, (128, 1280, 2048)])
    yield from (convolution(*layer) for layer in RESNET50)
    yield int4(11008, 32, 128)
    yield from (softmax(*shape) for shape in [(1024, 1024), (20480, 77), (64, 32000)])
    yield from (layer_norm(*shape) for shape in [(128, 768), (2048, 1280)])
    yield from (linear_gelu(*shape) for shape in [(64, 3072, 768), (1024, 2560, 640)])
