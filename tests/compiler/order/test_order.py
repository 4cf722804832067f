"""tw.sort, tw.topk and tw.scan against NumPy, at sizes on either side of each plan's limits."""

import numpy as np
import pytest
from gpus import require_gpu_for
from order_program import OrderProgram, element_of, keys

TARGETS = {
    "cpu": ["--target=cpu"],
    "gfx942": ["--target=gfx942", "--backend=llvm"],
    "gfx950-direct": ["--target=gfx950", "--backend=direct"],
    "sm_90": ["--target=sm_90"],
}


@pytest.fixture(params=TARGETS)
def target(request):
    require_gpu_for(request.param)
    return TARGETS[request.param]


@pytest.fixture
def program():
    return OrderProgram()


def whole_numbers(dtype, *shape):
    """Their sums are exact in any grouping."""
    return np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)


def test_sorts_of_every_type(program, run, target):
    for i, dtype in enumerate(["b1", "i1", "i2", "i4", "i8", "f2", "f4", "f8"]):
        program.sort(keys(dtype, 3, 300 if i % 2 else 77), descending=i % 3 == 0)
    program.check(run, *target)


def test_sorts_of_every_length(program, run, target):
    for i, shape in enumerate(
        [(2, 0), (0, 5), (3, 1), (70, 2), (33, 8), (5, 9), (2, 257), (4096,)]
    ):
        program.sort(keys("f4", *shape), descending=i % 2 == 0)
    program.sort(keys("f4", 5, 40, 3), axis=1)
    program.check(run, *target)


def test_sorts_of_long_rows(program, run, target):
    program.sort(keys("f4", 2, 4097), descending=True)
    program.sort(keys("i8", 10_000) % 700 - 300)
    program.sort(np.zeros(2100, "i8"))
    program.check(run, *target)


def test_sorts_of_dynamic_shape(program, run, target):
    for shape in [(2, 0), (3, 1), (3, 9), (2, 300), (2, 4096), (1, 9000)]:
        program.sort(keys("f4", *shape), dynamic=(0, 1))
    program.check(run, *target)


def test_top_k(program, run, target):
    for shape, k in [((4, 5), 0), ((9, 8), 2), ((3, 77), 1), ((3, 256), 8), ((2, 30), 30)]:
        program.sort(keys("f4", *shape), descending=True, k=k)
    program.sort(keys("i8", 200, 3), axis=0, k=5)
    program.check(run, *target)


def test_top_k_of_long_rows(program, run, target):
    program.sort(keys("f2", 2, 9001), descending=True, k=50)
    program.sort(keys("i4", 8192), k=1)
    # The best are all in the last groups, or tie with the padding.
    program.sort(np.arange(9001, dtype="f2")[None].repeat(2, 0), descending=True, k=50)
    program.sort(np.full((2, 9001), np.nan, "f2"), k=50)
    program.check(run, *target)


def test_top_k_of_dynamic_shape(program, run, target):
    for shape in [(2, 5), (3, 70), (1, 5000)]:
        program.sort(keys("f4", *shape), descending=True, k=5, dynamic=(0, 1))
    program.sort(keys("f4", 3, 70), k=11, dynamic_k=True)
    program.check(run, *target)


def test_scans_of_every_length(program, run, target):
    for shape in [(2, 0), (3, 1), (70, 3), (5, 77), (3, 256), (2, 1500)]:
        program.recurrence(*shape)
    for dtype in ["i1", "i8", "f2", "f8"]:
        program.running_sum(whole_numbers(dtype, 3, 300))
    flags = whole_numbers("i1", 3, 300) > 2
    parity = np.logical_xor.accumulate(flags, 1)
    program.scan([flags], [0], "%r0 = arith.xori %x0, %y0 : i1", [parity])
    program.check(run, *target)


def test_scans_across_rows(program, run, target):
    program.recurrence(2, 13, 1100, axis=1)
    program.recurrence(1100, 257, axis=0)
    program.running_sum(whole_numbers("f4", 700, 37), axis=0)
    program.check(run, *target)


def test_scans_of_long_rows(program, run, target):
    program.recurrence(270_001)
    program.running_sum(whole_numbers("f4", 2, 270_001))
    program.check(run, *target)


def test_scans_of_dynamic_shape(program, run, target):
    for length in [0, 1, 77, 70_000]:
        program.recurrence(2, length, dynamic=(1,))
    for shape in [(0, 3), (5, 0), (600, 19)]:
        program.running_sum(whole_numbers("f4", *shape), axis=0, dynamic=(0, 1))
    program.check(run, *target)


def test_the_plain_plans(program, run, target):
    program.sort(keys("f4", 3, 77), descending=True)
    program.sort(keys("i8", 70, 2), axis=0, k=9)
    for length in [0, 1, 300]:
        program.sort(keys("f2", 2, length), dynamic=(0, 1))
        program.recurrence(2, length, dynamic=(0, 1))
    program.running_sum(whole_numbers("f4", 3, 700))
    program.check(run, "-O0", *target)


@pytest.mark.parametrize("level", ["-O0", "-O3"])
def test_a_long_sum_keeps_its_digits(program, run, target, level):
    """One running total of f32 would be off by a thousandth."""
    program.running_sum(np.full(1 << 17, 0.1, "f4"))
    np.testing.assert_allclose(program.run(run, level, *target)[0], program.results[0][2], 2e-5)


def test_too_large_a_k_is_an_error(tilewright):
    source = """func.func @main(%x: tensor<?xf32>, %k: index) -> tensor<?xf32> {
      %top:2 = tw.topk %k of %x along 0 : tensor<?xf32> -> tensor<?xf32>, tensor<?xi64>
      return %top#0 : tensor<?xf32>
    }"""
    error = tilewright.error("run", "-", "--input=3xf32=1", "--input=4", input=source)
    assert ":2:" in error
    assert "'tw.topk' cannot take 4 of 3 elements" in error


@pytest.mark.parametrize("chip", ["gfx942", "sm_80", "sm_90"])
def test_long_rows_take_few_launches(explain, chip):
    def kernels(add):
        program = OrderProgram()
        add(program, np.zeros((8, 128_256), "f2"))
        return [kernel["path"] for kernel in explain(program.text(), f"--target={chip}")]

    assert kernels(lambda p, x: p.sort(x, k=50)) == ["rows", "sort", "sort", "sort"]
    assert kernels(lambda p, x: p.sort(x)) == ["sort", "plain", "plain", "plain", "vector"]
    assert kernels(lambda p, x: p.running_sum(x)) == ["rows", "scan", "scan"]


def test_elements_smaller_than_a_byte(run, target):
    source = """func.func @main(%x: tensor<301xi8>) -> (tensor<301xi64>, tensor<301xi8>) {
      %small = arith.trunci %x : tensor<301xi8> to tensor<301xi4>
      %sorted:2 = tw.sort %small along 0 : tensor<301xi4> -> tensor<301xi4>, tensor<301xi64>
      %zero = arith.constant 0 : i4
      %sums = tw.scan(%small : tensor<301xi4>) along 0 identity(%zero : i4) -> tensor<301xi4> {
      ^bb0(%a: i4, %b: i4):
        %sum = arith.addi %a, %b : i4
        tw.yield %sum : i4
      }
      %wide = arith.extsi %sums : tensor<301xi4> to tensor<301xi8>
      return %sorted#1, %wide : tensor<301xi64>, tensor<301xi8>
    }"""
    x = keys("i1", 301) >> 4
    order, sums = run(source, [x], *target, results=2)
    np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))
    np.testing.assert_array_equal(sums, (np.cumsum(x) + 8) % 16 - 8)


def test_the_reference_knows_the_ops(program, tilewright):
    program.sort(keys("f2", 3, 300), descending=True)
    program.sort(keys("b1", 9, 2), axis=0, k=4, dynamic=(1,))
    program.sort(keys("i8", 50))
    program.recurrence(3, 20, 2, axis=1, dynamic=(1,))
    program.running_sum(keys("f4", 2, 1000))
    shapes = [
        f"--input={'x'.join(map(str, x.shape))}x{element_of(x.dtype)}" for _, x in program.arguments
    ]
    tilewright("verify", "-", *shapes, input=program.text())
