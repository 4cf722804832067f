"""A sum of floats keeps its digits, however long it is and whichever emitter takes it.

Equal terms are the hard case: their roundings all fall the same way.
"""

import numpy as np
import pytest
from gpus import require_gpu_for

TENTH = float(np.float32(0.1))
EPSILON = 2.0**-24


def spelled(shape, is_dynamic=False):
    return "".join("?x" if is_dynamic else f"{size}x" for size in shape)


def summing(shape, axes, is_dynamic, element="f32"):
    kept = [size for axis, size in enumerate(shape) if axis not in axes]
    source, result = (f"tensor<{spelled(s, is_dynamic)}{element}>" for s in (shape, kept))
    text = f"""func.func @main(%x: {source}, %start: {result}) -> {result} {{
      %r = linalg.reduce {{ arith.addf }} ins(%x : {source}) outs(%start : {result})
          dimensions = {axes}
      return %r : {result}
    }}"""
    return text, f"{spelled(kept)}{element}=0"


@pytest.mark.parametrize("flags", ["cpu -O0", "cpu -O3", "gfx942 -O2", "gfx942 -O3", "sm_90 -O3"])
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [((500_003,), [0]), ((40_001, 9), [0]), ((9, 100_001), [1]), ((3001, 9, 37), [0, 2])],
    ids=str,
)
def test_reductions(run, flags, is_dynamic, shape, axes):
    target, level = flags.split()
    require_gpu_for(target)
    text, start = summing(shape, axes, is_dynamic)
    (got,) = run(text, [f"{spelled(shape)}f32=0.1", start], f"--target={target}", level)
    count = np.prod([shape[axis] for axis in axes])
    np.testing.assert_allclose(got, TENTH * count, rtol=16 * EPSILON)


def test_more_ones_than_an_f32_counts(run):
    text = """func.func @main(%n: index, %start: tensor<4xf32>) -> tensor<4xf32> {
      %one = arith.constant 1.0 : f32
      %ones = tensor.splat %one[%n] : tensor<?x4xf32>
      %r = linalg.reduce { arith.addf } ins(%ones : tensor<?x4xf32>) outs(%start : tensor<4xf32>)
          dimensions = [0]
      return %r : tensor<4xf32>
    }"""
    np.testing.assert_array_equal(run(text, ["40000000", "4xf32=0"], "-O1")[0], [4e7] * 4)


def accumulating(source, result, place, body):
    """A generic over (i, j, n) whose body makes %next of the term %x and the running %sum."""
    element = result.rpartition("x")[2]
    return f"""func.func @main(%a: tensor<{source}>, %b: tensor<{result}>) -> tensor<{result}> {{
      %r = linalg.generic {{
          indexing_maps = [affine_map<(i, j, n) -> (i, j, n)>, affine_map<(i, j, n) -> ({place})>],
          iterator_types = ["parallel", "reduction", "reduction"]}}
          ins(%a : tensor<{source}>) outs(%b : tensor<{result}>) {{
      ^bb0(%x: {element}, %sum: {element}):
        {body.replace("TYPE", element)}
        linalg.yield %next : {element}
      }} -> tensor<{result}>
      return %r : tensor<{result}>
    }}"""


PLAIN = "%next = arith.addf %sum, %x : TYPE"
MASKED = """%j = linalg.index 1 : index
        %c0 = arith.constant 0 : index
        %skips = arith.cmpi eq, %j, %c0 : index
        %more = arith.addf %sum, %x : TYPE
        %next = arith.select %skips, %sum, %more : TYPE"""


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
@pytest.mark.parametrize(("element", "bound"), [("f16", 2.0**-10), ("f32", 16 * EPSILON)])
@pytest.mark.parametrize(
    ("shape", "place", "body", "counts"),
    [
        ((2, 3, 9000), "i", MASKED, [18000] * 2),
        ((2, 2, 9000), "2 * i", PLAIN, [18000, 0, 18000]),
        ((2, 2, 9000), "i + j", PLAIN, [9000, 18000, 9000]),
        ((2, 1, 9000), "i + n floordiv 4500", PLAIN, [4500, 9000, 4500]),
    ],
    ids=["masked", "strided", "overlapping", "segments"],
)
def test_sums_in_other_forms(run, target, element, bound, shape, place, body, counts):
    source, result = spelled(shape) + element, f"{len(counts)}x{element}"
    text = accumulating(source, result, place, body)
    (got,) = run(text, [f"{source}=0.1", f"{result}=0"], f"--target={target}")
    np.testing.assert_allclose(got, float(got.dtype.type(0.1)) * np.array(counts), rtol=bound)


def test_f64(run):
    text, start = summing((200_000, 8), [0], False, "f64")
    np.testing.assert_allclose(run(text, ["200000x8xf64=0.1", start])[0], 20000, rtol=2.0**-49)


@pytest.mark.parametrize("target", ["cpu", "gfx942"])
def test_infinities_and_nan_come_through(run, target):
    x = np.ones((1000, 5), np.float32)
    x[3, :3] = np.inf, -np.inf, np.nan
    x[[5, 900], 3] = np.inf, -np.inf
    x[[5, 500], 4] = 3e38
    text, start = summing(x.shape, [0], True)
    (got,) = run(text, [x, start], f"--target={target}", "-O2")
    np.testing.assert_array_equal(got, [np.inf, -np.inf, np.nan, np.nan, np.inf])


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize(
    ("m", "n", "k", "transposed"),
    [(1, 40, 300_007, False), (2, 9, 500_009, True), (13, 17, 1_000_003, False)],
)
def test_cpu_matmuls(run, is_dynamic, m, n, k, transposed):
    shapes = (m, k), (n, k) if transposed else (k, n), (m, n)
    a, b, c = (f"tensor<{spelled(shape)}f32>" for shape in shapes)
    a, b = (t.replace(str(k), "?") if is_dynamic else t for t in (a, b))
    text = f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul{"_transpose_b" * transposed} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""
    inputs = [f"{spelled(s)}f32={value}" for s, value in zip(shapes, [0.1, 1, 0], strict=True)]
    # As in any BLAS, the terms of one block of K are added in a row.
    np.testing.assert_allclose(run(text, inputs)[0], TENTH * k, rtol=128 * EPSILON)


@pytest.mark.parametrize("k", [32 * 512 + 1, 33 * 512 + 1, 64 * 512, 64 * 512 + 1, 97 * 512])
def test_cpu_matmuls_lose_no_block(run, k):
    c = "tensor<23x50xf32>"
    text = f"""func.func @main(%a: tensor<23x?xf32>, %b: tensor<?x50xf32>, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : tensor<23x?xf32>, tensor<?x50xf32>) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""
    random = np.random.default_rng(k)
    a, b = (random.integers(-4, 5, shape).astype(np.float32) for shape in [(23, k), (k, 50)])
    np.testing.assert_array_equal(run(text, [a, b, "23x50xf32=0"])[0], a @ b)
