"""AMD's 32x32 MFMAs, which are rows of the chips' tables and nothing else."""

import json

import pytest
from attention_cases import Case, Program

CONVOLUTIONS = """
func.func @odd(%x: tensor<2x24x11x9xf16>, %w: tensor<40x24x3x3xf16>, %y: tensor<2x40x9x7xf32>)
    -> tensor<2x40x9x7xf32> {
  %r = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<2x24x11x9xf16>, tensor<40x24x3x3xf16>)
      outs(%y : tensor<2x40x9x7xf32>) -> tensor<2x40x9x7xf32>
  return %r : tensor<2x40x9x7xf32>
}
func.func @dynamic(%x: tensor<?x8x8x32xi8>, %w: tensor<3x3x32x48xi8>, %y: tensor<?x6x6x48xi32>)
    -> tensor<?x6x6x48xi32> {
  %r = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<?x8x8x32xi8>, tensor<3x3x32x48xi8>)
      outs(%y : tensor<?x6x6x48xi32>) -> tensor<?x6x6x48xi32>
  return %r : tensor<?x6x6x48xi32>
}"""
FORCED = "--plan=mma_m=32"
ORDERS = ["mk,kn", "mk,nk", "km,kn", "km,nk"]
DEPTHS = {
    "gfx90a": {"f16": 8, "bf16": 8, "i8": 8, "f32": 2},
    "gfx942": {"f16": 8, "bf16": 8, "i8": 16, "f32": 2},
    "gfx950": {"f16": 16, "bf16": 16, "i8": 32, "f32": 2},
}
ELEMENTS = list(DEPTHS["gfx90a"])
each_chip = pytest.mark.parametrize("chip", DEPTHS)
each_backend = pytest.mark.parametrize("backend", ["llvm", "direct"])


@pytest.fixture
def instructions(explain):
    """Those of the kernels that have one. Only planning matters here."""

    def of(text, *flags):
        kernels = explain(text, *flags, "--codegen-opt=0")
        return [kernel["instruction"] for kernel in kernels if kernel["instruction"]]

    return of


@each_chip
def test_they_are_taken_only_when_forced(matmuls, instructions, chip):
    for element in [*ELEMENTS, "f64"]:
        matmuls.add(element, 64, 64, 64)
    *forced, f64 = instructions(matmuls.text, f"--target={chip}", FORCED)
    for instruction, (element, depth) in zip(forced, DEPTHS[chip].items(), strict=True):
        assert f"32x32x{depth}{element}" in instruction.replace("_", "")
    assert "16x16x4" in f64
    assert all("16x16x" in name for name in instructions(matmuls.text, f"--target={chip}"))


@each_chip
@each_backend
def test_matmuls(matmuls, run, chip, backend):
    for i, element in enumerate(ELEMENTS):
        matmuls.add(element, 128, 64, 256, ORDERS[i]).add(element, 37, 75, 141, ORDERS[i - 1])
    matmuls.add("f16", 70, 33, 141, dynamic=True).add("i8", 48, 96, 144, "mk,nk", dynamic=True)
    matmuls.add("f32", 33, 40, 1100)
    plan = f"{FORCED},tile_m=64,tile_n=64,split=1"
    matmuls.check(run, f"--target={chip}", f"--backend={backend}", plan)


@each_chip
@each_backend
def test_convolutions(tilewright, chip, backend):
    flags = [f"--target={chip}", f"--backend={backend}", f"{FORCED},split=1"]
    tilewright("verify", "-", "--strict", *flags, input=CONVOLUTIONS)


ATTENTION = [
    Case(77, 203, 40, width=24),
    Case(150, 131, 64, "bf16", heads=(1,), causal=True),
    Case(33, 70, 20, "f32", heads=(), mask=("f32", 33)),
    Case(75, 141, 16, heads=(1,), dynamic=(-2,), causal=True),
    Case(17, 70, 600, width=40, heads=(1,)),
]


@each_chip
@each_backend
def test_attention(run, chip, backend):
    program = Program(ATTENTION)
    flags = [f"--target={chip}", f"--backend={backend}", FORCED]
    program.check(run(program.text, program.inputs(), *flags, results=len(ATTENTION)))


@pytest.mark.parametrize("text", [CONVOLUTIONS, Program(ATTENTION).text], ids=["conv", "attention"])
def test_those_programs_use_them(instructions, text):
    used = instructions(text, "--target=gfx942", FORCED)
    assert used
    assert all("32x32x" in instruction for instruction in used)


@each_chip
def test_no_bank_conflicts(matmuls, tilewright, chip):
    for element, order in [("f16", "mk,kn"), ("f16", "km,nk"), ("i8", "km,kn"), ("f32", "mk,kn")]:
        matmuls.add(element, 128, 128, 256, order)
    flags = [f"--target={chip}", f"{FORCED},tile_m=128,tile_n=128,split=1", "--json"]
    report = json.loads(tilewright("bench", "-", *flags, input=matmuls.text).stdout)
    assert [kernel["lds_bank_conflict_cycles"] for kernel in report["counts"]["kernels"]] == [0] * 4


def test_tuning_tries_them(matmuls, tilewright, tmp_path):
    text = matmuls.add("f16", 64, 64, 64).text
    flags = ["--target=gfx942", "--candidates=12", f"--emit-candidates={tmp_path}/rounds"]
    tilewright("tune", "-", *flags, input=text)
    assert "mma_m=32" in (tmp_path / "rounds/candidates.json").read_text()
