"""Kernels that go over a row several times."""

import numpy as np
import pytest


def softmax(type_):
    return f"""func.func @main(%x: {type_}) -> {type_} {{
      %y = linalg.softmax dimension(1) ins(%x : {type_}) outs(%x : {type_}) -> {type_}
      return %y : {type_}
    }}"""


@pytest.mark.parametrize(("sizes", "columns"), [("40x77", 77), ("40x9001", 9001), ("?x?", 131)])
def test_a_softmax_computes_each_exponential_once(run, tmp_path, sizes, columns):
    """Short static rows keep them in scratch memory, and others in the result."""
    x = np.random.default_rng(0).standard_normal((40, columns), np.float32) * 10
    (y,) = run(softmax(f"tensor<{sizes}xf32>"), [x], f"--dump-dir={tmp_path}/dump")
    powers = np.exp(x.astype(np.float64) - x.max(1, keepdims=True))
    np.testing.assert_allclose(y, powers / powers.sum(1, keepdims=True), rtol=2e-5, atol=1e-37)
    # In the sum's loop and in its tail, and not again for the quotients.
    emitted = next(tmp_path.glob("dump/*emit-kernels.mlir")).read_text()
    assert emitted.count("math.exp") == 2
