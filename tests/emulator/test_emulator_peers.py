"""Other compilers' kernels, launched by their own runtimes. Each needs its peer installed."""

import importlib.util
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from emulator_harness import CHIPS, HERE, LIBRARY

MATMUL = """
func.func @main(%a: tensor<{m}x{k}x{t}>, %b: tensor<{k}x{n}x{t}>) -> tensor<{m}x{n}x{r}> {{
  %zero = arith.constant 0{point} : {r}
  %empty = tensor.empty() : tensor<{m}x{n}x{r}>
  %c = linalg.fill ins(%zero : {r}) outs(%empty : tensor<{m}x{n}x{r}>) -> tensor<{m}x{n}x{r}>
  %d = linalg.matmul ins(%a, %b : tensor<{m}x{k}x{t}>, tensor<{k}x{n}x{t}>)
      outs(%c : tensor<{m}x{n}x{r}>) -> tensor<{m}x{n}x{r}>
  return %d : tensor<{m}x{n}x{r}>
}}"""
CONVOLUTION = """
!out = tensor<2x16x16x64xf32>
func.func @main(%x: tensor<2x18x18x{c}xf16>, %w: tensor<3x3x{c}x64xf16>) -> !out {{
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : !out
  %c = linalg.fill ins(%zero : f32) outs(%empty : !out) -> !out
  %y = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<2x18x18x{c}xf16>, tensor<3x3x{c}x64xf16>)
      outs(%c : !out) -> !out
  return %y : !out
}}"""
SOFTMAX = """
!t = tensor<12x{n}xf32>
func.func @main(%x: !t) -> !t {{
  %empty = tensor.empty() : !t
  %y = linalg.softmax dimension(1) ins(%x : !t) outs(%empty : !t) -> !t
  return %y : !t
}}"""


def integers(dtype, *shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


def matmul(m, n, k, t, r):
    a, b = (integers(f"{t[0]}{int(t[1:]) // 8}", *shape) for shape in [(m, k), (k, n)])
    source = MATMUL.format(m=m, n=n, k=k, t=t, r=r, point=".0" * (r[0] == "f"))
    return source, [a, b], a.astype(float) @ b.astype(float), 0


def convolution(channels):
    x, w = integers("f2", 2, 18, 18, channels), integers("f2", 3, 3, channels, 64)
    y = sum(x[:, i : i + 16, j : j + 16].astype(float) @ w[i, j] for i, j in np.ndindex(3, 3))
    return CONVOLUTION.format(c=channels), [x, w], y, 0


def softmax(width):
    x = np.random.default_rng(0).normal(0, 2, (12, width)).astype(np.float32)
    terms = np.exp(x.astype(float))
    return SOFTMAX.format(n=width), [x], terms / terms.sum(1, keepdims=True), 1e-5


PROGRAMS = [
    (matmul, 256, 256, 512, "f16", "f32"),
    (matmul, 77, 130, 99, "f16", "f32"),
    (matmul, 128, 64, 256, "i8", "i32"),
    (matmul, 100, 64, 48, "f32", "f32"),
    (convolution, 32),
    (convolution, 3),
    (softmax, 4096),
    (softmax, 77),
]


def run_on_emulator(command, chip):
    settings = {"TILEWRIGHT_EMULATOR_CHIP": chip, "LD_LIBRARY_PATH": str(LIBRARY.parent)}
    done = subprocess.run(
        command, env=os.environ | settings, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not shutil.which("iree-run-module"), reason="IREE is not installed")
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    "program", PROGRAMS, ids=lambda p: "-".join([p[0].__name__, *map(str, p[1:])])
)
def test_iree(program, chip, tmp_path):
    source, inputs, wanted, tolerance = program[0](*program[1:])
    module = tmp_path / "module.vmfb"
    target = ["--iree-hal-target-device=hip", f"--iree-rocm-target={chip}"]
    subprocess.run(["iree-compile", "-", *target, "-o", module], input=source.encode(), check=True)
    command = [
        "iree-run-module",
        "--device=hip",
        f"--module={module}",
        f"--output=@{tmp_path}/out.npy",
    ]
    for n, array in enumerate(inputs):
        np.save(tmp_path / f"{n}.npy", array)
        command.append(f"--input=@{tmp_path}/{n}.npy")
    run_on_emulator(command, chip)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), wanted, tolerance)


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed")
@pytest.mark.parametrize("chip", CHIPS)
def test_triton(chip):
    run_on_emulator([sys.executable, HERE / "triton_program.py"], chip)
