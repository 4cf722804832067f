"""gfx90a's 16-bit matrix instructions flush denormals, and its kernels must not."""

import json

import numpy as np
import pytest
from attention_cases import Case, Program, nearest

SETTINGS = ["-O3", "-O2", "--backend=direct", "--plan=tile_m=128,tile_n=128,split=1"]
SETTINGS += ["--plan=mma_m=32,tile_m=64,tile_n=64"]


def bits_of(values, element):
    return (values.view(np.uint32) >> 16).astype(np.uint16) if element == "bf16" else values


def matmul(a, b, c):
    return f"""func.func @main(%a: {a}, %b: {b}, %c: {c}) -> {c} {{
      %r = linalg.matmul ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}
      return %r : {c}
    }}"""


# Each gives two operands of small integers times powers of two, so that every sum is exact.
def both_denormal(a, b):
    return a * 2.0**-24, b * 2.0**-22


def denormal_times_large(a, b):
    return a * 2.0**-24, b * 2.0**12


def one_large_row_and_column(a, b):
    a, b = a * 2.0**-20, b * 2.0**-18
    a[70] *= 2.0**30
    b[:, 3] *= 2.0**22
    return a, b


def special_values(a, b):
    a = a * 2.0**-24
    a[1, 5], a[40, 130] = np.inf, np.nan
    return a, b


def denormal_bf16(a, b):
    return a * 2.0**-133, b * 2.0**100


def denormal_sums(a, b):
    return a * 2.0**-70, b * 2.0**-75


def one_tiny_term(a, b):
    """In the last step, and in one lane of one wave."""
    a[77], b[-1] = 0, b[-1] * 2.0**90
    a[77, -1], a[:77, -1], a[78:, -1] = 2.0**-130, 0, 0
    return a, b


KINDS = {
    "f16": [both_denormal, denormal_times_large, one_large_row_and_column, special_values],
    "bf16": [denormal_bf16, denormal_sums, one_tiny_term],
}


@pytest.mark.parametrize("flag", SETTINGS)
@pytest.mark.parametrize("element", KINDS)
def test_matmul(tilewright, tmp_path, element, flag):
    source = matmul(*(f"tensor<?x?x{name}>" for name in (element, element, "f32")))
    module, result = tmp_path / "m.twm", tmp_path / "result.npy"
    tilewright("compile", "-", "--target=gfx90a", flag, "-o", module, input=source)
    rng = np.random.default_rng(0)
    for kind in KINDS[element]:
        for k, n in [(192, 136), (141, 75)]:
            a, b = kind(*(rng.integers(-7, 8, shape).astype(float) for shape in [(150, k), (k, n)]))
            for name, values in zip("ab", (a, b), strict=True):
                np.save(tmp_path / name, bits_of(nearest(values, element), element))
            inputs = [f"--input=@{tmp_path}/{name}.npy" for name in "ab"]
            inputs.append(f"--input=150x{n}xf32=0")
            tilewright("run", module, "--strict", *inputs, f"--output=@{result}")
            with np.errstate(invalid="ignore"):
                wanted = np.einsum("mk,kn->mn", a, b).astype(np.float32)
            np.testing.assert_array_equal(np.load(result), wanted, err_msg=kind.__name__)


@pytest.mark.parametrize("scale", [2.0**-20, 2.0**8])
def test_convolution(run, explain, scale):
    image, taps, out = "tensor<1x10x10x16xf16>", "tensor<3x3x16x32xf16>", "tensor<1x8x8x32xf32>"
    source = f"""func.func @main(%x: {image}, %w: {taps}) -> {out} {{
      %zero = arith.constant dense<0.0> : {out}
      %r = linalg.conv_2d_nhwc_hwcf ins(%x, %w : {image}, {taps}) outs(%zero : {out}) -> {out}
      return %r : {out}
    }}"""
    assert explain(source, "--target=gfx90a")[0]["instruction"] == "v_mfma_f32_16x16x16f16"
    rng = np.random.default_rng(0)
    x = rng.integers(-7, 8, (1, 10, 10, 16)) * 2.0**-24
    w = rng.integers(-7, 8, (3, 3, 16, 32)) * scale
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    (got,) = run(source, [np.float16(x), np.float16(w)], "--target=gfx90a")
    np.testing.assert_array_equal(got, np.einsum("nhwcij,ijcf->nhwf", windows, w))


@pytest.mark.parametrize("flag", ["-O3", "--backend=direct", "--plan=mma_m=32"])
@pytest.mark.parametrize(
    ("case", "exponents"),
    [
        # The powers of two of the queries, the keys and the values, for each head.
        (
            Case(40, 150, 32, heads=(4,), scale=2.0**14, causal=True),
            [(-18, 2, -17), (2, -18, 0), (8, -22, -17), (-22, 8, 12)],
        ),
        (Case(20, 70, 600, width=16, heads=(2,), scale=2.0**10), [(3, -18, -17), (-22, 7, 0)]),
        (
            Case(40, 150, 32, "bf16", heads=(5,), scale=0.25),
            [(0, 0, -128), (-128, 125, 0), (125, -128, 0), (0, 0, 120), (0, 0, 0)],
        ),
    ],
    ids=["f16", "f16-large-head", "bf16"],
)
def test_attention(run, case, exponents, flag):
    program = Program([case])
    scales = 2.0 ** np.array(exponents).T[..., None, None]
    drawn = (np.clip(x, -4, 4) for x, _ in program.operands)
    q, k, v = (nearest(x * scale, case.element) for x, scale in zip(drawn, scales, strict=True))
    inputs = [bits_of(x, case.element) for x in (q, k, v)]
    (got,) = run(program.text, inputs, "--target=gfx90a", flag)
    if case.element == "bf16":
        got = (got.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    # Beside the weights' rounding, half a step between the type's denormals.
    rounding, step = (2e-3, 2.0**-24) if case.element == "f16" else (1.6e-2, 2.0**-133)
    error = np.abs(got - case.expected(q, k, v))
    assert np.all(error <= rounding * scales[2] + step / 2)


def test_small_bf16_weights_keep_their_products(run):
    """The best key's value is zero, and the others' products with their weights are denormal."""
    case = Case(16, 129, 16, "bf16", heads=(), scale=1.0)
    q, k = np.zeros((16, 16), np.float32), np.zeros((129, 16), np.float32)
    v = np.full_like(k, 2.0**-50)
    q[:, 0], k[0, 0], v[0] = 1, 55, 0
    inputs = [bits_of(x, "bf16") for x in (q, k, v)]
    (got,) = run(Program([case]).text, inputs, "--target=gfx90a")
    got = (got.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_allclose(got, case.expected(q, k, v), rtol=1e-2)


@pytest.mark.parametrize("element", ["f16", "bf16"])
def test_ordinary_operands_are_multiplied_once(tilewright, tmp_path, element):
    """Weights of a model's usual size include f16 denormals."""
    source = matmul(*(f"tensor<256x256x{name}>" for name in (element, element, "f32")))
    weights = np.random.default_rng(0).normal(0, 0.02, (256, 256))
    weights[::3] = 0
    np.save(tmp_path / "w.npy", bits_of(nearest(weights, element), element))
    inputs = [f"--input=@{tmp_path}/w.npy"] * 2 + ["--input=256x256xf32=0"]
    done = tilewright("bench", "-", "--target=gfx90a", "--json", *inputs, input=source)
    kernels = json.loads(done.stdout)["counts"]["kernels"]
    assert sum(kernel["instructions"]["mfma"] for kernel in kernels) == (256 // 16) ** 3
