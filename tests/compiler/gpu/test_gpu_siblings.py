"""Gated activations, and other matmuls that share their left operand, in one kernel."""

import hashlib

import numpy as np
import pytest

TYPES = {"f16": np.float16, "f32": np.float32}


def tensor(*sizes, element):
    return f"tensor<{'x'.join(map(str, sizes))}x{element}>"


class Gated:
    """relu(gate) * up, where each is x @ w + bias. `parts` says where the weights lie."""

    def __init__(self, m, n, k, parts="two", order="nk", element="f16", dynamic=False):
        self.sizes, self.parts, self.order, self.element = (m, n, k), parts, order, element
        self.rows = "?" if dynamic else m
        self.columns = n if parts == "two" else 2 * n
        shape = (self.columns, k) if order == "nk" else (k, self.columns)
        rng = np.random.default_rng(0)
        # Sums of these are exact in any order, and in f16.
        shapes = [(m, k), *[shape, (self.columns,)] * (2 if parts == "two" else 1)]
        self.inputs = [rng.integers(-1, 2, s).astype(TYPES[element]) for s in shapes]

    @property
    def expected(self):
        x, *rest = (array.astype(np.float64) for array in self.inputs)
        sums = [
            x @ (w.T if self.order == "nk" else w) + bias
            for w, bias in zip(rest[::2], rest[1::2], strict=True)
        ]
        if self.parts == "halves":
            sums = np.split(sums[0], 2, 1)
        elif self.parts == "alternate":
            sums = [sums[0][:, 0::2], sums[0][:, 1::2]]
        return (np.maximum(sums[0], 0) * sums[1]).astype(TYPES[self.element])

    def layer(self, i):
        e, rows = self.element, self.rows
        wide, narrow = (tensor(rows, self.columns, element=t) for t in ("f32", e))
        size = "%m" * (rows == "?")
        narrowing = (
            "arith.truncf %s : f32 to f16" if e == "f16" else "arith.bitcast %s : f32 to f32"
        )
        return f"""
          %empty{i} = tensor.empty({size}) : {wide}
          %zeros{i} = linalg.fill ins(%zero : f32) outs(%empty{i} : {wide}) -> {wide}
          %sums{i} = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (m, k)>,
              affine_map<(m, n, k) -> ({", ".join(self.order)})>, affine_map<(m, n, k) -> (m, n)>]
              ins(%a0, %a{1 + 2 * i} : {self.types[0]}, {self.types[1]})
              outs(%zeros{i} : {wide}) -> {wide}
          %out{i} = tensor.empty({size}) : {narrow}
          %y{i} = linalg.generic {{iterator_types = ["parallel", "parallel"],
              indexing_maps = [#all, affine_map<(m, n) -> (n)>, #all]}}
              ins(%sums{i}, %a{2 + 2 * i} : {wide}, {self.types[2]}) outs(%out{i} : {narrow}) {{
          ^bb0(%s: f32, %bias: {e}, %unused: {e}):
            %t = {narrowing}
            %b = arith.addf %t, %bias : {e}
            linalg.yield %b : {e}
          }} -> {narrow}"""

    @property
    def types(self):
        shapes = [(self.rows, self.sizes[2]), *(array.shape for array in self.inputs[1:])]
        return [tensor(*shape, element=self.element) for shape in shapes]

    @property
    def text(self):
        e, n = self.element, self.sizes[1]
        whole, result = (tensor(self.rows, size, element=e) for size in (self.columns, n))
        rows = "%m" if self.rows == "?" else self.rows
        if self.parts == "two":
            layers, gate, up = self.layer(0) + self.layer(1), "%y0", "%y1"
        else:
            second, step = (n, 1) if self.parts == "halves" else (1, 2)
            layers, gate, up = self.layer(0), "%gate", "%up"
            for name, start in ((gate, 0), (up, second)):
                layers += f"\n{name} = tensor.extract_slice %y0[0, {start}] [{rows}, {n}] "
                layers += f"[1, {step}] : {whole} to {result}"
        arguments = ", ".join(f"%a{i}: {type_}" for i, type_ in enumerate(self.types))
        return f"""
        #all = affine_map<(m, n) -> (m, n)>
        func.func @main({arguments}) -> {result} {{
          %c0 = arith.constant 0 : index
          %m = tensor.dim %a0, %c0 : {self.types[0]}
          %zero = arith.constant 0.0 : f32
          %least = arith.constant 0.0 : {e}
          {layers}
          %out = tensor.empty({"%m" * (self.rows == "?")}) : {result}
          %r = linalg.generic {{iterator_types = ["parallel", "parallel"],
              indexing_maps = [#all, #all, #all]}}
              ins({gate}, {up} : {result}, {result}) outs(%out : {result}) {{
          ^bb0(%g: {e}, %u: {e}, %unused: {e}):
            %open = arith.maximumf %g, %least : {e}
            %p = arith.mulf %u, %open : {e}
            linalg.yield %p : {e}
          }} -> {result}
          return %r : {result}
        }}"""

    def check(self, run, *flags):
        np.testing.assert_array_equal(run(self.text, self.inputs, *flags)[0], self.expected)


CASES = {
    "two weights": Gated(150, 200, 136),
    "two weights along N, dynamic rows": Gated(150, 200, 136, order="kn", dynamic=True),
    "halves, dynamic rows": Gated(150, 200, 136, "halves", dynamic=True),
    "halves along N": Gated(150, 200, 136, "halves", "kn"),
    "alternate columns": Gated(150, 200, 136, "alternate"),
    "odd sizes": Gated(37, 45, 51, "halves"),
    "f32": Gated(70, 72, 40, element="f32"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_gated_activation_is_one_kernel(run, explain, target, case):
    CASES[case].check(run, target, "--plan=split=1")
    # A kernel with dynamic sizes has several versions.
    names = [kernel["name"] for kernel in explain(CASES[case].text, target, "--plan=split=1")]
    assert all(name.startswith(("k0_matrix", "k0_wgmma", "k0_fma")) for name in names)


@pytest.mark.parametrize(
    "plan",
    [
        "split=2",
        "siblings=0",
        "tile_m=128,tile_n=256,split=1",
        "tile_m=256,tile_n=128,split=1",
        "tile_n=192,cluster=2,split=1",
    ],
)
@pytest.mark.parametrize("order", ["nk", "kn"])
def test_other_plans(run, target, plan, order):
    Gated(260, 136, 512, "halves", order).check(run, target, f"--plan={plan}")


@pytest.mark.parametrize("case", CASES)
def test_the_cpu_takes_one_matmul_after_the_other(run, explain, case):
    CASES[case].check(run, "--target=cpu")
    kernels = [k for k in explain(CASES[case].text, "--target=cpu") if "role" not in k["plan"]]
    assert {kernel["path"] for kernel in kernels} <= {"mmt4d", "dots"}


def test_without_tiles(run):
    CASES["odd sizes"].check(run, "--target=gfx942", "-O1")


def test_columns_that_alternate_in_memory_are_not_gathered(run, explain):
    case = Gated(64, 64, 64, "alternate", "kn")
    case.check(run, "--target=gfx942")
    assert [kernel["path"] for kernel in explain(case.text, "--target=gfx942")] == [
        "matrix",
        "vector",
    ]


@pytest.mark.parametrize("parts", ["two", "halves"])
@pytest.mark.parametrize("order", ["nk", "kn"])
def test_hopper_reads_both_weights_by_tma(explain, tmp_path, parts, order):
    text = Gated(2048, 4096, 512, parts, order).text
    (kernel,) = explain(text, "--target=sm_90", "--plan=tile_n=256", f"--dump-dir={tmp_path}")
    assert kernel["reason"] == "TMA can move its operands"
    code = (tmp_path / "k0_wgmma.ptx").read_text()
    assert "m64n256k16" in code
    # Of the left operand, the two right ones and the result.
    assert code.count("prefetch.tensormap") == 4


@pytest.mark.parametrize(("parts", "columns"), [("two", 64), ("halves", 128)])
def test_the_key_is_that_of_the_matmul_with_the_first_weight(explain, parts, columns):
    key = hashlib.sha256(f"1 product f16 f16 1 96 {columns} 32 along along".encode()).hexdigest()
    (kernel,) = explain(
        Gated(96, 64, 32, parts).text, "--target=gfx942", f"--plan={key[:12]}:tile_m=16"
    )
    assert "tile_m=16 " in kernel["plan"]
    assert key[:12] in kernel["plan"]
