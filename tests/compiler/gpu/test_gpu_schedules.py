"""A matmul's pipeline is data: schedules that no planner makes, written into its plan."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "amdgcn"))
from direct_harness import HipError, code_object, device

MATMUL = """!a = tensor<64x448xf16>
!c = tensor<64x64xf32>
func.func @main(%a: !a, %b: !a) -> !c {
  %zero = arith.constant dense<0.0> : !c
  %r = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
                                      affine_map<(m, n, k) -> (n, k)>,
                                      affine_map<(m, n, k) -> (m, n)>]
      ins(%a, %b : !a, !a) outs(%zero : !c) -> !c
  return %r : !c
}"""
PLANNING = ["--tw-input", "--tw-form-kernels", "--tw-fuse-kernels", "--tw-plan-kernels"]
EMITTING = ["--tw-emit-kernels", "--tw-lower-target-ops", "--tw-expand-math"]
EMITTING += ["--tw-convert-to-llvm", "--tw-flatten-control-flow"]

# The prologue, the loop and the epilogue, for three stages.
TWO_FETCHES_IN_REGISTERS = ("fetch:0 deposit:0 fetch:1", "barrier fetch:2 multiply:0 deposit:1", "")
FRAGMENTS_A_STEP_AHEAD = (
    "fetch:0 deposit:0 await:0 barrier read:0",
    "fetch:1 multiply:0 deposit:1 await:0 barrier read:1",
    "",
)
# While one half of the waves multiplies, the other reads and fetches.
PING_PONG = (
    "fetch:0 deposit:0 fetch:1 deposit:1 await:0 barrier half_barrier:1",
    "barrier read:0 fetch:2 await:1 barrier multiply:0 deposit:2",
    "half_barrier:0 await:0",
)


@pytest.fixture
def planned(tilewright_opt):
    def with_schedule(chip, schedule):
        target = f"--tw-set-target=target={chip} plan=tile_m=64,tile_n=64,stages=3,split=1"
        text = tilewright_opt(target, *PLANNING, input=MATMUL).stdout
        for part, actions in zip(["prologue", "loop", "epilogue"], schedule, strict=True):
            text, count = re.subn(rf'(schedule\.{part} = ")[^"]*', rf"\g<1>{actions}", text)
            assert count == 1
        return text

    return with_schedule


@pytest.fixture
def check(planned, tilewright_opt):
    def run(chip, schedule):
        text = tilewright_opt(*EMITTING, input=planned(chip, schedule)).stdout
        kernel = re.search(r"^  gpu\.module .*?^  }$", text, re.MULTILINE | re.DOTALL)[0]
        aliases = "".join(re.findall(r"^#.*\n", text, re.MULTILINE))
        a, b = np.random.default_rng(0).integers(-8, 9, (2, 64, 448)).astype(np.float16)
        c = np.zeros((64, 64), np.float32)
        device(chip).run(code_object(aliases + kernel, chip), "k0_matrix", 1, 256, a, b, c)
        np.testing.assert_array_equal(c, a.astype(float) @ b.T.astype(float))

    return run


@pytest.mark.parametrize(
    ("chip", "schedule"),
    [
        ("gfx942", TWO_FETCHES_IN_REGISTERS),
        ("gfx90a", FRAGMENTS_A_STEP_AHEAD),
        ("gfx950", FRAGMENTS_A_STEP_AHEAD),
        ("gfx942", PING_PONG),
        ("gfx950", PING_PONG),
    ],
)
def test_values(check, chip, schedule):
    check(chip, schedule)


def test_the_emulator_finds_a_missing_barrier(check, capfd):
    with pytest.raises(HipError):
        check("gfx942", ("fetch:0 deposit:0", "fetch:1 multiply:0 deposit:1", ""))
    assert "race: LDS" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("loop", "message"),
    [
        ("barrier prefetch:1", '"prefetch:1" is no action'),
        ("barrier:1", '"barrier:1" is no action'),
        ("fetch:-1", '"fetch:-1" is no action'),
        ("deposit:1 multiply:0", "deposits more than it fetches"),
        ("fetch:1 multiply:0", "does not finish as much as it starts"),
    ],
)
def test_a_schedule_that_makes_no_sense_is_refused(planned, tilewright_opt, loop, message):
    text = planned("gfx942", ("", loop, ""))
    assert message in tilewright_opt("--tw-emit-kernels", input=text, code=1).stderr


def test_a_tile_that_is_no_whole_number_of_fragments_is_refused(planned, tilewright_opt):
    text = planned("gfx942", PING_PONG).replace("tile_k = 64", "tile_k = 40")
    assert "16 x 16 x 32" in tilewright_opt("--tw-emit-kernels", input=text, code=1).stderr
