"""Matmuls of unsigned bytes, or of bytes less a zero point, take the signed matrix instruction."""

import numpy as np
import pytest

M, N, K = 67, 45, 1031


def matmul(left, right, zero_points):
    """(a - p) * (b - q), with a `p` for each row and a `q` for each column if `zero_points`."""
    return f"""
    func.func @main(%a: tensor<{M}x{K}xi8>, %b: tensor<{N}x{K}xi8>, %p: tensor<{M}xi32>,
                    %q: tensor<{N}xi32>) -> tensor<{M}x{N}xi32> {{
      %init = arith.constant dense<3> : tensor<{M}x{N}xi32>
      %r = linalg.generic {{
          indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>,
                           affine_map<(m, n, k) -> (m)>, affine_map<(m, n, k) -> (n)>,
                           affine_map<(m, n, k) -> (m, n)>],
          iterator_types = ["parallel", "parallel", "reduction"]}}
          ins(%a, %b, %p, %q : tensor<{M}x{K}xi8>, tensor<{N}x{K}xi8>, tensor<{M}xi32>,
              tensor<{N}xi32>) outs(%init : tensor<{M}x{N}xi32>) {{
      ^bb0(%x: i8, %y: i8, %zx: i32, %zy: i32, %sum: i32):
        %u = arith.{left} %x : i8 to i32
        %v = arith.{right} %y : i8 to i32
        %du = arith.subi %u, %zx : i32
        %dv = arith.addi %zy, %v : i32
        %term = arith.muli {"%du, %dv" if zero_points else "%u, %v"} : i32
        %next = arith.addi %sum, %term : i32
        linalg.yield %next : i32
      }} -> tensor<{M}x{N}xi32>
      return %r : tensor<{M}x{N}xi32>
    }}"""


@pytest.mark.parametrize(
    ("left", "right", "zero_points", "split"),
    [
        ("extui", "extui", False, 1),
        ("extui", "extsi", False, 3),
        ("extsi", "extsi", True, 1),
        ("extsi", "extui", True, 4),
    ],
)
def test_matmuls(run, explain, target, left, right, zero_points, split):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-128, 128, (rows, K), np.int8) for rows in (M, N))
    # Zero points this large make the sums wrap.
    p, q = (rng.integers(-(2**20), 2**20, rows, np.int32) for rows in (M, N))
    x, y = (
        (values.view(np.uint8) if cast == "extui" else values).astype(np.int64)
        for values, cast in [(a, left), (b, right)]
    )
    if zero_points:
        x, y = x - p[:, None], y + q[:, None]
    text, plan = matmul(left, right, zero_points), f"--plan=split={split}"
    (got,) = run(text, [a, b, p, q], target, plan)
    np.testing.assert_array_equal(got, (x @ y.T + 3).astype(np.int32))
    paths = {kernel["path"] for kernel in explain(text, target, plan)}
    assert paths & {"matrix", "wgmma"}


def test_a_padded_convolution(tilewright, explain, target):
    text = """
    func.func @main(%x: tensor<2x15x15x32xi8>, %w: tensor<3x3x32x40xi8>, %p: i32, %q: i32)
        -> tensor<2x15x15x40xi32> {
      %fill = arith.trunci %p : i32 to i8
      %padded = tensor.pad %x low[0, 1, 1, 0] high[0, 1, 1, 0] {
      ^bb0(%n: index, %h: index, %v: index, %c: index):
        tensor.yield %fill : i8
      } : tensor<2x15x15x32xi8> to tensor<2x17x17x32xi8>
      %init = arith.constant dense<0> : tensor<2x15x15x40xi32>
      %r = linalg.conv_2d_nhwc_hwcf_q
          ins(%padded, %w, %p, %q : tensor<2x17x17x32xi8>, tensor<3x3x32x40xi8>, i32, i32)
          outs(%init : tensor<2x15x15x40xi32>) -> tensor<2x15x15x40xi32>
      return %r : tensor<2x15x15x40xi32>
    }"""
    tilewright("verify", "-", target, "--strict", input=text)
    assert {kernel["path"] for kernel in explain(text, target)} & {"matrix", "wgmma"}
