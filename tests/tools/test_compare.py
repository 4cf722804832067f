"""--compare-with and `tune` see a wrong element beside a huge one, and pass what only rounds."""

import json
import shutil

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)
ROWS = np.arange(24)[:, None]
NOTHING = np.zeros((24, 40))


def scaled(factor, element="f32"):
    """x * factor * scales + offsets."""
    return f"""!t = tensor<24x40x{element}>
    func.func @main(%x: !t, %wrong: tensor<24x40xi1>, %scales: !t, %offsets: !t) -> !t {{
      %k = arith.constant dense<{factor}> : !t
      %off = arith.mulf %x, %k : !t
      %y = arith.select %wrong, %off, %x : tensor<24x40xi1>, !t
      %z = arith.mulf %y, %scales : !t
      %r = arith.addf %z, %offsets : !t
      return %r : !t
    }}"""


def inputs(tmp_path, arrays):
    for number, array in enumerate(arrays):
        np.save(tmp_path / f"{number}.npy", array)
    return [f"--input=@{tmp_path}/{number}.npy" for number in range(len(arrays))]


def at(row, column):
    return (row == ROWS) & (np.arange(40) == column)


# Scales, offsets, and the element that is wrong.
NEIGHBOURS = {
    "one huge element": (1, at(3, 7) * -1e9, at(3, 8)),
    "an infinity": (1, np.where(at(3, 7), np.inf, 0), at(3, 8)),
    "a causal mask": (1, (np.arange(40) > ROWS) * -1e9, at(0, 0)),
    "two masks": (1, (np.arange(40) > ROWS) * -1e4 + (ROWS > 5) * -1e30, at(2, 1)),
    "rows of other scales": (10.0 ** (ROWS - 12), 0, at(1, 5)),
    "columns of other scales": (10.0 ** (np.arange(40) % 5 * 4), 0, at(9, 5)),
}


@pytest.mark.parametrize("case", NEIGHBOURS)
def test_one_wrong_element_is_found(tilewright, write, tmp_path, case):
    scales, offsets, wrong = NEIGHBOURS[case]
    x = RANDOM.uniform(0.5, 1, (24, 40)).astype("f4")
    flags = inputs(
        tmp_path, [x, wrong, np.float32(NOTHING + scales), np.float32(NOTHING + offsets)]
    )
    flags.append(f"--compare-with={write('right.mlir', scaled('1.0'))}")
    line = tilewright.error("run", "-", *flags, input=scaled("1.01"))
    assert f"at {np.argwhere(wrong)[0].tolist()} got" in line
    assert "1 of 960 elements differs" in line
    tilewright("run", "-", *flags, input=scaled("1.00001"))


def test_a_wrong_zero_is_found_beside_nothing_but_masks(tilewright, write, tmp_path):
    flags = inputs(tmp_path, [np.float32(at(3, 8)), at(3, 8), np.float32(NOTHING + 1)])
    np.save(tmp_path / "masks.npy", np.float32(NOTHING + (np.arange(40) > 20) * -1e9))
    flags.append(f"--input=@{tmp_path}/masks.npy")
    flags.append(f"--compare-with={write('right.mlir', scaled('0.0'))}")
    assert "at [3, 8] got" in tilewright.error("run", "-", *flags, input=scaled("5.0"))


def test_rounding_may_reach_infinity(tilewright, write, tmp_path):
    x = np.full((24, 40), 65504, "f2")
    flags = inputs(tmp_path, [x, at(1, 1), np.ones_like(x), np.zeros_like(x)])
    flags.append(f"--compare-with={write('right.mlir', scaled('1.0', 'f16'))}")
    tilewright("run", "-", *flags, input=scaled("1.001", "f16"))
    assert "got -INF" in tilewright.error("run", "-", *flags, input=scaled("-2.0", "f16"))


def matmul(element, tail="return %m : !c"):
    return f"""!a = tensor<48x512x{element}>
    !b = tensor<512x64x{element}>
    !c = tensor<48x64x{element}>
    func.func @main(%a: !a, %b: !b) -> !c {{
      %zero = arith.constant dense<0.0> : !c
      %m = linalg.matmul ins(%a, %b : !a, !b) outs(%zero : !c) -> !c
      {tail}
    }}"""


TAILS = {
    "sums": "return %m : !c",
    "relu": "%r = arith.maximumf %m, %zero : !c  return %r : !c",
    "softmax": "%r = linalg.softmax dimension(1) ins(%m : !c) outs(%m : !c) -> !c  return %r : !c",
}


@pytest.mark.parametrize(("element", "tail"), [("f32", tail) for tail in TAILS] + [("f16", "relu")])
def test_another_order_of_summation_agrees(tilewright, write, tmp_path, element, tail):
    a, b = RANDOM.standard_normal((48, 512)), RANDOM.standard_normal((512, 64))
    # Row 0 cancels throughout, and the others differ in scale.
    a[0, 256:], b[256:] = -a[0, :256], b[:256]
    a[1:] *= 2.0 ** -(np.arange(47)[:, None] % 12)
    flags = inputs(tmp_path, [array.astype(f"float{element[1:]}") for array in (a, b)])
    source = write("m.mlir", matmul(element, TAILS[tail]))
    tilewright("compile", source, "-O0", "-o", tmp_path / "plain.twm")
    emulated = ["--target=gfx942", "--device=emulator", f"--compare-with={tmp_path}/plain.twm"]
    assert "agrees" in tilewright("run", source, *flags, *emulated).stdout


def test_tune_leaves_out_a_plan_that_is_wrong_beside_a_mask(tilewright, write, tmp_path):
    def source(factor):
        tail = f"""%k = arith.constant dense<{factor}> : !c
          %y = arith.mulf %m, %k : !c
          %mask = arith.constant -1.0e9 : f32
          %i = arith.constant 0 : index
          %r = tensor.insert %mask into %y[%i, %i] : !c
          return %r : !c"""
        return write("m.mlir", matmul("f32", tail))

    right, wrong, tuning = tmp_path / "right", tmp_path / "wrong", tmp_path / "tuning.json"
    for folder, factor in [(right, "2.0"), (wrong, "3.0")]:
        tilewright("tune", source(factor), "--candidates=2", f"--emit-candidates={folder}")
    last = sorted(right.glob("*.twm"))[-1]
    shutil.copy(wrong / last.name, last)
    quick = ["--min-time=0", "--warmup-time=0"]
    assert "is left out: result 0" in tilewright("tune", right, "-o", tuning, *quick, code=1).stderr
    assert json.loads(tuning.read_text())


def test_a_result_of_nans_is_pointed_out(tilewright, write):
    source = write("m.mlir", matmul("f32"))
    done = tilewright("run", source, "--input=48x512xf32=nan", f"--compare-with={source}")
    assert "warning: result 0 of @main is NaN throughout" in done.stderr


def test_almost_equal_takes_nan_for_nan_and_nothing_else(tilewright):
    nan, one = "0x7FC00000", "1.0"
    source = "".join(
        f"""func.func @{name}() {{
          %a = util.unfoldable_constant dense<[{a}, 2.0]> : tensor<2xf32>
          check.expect_almost_eq_const(%a, dense<[{b}, 2.00001]> : tensor<2xf32>) : tensor<2xf32>
          return
        }}"""
        for name, a, b in [
            ("both", nan, "0xFFC00001"),
            ("actual", nan, one),
            ("expected", one, nan),
        ]
    )
    printed = tilewright("test", "-", input=source, code=1).stdout
    assert [line.split()[0] for line in printed.splitlines()] == ["PASS", "FAIL", "FAIL", "1"]
