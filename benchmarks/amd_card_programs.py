"""The acceptance programs of amd_card.py: small awkward ones, and one for each fast loop."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import amd_table_programs as large
from amd_table import FP8
from workloads import Function, Value, matmul


@dataclass
class Program:
    name: str
    source: str
    # Those of a program with dynamic sizes.
    inputs: list[str] = field(default_factory=list)


def built(name: str, function: Function, result: Value) -> Program:
    return Program(name, function.text(result), function.inputs() if function.dynamic else [])


def contraction(maps: str, element: str, dynamic: bool = False, **sizes: int) -> Program:
    f, (sources, target) = Function(dynamic), maps.split("->")
    sides = [side.split(",") for side in sources.split(";")]
    a, b = (f.argument([sizes[loop] for loop in side], element) for side in sides)
    like = [
        (a, sides[0].index(loop)) if loop in sides[0] else (b, sides[1].index(loop))
        for loop in target.split(",")
    ]
    name = f"{'dynamic ' * dynamic}{element} {maps} {'x'.join(map(str, sizes.values()))}"
    return built(name, f, f.contraction(maps, a, b, like))


def programs(chip: str) -> Iterator[Program]:
    yield contraction("m,k;k,n->m,n", "f32", True, m=263, n=131, k=515)
    yield contraction("m,k;n,k->m,n", "f16", True, m=17, n=35, k=43)
    yield contraction("k,m;k,n->m,n", "bf16", m=134, n=70, k=88)
    yield contraction("m,k;k->m", "i8", m=5, k=12)
    yield contraction("b,m,k;b,k,n->b,m,n", "f32", b=50, m=16, n=40, k=24)
    yield contraction("b,m,k;h,d,k->b,h,m,d", "i8", b=2, m=64, h=6, d=64, k=192)
    yield contraction("m,k;k,n->m,n", "f64", m=100, n=60, k=77)
    for rows in 1, 4, 16:
        yield contraction("m,k;n,k->m,n", "f16", m=rows, n=4096, k=4096)
    for rows, columns in (2560, 77), (64, 131072):
        f = Function()
        yield built(f"softmax {rows}x{columns}", f, f.softmax(f.argument([rows, columns], "f32")))
    f = Function(dynamic=True)
    yield built("dynamic cast 1111x813", f, f.narrow(f.argument([1111, 813], "f32"), "bf16"))
    yield Program("small convolution", large.convolution(1, 17, 35, 40, 1))
    yield Program("strided convolution", large.convolution(2, 64, 320, 320, 2))

    size = (4096, 4096, 4096)
    yield built("f16 GEMM, odd sizes", *matmul(3001, 2999, 3003, "f16"))
    for element in "f16", "bf16":
        yield Program(f"{element} GEMM", large.linear(size, element))
    yield Program("i8 GEMM", large.row_scaled(size, "i8"))
    if chip in FP8:
        yield Program("fp8 GEMM", large.row_scaled(size, FP8[chip]))
    if chip == "gfx950":
        yield Program("MXFP4 GEMM", large.mxfp4(size))
    yield Program("convolution", large.convolution(2, 64, 640, 640, 1))
    for causal in False, True:
        yield Program("causal " * causal + "attention", large.attention(1, 32, 8, 2048, causal))
