"""Arguments and globals that are written where they lie."""

import numpy as np
import pytest
from update_programs import programs

EMULATED = ("--target=gfx942", "--device=emulator")

ADD_TO_ROW = """
func.func @main(%v: tensor<1x2xi32>, %x: tensor<3x2xi32>, %i: index)
    -> (tensor<1x2xi32>, tensor<3x2xi32> {tw.updates = 1}) {
  %old = tensor.extract_slice %x[%i, 0] [1, 2] [1, 1] : tensor<3x2xi32> to tensor<1x2xi32>
  %row = arith.addi %old, %v : tensor<1x2xi32>
  %new = tensor.insert_slice %row into %x[%i, 0] [1, 2] [1, 1]
      : tensor<1x2xi32> into tensor<3x2xi32>
  return %old, %new : tensor<1x2xi32>, tensor<3x2xi32>
}"""
INPUTS = ("--input=1x2xi32=10", "--input=3x2xi32=1 2 3 4 5 6", "--input=1")


@pytest.mark.parametrize(
    ("seeds", "flags"),
    [(range(16), ()), (range(16, 20), ("-O0",)), (range(20, 28), EMULATED)],
    ids=["cpu", "O0", "gfx942"],
)
def test_random_programs_agree_with_the_reference(tilewright, seeds, flags):
    done = tilewright("verify", "-", *flags, input=programs(seeds))
    assert done.stdout.count("\n@p") == len(seeds) - 1


def test_run_shows_and_checks_an_updated_input(tilewright):
    shown = tilewright("run", "-", *INPUTS, input=ADD_TO_ROW).stdout
    assert "result[0]: hal.buffer_view\n1x2xi32=[3 4]" in shown
    assert "input[1]: hal.buffer_view\n3x2xi32=[1 2][13 14][5 6]" in shown

    def expect(*values, code):
        flags = (f"--expected_output={value}" for value in values)
        return tilewright("run", "-", *INPUTS, *flags, input=ADD_TO_ROW, code=code)

    expect("1x2xi32=3 4", code=0)
    expect("1x2xi32=3 4", "3x2xi32=1 2 13 14 5 6", code=0)
    assert "[FAILED] input[1]" in expect("(ignored)", "3x2xi32=1 2 3 4 5 6", code=1).stdout
    assert "1 result and updates 1 input" in expect(*["(ignored)"] * 3, code=1).stderr


def test_run_leaves_the_file_of_an_updated_input_alone(run, tmp_path):
    x = np.arange(6, dtype=np.int32).reshape(3, 2)
    _, new = run(ADD_TO_ROW, ["1x2xi32=10", x, "2"], results=2)
    assert new.tolist() == [[0, 1], [2, 3], [14, 15]]
    np.testing.assert_equal(np.load(tmp_path / "in1.npy"), x)


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ("$T {tw.updates = 0}, $T", "must come before the results that have 'tw.updates'"),
        ("$T, $T {tw.updates = 3}", "needs the position of an argument"),
        ("$T, $T {tw.updates}", "needs the position of an argument"),
        ("$T {tw.updates = 1}, $T {tw.updates = 1}", "must update a later argument"),
        ("$T, $T {tw.updates = 2}", "both must have one tensor type"),
        ("$T, $T {tw.updates = 1}", "argument 1 has size 3, but its new value's has 2"),
    ],
)
def test_bad_updates_are_named(tilewright, results, cause):
    text = f"func.func @main(%x: $T, %y: $T, %z: f32) -> ({results}) {{ return %x, %x : $T, $T }}"
    inputs = ("--input=2xf32=1", "--input=3xf32=1", "--input=1")
    assert cause in tilewright.error("run", "-", *inputs, input=text.replace("$T", "tensor<?xf32>"))
