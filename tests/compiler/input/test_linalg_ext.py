"""IREE's linalg_ext ops against NumPy, on the fast paths and on the general ones."""

import json

import numpy as np
import pytest
import tilewright as tw

ELEMENTS = {"float32": "f32", "float16": "f16", "int32": "i32", "int64": "i64", "bool": "i1"}
RANDOM = np.random.default_rng(0)


def type_of(array, dynamic=False):
    sizes = "".join("?x" if dynamic else f"{size}x" for size in array.shape)
    return f"tensor<{sizes}{ELEMENTS[array.dtype.name]}>"


def source_of(op, ins, outs, arguments="", body="", dynamic=False):
    """A float among the `ins` is an f32 scalar. `arguments` and `body` are the region's."""
    values = [*ins, *outs]
    types = ["f32" if isinstance(x, float) else type_of(x, dynamic) for x in values]

    def group(keyword, first, end):
        names = ", ".join(f"%v{i}" for i in range(first, end))
        return f"{keyword}({names} : {', '.join(types[first:end])})" if names else ""

    results = ", ".join(types[len(ins) :])
    declared = ", ".join(f"%v{i}: {x}" for i, x in enumerate(types))
    operands = f"{group('ins', 0, len(ins))} {group('outs', len(ins), len(values))}"
    return f"""func.func @main({declared}) -> ({results}) {{
      %o:{len(outs)} = iree_linalg_ext.{op} {operands}
      {f"{{ ^bb0({arguments}): {body} }}" if body else ""} -> {results}
      return {", ".join(f"%o#{i}" for i in range(len(outs)))} : {results}
    }}"""


def run(op, ins, outs, *region, target="cpu", **options):
    device = "cpu" if target == "cpu" else "emulator"
    return tw.compile(source_of(op, ins, outs, *region, **options), target=target, device=device)(
        *ins, *outs
    )


def small(*shape, low=-4, high=5):
    return RANDOM.integers(low, high, shape).astype(np.int32)


def comparison(text):
    return f"%r = {text} iree_linalg_ext.yield %r : i1"


PAIRS = "%a: i32, %b: i32, %c: i32, %d: i32"
BY_TWO_KEYS = """%less = arith.cmpi slt, %a, %b : i32  %same = arith.cmpi eq, %a, %b : i32
  %more = arith.cmpi sgt, %c, %d : i32  %tie = arith.andi %same, %more : i1 """
# The name of each comparator, its text, and the keys that it sorts by, the last one first.
COMPARATORS = {
    "less": (comparison("arith.cmpi slt, %a, %b : i32"), lambda x, y: [x]),
    "swapped": (comparison("arith.cmpi sle, %b, %a : i32"), lambda x, y: [-x]),
    "unsigned": (comparison("arith.cmpi ult, %c, %d : i32"), lambda x, y: [y.view(np.uint32)]),
    "computed": (
        "%p = math.absi %a : i32  %q = math.absi %b : i32 "
        + comparison("arith.cmpi slt, %p, %q : i32"),
        lambda x, y: [abs(x)],
    ),
    "two keys": (BY_TWO_KEYS + comparison("arith.ori %less, %tie : i1"), lambda x, y: [-y, x]),
    "general": (
        "%z = arith.constant 0 : i32  %p = arith.subi %a, %b : i32 "
        + comparison("arith.cmpi sgt, %p, %z : i32"),
        lambda x, y: [-x],
    ),
}


@pytest.mark.parametrize(("name", "dynamic"), [(x, i % 2 == 1) for i, x in enumerate(COMPARATORS)])
def test_a_sort_is_stable_under_any_comparator(name, dynamic):
    body, keys = COMPARATORS[name]
    x, y = small(15, 3), small(15, 3)
    order = np.lexsort(keys(x, y), axis=0)
    for got, given in zip(
        run("sort dimension(0)", [], [x, y], PAIRS, body, dynamic=dynamic), (x, y), strict=True
    ):
        np.testing.assert_array_equal(got, np.take_along_axis(given, order, 0))


@pytest.mark.parametrize("name", ["two keys", "computed"])
def test_a_comparator_of_keys_compares_no_pairs(tilewright_opt, write, name):
    source = source_of("sort dimension(0)", [], [small(15), small(15)], PAIRS, COMPARATORS[name][0])
    text = tilewright_opt("--tw-import", write("sort.mlir", source)).stdout
    assert "tw.sort" in text
    assert '"reduction"' not in text


GREATER = "%a: f32, %b: f32", comparison("arith.cmpf ogt, %a, %b : f32")


def test_top_k_goes_on_from_its_outs_and_passes_over_nan():
    x = np.array([[1, np.nan, 7, 3, 7]], np.float32)
    outs = [np.array([[5, -np.inf, -np.inf]], np.float32), np.array([[99, 0, 0]], np.int32)]
    values, indices = run("topk dimension(1)", [x], outs, *GREATER)
    assert (values.tolist(), indices.tolist()) == ([[7, 7, 5]], [[2, 4, 99]])
    values, indices = run("topk_v2 dimension(1) is_sorted", [x], outs, *GREATER)
    assert (values.tolist(), indices.tolist()) == ([[7, 7, 3]], [[2, 4, 3]])


@pytest.mark.parametrize(("predicate", "index"), [("ogt", 1), ("oge", 3)])
def test_arg_compare_breaks_ties_as_its_comparator_does(predicate, index):
    x = np.array([[2, 9, 4, 9, 1], [-1] * 5], np.float32)
    outs = [np.array([0, 0], np.float32), np.array([77, 77], np.int32)]
    body = comparison(f"arith.cmpf {predicate}, %a, %b : f32")
    values, indices = run("arg_compare dimension(1)", [x], outs, GREATER[0], body, dynamic=True)
    assert (values.tolist(), indices.tolist()) == ([9, 0], [index, 77])


def combining(op):
    return "%a: i32, %b: i32", f"%r = arith.{op} %a, %b : i32 iree_linalg_ext.yield %r : i32"


@pytest.mark.parametrize("inclusive", [True, False])
@pytest.mark.parametrize(
    ("op", "function"), [("addi", np.add), ("maxsi", np.maximum), ("subi", np.subtract)]
)
def test_scans(op, function, inclusive):
    x, first = small(3, 77), small(3)
    name = f"scan dimension(1) inclusive({str(inclusive).lower()})"
    result, last = run(name, [x], [x, first], *combining(op), dynamic=inclusive)
    wanted = function.accumulate(x if inclusive else np.c_[first, x[:, :-1]], axis=1)
    np.testing.assert_array_equal(result, wanted)
    np.testing.assert_array_equal(last, wanted[:, -1])


@pytest.mark.parametrize(
    ("region", "combine", "target"),
    [
        (("%a: i32, %b: i32", "iree_linalg_ext.yield %a : i32"), lambda new, old: new, "cpu"),
        (("%a: i32, %b: i32", "iree_linalg_ext.yield %a : i32"), lambda new, old: new, "gfx942"),
        (combining("addi"), np.add, "cpu"),
        (combining("subi"), np.subtract, "cpu"),
    ],
)
def test_a_scatter_applies_its_updates_in_order_but_for_the_masked(region, combine, target):
    original, updates = small(3, 2, 5), small(4, 6, 5)
    indices, mask = (
        np.stack([small(4, 6, low=0, high=2), small(4, 6, low=0, high=3)], -1),
        small(4, 6) > -2,
    )
    wanted = original.copy()
    for at in np.ndindex(4, 6):
        if mask[at]:
            place = tuple(indices[at][::-1])
            wanted[place] = combine(updates[at], wanted[place])
    op = "scatter dimension_map = [1, 0] unique_indices(false)"
    got = run(
        op, [updates, indices, mask], [original], *region, dynamic=target == "cpu", target=target
    )
    np.testing.assert_array_equal(got, wanted)


def test_a_gather_keeps_what_is_masked():
    source, old, indices = small(7, 3), small(4, 3), np.array([6, 0, 2, 2])
    mask = np.array([True, True, False, True])
    got = run("gather dimension_map = [0]", [source, indices, mask], [old], dynamic=True)
    np.testing.assert_array_equal(got, np.where(mask[:, None], source[indices], old))


def maps(*results):
    listed = ", ".join(f"affine_map<(b, g, m, d, s, e) -> ({each})>" for each in results)
    return f"{{indexing_maps = [{listed}]}}"


# Grouped queries, and values that are stored transposed.
OPERANDS = "b, g, m, d", "b, s, d", "b, e, s", "", "m, s", "b, m, g, e"
AS_IT_IS = "%x: f32", "iree_linalg_ext.yield %x : f32"


def attention_inputs():
    q, k, v = (
        RANDOM.normal(size=x).astype(np.float32) for x in [(2, 3, 5, 16), (2, 19, 16), (2, 8, 19)]
    )
    return [q, k, v, 0.25, np.tri(5, 19, 3, bool)]


def attention(q, k, v, scale, mask, change=lambda scores: scores):
    weights = np.where(mask, np.exp(change(np.einsum("bgmd,bsd->bgms", q, k) * scale)), 0)
    return np.einsum("bgms,bes->bmge", weights / weights.sum(-1, keepdims=True), v)


def test_attention_in_any_layout_is_one_kernel(tilewright, write):
    ins = attention_inputs()
    wanted = attention(*ins)
    arguments = f"attention {maps(*OPERANDS)}", ins, [np.zeros_like(wanted)], *AS_IT_IS
    np.testing.assert_allclose(run(*arguments, dynamic=True), wanted, atol=1e-5)
    report = json.loads(
        tilewright("explain", "--json", write("a.mlir", source_of(*arguments))).stdout
    )
    assert any("attention" in kernel["path"] for kernel in report["kernels"])


@pytest.mark.parametrize(("setting", "unit"), [("", np.log2(np.e)), ("use_exp2 = false", 1)])
def test_attention_whose_region_changes_the_scores(setting, unit):
    body = """%i = iree_linalg_ext.index 4 : index  %n = arith.index_cast %i : index to i32
      %f = arith.sitofp %n : i32 to f32  %t = math.tanh %x : f32  %r = arith.subf %t, %f : f32
      iree_linalg_ext.yield %r : f32"""
    ins = attention_inputs()
    wanted = attention(*ins, lambda scores: (np.tanh(scores * unit) - np.arange(19)) / unit).astype(
        np.float32
    )
    attributes = maps(*OPERANDS).replace("{", f"{{decomposition_config = {{{setting}}}, ")
    got = run(f"attention {attributes}", ins, [np.zeros_like(wanted)], "%x: f32", body)
    np.testing.assert_allclose(got, wanted, atol=1e-5)


def test_online_attention_goes_on_over_more_keys():
    q, k, v, scale, mask = ins = attention_inputs()
    rows = np.zeros((2, 5, 3), np.float32)
    state = np.zeros((2, 5, 3, 8), np.float32), rows - np.inf, rows
    op = f"online_attention {maps(*OPERANDS, 'b, m, g', 'b, m, g')}"
    # In the first part, the first queries see no key.
    for keys in (slice(6, None), slice(6)):
        part = [q, k[:, keys], v[..., keys], scale, mask[:, keys]]
        state = run(op, part, state, *AS_IT_IS, dynamic=True)
    np.testing.assert_allclose(state[0] / state[2][..., None], attention(*ins), atol=1e-5)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("sort dimension(1)", [], [small(3)], *combining("addi")), "one of the dimensions of"),
        (("sort dimension(0)", [], [small(3)], *combining("addi")), "takes i32, i32 and yields i1"),
        (
            ("sort dimension(0)", [], [small(3), small(4)], PAIRS, COMPARATORS["less"][0]),
            "sizes agree",
        ),
        (
            ("scan dimension(0)", [small(3)], [small(3), small(3)[0]], *combining("addi")),
            "inclusive",
        ),
        (("gather dimension_map = [1]", [small(3), small(2)], [small(2)]), "dimension_map"),
        (("gather dimension_map = [0]", [small(3)], [small(2)]), "too few operands"),
        (("attention", [small(3)], [small(2)]), "a query, a key"),
        (("fft", [small(3)], [small(2)]), "'iree_linalg_ext.fft' is not"),
    ],
)
def test_a_malformed_op_is_refused_at_its_line(arguments, cause):
    with pytest.raises(tw.CompileError, match=f":2:.*{cause}"):
        tw.compile(source_of(*arguments))
