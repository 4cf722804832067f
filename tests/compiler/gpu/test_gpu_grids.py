"""Grids that are too wide for a chip's x axis get rows."""

import re
from pathlib import Path

import pytest
from attention_cases import GROUPS, Program

INPUTS = Path(__file__).parent / "Inputs"
NARROW = "--plan=grid_x=3"


def row_sums(rows):
    a, r = f"tensor<{rows}x256xi8>", f"tensor<{rows}xi8>"
    return f"""func.func @main(%a: {a}, %r: {r}) -> {r} {{
      %s = linalg.reduce {{ arith.addi }} ins(%a : {a}) outs(%r : {r}) dimensions = [1]
      return %s : {r}
    }}"""


@pytest.mark.parametrize(
    ("chip", "flag"),
    [("gfx942", "-O0"), ("gfx90a", "-O3"), ("sm_80", "-O0"), ("sm_90", "--plan=team=1024")],
)
def test_a_huge_grid_fits_the_chip(tilewright, explain, tmp_path, chip, flag):
    rows = 5_000_000_001 if flag != "-O0" or "gfx" in chip else 600_000_000_001
    (kernel,) = explain(row_sums(rows), f"--target={chip}", flag, f"--dump-dir={tmp_path}")
    emitted = next(tmp_path.glob("*emit-kernels.mlir")).read_text()
    x, y = map(int, re.search(r"grid\(%c(\d+)_i64, %c(\d+)_i64\)", emitted).groups())
    threads = kernel["resources"]["threads"]
    assert x * threads < 2**32 if "gfx" in chip else x < 2**31
    assert y < 2**16
    team = re.search(r"team=(\d+)", kernel["plan"])
    assert 0 <= x * y - rows * int(team[1] if team else 1) / threads < 8 * y


def test_sizes_that_are_known_late_get_rows_too(tilewright, tmp_path):
    tilewright("explain", "-", "--target=gfx942", f"--dump-dir={tmp_path}", input=row_sums("?"))
    emitted = next(tmp_path.glob("*emit-kernels.mlir")).read_text()
    assert [grid.count("%") for grid in re.findall(r"grid\((.*?)\)", emitted)] == [1, 2]


def test_rows(tilewright, target):
    tilewright("verify", INPUTS / "rows.mlir", target, NARROW, "--strict")


@pytest.mark.parametrize("flag", ["-O0", "-O3"])
def test_products(matmuls, run, target, flag):
    """They add to their results, so a tile that was taken twice would show."""
    matmuls.add("f16", 150, 100, 64).add("f32", 150, 70, 33, dynamic=True)
    matmuls.check(run, target, flag, NARROW + ",wgmma=0,tile_m=32,tile_n=32")


def test_the_direct_backend(matmuls, run):
    matmuls.add("f16", 150, 100, 64, dynamic=True)
    matmuls.check(run, "--target=gfx90a", "--backend=direct", NARROW + ",tile_m=32,tile_n=64")


def test_attention(run, target):
    program = Program(GROUPS["groups"][:2] + GROUPS["dynamic"][:1])
    program.check(run(program.text, program.inputs(), target, NARROW, results=3))
