"""Bytes less a zero point take the byte microkernels."""

import numpy as np
import pytest

M, N, K = 67, 45, 1031


def quantized_matmul(dynamic):
    a, b, c = (
        f"tensor<{'?x?' if dynamic else f'{rows}x{columns}'}x{element}>"
        for rows, columns, element in [(M, K, "i8"), (K, N, "i8"), (M, N, "i32")]
    )
    return f"""
    func.func @main(%a: {a}, %b: {b}, %p: i32, %q: i32, %c: {c}) -> {c} {{
      %r = linalg.quantized_matmul ins(%a, %b, %p, %q : {a}, {b}, i32, i32) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


@pytest.mark.parametrize("dynamic", [False, True])
def test_quantized_matmul(run, explain, dynamic):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, shape, np.int8) for shape in [(M, K), (K, N)])
    c = rng.integers(-1000, 1000, (M, N), np.int32)
    # Zero points this large make the sums wrap.
    p, q = 1000003, -77777
    text = quantized_matmul(dynamic)
    (got,) = run(text, [a, b, f"i32={p}", f"i32={q}", c])
    want = (a.astype(np.int64) - p) @ (b.astype(np.int64) - q) + c
    np.testing.assert_array_equal(got, want.astype(np.int32))
    matmul = explain(text, "--triple=x86_64-linux-gnu", "--cpu=haswell")[-1]
    assert "a microkernel fits" in matmul["reason"]
