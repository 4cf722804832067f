"""The error of a matmul or of attention does not grow with the length of its sums."""

import numpy as np
import pytest
from attention_cases import Case, Program


def matmul(element, k, side=16):
    a, b = f"tensor<{side}x{k}x{element}>", f"tensor<{k}x{side}x{element}>"
    c = f"tensor<{side}x{side}xf32>"
    return f"""func.func @main(%a: {a}, %b: {b}) -> {c} {{
      %zero = arith.constant dense<0.0> : {c}
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%zero : {c}) -> {c}
      return %r : {c}
    }}"""


@pytest.mark.parametrize("flags", ["-O2", "--plan=split=1,wgmma=1"])
@pytest.mark.parametrize(("element", "k"), [("f32", 40_000), ("f16", 140_000)])
@pytest.mark.parametrize("size", ["static", "dynamic", "odd"])
def test_small_terms_still_count_after_a_large_one(run, target, element, k, size, flags):
    """Each is too small to change an accumulator that holds the first."""
    k += size == "odd"
    a = np.full((16, k), 2.0**-6, element.replace("f", "float"))
    b = a.T.copy()
    a[:, 0], b[0] = 1024, 1024
    a[1, 9], a[2, k // 2], a[3, -1] = np.inf, -np.inf, np.nan
    (got,) = run(matmul(element, k if size == "static" else "?"), [a, b], target, flags)
    # Those in its own block are lost, as a blocked BLAS loses them; and the result is rounded.
    block = 256 if element == "f32" else 4096
    wanted = np.full((16, 16), 2.0**20 + (k - 1) * 2.0**-12)
    wanted[1], wanted[2], wanted[3] = np.inf, -np.inf, np.nan
    np.testing.assert_allclose(got, wanted, rtol=0, atol=block * 2.0**-12 + 0.125)


def test_the_error_is_that_of_a_short_sum(run, target):
    """Equal terms round the same way each time, so a single accumulator is off by 1e-3."""
    k = 2**18
    (got,) = run(matmul("f32", "?"), [f"16x{k}xf32=0.1", f"{k}x16xf32=1"], target, "-O2")
    np.testing.assert_allclose(got, k * float(np.float32(0.1)), rtol=1e-5)


@pytest.mark.parametrize("dynamic", [(), (-2,)], ids=["static", "dynamic"])
def test_attention_over_many_keys(run, explain, target, dynamic):
    """All keys but the first have weights below half a last place of the total."""
    case = Case(608 if "sm_" in target else 1216, 4400, 8, "f32", heads=(), scale=1.0)
    case.dynamic = dynamic
    text = Program([case]).text
    assert "sum_block=256" in explain(text, target)[-1]["plan"]
    q, k = np.zeros((case.queries, 8), np.float32), np.zeros((4400, 8), np.float32)
    # In the second half of the queries the maximum keeps growing instead, from block to block.
    q[: case.queries // 2, 0], q[case.queries // 2 :, 1] = 1, 1
    k[0, 0], k[:, 1] = 17, np.arange(4400) / 512
    v = np.ones_like(k)
    v[:, 1], v[1:, 2] = np.arange(4400) % 7 / 7, 0
    (got,) = run(text, [q, k, v], target)
    np.testing.assert_allclose(got, case.expected(q, k, v), rtol=0, atol=3e-5)


@pytest.mark.parametrize("dynamic", [(), (-1,)], ids=["static", "dynamic"])
def test_attention_with_a_huge_head(run, explain, target, dynamic):
    """The keys differ only in terms that are too small for an accumulator that holds the first."""
    case = Case(16, 2, 2**15, "f32", width=2, heads=(), scale=1.0, dynamic=dynamic)
    text = Program([case]).text
    assert explain(text, target)[0]["path"] == "attention"
    q, k = np.ones((16, case.depth), np.float32), np.zeros((2, case.depth), np.float32)
    k[:, 0], k[1, 1:] = 1024, 2.0**-15
    v = np.eye(2, dtype=np.float32)
    (got,) = run(text, [q, k, v], target)
    # A block's terms are 2^-6 of the gap between the scores, and a weight's slope is below 1/4.
    np.testing.assert_allclose(got, case.expected(q, k, v), rtol=0, atol=2.0**-8)


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942", "sm_80", "sm_90"])
def test_only_long_sums_pay_for_blocks(explain, chip):
    def blocks(text):
        kernels = explain(text, f"--target={chip}", "--codegen-opt=0", "--plan=split=1")
        return ["sum_block" in kernel["plan"] for kernel in kernels]

    assert blocks(matmul("f16", 32768, 1024)) == [False]
    assert blocks(matmul("f16", 32776, 1024)) == [True]
    assert blocks(matmul("f32", 512, 64)) == [False]
    assert blocks(matmul("f32", "?", 64)) == [False, True, True]
