"""ONNX models in the commands and in Python, against ONNX's reference implementation."""

import json
import re

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")
pytest.importorskip("torch_mlir")

import onnx_node_tests  # noqa: E402
import tilewright as tw  # noqa: E402
from onnx.reference import ReferenceEvaluator  # noqa: E402
from torch_mlir.tools.import_onnx import __main__ as upstream_importer  # noqa: E402

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def model_of(text, opset=18, **weights):
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "own": 1]>\n{text}'
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, name) for name, x in weights.items()
    )
    return model


def run_here(model, *inputs):
    return onnx_node_tests.with_tilewright(model, inputs, "cpu")


def assert_matches(got, model, *inputs):
    names = [x.name for x in model.graph.input]
    wanted = ReferenceEvaluator(model).run(None, dict(zip(names, inputs, strict=True)))
    for a, b in zip(got if isinstance(got, tuple) else [got], wanted, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-4, strict=True)


# Attention as exporters write it: its sizes are computed, and its mask is expanded to them.
ENCODER = model_of(
    """encoder (int64[batch, tokens] ids, float[batch, tokens] mask)
        => (float[batch, tokens, 32] states) {
      x = Gather(table, ids)
      sizes = Shape(x)
      zero = Constant<value = int64[1] {0}>()
      one = Constant<value = int64[1] {1}>()
      rows = Gather(sizes, zero)
      length = Gather(sizes, one)
      tail = Constant<value = int64[2] {-1, 16}>()
      split = Concat<axis = 0>(rows, length, tail)
      projected = MatMul(x, w)
      heads = Reshape(projected, split)
      q = Transpose<perm = [0, 2, 1, 3]>(heads)
      k = Transpose<perm = [0, 2, 3, 1]>(heads)
      wide = Unsqueeze<axes = [1, 2]>(mask)
      square = Concat<axis = 0>(rows, one, length, length)
      bias = Expand(wide, square)
      scores = MatMul(q, k)
      masked = Add(scores, bias)
      weights = Softmax<axis = 3>(masked)
      mixed = MatMul(weights, q)
      back = Transpose<perm = [0, 2, 1, 3]>(mixed)
      states = Reshape(back, sizes)
    }""",
    opset=11,
    table=normal(50, 32),
    w=normal(32, 32) / 8,
)
IDS, MASK = RANDOM.integers(-50, 50, (3, 7)), normal(3, 7)


@pytest.fixture(scope="module")
def encoder_file(tmp_path_factory):
    """With its weights in another file, to which a link leads, as in Hugging Face's cache."""
    folder, copy = tmp_path_factory.mktemp("encoder"), onnx.ModelProto()
    copy.CopyFrom(ENCODER)
    onnx.save(copy, folder / "model.onnx", save_as_external_data=True, location="data")
    (folder / "data").rename(folder / "blob")
    (folder / "data").symlink_to("blob")
    return folder / "model.onnx"


@pytest.fixture(scope="module")
def encoder(encoder_file):
    return tw.compile(encoder_file)


def test_a_model_has_its_names_and_its_dynamic_sizes(encoder):
    assert encoder["main"].result_names == ("states",)
    assert_matches(encoder(mask=MASK, ids=IDS), ENCODER, IDS, MASK)
    assert_matches(encoder(IDS[:1, :1], MASK[:1, :1]), ENCODER, IDS[:1, :1], MASK[:1, :1])


def test_an_error_in_a_call_names_the_node_or_the_input(encoder):
    with pytest.raises(IndexError, match=r"""model.onnx: node "x".*'onnx.Gather' got index 50"""):
        encoder(np.full_like(IDS, 50), MASK)
    with pytest.raises(tw.Error, match="'mask' needs dimension 1"):
        encoder(IDS, MASK[:, :3])


def test_a_saved_model_runs_with_its_weights_inside_or_beside(encoder, tilewright, tmp_path):
    encoder.save(tmp_path / "whole.twm")
    assert_matches(tw.load(tmp_path / "whole.twm")(IDS, MASK), ENCODER, IDS, MASK)
    encoder.save(tmp_path / "m.twm", parameters=tmp_path / "m.safetensors")
    loaded = tw.load(tmp_path / "m.twm", parameters=tmp_path / "m.safetensors")
    assert_matches(loaded(IDS, MASK), ENCODER, IDS, MASK)
    assert set(pytest.importorskip("safetensors.numpy").load_file(tmp_path / "m.safetensors")) == {
        "table",
        "w",
    }
    kernels = json.loads(tilewright("explain", "--json", tmp_path / "m.twm").stdout)["kernels"]
    assert [x for x in kernels if "attention" in x["path"] and "onnx.Softmax" in x["ops"]]


def test_the_commands_take_a_model(encoder, encoder_file, tilewright, tilewright_runtime, tmp_path):
    np.savez(tmp_path / "in.npz", mask=MASK, ids=IDS)
    np.savez(tmp_path / "out.npz", states=encoder(IDS, MASK))
    values = "--input=@in.npz", "--expected_output=@out.npz"
    tilewright("run", encoder_file, *values, cwd=tmp_path)
    tilewright(
        "compile",
        encoder_file,
        "-o",
        "m.twm",
        "--save-parameters=w",
        "--target=gfx942",
        cwd=tmp_path,
    )
    tilewright("run", "m.twm", "--parameters=w", *values, cwd=tmp_path)
    tilewright("compile", encoder_file, "-o", "whole.twm", cwd=tmp_path)
    tilewright_runtime("run", "whole.twm", *values, cwd=tmp_path)


def test_onnx_operators_in_mlir_go_the_same_way(tmp_path):
    model = model_of(
        """main (float[N, 20] x, bool c) => (float[N, 5] y) {
          z = MatMul(x, w)
          y = If(c)<then_branch = a () => (float[N, 5] p) { p = LeakyRelu<alpha = 0.5>(z) },
                    else_branch = b () => (float[N, 5] q) { q = Neg(z) }>
        }""",
        w=normal(20, 5),
    )
    onnx.save(model, tmp_path / "m.onnx")
    upstream_importer.main(
        upstream_importer.parse_arguments([f"{tmp_path}/m.onnx", "-o", f"{tmp_path}/m.mlir"])
    )
    module, x = tw.compile(tmp_path / "m.mlir"), normal(3, 20)
    for condition in (np.array(True), np.array(False)):
        assert_matches(module(x, condition), model, x, condition)


def test_old_ops_keep_their_meaning():
    model = model_of(
        """main (float[1, 1, 2, 2] x) => (float[1, 1, 2, 4] wide, float[1, 1, 2, 2] shares) {
          wide = Upsample<mode = "linear">(x, scales)
          shares = Softmax(x)
        }""",
        opset=9,
        scales=np.array([1, 1, 1, 2], np.float32),
    )
    x = np.array([[[[0, 2], [4, 8]]]], np.float32)
    wide, shares = run_here(model, x)
    assert wide.tolist() == [[[[0, 1, 2, 2], [4, 6, 8, 8]]]]
    np.testing.assert_allclose(shares, np.exp(x) / np.exp(x).sum(), rtol=1e-5)


def test_a_quantised_model():
    model = model_of(
        """main (float[N, 3, 8, 8] x) => (float[N, 4, 8, 8] y) {
          q = QuantizeLinear(x, scale, zero)
          d = DequantizeLinear(q, scale, zero)
          filter = DequantizeLinear<axis = 0>(bytes, scales)
          y = Conv<auto_pad = "SAME_LOWER">(d, filter)
        }""",
        opset=19,
        scale=np.array(0.02, np.float32),
        zero=np.array(120, np.uint8),
        bytes=RANDOM.integers(-128, 128, (4, 3, 2, 3), np.int8),
        scales=abs(normal(4)) / 100,
    )
    x = normal(2, 3, 8, 8) * 2
    assert_matches(run_here(model, x), model, x)


def test_a_loop_ends_by_its_condition_and_calls_a_function():
    model = model_of(
        """main (float[2] x, int64 most) => (float[2] last, float[T, 2] all) {
          yes = Constant<value = bool {1}>()
          last, all = Loop(most, yes, x)<body = b (int64 i, bool c, float[2] v)
              => (bool more, float[2] next, float[2] kept) {
            next = own.Grow<by = 3.0>(v)
            kept = Identity(v)
            top = ReduceMax<keepdims = 0>(next)
            limit = Constant<value = float {100}>()
            more = Less(top, limit)
          }>
        }
        <domain: "own", opset_import: ["": 18]>
        Grow <by> (v) => (w) { f = Constant<value_float: float = @by>() w = Mul(v, f) }"""
    )
    for most, steps in [(9, 4), (2, 2), (0, 0)]:
        last, every = run_here(model, np.array([1, 2], np.float32), np.array(most))
        assert last.tolist() == [3**steps, 2 * 3**steps]
        assert every.tolist() == [[3**i, 2 * 3**i] for i in range(steps)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            "main (float[2] x) => (float[2] y) { y = own.Magic(x) }",
            """node "y": error: 'own.Magic' is not supported""",
        ),
        (
            "main (float[2] x, float[3] z) => (float[2] y) { y = Add(x, z) }",
            """node "y": error: 'onnx.Add' is not valid""",
        ),
        (
            "main (float[2] x) => (float[2] y) { y = Add(x, z) }",
            'reads "z", which no earlier node makes',
        ),
        ("main (float[2] x) => (float[2] y) { y = RandomNormalLike(x) }", "draws random numbers"),
        (
            "main (string[2] x) => (string[2] y) { y = Identity(x) }",
            'the input "x" has STRING elements',
        ),
    ],
)
def test_a_refusal_names_the_node(tilewright, write, text, cause):
    path = write("m.onnx", model_of(text).SerializeToString())
    line = tilewright.error("compile", path, "-o", "/dev/null")
    assert line.startswith(f"{path}: ")
    assert cause in line


def test_a_damaged_model_is_refused(encoder_file, write):
    with pytest.raises(tw.CompileError, match="cut short"):
        tw.compile(ENCODER.SerializeToString()[:-999])
    with pytest.raises(tw.CompileError, match=r"cannot read the weights in .*data"):
        tw.compile(write("alone.onnx", encoder_file.read_bytes()))
    with pytest.raises(tw.CompileError, match="outside the model's folder"):
        tw.compile(write("up.onnx", encoder_file.read_bytes().replace(b"data", b"../a")))


# One of ONNX's own tests for each kind of rewrite. onnx_node_tests.py runs them all.
NODE_TESTS = """
attention_3d_gqa_causal averagepool_2d_dilations cumsum_1d_reverse_exclusive
dequantizelinear_blocked maxpool_with_argmax_2d_precomputed_strides qlinearconv
reduce_l2_do_not_keepdims_random resize_downsample_scales_cubic_antialias
div_int32_trunc
resize_tf_crop_and_resize scan9_sum slice_neg_steps gridsample_bilinear sce_mean_weight_ii
"""


@pytest.mark.parametrize("name", NODE_TESTS.split())
def test_onnxs_own_tests(name):
    (case,) = (x for x in onnx_node_tests.cases() if re.fullmatch(f"test_{name}", x.name))
    assert onnx_node_tests.outcome_of(case) == ("passed", "")
