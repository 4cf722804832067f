"""MLIR programs and helpers that the benchmarks share."""

from __future__ import annotations

import importlib
import json
import math
import multiprocessing
import os
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", Path(__file__).resolve().parent.parent / "build"))
TILEWRIGHT = str(BUILD / "bin" / "tilewright")
IREE_GFX942 = ["--iree-hal-target-device=hip", "--iree-rocm-target=gfx942", "--iree-opt-level=O3"]
ACCUMULATOR = {"f64": "f64", "f32": "f32", "f16": "f32", "bf16": "f32", "i8": "i32"}
ACCUMULATOR |= {"f8E4M3FN": "f32", "f8E4M3FNUZ": "f32"}

# M, N and K of the linear layers in SDXL's unet, at batch 2.
SDXL_GEMMS = [
    (2048, 1280, 1280),
    (2048, 1280, 5120),
    (2048, 10240, 1280),
    (8192, 640, 640),
    (8192, 640, 2560),
    (8192, 5120, 640),
]


def tensor(shape: Sequence[int], element: str, dynamic: bool = False) -> str:
    return "tensor<" + "".join("?x" if dynamic else f"{n}x" for n in shape) + element + ">"


class Function:
    """The text of @main, built one op at a time. Values are (name, shape, element)."""

    def __init__(self, dynamic: bool = False) -> None:
        self.dynamic = dynamic
        self.arguments: list[Value] = []
        self.lines: list[str] = []

    def type(self, value: Value) -> str:
        return tensor(value[1], value[2], self.dynamic)

    def argument(self, shape: Sequence[int], element: str) -> Value:
        self.arguments.append((f"%a{len(self.arguments)}", list(shape), element))
        return self.arguments[-1]

    def op(self, text: str) -> str:
        self.lines.append(f"  %v{len(self.lines)} = {text}")
        return f"%v{len(self.lines) - 1}"

    def zeros(self, like: Sequence[tuple[Value, int]], element: str) -> Value:
        """Each dimension takes its size from a dimension of another value."""
        shape = [value[1][i] for value, i in like]
        sizes = [
            self.op(f"tensor.dim {v[0]}, {self.op(f'arith.constant {i} : index')} : {self.type(v)}")
            for v, i in (like if self.dynamic else [])
        ]
        type_ = tensor(shape, element, self.dynamic)
        empty = self.op(f"tensor.empty({', '.join(sizes)}) : {type_}")
        zero = self.op(f"arith.constant {'0' if element[0] == 'i' else '0.0'} : {element}")
        filled = self.op(f"linalg.fill ins({zero} : {element}) outs({empty} : {type_}) -> {type_}")
        return filled, shape, element

    def generic(self, maps: str, inputs: Sequence[Value], out: Value, body: str) -> Value:
        """`maps` is like `m,k;n,k->m,n`. The body sees %x0... and %acc, and defines %y."""
        sources, target = maps.split("->")
        loops = list(dict.fromkeys(c for c in target + sources if c.isalpha()))
        affine = ", ".join(
            f"affine_map<({', '.join(loops)}) -> ({m})>" for m in [*sources.split(";"), target]
        )
        kinds = ", ".join('"parallel"' if d in target else '"reduction"' for d in loops)
        block = "".join(f"%x{i}: {v[2]}, " for i, v in enumerate(inputs))
        name = self.op(
            f"linalg.generic {{indexing_maps = [{affine}], iterator_types = [{kinds}]}} "
            f"ins({', '.join(v[0] for v in inputs)} : {', '.join(map(self.type, inputs))}) "
            f"outs({out[0]} : {self.type(out)}) {{\n  ^bb0({block}%acc: {out[2]}):\n    "
            + body.replace("; ", "\n    ")
            + f"\n    linalg.yield %y : {out[2]}\n  }} -> {self.type(out)}"
        )
        return name, out[1], out[2]

    def contraction(
        self, maps: str, a: Value, b: Value, like: Sequence[tuple[Value, int]]
    ) -> Value:
        wide = ACCUMULATOR[a[2]]
        extend, kind = ("extsi", "i") if wide == "i32" else ("extf", "f")
        body, x = "", "%x"
        if wide != a[2]:
            body = "".join(f"%w{i} = arith.{extend} %x{i} : {a[2]} to {wide}; " for i in (0, 1))
            x = "%w"
        body += f"%p = arith.mul{kind} {x}0, {x}1 : {wide}; %y = arith.add{kind} %acc, %p : {wide}"
        return self.generic(maps, [a, b], self.zeros(like, wide), body)

    def like(self, value: Value, element: str) -> Value:
        return self.zeros([(value, i) for i in range(len(value[1]))], element)

    def narrow(self, value: Value, element: str) -> Value:
        if element == value[2]:
            return value
        same = ",".join("abcde"[: len(value[1])])
        body = f"%y = arith.truncf %x0 : {value[2]} to {element}"
        return self.generic(f"{same}->{same}", [value], self.like(value, element), body)

    def padded(self, value: Value, edges: list[int]) -> Value:
        """With that many zeros at both ends of each dimension."""
        name, shape, element = value
        shape = [n + 2 * edge for n, edge in zip(shape, edges, strict=True)]
        zero = self.op(f"arith.constant 0.0 : {element}")
        block = ", ".join(f"%i{i}: index" for i in range(len(shape)))
        name = self.op(
            f"tensor.pad {name} low{edges} high{edges} {{ ^bb0({block}): tensor.yield {zero} : "
            f"{element} }} : {self.type(value)} to {tensor(shape, element, self.dynamic)}"
        )
        return name, shape, element

    def softmax(self, rows: Value) -> Value:
        out, type_ = self.like(rows, rows[2]), self.type(rows)
        operands = f"ins({rows[0]} : {type_}) outs({out[0]} : {type_})"
        return self.op(f"linalg.softmax dimension(1) {operands} -> {type_}"), rows[1], rows[2]

    def text(self, result: Value) -> str:
        signature = ", ".join(f"{a[0]}: {self.type(a)}" for a in self.arguments)
        body = "\n".join([*self.lines, f"  return {result[0]} : {self.type(result)}"])
        return f"func.func @main({signature}) -> {self.type(result)} {{\n{body}\n}}\n"

    def inputs(self) -> list[str]:
        return [f"--input={'x'.join(map(str, s))}x{e}=random" for _, s, e in self.arguments]


Value = tuple[str, list[int], str]


def matmul(
    m: int, n: int, k: int, element: str, *, transposed: bool = False, dynamic: bool = False
) -> tuple[Function, Value]:
    f = Function(dynamic)
    a, b = f.argument([m, k], element), f.argument([n, k] if transposed else [k, n], element)
    maps = "m,k;n,k->m,n" if transposed else "m,k;k,n->m,n"
    return f, f.contraction(maps, a, b, [(a, 0), (b, 0 if transposed else 1)])


def output_of(*command: str | Path, text: str | None = None) -> str:
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise SystemExit(f"{command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def json_of(*command: str | Path, text: str | None = None) -> Any:
    return json.loads(output_of(*command, "--json", text=text))


def worker() -> ProcessPoolExecutor:
    """A process that shares nothing with this one."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def iree_compile() -> str:
    """The program itself: the command of that name is a Python wrapper, slow to start."""
    return str(importlib.import_module("iree.compiler.tools.binaries").find_tool("iree-compile"))


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))
