"""Arithmetic on positions, sizes and counters has its 64-bit value, and maps stay in bounds."""

import numpy as np
import pytest
from gpus import require_gpu_for


@pytest.fixture(params=["cpu", "gfx942", "sm_90"])
def target(request):
    require_gpu_for(request.param)
    return f"--target={request.param}"


def wrapped(number):
    return (number + 2**63) % 2**64 - 2**63


def remainder(a, b):
    return abs(a) % b * (-1 if a < 0 else 1)


# Ops that make %r from the position %i and the size %n, and the same in Python.
FORMULAS = {
    "past 32 bits": (
        "%a = arith.muli %i, %large : i64\n%r = arith.remui %a, %prime : i64",
        lambda i, n: i * 2000000011 % 99991,
    ),
    "a product of position and size": (
        "%a = arith.muli %i, %n : i64\n%r = arith.divsi %a, %prime : i64",
        lambda i, n: i * n // 99991,
    ),
    "a remainder past 63 bits": (
        "%a = arith.muli %i, %large : i64\n%b = arith.muli %a, %i : i64\n"
        "%r = arith.remsi %b, %prime : i64",
        lambda i, n: remainder(wrapped(i * i * 2000000011), 99991),
    ),
    "a factor that would cancel": (
        "%a = arith.muli %i, %large : i64\n%b = arith.muli %a, %n : i64\n"
        "%r = arith.floordivsi %b, %large : i64",
        lambda i, n: wrapped(i * n * 2000000011) // 2000000011,
    ),
    "the sign of a square": (
        "%a = arith.muli %i, %large : i64\n%b = arith.muli %a, %i : i64\n"
        "%r = arith.maxsi %b, %prime : i64",
        lambda i, n: max(wrapped(i * i * 2000000011), 99991),
    ),
}
CONSTANTS = "%large = arith.constant 2000000011 : i64\n%prime = arith.constant 99991 : i64"
COUNT = 90001


@pytest.mark.parametrize("size", [COUNT, "?"])
@pytest.mark.parametrize("formula", FORMULAS)
def test_positions(run, target, size, formula):
    ops, value = FORMULAS[formula]
    text = f"""func.func @main(%like: tensor<{size}xi8>) -> tensor<{size}xi64> {{
      {CONSTANTS}
      %c0 = arith.constant 0 : index
      %size = tensor.dim %like, %c0 : tensor<{size}xi8>
      %n = arith.index_cast %size : index to i64
      %all = tensor.generate {"%size" if size == "?" else ""} {{
      ^bb0(%position: index):
        %i = arith.index_cast %position : index to i64
        {ops}
        tensor.yield %r : i64
      }} : tensor<{size}xi64>
      return %all : tensor<{size}xi64>
    }}"""
    (got,) = run(text, [f"{COUNT}xi8"], target)
    assert got.tolist() == [value(i, COUNT) for i in range(COUNT)]


@pytest.mark.parametrize("formula", FORMULAS)
def test_loop_counters(run, formula):
    ops, value = FORMULAS[formula]
    text = f"""func.func @main(%like: tensor<?xi8>) -> tensor<1xi64> {{
      {CONSTANTS}
      %c0 = arith.constant 0 : index
      %step = arith.constant 1000 : index
      %zero = arith.constant 0 : i64
      %size = tensor.dim %like, %c0 : tensor<?xi8>
      %n = arith.index_cast %size : index to i64
      %all = scf.for %counter = %c0 to %size step %step iter_args(%so_far = %zero) -> i64 {{
        %i = arith.index_cast %counter : index to i64
        {ops}
        %next = arith.addi %so_far, %r : i64
        scf.yield %next : i64
      }}
      %result = tensor.from_elements %all : tensor<1xi64>
      return %result : tensor<1xi64>
    }}"""
    (got,) = run(text, [f"{COUNT}xi8"])
    assert got[0] == wrapped(sum(value(i, COUNT) for i in range(0, COUNT, 1000)))


def test_a_size_that_is_divided_still_fuses(run, explain):
    text = """func.func @main(%x: tensor<?x?x8xi32>) -> tensor<?x4xi32> {
      %c0 = arith.constant 0 : index
      %c4 = arith.constant 4 : index
      %twice = arith.addi %x, %x : tensor<?x?x8xi32>
      %flat = tensor.collapse_shape %twice [[0, 1, 2]] : tensor<?x?x8xi32> into tensor<?xi32>
      %count = tensor.dim %flat, %c0 : tensor<?xi32>
      %rows = arith.divsi %count, %c4 : index
      %y = tensor.expand_shape %flat [[0, 1]] output_shape [%rows, 4]
          : tensor<?xi32> into tensor<?x4xi32>
      %r = arith.muli %y, %y : tensor<?x4xi32>
      return %r : tensor<?x4xi32>
    }"""
    x = np.arange(120, dtype=np.int32).reshape(3, 5, 8)
    np.testing.assert_array_equal(run(text, [x])[0], 4 * x.reshape(-1, 4) ** 2)
    assert len(explain(text)) == 1


def test_padding_past_32_bits(run, target):
    far, length = 2**32 + 2, 2**32 + 10
    text = f"""func.func @main(%x: tensor<8xi32>) -> tensor<8xi32> {{
      %filler = arith.constant -1 : i32
      %padded = tensor.pad %x low[{far}] high[0] {{
      ^bb0(%i: index):
        tensor.yield %filler : i32
      }} : tensor<8xi32> to tensor<{length}xi32>
      %r = tensor.extract_slice %padded[5] [8] [{2**32 // 7}]
          : tensor<{length}xi32> to tensor<8xi32>
      return %r : tensor<8xi32>
    }}"""
    places = 5 + np.arange(8) * (2**32 // 7) - far
    want = np.where(places >= 0, places, -1)
    np.testing.assert_array_equal(run(text, [np.arange(8, dtype=np.int32)], target)[0], want)


def mapped(index, source, result):
    """The result's element (i, j) is the source's at `index`."""
    return f"""func.func @main(%x: tensor<{source}xi32>, %out: tensor<{result}xi32>)
        -> tensor<{result}xi32> {{
      %r = linalg.generic {{
          indexing_maps = [affine_map<(i, j) -> ({index})>, affine_map<(i, j) -> (i, j)>],
          iterator_types = ["parallel", "parallel"]}}
          ins(%x : tensor<{source}xi32>) outs(%out : tensor<{result}xi32>) {{
      ^bb0(%a: i32, %b: i32):
        linalg.yield %a : i32
      }} -> tensor<{result}xi32>
      return %r : tensor<{result}xi32>
    }}"""


def evaluated(index, shape):
    i, j = np.indices(shape)
    return eval(index.replace("floordiv", "//").replace("mod", "%"), {"i": i, "j": j})


@pytest.mark.parametrize(
    ("index", "result", "shape"),
    [
        ("(i * 3000017 + j) mod 1009", "?x?", (3000, 4)),
        ("i floordiv 2000000 + j mod 3", "?x4096", (3, 4096)),
    ],
)
def test_maps_that_divide_past_32_bits(run, target, index, result, shape):
    x = np.arange(1009, dtype=np.int32)
    (got,) = run(mapped(index, "?", result), [x, f"{shape[0]}x{shape[1]}xi32"], target)
    np.testing.assert_array_equal(got, evaluated(index, shape))


@pytest.mark.parametrize(
    "index",
    [
        "i floordiv 2",
        "(i + j) floordiv 3 + j",
        "(9 - i) floordiv 2",
        "i mod 16",
        "(2 * i + 4 * j) mod 8",
        "i floordiv 2 + (i mod 2) * 10",
    ],
)
@pytest.mark.parametrize("result", ["?x?", "7x3"])
def test_an_operand_must_hold_all_that_its_map_reads(run, tilewright, index, result):
    text, want = mapped(index, "?", result), evaluated(index, (7, 3))
    needed = want.max() + 1
    np.testing.assert_array_equal(run(text, [np.arange(needed, dtype="i4"), "7x3xi32"])[0], want)
    error = tilewright.error("run", "-", f"--input={needed - 1}xi32", "--input=7x3xi32", input=text)
    assert f"needs size {needed}, but has {needed - 1}" in error


@pytest.mark.parametrize("index", ["(i - 3) floordiv 2", "i mod 4 - j"])
def test_a_map_may_not_read_before_its_operand(tilewright, index):
    text = mapped(index, "?", "?x?")
    error = tilewright.error("run", "-", "--input=20xi32", "--input=7x3xi32", input=text)
    assert "starts at 0, but is indexed at -2" in error
