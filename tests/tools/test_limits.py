"""Input past the limits of docs/reference/limits.md. InputTest.cpp has nesting, ranks and calls."""

import struct

import pytest

HUGE = "tensor<1000000x1000000xf32>"
SPARSE = "arith.constant sparse<[[0, 0]], [1.0]> : tensor<8192x8192xf32>"
WINDOW = """%r = linalg.generic {iterator_types = ["parallel"], indexing_maps = [
    affine_map<(i) -> (i * 4611686018427387904)>, affine_map<(i) -> (i)>]}
    ins(%a : tensor<?xf32>) outs(%five : tensor<5xf32>) {
  ^bb0(%x: f32, %y: f32): linalg.yield %x : f32 } -> tensor<5xf32>"""
DOUBLING = "".join(
    f"%{i + 1} = tensor.concat dim(0) %{i}, %{i} : (!t, !t) -> !t\n" for i in range(80)
)


def function(body, result="!t"):
    return f"""!t = tensor<?xf32>
        func.func @f(%a: !t, %five: tensor<5xf32>, %z: f32) -> {result} {{
        {body}
        return %r : {result} }}"""


# But for the limits, the last five would wrap around and pass the checks of their sizes.
REFUSED = {
    "integer type": ("#a = dense<[1, 2]> : tensor<2xi16777215>", "more than 1024 bits"),
    "result number": (function("%r = arith.negf %b#2000000000 : !t"), "this many results"),
    "sparse": (function(f"%r = {SPARSE} %s = {SPARSE}", "tensor<8192x8192xf32>"), "in all"),
    "constant sizes": (
        function(
            "%n = arith.constant 4294967296 : index %r = tensor.empty(%n, %n) : tensor<?x?xf32>",
            "tensor<?x?xf32>",
        ),
        "'tensor.empty' spans more than 2^56",
    ),
    "doubling": (
        function(f"%0 = arith.negf %a : !t\n{DOUBLING}%r = arith.negf %80 : !t"),
        "'tensor.concat' spans more than 2^56",
    ),
    "stride": (
        function(
            f"%r = tensor.extract_slice %a[0][5][{2**62}] : !t to tensor<5xf32>", "tensor<5xf32>"
        ),
        "past 2^60",
    ),
    "padding": (
        function(
            f"""%r = tensor.pad %a low[{2**63 - 1}] high[{2**63 - 1}] {{
                ^bb0(%i: index): tensor.yield %z : f32 }} : !t to !t"""
        ),
        "past 2^60",
    ),
    "window": (function(WINDOW, "tensor<5xf32>"), "past 2^60"),
}


@pytest.mark.parametrize("case", REFUSED)
def test_a_source_is_refused_at_its_place(tilewright, write, case):
    text, cause = REFUSED[case]
    path = write("f.mlir", text)
    line = tilewright.error("explain", path)
    assert line.startswith(f"{path}:")
    assert cause in line


def test_a_huge_splat_compiles_and_cannot_run(tilewright, write, tmp_path):
    source = write("f.mlir", function(f"%r = arith.constant dense<1.0> : {HUGE}", HUGE))
    tilewright("compile", source, "-o", tmp_path / "f.twm")
    assert (tmp_path / "f.twm").stat().st_size < 50000
    inputs = ["--input=1xf32", "--input=5xf32", "--input=0"]
    assert "out of memory" in tilewright.error("run", tmp_path / "f.twm", *inputs)


@pytest.mark.parametrize(
    "element, values",
    [("i1", "1 1"), ("i4", "-8 7"), ("ui16", "65535 1"), ("index", "-3 9"), ("bf16", "0.5 -2.0")],
)
def test_sparse_constants_of_each_width(tilewright, element, values):
    first, last = values.split()
    kind = f"tensor<5x{element}>"
    text = f"""func.func @f() -> {kind} {{
        %r = util.unfoldable_constant sparse<[[1], [4]], [{first}, {last}]> : {kind}
        return %r : {kind} }}"""
    tilewright("run", "-", f"--expected_output=5x{element}=0 {first} 0 0 {last}", input=text)


def test_deep_json_in_a_parameter_file(tilewright_runtime, modules, write):
    header = b'{"a":' * 1000000
    path = write("w", struct.pack("<Q", len(header)) + header)
    line = tilewright_runtime.error("run", modules / "weights.twm", f"--parameters={path}")
    assert line == f"{path}: error: its JSON nests more than 32 deep"
