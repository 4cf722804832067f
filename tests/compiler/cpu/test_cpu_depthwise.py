"""Depthwise convolutions, whose windows slide over neighbouring results in one step."""

import json

import numpy as np
import pytest


def depthwise(image, weights, stride):
    """NCHW and CHW, padded to keep the size at a stride of one."""
    side, pad = weights.shape[1], weights.shape[1] // 2
    padded = np.pad(image, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    height, width = image.shape[2:]
    full = sum(
        padded[:, :, i : i + height, j : j + width] * weights[:, i, j, None, None]
        for i in range(side)
        for j in range(side)
    )
    return full[:, :, ::stride, ::stride]


def block(channels, side, stride):
    """A depthwise layer between two pointwise ones, channels first as PyTorch writes it."""
    pad, rows, columns = side // 2, (9 - 1) // stride + 1, (19 - 1) // stride + 1
    image, wide = "tensor<2x8x9x19xf32>", f"tensor<2x{channels}x9x19xf32>"
    padded = f"tensor<2x{channels}x{9 + 2 * pad}x{19 + 2 * pad}xf32>"
    slid, result = (f"tensor<2x{c}x{rows}x{columns}xf32>" for c in (channels, 8))
    up, down = f"tensor<{channels}x8x1x1xf32>", f"tensor<8x{channels}x1x1xf32>"
    taps = f"tensor<{channels}x{side}x{side}xf32>"
    return f"""func.func @main(%x: {image}, %up: {up}, %taps: {taps}, %down: {down}) -> {result} {{
      %zero = arith.constant 0.0 : f32
      %z1 = arith.constant dense<0.0> : {wide}
      %z2 = arith.constant dense<0.0> : {slid}
      %z3 = arith.constant dense<0.0> : {result}
      %a = linalg.conv_2d_nchw_fchw ins(%x, %up : {image}, {up}) outs(%z1 : {wide}) -> {wide}
      %p = tensor.pad %a low[0, 0, {pad}, {pad}] high[0, 0, {pad}, {pad}] {{
        ^bb0(%n: index, %c: index, %h: index, %w: index): tensor.yield %zero : f32
      }} : {wide} to {padded}
      %b = linalg.depthwise_conv_2d_nchw_chw {{strides = dense<{stride}> : vector<2xi64>}}
        ins(%p, %taps : {padded}, {taps}) outs(%z2 : {slid}) -> {slid}
      %y = linalg.conv_2d_nchw_fchw ins(%b, %down : {slid}, {down}) outs(%z3 : {result}) -> {result}
      return %y : {result}
    }}"""


@pytest.mark.parametrize("flag", ["--cpu=host", "--cpu=x86-64", "--target=gfx942"])
@pytest.mark.parametrize(("channels", "side", "stride"), [(32, 3, 1), (24, 5, 2), (17, 7, 1)])
def test_a_depthwise_layer_runs_with_its_channels_last(
    run, tilewright, tmp_path, flag, channels, side, stride
):
    shapes = [(2, 8, 9, 19), (channels, 8, 1, 1), (channels, side, side), (8, channels, 1, 1)]
    rng = np.random.default_rng(0)
    x, up, taps, down = (rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes)
    text = block(channels, side, stride)
    (y,) = run(text, [x, up, taps, down], flag)
    slid = depthwise(np.einsum("nchw,fc->nfhw", x, up[..., 0, 0]), taps, stride)
    np.testing.assert_array_equal(y, np.einsum("nchw,fc->nfhw", slid, down[..., 0, 0]))
    if flag.startswith("--cpu"):
        (tmp_path / "block.mlir").write_text(text)
        report = json.loads(tilewright("explain", tmp_path / "block.mlir", "--json", flag).stdout)
        assert any("reduce=sliding" in kernel["plan"] for kernel in report["kernels"])
