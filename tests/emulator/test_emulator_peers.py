"""Other compilers' kernels, launched by their own runtimes.

`make test` installs IREE, and Triton with PyTorch, into environments in the build folder.
"""

import os
import shutil
import subprocess

import numpy as np
import pytest
from emulator_harness import BUILD, CHIPS, HERE, LIBRARY

IREE_PATH = f"{BUILD / 'iree-venv/bin'}:{os.environ['PATH']}"
IREE_COMPILE, IREE_RUN = (
    shutil.which(f"iree-{n}", path=IREE_PATH) for n in ["compile", "run-module"]
)
needs_triton = pytest.mark.skipif(
    not any(BUILD.glob("torch-venv/lib/*/site-packages/triton")), reason="Triton is not installed"
)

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
    assert "race" not in done.stderr


@pytest.mark.skipif(not IREE_RUN, reason="IREE is not installed")
@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize(
    "program", PROGRAMS, ids=lambda p: "-".join([p[0].__name__, *map(str, p[1:])])
)
def test_iree(program, chip, tmp_path):
    source, inputs, wanted, tolerance = program[0](*program[1:])
    module = tmp_path / "module.vmfb"
    target = ["--iree-hal-target-device=hip", f"--iree-rocm-target={chip}"]
    subprocess.run([IREE_COMPILE, "-", *target, "-o", module], input=source.encode(), check=True)
    command = [
        IREE_RUN,
        "--device=hip",
        f"--module={module}",
        f"--output=@{tmp_path}/out.npy",
    ]
    for n, array in enumerate(inputs):
        np.save(tmp_path / f"{n}.npy", array)
        command.append(f"--input=@{tmp_path}/{n}.npy")
    run_on_emulator(command, chip)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), wanted, tolerance)


@pytest.fixture(scope="module")
def run_triton(tmp_path_factory):
    cache = tmp_path_factory.mktemp("triton")

    def run(script, chip):
        command = [BUILD / "bin/tilewright", "emulate", f"--target={chip}", "--"]
        return subprocess.run(
            [*command, BUILD / "torch-venv/bin/python", HERE / script],
            env=os.environ | {"TRITON_CACHE_DIR": str(cache)},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


@needs_triton
@pytest.mark.parametrize("chip", CHIPS)
def test_triton_kernels(chip, run_triton):
    done = run_triton("triton_program.py", chip)
    assert done.returncode == 0 and "race" not in done.stderr, done.stderr


@needs_triton
def test_triton_script_with_cpu_tensors(run_triton):
    done = run_triton("triton_script.py", "gfx942")
    assert done.returncode == 0, done.stderr
    # The script ends with a kernel that lacks a mask, and then runs a sound one.
    assert done.stderr.count("tilewright-emulator:") == 1
    assert "writes 4 bytes" in done.stderr and "kernel unmasked" in done.stderr
