"""Operands that are more than matrices: windows of images, and quantised weights."""

import numpy as np
import pytest

NUMPY = {"f32": np.float32, "f16": np.float16, "i8": np.int8, "i32": np.int32}
VNNI = ["--triple=x86_64-linux-gnu", "--cpu=alderlake", "--ukernels=portable"]


def tensor(shape, element):
    return f"tensor<{'x'.join(map(str, shape))}x{element}>"


def convolution(layout, element, n, c, h, k, r, stride, pad, dilation):
    """The text, the inputs and the result."""
    rng, wide = np.random.default_rng(0), "i32" if element == "i8" else "f32"
    limit = 128 if element == "i8" else 8
    x, w = (rng.integers(-limit, limit, shape) for shape in ((n, c, h, h + 3), (k, c, r, r)))
    padded = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, [(r - 1) * dilation + 1] * 2, (2, 3))
    windows = windows[:, :, ::stride, ::stride, ::dilation, ::dilation]
    y, pads = np.einsum("nchwrs,kcrs->nkhw", windows, w), [0, 0, pad, pad]
    if layout == "nhwc_hwcf":
        x, padded, y = (t.transpose(0, 2, 3, 1) for t in (x, padded, y))
        w, pads = w.transpose(2, 3, 1, 0), [0, pad, pad, 0]
    tx, tp, tw = (tensor(t.shape, element) for t in (x, padded, w))
    ty, zero = tensor(y.shape, wide), "0" if element == "i8" else "0.0"
    text = f"""func.func @main(%x: {tx}, %w: {tw}) -> {ty} {{
      %zero = arith.constant {zero} : {element}
      %p = tensor.pad %x low{pads} high{pads} {{
        ^bb0(%i: index, %j: index, %k: index, %l: index): tensor.yield %zero : {element}
      }} : {tx} to {tp}
      %zeros = arith.constant dense<{zero}> : {ty}
      %y = linalg.conv_2d_{layout} {{strides = dense<{stride}> : vector<2xi64>,
          dilations = dense<{dilation}> : vector<2xi64>}}
          ins(%p, %w : {tp}, {tw}) outs(%zeros : {ty}) -> {ty}
      return %y : {ty}
    }}"""
    return text, [np.ascontiguousarray(t, NUMPY[element]) for t in (x, w)], y.astype(NUMPY[wide])


@pytest.mark.parametrize(
    ("layout", "element", "sizes", "flags", "kernels"),
    [
        ("nhwc_hwcf", "f32", (2, 24, 9, 37, 3, 1, 1, 1), [], 1),
        ("nhwc_hwcf", "f32", (1, 100, 9, 20, 3, 2, 2, 2), ["--plan=kc=32"], 1),
        ("nhwc_hwcf", "f32", (1, 20, 9, 20, 3, 1, 0, 1), ["--plan=kc=100", "--ukernels=none"], 1),
        ("nhwc_hwcf", "f32", (1, 3, 20, 16, 7, 2, 3, 1), [], 2),
        ("nhwc_hwcf", "i8", (1, 12, 9, 20, 3, 1, 1, 1), VNNI, 3),
        ("nchw_fchw", "f32", (2, 10, 19, 21, 3, 2, 3, 3), [], 2),
        ("nchw_fchw", "f16", (2, 20, 12, 40, 3, 1, 1, 1), ["--plan=kc=64,mc=30,nc=16"], 2),
    ],
)
def test_windows_are_read_in_place(run, explain, layout, element, sizes, flags, kernels):
    text, inputs, expected = convolution(layout, element, *sizes)
    np.testing.assert_array_equal(run(text, inputs, *flags)[0], expected)
    plans = [kernel["plan"] for kernel in explain(text, *flags) if "pack_rhs" not in kernel["name"]]
    assert len(plans) == kernels
    assert "pack_lhs=none" in plans[-1]


def quantised(m, n, groups, width, stored, real, order, folder):
    """x[m, g, k] times (q - zero) * scale, with q laid out as `order`."""
    rng, size = np.random.default_rng(0), {"n": n, "g": groups, "k": width}
    q = rng.integers(*{"i4": (0, 16), "i8": (-128, 128)}[stored], [size[d] for d in order])
    short = order.replace("k", "")
    scale, zero = (rng.integers(1, 5, [size[d] for d in short]) / 4 for _ in range(2))
    x = rng.integers(-4, 5, (m, groups, width))
    axis = order.index("k")
    w = (q - np.expand_dims(zero, axis)) * np.expand_dims(scale, axis)
    tq, ts, tx = tensor(q.shape, stored), tensor(scale.shape, real), tensor(x.shape, real)
    tw, ty = tensor(q.shape, real), tensor((m, n), "f32")

    def maps(loops, *operands):
        return ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(o)})>" for o in operands)

    text = f"""func.func @main(%x: {tx}, %q: {tq}, %s: {ts}, %z: {ts}) -> {ty} {{
      %e = tensor.empty() : {tw}
      %w = linalg.generic {{indexing_maps = [{maps(order, order, short, short, order)}],
          iterator_types = ["parallel", "parallel", "parallel"]}}
          ins(%q, %s, %z : {tq}, {ts}, {ts}) outs(%e : {tw}) {{
        ^bb0(%a: {stored}, %b: {real}, %c: {real}, %o: {real}):
          %f = arith.{"uitofp" if stored == "i4" else "sitofp"} %a : {stored} to {real}
          %d = arith.subf %f, %c : {real}
          %v = arith.mulf %d, %b : {real}
          linalg.yield %v : {real}
      }} -> {tw}
      %zeros = arith.constant dense<0.0> : {ty}
      %y = linalg.contract indexing_maps = [{maps("mngk", "mgk", order, "mn")}]
          ins(%x, %w : {tx}, {tw}) outs(%zeros : {ty}) -> {ty}
      return %y : {ty}
    }}"""
    given = q.astype(np.int8)
    if stored == "i4":
        flat = np.append(q.ravel(), [0] * (q.size % 2)).astype(np.uint8)
        (flat[0::2] | flat[1::2] << 4).tofile(folder / "q.bin")
        given = f"{'x'.join(map(str, q.shape))}xi4=@{folder}/q.bin"
    x, scale, zero = (t.astype(NUMPY[real]) for t in (x, scale, zero))
    return text, [x, given, scale, zero], np.einsum(f"mgk,{order}->mn", x, w).astype(np.float32)


@pytest.mark.parametrize(
    ("shape", "stored", "real", "order", "how"),
    [
        ((1, 101, 3, 128), "i4", "f32", "ngk", "per_unit=8"),
        ((1, 50, 5, 32), "i4", "f16", "ngk", "per_unit=2"),
        ((7, 50, 2, 64), "i4", "f32", "ngk", "per_unit=8"),
        ((2, 33, 3, 35), "i4", "f32", "ngk", "per_word=1"),
        ((1, 70, 4, 32), "i8", "f32", "ngk", "per_word=1"),
        ((1, 72, 3, 32), "i4", "f32", "gkn", "pack_rhs=registers"),
        ((3, 45, 3, 32), "i8", "f16", "gkn", "pack_rhs=registers"),
        ((40, 50, 3, 64), "i4", "f32", "ngk", "pack_rhs=task"),
    ],
)
def test_quantised_weights_are_never_stored(
    run, explain, tmp_path, shape, stored, real, order, how
):
    text, inputs, expected = quantised(*shape, stored, real, order, tmp_path)
    np.testing.assert_array_equal(run(text, inputs)[0], expected)
    *helpers, matmul = explain(text)
    assert how in matmul["plan"]
    assert all("role=pack_lhs" in kernel["plan"] for kernel in helpers)


@pytest.mark.parametrize("element", ["f32", "f64", "bf16", "i8"])
def test_few_rows_or_columns_take_dot_products(matmuls, run, explain, element):
    matmuls.add(element, 1, 99, 131, "mk,nk").add(element, 3, 2000, 256, "mk,nk")
    matmuls.add(element, 50, 2, 77, "mk,kn")
    assert [kernel["path"] for kernel in explain(matmuls.text)].count("dots") == 3
    matmuls.check(run)
