"""Matmuls on the GPU path."""

import json
import re
from pathlib import Path

import pytest

SOURCE = Path(__file__).parents[3] / "compiler/gpu"
AMD = ["gfx90a", "gfx942", "gfx950"]
ORDERS = ["mk,kn", "mk,nk", "km,kn", "km,nk"]
I8_MFMA = {"gfx90a": "16x16x16i8", "gfx942": "16x16x32_i8", "gfx950": "16x16x64_i8"}


def tiles_of(vendor):
    table = (SOURCE / vendor / "Chips.cpp").read_text().partition(".tiles")[2]
    tiles = re.findall(r"\{(\d+), (\d+), \d, (\d)\}", table)
    assert len(tiles) == table.partition("}},")[0].count("{") - 1 > 8
    return tiles


@pytest.mark.parametrize("level", ["-O3", "-O0"])
@pytest.mark.parametrize("element", ["f16", "bf16", "i8", "f32", "f64"])
def test_types_orders_and_sizes(matmuls, run, target, element, level):
    for order in ORDERS:
        matmuls.add(element, 64, 32, 256, order).add(element, 37, 19, 141, order)
        matmuls.add(element, 48, 32, 144, order, True).add(element, 37, 19, 141, order, True)
    matmuls.check(run, target, level, "--plan=tile_m=32,tile_n=64")


@pytest.mark.parametrize("element", ["f16", "i8", "f32", "i32"])
def test_every_tile(matmuls, run, explain, target, element):
    matmuls.add(element, 272, 144, 384, "mk,nk" if element == "f16" else "mk,kn")
    for i, (m, n, waves) in enumerate(tiles_of("amd" if "gfx" in target else "nvidia")):
        plan = f"--plan=wgmma=0,tile_m={m},tile_n={n},waves_n={waves},split=1,stages={1 + i % 2}"
        if element == "f16":  # other types may need more registers than the tile leaves
            assert f"tile_m={m} tile_n={n}" in explain(matmuls.text, target, plan)[0]["plan"]
        matmuls.check(run, target, plan)


@pytest.mark.parametrize("flag", ["--plan=split=4", "--plan=stages=3", "-O2"])
def test_splits_and_pipelines(matmuls, run, target, flag):
    matmuls.add("f16", 40, 72, 1024).add("i8", 40, 72, 2100, "mk,nk").add("f32", 9, 33, 555)
    matmuls.add("f16", 16, 8, 0, dynamic=True).add("bf16", 1, 50, 5000, "mk,nk")
    matmuls.check(run, target, flag)


@pytest.mark.parametrize("chip", AMD)
def test_the_int8_layer_uses_each_chips_instruction(matmuls, explain, chip):
    (kernel,) = explain(matmuls.add("i8", 8192, 640, 640, "mk,nk").text, f"--target={chip}")
    assert kernel["instruction"] == f"v_mfma_i32_{I8_MFMA[chip]}"
    assert kernel["resources"]["spills"] == 0


@pytest.mark.parametrize("chip", AMD)
@pytest.mark.parametrize("element", ["f16", "i8", "f32"])
def test_no_bank_conflicts(matmuls, tilewright, chip, element):
    for order in ORDERS:
        matmuls.add(element, 128, 128, 1024, order)
    flags = [f"--target={chip}", "--plan=tile_m=128,tile_n=128,split=1", "--json"]
    report = json.loads(tilewright("bench", "-", *flags, input=matmuls.text).stdout)
    assert report["emulated"]
    assert "median_ms" not in report
    kernels = report["counts"]["kernels"]
    assert [kernel["lds_bank_conflict_cycles"] for kernel in kernels] == [0] * len(ORDERS)
    assert all(kernel["instructions"]["mfma"] for kernel in kernels)


def test_gfx950_loads_straight_to_shared_memory(matmuls, tilewright, tmp_path):
    text = matmuls.add("f16", 512, 512, 512, "mk,nk").text
    tilewright("explain", "-", "--target=mi355x", f"--dump-dir={tmp_path}", input=text)
    assert re.search(r"buffer_load_dwordx4 .* lds", (tmp_path / "k0_matrix.s").read_text())


@pytest.mark.parametrize(
    ("chip", "element", "wanted"),
    [
        ("sm_80", "f16", "mma.sync.aligned.m16n8k16"),
        ("sm_80", "i8", "mma.sync.aligned.m16n8k32"),
        ("sm_80", "f32", "fma.rn.f32"),
        ("sm_90", "bf16", "wgmma.mma_async"),
        ("sm_90", "i8", "wgmma.mma_async"),
    ],
)
def test_nvidia_instructions(matmuls, tilewright, tmp_path, chip, element, wanted):
    text = matmuls.add(element, 1024, 1024, 1024).text
    tilewright("explain", "-", f"--target={chip}", f"--dump-dir={tmp_path}", input=text)
    code = "".join(path.read_text() for path in tmp_path.glob("*.ptx"))
    assert wanted in code
    assert "tf32" not in code
