"""Writes a reconstruction of SDXL's int8 unet from the f16 export.

    sdxl_int8.py unet.mlir int8.mlir int8.safetensors [--weights f16.safetensors]

The original int8 export was not available. This spells each linear layer and convolution as its
exporter does, as far as that could be inferred: activations are rounded to i8, a linear layer's
operands are widened to i32 and its weight broadcast, and the matmuls and convolutions are linalg in
`util.func`s. There is no calibration, so every activation has the same range.

With --weights the archive holds the quantised layers, and the other weights still come from the
f16 file. Without, it holds only scales, which suit the planes that --parameters=random draws.
"""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from weights import read_safetensors, write_safetensors

ACTIVATION_SCALE = 16
# The standard deviation of uniform i8 values.
RANDOM_SPREAD = 73.9
DTYPE_CODES = {"si8": 1, "si32": 3, "f16": 5, "f32": 6}
CASTS = ("prims.convert_element_type", "aten._to_copy")
NAME = r"%[\w.+-]+"


def is_quantised(layer: str) -> bool:
    return not layer.endswith(("conv_in", "conv_out"))


def scales(steps: Any, zero_points: Any) -> dict[str, Any]:
    steps = steps.astype(np.float32)
    return {
        "q_input:scale": np.array(ACTIVATION_SCALE, np.float16),
        "q_input:rscale": np.array(1 / ACTIVATION_SCALE, np.float32),
        "weight:d": steps,
        "weight:m": zero_points.astype(np.int8),
        "bias:d": steps / np.float32(ACTIVATION_SCALE),
    }


def quantise(weight: Any, bias: Any) -> dict[str, Any]:
    """A layer's planes. The premultiplier evens out the weight's input channels."""
    weight = weight.astype(np.float32)
    inner = tuple(range(1, weight.ndim))
    peaks = np.abs(weight).max((0, *inner[1:]), keepdims=True)[0] + 1e-8
    premultiplier = np.sqrt(peaks / peaks.mean()).clip(0.5, 2).astype(np.float16)
    weight = weight / premultiplier
    low = weight.min(inner, keepdims=True, initial=0)
    steps = (weight.max(inner, keepdims=True, initial=1e-8) - low) / 255
    zero_points = np.round(-low / steps) - 128
    planes = scales(steps.ravel(), zero_points) | {"premul_input": premultiplier}
    planes["weight:qs"] = (np.round(weight / steps) + zero_points).clip(-128, 127).astype(np.int8)
    if bias is not None:
        planes["bias:qs"] = np.round(bias / planes["bias:d"]).astype(np.int32)
    return planes


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple[int, ...]
    element: str

    @property
    def type(self) -> str:
        return f"!torch.vtensor<[{','.join(map(str, self.shape))}],{self.element}>"

    @property
    def builtin(self) -> str:
        return f"tensor<{''.join(f'{size}x' for size in self.shape)}{self.element.lstrip('s')}>"


class Export:
    """The f16 text, with the line that defines each value of its last function."""

    def __init__(self, text: str) -> None:
        self.lines = text.splitlines()
        self.keys = dict(re.findall(r'@(\S+) .*parameter.named<"\w+"::"([^"]+)"', text))
        self.start = max(i for i, line in enumerate(self.lines) if "func.func" in line)
        self.places: dict[str, int] = {}
        self.users: dict[str, str] = {}
        for i, line in enumerate(self.lines[self.start + 1 :], self.start + 1):
            if found := re.match(rf"\s*({NAME}) = ", line):
                self.places[found[1]] = i
                self.users |= dict.fromkeys(self.operands(found[1]), found[1])

    def line(self, name: str) -> str:
        return self.lines[self.places[name]] if name in self.places else "= argument"

    def op(self, name: str) -> str:
        return self.line(name).partition("= ")[2].split()[0].removeprefix("torch.")

    def operands(self, name: str) -> list[str]:
        return re.findall(NAME, self.line(name))[1:]

    def value(self, name: str) -> Value:
        text = self.line(name).rpartition("->")[2]
        if name not in self.places:
            text = self.lines[self.start].partition(f"{name}: ")[2]
        sizes, element = re.findall(r"vtensor<\[([\d,]*)\],(\w+)>", text)[0]
        return Value(name, tuple(map(int, re.findall(r"\d+", sizes))), element)

    def before(self, name: str, *ops: str) -> str:
        while self.op(name) in ops:
            name = self.operands(name)[0]
        return name

    def layer(self, weight: str) -> str | None:
        """The name of the layer that the value is the weight of, if it is to be quantised."""
        load = self.before(weight, *CASTS, "aten.transpose.int", "torch_c.from_builtin_tensor")
        if self.op(load) != "util.global.load":
            return None
        layer = self.keys[self.line(load).split("@")[1].split()[0]].removesuffix(".weight")
        return layer if is_quantised(layer) else None

    def integers(self, name: str) -> list[int]:
        return [int(self.line(item).split()[-1]) for item in self.operands(name)]


class Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.count = 0
        self.globals: list[str] = []
        self.functions: dict[str, str] = {}

    def emit(self, text: str) -> str:
        self.count += 1
        self.lines.append(f"    %q{self.count} = {text}")
        return f"%q{self.count}"

    def operand(self, given: Any) -> tuple[str, str]:
        if isinstance(given, Value):
            return given.name, given.type
        if isinstance(given, list | tuple):
            items = ", ".join(self.operand(item)[0] for item in given)
            types = f"({', '.join(['!torch.int'] * len(given))}) -> !torch.list<int>"
            return self.emit(f"torch.prim.ListConstruct {items} : {types}"), "!torch.list<int>"
        kind, text = ("none", "") if given is None else (type(given).__name__, str(given).lower())
        return self.emit(f"torch.constant.{kind} {text}".rstrip()), f"!torch.{kind}"

    def op(self, name: str, shape: Sequence[int], element: str, *operands: Any) -> Value:
        names, types = map(", ".join, zip(*map(self.operand, operands), strict=True))
        stated = Value("", tuple(shape), element)
        made = self.emit(f"torch.{name} {names} : {types} -> {stated.type}")
        return Value(made, stated.shape, element)

    def each(self, name: str, x: Value, *others: Any) -> Value:
        return self.op(f"aten.{name}", x.shape, x.element, x, *others)

    def cast(self, x: Value, element: str) -> Value:
        return self.op(CASTS[0], x.shape, element, x, DTYPE_CODES[element])

    def view(self, x: Value, *shape: int) -> Value:
        return self.op("aten.view", shape, x.element, x, shape)

    def from_builtin(self, text: str, stated: Value) -> Value:
        raw = self.emit(text)
        name = self.emit(f"torch_c.from_builtin_tensor {raw} : {stated.builtin} -> {stated.type}")
        return Value(name, stated.shape, stated.element)

    def parameter(self, key: str, shape: Sequence[int], element: str) -> Value:
        stated, symbol = Value("", tuple(shape), element), f'@"{key}"'
        source = f'#stream.parameter.named<"model"::"{key}">'
        self.globals.append(f"  util.global private {symbol} = {source} : {stated.builtin}")
        return self.from_builtin(f"util.global.load {symbol} : {stated.builtin}", stated)

    def call(self, stem: str, body: str, shape: Sequence[int], *inputs: Value) -> Value:
        """`body` makes %result from the arguments %0, %1, ... and %zeros."""
        result = Value("", tuple(shape), "si32")
        types = [x.builtin for x in inputs]
        name = "_".join([f"sharktank_{stem}", *(type_[7:-1] for type_ in types)])
        dynamic = f"tensor<?x{result.builtin.partition('x')[2]}"
        arguments = ", ".join(f"%{i}: {type_}" for i, type_ in enumerate(types))
        self.functions[name] = f"""  util.func private @{name}({arguments}) -> {result.builtin} {{
    %c0 = arith.constant 0 : index
    %zero = arith.constant 0 : i32
    %batch = tensor.dim %0, %c0 : {types[0]}
    %dynamic = tensor.empty(%batch) : {dynamic}
    %empty = tensor.cast %dynamic : {dynamic} to $R
    %zeros = linalg.fill ins(%zero : i32) outs(%empty : $R) -> $R
    {body}
    util.return %result : $R
  }}""".replace("$R", result.builtin)
        raw = [
            self.emit(f"torch_c.to_builtin_tensor {x.name} : {x.type} -> {x.builtin}")
            for x in inputs
        ]
        signature = f"({', '.join(types)}) -> {result.builtin}"
        return self.from_builtin(f"util.call @{name}({', '.join(raw)}) : {signature}", result)


class Layer:
    """Writes one layer. `weight` is the shape of its weight, output channels first."""

    def __init__(self, writer: Writer, name: str, weight: Sequence[int], has_bias: bool) -> None:
        self.w, self.name, self.weight, self.has_bias = writer, name, tuple(weight), has_bias
        self.ones = (1,) * (len(weight) - 2)

    def plane(self, key: str, shape: Sequence[int], element: str) -> Value:
        return self.w.parameter(f"{self.name}.{key}", shape, element)

    def rounded(self, x: Value) -> Value:
        w = self.w
        x = w.each("mul.Tensor", x, self.plane("premul_input", (self.weight[1], *self.ones), "f16"))
        x = w.each("mul.Tensor", x, self.plane("q_input:scale", (), "f16"))
        return w.cast(w.each("clamp", w.each("round", x), -128, 127), "si8")

    def corrected(self, accumulators: Value, sums: Value) -> Value:
        """Takes away what the weights' zero points have added."""
        w, width = self.w, self.weight[0]
        points = w.cast(self.plane("weight:m", (width, 1, *self.ones), "si8"), "si32")
        points = w.view(points, width, *self.ones)
        excess = w.op("aten.mul.Tensor", accumulators.shape, "si32", sums, points)
        return w.each("sub.Tensor", accumulators, excess, 1)

    def scaled(self, sums: Value) -> Value:
        w, width = self.w, self.weight[0]
        scale = self.plane("bias:d" if self.has_bias else "weight:d", (width,), "f32")
        if not self.has_bias:
            scale = w.each("mul.Tensor", scale, self.plane("q_input:rscale", (), "f32"))
        scale = w.view(scale, width, *self.ones)
        return w.cast(w.each("mul.Tensor", w.cast(sums, "f32"), scale), "f16")

    def linear(self, x: Value) -> Value:
        w, (batch, rows, _) = self.w, x.shape
        x = self.rounded(x)
        weight = self.plane("weight:qs", self.weight, "si8")
        weight = w.op("aten.unsqueeze", (1, *self.weight), "si8", weight, 0)
        spread = (batch, *self.weight)
        weight = w.op("aten.expand", spread, "si8", weight, spread, False)
        lhs, rhs = w.cast(x, "si32"), w.cast(weight, "si32")
        body = (
            "%result = linalg.batch_matmul_transpose_b "
            f"ins(%0, %1 : {lhs.builtin}, {rhs.builtin}) outs(%zeros : $R) -> $R"
        )
        y = w.call("batch_matmul_transpose_b", body, (batch, rows, self.weight[0]), lhs, rhs)
        sums = w.op("aten.sum.dim_IntList", (batch, rows, 1), "si32", x, [-1], True, 3)
        y = self.corrected(y, sums)
        if self.has_bias:
            y = w.each("add.Tensor", y, self.plane("bias:qs", self.weight[:1], "si32"), 1)
        return self.scaled(y)

    def padded(self, x: Value, padding: Sequence[int]) -> Value:
        w, (batch, depth, height, width), (top, left) = self.w, x.shape, padding
        if top == left == 0:
            return x
        shape = (batch, depth, height + 2 * top, width + 2 * left)
        zeros = w.op("aten.zeros", shape, "si8", shape, 1, None, None, False)
        down, across = (2, top, top + height, 1), (3, left, left + width, 1)
        band = w.op("aten.slice.Tensor", (*x.shape[:3], shape[3]), "si8", zeros, *down)
        inner = w.each("copy", w.op("aten.slice.Tensor", x.shape, "si8", band, *across), x, False)
        return w.each("slice_scatter", zeros, w.each("slice_scatter", band, inner, *across), *down)

    def conv(self, x: Value, shape: Sequence[int], stride: int, padding: Sequence[int]) -> Value:
        w = self.w
        x = self.padded(self.rounded(x), padding)
        weight = self.plane("weight:qs", self.weight, "si8")
        bias = self.plane("bias:qs", self.weight[:1], "si32")
        steps = f"{{strides = dense<{stride}> : vector<2xi64>}}"
        body = f"""%sums = linalg.conv_2d_nchw_fchw {steps}
        ins(%0, %1 : {x.builtin}, {weight.builtin}) outs(%zeros : $R) -> $R
    %result = linalg.generic {{
        indexing_maps = [affine_map<(n, c, h, w) -> (c)>, affine_map<(n, c, h, w) -> (n, c, h, w)>],
        iterator_types = ["parallel", "parallel", "parallel", "parallel"]}}
        ins(%2 : {bias.builtin}) outs(%sums : $R) {{
    ^bb0(%offset: i32, %sum: i32):
      %total = arith.addi %sum, %offset : i32
      linalg.yield %total : i32
    }} -> $R"""
        y = w.call(f"conv_2d_nchw_fchw_{stride}", body, shape, x, weight, bias)
        flat = (x.shape[0], 1, *x.shape[2:])
        sums = w.op("aten.sum.dim_IntList", flat, "si32", x, [1], True, 3)
        window = Value("", self.weight[2:], "si32").builtin
        body = f"""%window = tensor.empty() : {window}
    %result = linalg.pooling_nchw_sum {steps}
        ins(%0, %window : {sums.builtin}, {window}) outs(%zeros : $R) -> $R"""
        stem = f"pooling_nchw_sum_{self.weight[2]}_{stride}"
        return self.scaled(self.corrected(y, w.call(stem, body, (*flat[:2], *shape[2:]), sums)))


def without_dead_code(lines: list[str]) -> list[str]:
    """Drops the f16 layers that nothing reads any more, and their parameters."""
    used: set[str] = set()
    kept = []
    for line in reversed(lines):
        found = re.match(rf"\s*(?:({NAME}) = |util.global private (@\S+))", line)
        if not found or (found[1] or found[2]) in used:
            used.update(re.findall(rf"{NAME}|@[^\s(]+", line))
            kept.append(line)
    return kept[::-1]


def reconstruct(text: str) -> tuple[str, list[Layer]]:
    export, writer, layers = Export(text), Writer(), []
    lines = list(export.lines)
    for name in export.places:
        op, operands = export.op(name), export.operands(name)
        if op not in ("aten.mm", "aten.convolution") or not (key := export.layer(operands[1])):
            continue
        weight, x = export.value(operands[1]).shape, export.before(operands[0], *CASTS)
        if op == "aten.convolution":
            layers.append(Layer(writer, key, weight, True))
            (stride, _), padding = map(export.integers, operands[3:5])
            x = operands[0]
            y = layers[-1].conv(export.value(x), export.value(name).shape, stride, padding)
        else:
            # A layer with a bias is written in f32, and ends where it is narrowed again.
            layers.append(Layer(writer, key, weight[::-1], export.value(name).element == "f32"))
            while export.value(name).element == "f32":
                name = export.users[name]
            rows = export.value(x if export.value(x).element == "f16" else operands[0])
            source = export.value(export.operands(x)[0]) if "view" in export.op(x) else rows
            batch = source.shape[0] if len(source.shape) == 3 else 1
            y = layers[-1].linear(writer.view(rows, batch, rows.shape[0] // batch, rows.shape[1]))
        result = writer.view(y, *export.value(name).shape)
        writer.lines[-1] = writer.lines[-1].replace(result.name, name, 1)
        lines[export.places[name]], writer.lines = "\n".join(writer.lines), []
    first = next(i for i, line in enumerate(lines) if "func.func" in line)
    lines = without_dead_code("\n".join(lines[:first] + writer.globals + lines[first:]).split("\n"))
    first = next(i for i, line in enumerate(lines) if "func.func" in line)
    lines[first:first] = writer.functions.values()
    return "\n".join(["// A reconstruction of the int8 export.", *lines, ""]), layers


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("source", "output", "archive", "--weights"):
        parser.add_argument(name, type=Path)
    options = parser.parse_args()
    text, layers = reconstruct(options.source.read_text())
    if not layers:
        parser.error(f"{options.source} has no layer with a named weight")
    given = read_safetensors(options.weights) if options.weights else None
    arrays: dict[str, Any] = {}
    for layer in layers:
        if given is None:
            width, fan_in = layer.weight[0], math.prod(layer.weight[1:])
            steps = np.full(width, 1 / RANDOM_SPREAD / math.sqrt(fan_in))
            planes = scales(steps, np.arange(width) % 5 - 2)
        else:
            planes = quantise(given[f"{layer.name}.weight"], given.get(f"{layer.name}.bias"))
        arrays |= {f"{layer.name}.{key}": value for key, value in planes.items()}
    options.output.write_text(text)
    write_safetensors(options.archive, arrays)


if __name__ == "__main__":
    main()
