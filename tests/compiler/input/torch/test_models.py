"""Whole exports against the values that PyTorch gave. `record.py` makes both."""

import lzma
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

INPUTS = Path(__file__).parent / "Inputs"
BENCHMARKS = Path(__file__).resolve().parents[4] / "benchmarks"
sys.path.append(str(BENCHMARKS))

from weights import random_parameter, write_safetensors  # noqa: E402


def load(name):
    """The text, and lists of arrays by kind: `input`, `output`, and perhaps results in int8."""
    arrays = {}
    with np.load(INPUTS / f"{name}.npz") as recorded:
        for key, array in recorded.items():
            arrays.setdefault(key[:-1], []).append(array)
    return lzma.decompress((INPUTS / f"{name}.mlir.xz").read_bytes()).decode(), arrays


def distance(got, want):
    assert got.shape == want.shape
    want = want.astype(np.float64)
    return np.linalg.norm(got - want) / np.linalg.norm(want)


@pytest.fixture
def as_int8(tmp_path):
    """`as_int8(text)` gives the int8 reconstruction of an export, and the flags for its weights."""

    def convert(text):
        weights = {}
        for line in text.splitlines():
            if "parameter.named" in line:
                key, sizes = line.split('"')[-2], line.rpartition("<")[2].split("x")[:-1]
                weights[key] = random_parameter(key, [*map(int, sizes)]).astype(np.float16)
        files = [tmp_path / name for name in ("f16.mlir", "i8.mlir", "i8.st", "f16.st")]
        files[0].write_text(text)
        write_safetensors(files[3], weights)
        script = [sys.executable, "-B", BENCHMARKS / "sdxl_int8.py"]
        subprocess.run([*script, *files[:3], "--weights", files[3]], check=True)
        return files[1].read_text(), [f"--parameters=model={file}" for file in files[2:]]

    return convert


@pytest.mark.parametrize("name", ["resnet", "distilbert", "gpt2"])
def test_core_aten_exports_with_symbolic_sizes(run, cpu_target, name):
    text, arrays = load(name)
    assert "bind_symbolic_shape" in text
    (got,) = run(text, arrays["input"], "--parameters=random", *cpu_target)
    assert distance(got, arrays["output"][0]) < 1e-5


def test_small_unet(run, cpu_target):
    text, arrays = load("unet")
    (got,) = run(text, arrays["input"], "--parameters=random", *cpu_target)
    # PyTorch's result is computed in f32, and ours rounds to f16 after each of some 200 ops.
    assert distance(got, arrays["output"][0]) < 5e-3


def test_int8_layers_are_exact(run, as_int8, amd_target):
    text, arrays = load("layers")
    text, flags = as_int8(text)
    results = run(text, arrays["input"], *flags, *amd_target, results=len(arrays["int8"]))
    for got, want, unrounded in zip(results, arrays["int8"], arrays["output"], strict=True):
        np.testing.assert_array_equal(got, want)
        assert distance(got, unrounded) < 0.05


def test_small_int8_unet(run, as_int8, amd_target):
    text, arrays = load("unet")
    text, flags = as_int8(text)
    (got,) = run(text, arrays["input"], *flags, *amd_target)
    # The least difference tips some activations into the next integer, so two right runs drift
    # apart. PyTorch's own do, if the ops between the int8 layers are in f16 once and once in f32.
    drift = distance(arrays["int8_in_f32"][0], arrays["int8"][0])
    assert distance(got, arrays["int8"][0]) < 1.25 * drift


@pytest.mark.parametrize("chip", ["gfx90a", "sm_90"])
def test_widened_products_use_narrow_instructions(explain, as_int8, chip):
    text = load("layers")[0]
    for source, element in ((text, "f16"), (as_int8(text)[0], "i8" if "gfx" in chip else "s8")):
        used = [k["instruction"] for k in explain(source, f"--target={chip}") if k["instruction"]]
        assert len(used) == 4
        assert all(element in instruction for instruction in used), used
