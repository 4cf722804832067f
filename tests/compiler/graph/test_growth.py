"""Programs that tempt the compiler to do exponential or quadratic work, or to never end."""

import os
import subprocess

import numpy as np
import pytest
from built_tools import unsanitized


def chain(kind, count, step, start=""):
    """`step(before, after, i)` gives the ops from one value to the next. %y is a second input."""
    steps = "\n".join(step(f"%v{i}", f"%v{i + 1}", i) for i in range(count))
    return f"""func.func @main(%v0: {kind}, %y: {kind}) -> {kind} {{
      {start}
      {steps}
      return %v{count} : {kind}
    }}"""


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
@pytest.mark.parametrize(
    ("op", "element", "identity"),
    [("addf", "f32", "0.0"), ("muli", "i32", "1"), ("minui", "i32", "-1")],
)
def test_a_reduction_of_its_own_identity(run, target, op, element, identity):
    text = f"""func.func @main(%n: index, %start: tensor<{element}>) -> tensor<{element}> {{
      %identity = arith.constant {identity} : {element}
      %all = tensor.splat %identity[%n] : tensor<?x{element}>
      %r = linalg.reduce {{ arith.{op} }} ins(%all : tensor<?x{element}>)
          outs(%start : tensor<{element}>) dimensions = [0]
      return %r : tensor<{element}>
    }}"""
    assert run(text, ["100000", f"{element}=7"], f"--target={target}")[0] == 7


def test_diamonds_of_conjunctions(run):
    kind = "tensor<64xi1>"

    def diamond(before, after, i):
        return f"""%k{i} = arith.constant dense<{i}> : tensor<64xi32>
          %p{i} = arith.cmpi ne, %positions, %k{i} : tensor<64xi32>
          %left{i} = arith.andi {before}, %p{i} : {kind}
          %right{i} = arith.andi {before}, %y : {kind}
          {after} = arith.andi %left{i}, %right{i} : {kind}"""

    start = f"%positions = arith.constant dense<{list(range(64))}> : tensor<64xi32>"
    y = np.arange(64) % 3 != 0
    (got,) = run(chain(kind, 50, diamond, start), [np.ones(64, bool), y])
    np.testing.assert_array_equal(got, y & (np.arange(64) >= 50))


def test_a_wide_concatenation_of_dynamic_sizes_has_few_kernels(run, explain):
    kind, count = "tensor<?x3xi32>", 60
    names = [f"%x{i}" for i in range(count)]
    text = f"""func.func @main({", ".join(f"{name}: {kind}" for name in names)}) -> {kind} {{
      %r = tensor.concat dim(0) {", ".join(names)} : ({", ".join([kind] * count)}) -> {kind}
      return %r : {kind}
    }}"""
    parts = [np.full((i % 4, 3), i, np.int32) for i in range(count)]
    np.testing.assert_array_equal(run(text, parts)[0], np.concatenate(parts))
    assert len(explain(text)) <= 5


def test_a_tensor_of_many_scalars(run):
    names = ", ".join("%a" if i % 7 < 3 else "%b" for i in range(193))
    text = f"""func.func @main(%a: f32, %b: f32) -> tensor<1x193xf32> {{
      %r = tensor.from_elements {names} : tensor<1x193xf32>
      return %r : tensor<1x193xf32>
    }}"""
    np.testing.assert_array_equal(run(text, ["1", "2"])[0], [1 + (np.arange(193) % 7 >= 3)])


def test_transposes_of_reshapes(run):
    kind = "tensor<6x35xi32>"

    def shuffle(before, after, i):
        return f"""%t{i} = linalg.transpose ins({before} : {kind}) outs(%empty : tensor<35x6xi32>)
              permutation = [1, 0]
          %flat{i} = tensor.collapse_shape %t{i} [[0, 1]] : tensor<35x6xi32> into tensor<210xi32>
          {after} = tensor.expand_shape %flat{i} [[0, 1]] output_shape [6, 35]
              : tensor<210xi32> into {kind}"""

    x = want = np.arange(210, dtype=np.int32).reshape(6, 35)
    for _ in range(40):
        want = want.T.reshape(6, 35)
    text = chain(kind, 40, shuffle, "%empty = tensor.empty() : tensor<35x6xi32>")
    np.testing.assert_array_equal(run(text, [x, x])[0], want)


@unsanitized("freed memory is not used again")
def test_fusing_a_long_chain_takes_little_memory(tilewright, write):
    kind = "tensor<100xf32>"

    def peak_kibibytes(count):
        text = chain(kind, count, lambda a, b, i: f"{b} = arith.subf {a}, %y : {kind}")
        source = write("chain.mlir", text)
        process = subprocess.Popen([tilewright.path, "compile", source, "-o", f"{source}.twm"])
        _, process.returncode, usage = os.wait4(process.pid, 0)
        assert process.returncode == 0
        return usage.ru_maxrss

    assert peak_kibibytes(3000) - peak_kibibytes(30) < 100 << 10
