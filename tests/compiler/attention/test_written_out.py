"""Attention that a program spells as two matmuls and a softmax."""

import numpy as np
import pytest
from attention_cases import softmax_times

TARGETS = ["--target=cpu", "--target=gfx942"]
X, SPLIT, HEADS = "tensor<40x96xf16>", "tensor<40x3x32xf16>", "tensor<3x40x32xf16>"
SCORES = "tensor<3x40x40xf16>"
ALL = "affine_map<(h, i, j) -> (h, i, j)>"
LOOPS = 'iterator_types = ["parallel", "parallel", "parallel"]'


def layer(score, returns_weights=False):
    """Heads split off rows of three [40, 96] tensors. `score` makes %y of %s, %m, %i and %j."""

    def split(name, type_, order):
        return f"""
          %{name}3 = tensor.expand_shape %{name} [[0], [1, 2]] output_shape [40, 3, 32]
            : {X} into {SPLIT}
          %{name}e = tensor.empty() : {type_}
          %{name}h = linalg.transpose ins(%{name}3 : {SPLIT}) outs(%{name}e : {type_})
            permutation = {order}"""

    def matmul(name, operands, type_):
        return f"""
          %{name}e = tensor.empty() : {type_}
          %{name}z = linalg.fill ins(%zero : f16) outs(%{name}e : {type_}) -> {type_}
          %{name} = linalg.batch_matmul ins({operands}) outs(%{name}z : {type_}) -> {type_}"""

    types = X + f", {SCORES}" * returns_weights
    return f"""func.func @main(%q: {X}, %k: {X}, %v: {X}, %mask: tensor<40x40xf16>) -> ({types}) {{
      %zero = arith.constant 0.0 : f16
      %four = arith.constant 4.0 : f16
      %hidden = arith.constant 0xFC00 : f16
      {split("q", HEADS, [1, 0, 2])}
      {split("k", "tensor<3x32x40xf16>", [1, 2, 0])}
      {split("v", HEADS, [1, 0, 2])}
      {matmul("dots", f"%qh, %kh : {HEADS}, tensor<3x32x40xf16>", SCORES)}
      %scores = linalg.generic
        {{indexing_maps = [{ALL}, affine_map<(h, i, j) -> (i, j)>, {ALL}], {LOOPS}}}
        ins(%dots, %mask : {SCORES}, tensor<40x40xf16>) outs(%dotse : {SCORES}) {{
      ^bb0(%d: f16, %m: f16, %unused: f16):
        %i = linalg.index 1 : index
        %j = linalg.index 2 : index
        %s = arith.divf %d, %four : f16
        {score}
        linalg.yield %y : f16
      }} -> {SCORES}
      %p = linalg.softmax dimension(2) ins(%scores : {SCORES}) outs(%dotse : {SCORES}) -> {SCORES}
      {matmul("o", f"%p, %vh : {SCORES}, {HEADS}", HEADS)}
      %be = tensor.empty() : {SPLIT}
      %b = linalg.transpose ins(%o : {HEADS}) outs(%be : {SPLIT}) permutation = [1, 0, 2]
      %r = tensor.collapse_shape %b [[0], [1, 2]] : {SPLIT} into {X}
      return %r{", %p" * returns_weights} : {types}
    }}"""


def draw(*shapes, kind=np.float16):
    rng = np.random.default_rng(0)
    return [(rng.integers(-8, 9, shape) / 8).astype(kind) for shape in shapes]


def layer_of(q, k, v, rescore):
    q, k, v = (x.astype(float).reshape(40, 3, 32).swapaxes(0, 1) for x in (q, k, v))
    return softmax_times(rescore(q @ k.swapaxes(1, 2) / 4), v).swapaxes(0, 1).reshape(40, 96)


def paths(explain, text, *flags):
    return [kernel["path"] for kernel in explain(text, *flags)]


ADDED = "%y = arith.addf %s, %m : f16"
ROWS, COLUMNS = np.ogrid[:40, :40]
SPELLINGS = {
    "added": (ADDED, lambda s, mask: s + mask),
    "capped": ("%y = math.tanh %s : f16", lambda s, _: np.tanh(s)),
    "masked_fill": (
        "%c = arith.cmpi ugt, %j, %i : index  %y = arith.select %c, %hidden, %s : f16",
        lambda s, _: np.where(COLUMNS > ROWS, -np.inf, s),
    ),
    "only_later_keys": (
        "%c = arith.cmpi sge, %j, %i : index  %y = arith.select %c, %s, %hidden : f16",
        lambda s, _: np.where(COLUMNS >= ROWS, s, -np.inf),
    ),
    "added_triangle": (
        """%five = arith.constant 5 : index  %end = arith.addi %i, %five : index
        %c = arith.cmpi slt, %j, %end : index  %t = arith.select %c, %m, %hidden : f16
        %y = arith.addf %s, %t : f16""",
        lambda s, mask: s + np.where(COLUMNS < ROWS + 5, mask, -np.inf),
    ),
}


@pytest.mark.parametrize("flags", ["--target=cpu", "--target=gfx942 --plan=tile_m=32,tile_n=32"])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_layer_is_one_kernel(run, explain, spelling, flags):
    score, rescore = SPELLINGS[spelling]
    *operands, mask = inputs = draw(*[(40, 96)] * 3, (40, 40))
    assert paths(explain, layer(score), *flags.split()) == ["attention"]
    (got,) = run(layer(score), inputs, *flags.split())
    np.testing.assert_allclose(got, layer_of(*operands, lambda s: rescore(s, mask)), atol=2e-3)


@pytest.mark.parametrize("target", TARGETS)
def test_a_row_of_hidden_keys_is_nan_as_written(run, target):
    inputs = draw(*[(40, 96)] * 3, (40, 40))
    inputs[3][7] = -np.inf
    (got,) = run(layer(ADDED), inputs, target)
    np.testing.assert_array_equal(np.isnan(got), np.broadcast_to(ROWS == 7, got.shape))


def test_weights_that_are_needed_too_are_not_computed_twice(explain):
    assert "attention" not in paths(explain, layer(ADDED, returns_weights=True))


TOSA = """func.func @main(%q: !x, %k: tensor<2x16x30xf32>, %v: !x) -> !x {
  %z = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %n = "tosa.const"() <{values = dense<0> : tensor<1xi8>}> : () -> tensor<1xi8>
  %s = tosa.matmul %q, %k, %z, %z : (!x, tensor<2x16x30xf32>, tensor<1xf32>, tensor<1xf32>) -> !s
  %m = tosa.reduce_max %s {axis = 2 : i32} : (!s) -> !row
  %d = tosa.sub %s, %m : (!s, !row) -> !s
  %e = tosa.exp %d : (!s) -> !s
  %t = tosa.reduce_sum %e {axis = 2 : i32} : (!s) -> !row
  %r = tosa.reciprocal %t : (!row) -> !row
  %p = tosa.mul %e, %r, %n : (!s, !row, tensor<1xi8>) -> !s
  %o = tosa.matmul %p, %v, %z, %z : (!s, !x, tensor<1xf32>, tensor<1xf32>) -> !x
  return %o : !x
}"""
ALIASES = "!x = tensor<2x30x16xf32> !s = tensor<2x30x30xf32> !row = tensor<2x30x1xf32>\n"


@pytest.mark.parametrize("target", TARGETS)
def test_tosa(run, explain, target):
    q, k, v = inputs = draw((2, 30, 16), (2, 16, 30), (2, 30, 16), kind=np.float32)
    assert paths(explain, ALIASES + TOSA, target) == ["attention"]
    (got,) = run(ALIASES + TOSA, inputs, target)
    np.testing.assert_allclose(got, softmax_times(q.astype(float) @ k, v), atol=1e-5)


@pytest.mark.parametrize(
    ("written", "instead"),
    [
        ("tosa.reduce_max %s", "tosa.reduce_min %s"),
        ("tosa.sub %s, %m", "tosa.add %s, %m"),
        ("tosa.exp %d", "tosa.tanh %d"),
        ("tosa.reduce_sum %e", "tosa.reduce_max %e"),
    ],
)
def test_what_only_resembles_attention(tilewright, explain, written, instead):
    text = ALIASES + TOSA.replace(written, instead)
    assert "attention" not in paths(explain, text)
    tilewright("verify", "-", input=text)


def test_attention_that_is_added_to_another_and_feeds_a_third(run, explain):
    text = """!x = tensor<24x16xf32>
    func.func @main(%q: !x, %k: !x, %v: !x) -> !x {
      %a = tw.attention %q, %k, %v : (!x, !x, !x) -> !x
      %b = tw.attention %q, %v, %k : (!x, !x, !x) -> !x
      %s = arith.addf %a, %b : !x
      %r = tw.attention %s, %s, %s : (!x, !x, !x) -> !x
      return %r : !x
    }"""
    q, k, v = inputs = draw(*[(24, 16)] * 3, kind=np.float32)
    assert paths(explain, text) == ["attention"] * 3
    both = softmax_times(q @ k.T / 4, v) + softmax_times(q @ v.T / 4, k)
    (got,) = run(text, inputs)
    np.testing.assert_allclose(got, softmax_times(both @ both.T / 4, both), atol=1e-5)


TORCH = """!s = !torch.vtensor<[2,30,30],f32>
!x = !torch.vtensor<[2,30,16],f32>
!t = !torch.vtensor<[2,16,30],f32>
!b = !torch.vtensor<[2,30,30],i1>
!row = !torch.vtensor<[2,30,1],i1>
func.func @main(%q: !x, %k: !t, %v: !x, %mask: !s) -> !x {
  %last = torch.constant.int -1
  %one = torch.constant.int 1
  %zero = torch.constant.float 0.0
  %half = torch.constant.float 0.5
  %hidden = torch.constant.float 0xFFF0000000000000
  %none = torch.constant.none
  %true = torch.constant.bool true
  %qs = torch.aten.mul.Scalar %q, %half : !x, !torch.float -> !x
  %ks = torch.aten.mul.Scalar %k, %half : !t, !torch.float -> !t
  %d = torch.aten.bmm %qs, %ks : !x, !t -> !s
  %s = torch.aten.add.Tensor %d, %mask, %one : !s, !s, !torch.int -> !s
  SOFTMAX
  %o = torch.aten.bmm %p, %v : !s, !x -> !x
  return %o : !x
}"""
SAFE_SOFTMAXES = {
    "whole": "%p = torch.aten._safe_softmax %s, %last, %none : !s, !torch.int, !torch.none -> !s",
    "decomposed": """
  %w = torch.aten.softmax.int %s, %last, %none : !s, !torch.int, !torch.none -> !s
  %h = torch.aten.eq.Scalar %s, %hidden : !s, !torch.float -> !b
  %seen = torch.aten.logical_not %h : !b -> !b
  %any = torch.aten.any.dim %seen, %last, %true : !b, !torch.int, !torch.bool -> !row
  %void = torch.aten.logical_not %any : !row -> !row
  %p = torch.aten.where.ScalarSelf %void, %zero, %w : !row, !torch.float, !s -> !s""",
}


@pytest.mark.parametrize("spelling", SAFE_SOFTMAXES)
def test_as_pytorch_decomposes_it(run, explain, spelling):
    text = TORCH.replace("SOFTMAX", SAFE_SOFTMAXES[spelling])
    shapes = (2, 30, 16), (2, 16, 30), (2, 30, 16), (2, 30, 30)
    q, k, v, mask = inputs = draw(*shapes, kind=np.float32)
    mask[0, 3], mask[1, :, 5:9] = -np.inf, -np.inf
    assert paths(explain, text) == ["attention"]
    (got,) = run(text, inputs)
    np.testing.assert_allclose(got, softmax_times(q @ k / 4 + mask, v), atol=1e-5)
