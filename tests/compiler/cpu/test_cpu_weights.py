"""Weights that are arguments, in PyTorch's layouts, are read where they lie."""

import numpy as np
import pytest

AVX2 = ["--triple=x86_64-linux-gnu", "--cpu=x86-64-v3", "--ukernels=portable"]
NUMPY = {"f32": np.float32, "f16": np.float16}


def tensor(shape, element):
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


@pytest.mark.parametrize("element", ["f32", "f16", "bf16"])
@pytest.mark.parametrize("flags", [[], AVX2, ["--plan=mc=40,kc=128", "--threads=3"]], ids=str)
def test_linear_layers_of_any_batch(matmuls, run, element, flags):
    matmuls.add(element, 16, 601, 515, "mk,nk").add(element, 31, 1031, 1100, "mk,nk")
    matmuls.add(element, 7, 530, 515, "mk,nk").add(element, 11, 601, 515, "mk,nk")
    matmuls.add(element, 127, 1200, 1027, "mk,nk").check(run, *flags)


def test_the_activations_are_packed_and_not_the_weight(matmuls, explain):
    packing, matmul = explain(matmuls.add("f32", 32, 2048, 1024, "mk,nk").text, *AVX2)
    assert "role=pack_rhs" in packing["plan"]
    assert "pack_lhs=none" in matmul["plan"]
    assert "epilogue=block" in matmul["plan"]


def convolution(element, channels, filters, taps, stride):
    """Of a channels-last image with a filter in PyTorch's order: text, inputs and result."""
    rng, (rows, columns) = np.random.default_rng(0), taps
    x = rng.integers(-4, 5, (2, 11, 13, channels))
    w = rng.integers(-4, 5, (filters, channels, rows, columns))
    windows = np.lib.stride_tricks.sliding_window_view(x, taps, (1, 2))[:, ::stride, ::stride]
    y = np.einsum("nhwcrs,kcrs->nhwk", windows, w, optimize=True)
    tx, tw, ty = tensor(x.shape, element), tensor(w.shape, element), tensor(y.shape, "f32")
    moved = tensor((rows, columns, channels, filters), element)
    text = f"""func.func @main(%x: {tx}, %w: {tw}) -> {ty} {{
      %empty = tensor.empty() : {moved}
      %t = linalg.transpose ins(%w : {tw}) outs(%empty : {moved}) permutation = [2, 3, 1, 0]
      %zeros = arith.constant dense<0.0> : {ty}
      %y = linalg.conv_2d_nhwc_hwcf {{strides = dense<{stride}> : vector<2xi64>,
          dilations = dense<1> : vector<2xi64>}}
          ins(%x, %t : {tx}, {moved}) outs(%zeros : {ty}) -> {ty}
      return %y : {ty}
    }}"""
    return text, [t.astype(NUMPY[element]) for t in (x, w)], y.astype(np.float32)


@pytest.mark.parametrize(
    ("element", "sizes", "flags", "expected"),
    [
        ("f32", (32, 37, (3, 3), 1), [], "taps=9"),
        ("f32", (256, 70, (3, 3), 2), AVX2, "taps=9"),
        ("f32", (96, 20, (5, 2), 1), ["--ukernels=none"], "taps=10"),
        ("f32", (144, 50, (1, 7), 1), ["--plan=kc=32,nc=16,mc=24"], "taps=7"),
        ("f16", (48, 33, (3, 3), 1), AVX2, "taps=9"),
        # No block of channels divides a prime.
        ("f32", (251, 24, (3, 3), 1), [], "role=pack_filter"),
    ],
)
def test_filters(run, explain, element, sizes, flags, expected):
    text, inputs, result = convolution(element, *sizes)
    np.testing.assert_array_equal(run(text, inputs, *flags)[0], result)
    assert any(expected in kernel["plan"] for kernel in explain(text, *flags))
