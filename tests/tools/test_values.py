"""--input, --output, --expected_output and --parameters."""

import io

import numpy as np
import pytest
from parameter_files import irpa, safetensors

DTYPES = {
    "i1": "?",
    "i8": "i1",
    "i16": "i2",
    "i32": "i4",
    "i64": "i8",
    "index": "i8",
    "ui8": "u1",
    "ui64": "u8",
    "f16": "f2",
    "f32": "f4",
    "f64": "f8",
}


@pytest.fixture
def identity(modules):
    """The arguments that pass one value through the function for a type."""
    return lambda kind, value: [
        "run",
        modules / "identity.twm",
        "--function",
        kind,
        "--input",
        value,
    ]


def saved(*arrays, version=None):
    file = io.BytesIO()
    for array in arrays:
        np.lib.format.write_array(file, array, version)
    return file.getvalue()


@pytest.mark.parametrize(
    ("kind", "value", "printed"),
    [
        ("scalar_i32", "-5", "i32=-5"),
        ("scalar_i32", "0xf32", "i32=3890"),
        ("scalar_i1", "true", "i1=1"),
        ("scalar_f32", "+3.14", "f32=3.14"),
        ("scalar_index", "i64=7", "index=7"),
        ("f32", "f32=4", "hal.buffer_view\nf32=4"),
        ("?xf32", "0xf32", "hal.buffer_view\n0xf32="),
        ("?xf32", "3xf32=2.0", "hal.buffer_view\n3xf32=2 2 2"),
        ("?xf32", "2xf32=+1 +2", "hal.buffer_view\n2xf32=1 2"),
        ("?xi8", "3xi8=-6 250 0xFF", "hal.buffer_view\n3xi8=-6 -6 -1"),
        ("?x?xi32", "2x3xi32", "hal.buffer_view\n2x3xi32=[0 0 0][0 0 0]"),
        ("?x?xi32", "2x2xsi32=[[1,2],[3,4]]", "hal.buffer_view\n2x2xi32=[1 2][3 4]"),
    ],
)
def test_literals(tilewright_runtime, identity, kind, value, printed):
    done = tilewright_runtime(*identity(kind, value))
    assert (done.stdout, done.stderr) == (f"EXEC @{kind}\nresult[0]: {printed}\n", "")


@pytest.mark.parametrize("element", DTYPES)
@pytest.mark.parametrize(
    ("endian", "order", "version"), [("<", "C", (1, 0)), (">", "F", (2, 0)), ("<", "F", (3, 0))]
)
def test_npy_as_numpy_saves_it(
    tilewright_runtime, identity, write, element, endian, order, version
):
    values = (np.arange(30).reshape(2, 3, 5) * 37 % 11).astype(
        endian + DTYPES[element], order=order
    )
    path = write("a.npy", saved(values, version=version))
    tilewright_runtime(*identity(f"?x?x?x{element}", f"@{path}"), f"--output=@{path}")
    result = np.load(path)
    assert result.dtype == np.dtype(DTYPES[element])
    np.testing.assert_array_equal(result, values)


@pytest.mark.parametrize("shape", [(), (1,), (0, 3)])
def test_npy_of_rank_zero_and_empty(tilewright_runtime, identity, write, shape):
    path = write("a.npy", saved(np.full(shape, 2.5, np.float32)))
    tilewright_runtime(*identity("?x" * len(shape) + "f32", f"@{path}"), f"--output=@{path}")
    assert np.load(path).shape == shape
    assert (np.load(path) == 2.5).all()


def test_types_that_numpy_lacks(tilewright_runtime, identity, tmp_path):
    array, raw = tmp_path / "a.npy", tmp_path / "a.bin"
    tilewright_runtime(*identity("?xi4", "3xi4=1 -2 3"), f"--output=@{array}")
    assert np.load(array).tolist() == [1, -2, 3]
    tilewright_runtime(*identity("?xi4", f"@{array}"), f"--output=@{raw}")
    assert raw.read_bytes() == b"\xe1\x03"
    assert "3xi4=1 -2 3" in tilewright_runtime(*identity("?xi4", f"3xi4=@{raw}")).stdout
    assert "out of range for i2" in tilewright_runtime.error(*identity("?xi2", "1xi8=4"))

    tilewright_runtime(*identity("?xbf16", "2xbf16=1 -2"), f"--output=@{array}")
    assert np.load(array).view(np.uint16).tolist() == [0x3F80, 0xC000]
    assert "2xbf16=1 -2" in tilewright_runtime(*identity("?xbf16", f"@{array}")).stdout


def test_several_values_in_one_file(tilewright_runtime, modules, write, tmp_path):
    first, second = np.int32([1, 2]), np.int32([3])
    arrays, raw = write("a.npy", saved(first, second)), write("a.bin", bytes(first) + bytes(second))
    out = tmp_path / "out.npy"
    for inputs in (
        [f"*{arrays}"],
        [f"@{arrays}", f"+{arrays}"],
        [f"2xi32=@{arrays}", "1xi32=3"],
        [f"2xi32=@{raw}", f"1xi32=+{raw}"],
    ):
        flags = [f"--input={value}" for value in inputs] + [f"--output=@{out}", f"--output=+{out}"]
        tilewright_runtime("run", modules / "swap.twm", *flags)
        with out.open("rb") as file:
            assert [np.load(file).tolist(), np.load(file).tolist()] == [[3], [1, 2]]


def test_an_empty_output_drops_its_result(tilewright_runtime, modules):
    flags = ["--input=1xi32=1", "--input=1xi32=2", "--output=", "--output=-"]
    printed = tilewright_runtime("run", modules / "swap.twm", *flags).stdout
    assert printed == "EXEC @main\nresult[1]: hal.buffer_view\n1xi32=1\n"


GOOD = saved(np.zeros(4, np.float32))
BAD_ARRAYS = {
    "empty": (b"", "is empty"),
    "cut header": (GOOD[:40], "cut short"),
    "cut data": (GOOD[:-1], "cut short"),
    "text": (b"1,2,3,4\n", "not a .npy"),
    "npz": (b"PK\3\4", ".npz"),
    "version": (GOOD[:6] + b"\x09" + GOOD[7:], "version 9"),
    "key": (GOOD.replace(b"shape", b"shope"), "corrupt"),
    "negative": (GOOD.replace(b"(4,)", b"(-4)"), "corrupt"),
    "huge": (GOOD.replace(b"(4,), }" + b" " * 14, b"(999999999999999,), }"), "cut short"),
    "complex": (saved(np.zeros(4, np.complex64)), "'<c8' is not supported"),
    "objects": (saved(np.array([None])), "'|O' is not supported"),
    "records": (saved(np.zeros(4, [("x", "f4")])), "structured"),
    "doubles": (saved(np.zeros(4)), "must be tensor<?xf32>, but is tensor<4xf64>"),
}


@pytest.mark.parametrize("case", BAD_ARRAYS)
def test_a_bad_npy_is_one_error_line(tilewright_runtime, identity, write, case):
    content, cause = BAD_ARRAYS[case]
    path = write("bad.npy", content)
    line = tilewright_runtime.error(*identity("?xf32", f"@{path}"))
    assert f"{path}: error: " in line
    assert cause in line


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ([], "test.mlir:1:1: error: @main(tensor<?xf32>, tensor<?xf32>) takes 2 inputs, but got 0"),
        (["1xf32"] * 3, "takes 2 inputs, but got 3"),
        (["1xf32", "1xi32"], "--input=1xi32: error: input 1 of @main must be tensor<?xf32>"),
        (["1x1xf32", "1xf32"], "but is tensor<1x1xf32>"),
        (["2xf32", "3xf32"], "test.mlir:3:1: error: sizes 2 and 3 differ"),
        (["3xf32=1 2"], "has 3 elements, but 2 are given"),
        (["2xf32=1\nx"], "'x' is not a value"),
        (["5"], "not a shape"),
        ([""], "empty"),
        (["a.npy"], "needs an @"),
        (["@absent.npy"], "absent.npy: error: cannot read"),
        (["2xf32=@/dev/null"], "too short"),
        (["?xf32=1"], "actual size"),
        (["1x" * 65 + "f32"], "at most 64 dimensions"),
        (["99999999999999xf32"], "out of memory"),
    ],
)
def test_wrong_inputs_are_one_error_line(tilewright_runtime, modules, inputs, cause):
    flags = [f"--input={value}" for value in inputs]
    assert cause in tilewright_runtime.error("run", modules / "add.twm", *flags)


def test_random_inputs_follow_the_seed_and_each_other(tilewright_runtime, modules):
    def result(*flags):
        inputs = ["--input=5xf32=random", "--input=random"]
        return tilewright_runtime("run", modules / "add.twm", *inputs, *flags).stdout

    assert "\n5xf32=" in result()
    assert result() == result("--seed=0") != result("--seed=1")


def test_expected_outputs(tilewright_runtime, modules):
    def run(expected, *flags, code):
        inputs = ["--input=2xf32=1 2", "--input=2xf32=1", f"--expected_output={expected}"]
        return tilewright_runtime("run", modules / "add.twm", *inputs, *flags, code=code).stdout

    assert "\n[SUCCESS]" in run("2xf32=2 3.00005", code=0)
    assert "\n[SUCCESS]" in run("(ignored)", code=0)
    assert "\n[SUCCESS]" in run("2xf32=2 3.1", "--expected_f32_threshold=0.2f", code=0)
    assert "\n[SUCCESS]" in run("2xf32=2 3.1", "--expected_rtol=0.05", code=0)
    assert "[FAILED] result[0]: at [1] got 3, expected 3.1" in run("2xf32=2 3.1", code=1)
    assert "expected 3.0000002" in run("2xf32=2 3.0000002", "--equality_mode=exact", code=1)
    assert "[FAILED] result[0]: got 2xf32, expected 3xf32" in run("3xf32", code=1)


@pytest.mark.parametrize("flag", ["--output=-", "--expected_output=1xi32"])
def test_every_result_needs_a_flag(tilewright_runtime, modules, flag):
    line = tilewright_runtime.error("run", modules / "swap.twm", *["--input=1xi32"] * 2, flag)
    assert "has 2 results, but got 1" in line


WEIGHT, HALF = np.float32([1, 2, 3, 4]).tobytes(), np.float16(0.5).tobytes()
ARCHIVE = irpa([("old", None), ("bias", (HALF, 6))], chained=True) + irpa([("weight", WEIGHT)])
TENSORS = safetensors(bias=("F16", HALF * 3), weight=("F32", WEIGHT))


@pytest.mark.parametrize("scope", ["", "model="])
@pytest.mark.parametrize(
    "contents",
    [[ARCHIVE], [TENSORS], [irpa([("weight", WEIGHT)]), safetensors(bias=("F16", HALF * 3))]],
    ids=["irpa", "safetensors", "both"],
)
def test_parameter_files(tilewright_runtime, modules, write, scope, contents):
    flags = [f"--parameters={scope}{write(str(i), content)}" for i, content in enumerate(contents)]
    printed = tilewright_runtime("run", modules / "weights.twm", *flags).stdout
    assert "2x2xf32=[1 2][3 4]\n" in printed
    assert "3xf16=0.5 0.5 0.5\n" in printed


def test_random_parameters_fill_in_what_is_missing(tilewright_runtime, modules, write):
    flags = ["--parameters=random", f"--parameters={write('w.irpa', irpa([('weight', WEIGHT)]))}"]
    expected = ["--expected_output=2x2xf32=1 2 3 4", "--expected_output=3xf16=0"]
    command = ["run", modules / "weights.twm", *flags, *expected]
    tilewright_runtime(*command, "--expected_f16_threshold=0.1")
    assert "result[1]" in tilewright_runtime.error(*command)


# The empty name of each later entry is stretched over the first one's.
SHARED_NAMES = irpa([("n" * 5000, b"")] + [("", b"")] * 3).replace(
    (5000).to_bytes(16, "little"), (5000 << 64).to_bytes(16, "little")
)
BAD_PARAMETERS = {
    "missing": (irpa([("weight", WEIGHT)]), '"model"::"bias" is missing'),
    "size": (irpa([("weight", WEIGHT[:12])]), "has 12 bytes, but a tensor<2x2xf32> needs 16"),
    "type": (safetensors(weight=("I32", WEIGHT)), "holds i32"),
    "shape": (safetensors(weight=("F32", WEIGHT, 4, 1)), "is a tensor<4x1xf32>, but"),
    "shared": (SHARED_NAMES, "corrupt"),
    "pattern": (irpa([("weight", (b"abc", 16))]), "bad pattern"),
    "version": (ARCHIVE[:4] + b"\1" + ARCHIVE[5:], "version"),
    "json": (TENSORS.replace(b"[", b"{"), "not a JSON object"),
    "other": (b"GGML" + bytes(50), "of an unknown kind, not the weights"),
}


@pytest.mark.parametrize("case", BAD_PARAMETERS)
def test_bad_parameters_are_named(tilewright_runtime, modules, write, case):
    content, cause = BAD_PARAMETERS[case]
    flag = f"--parameters=model={write('weights', content)}"
    assert cause in tilewright_runtime.error("run", modules / "weights.twm", flag)


@pytest.mark.parametrize("content", [ARCHIVE, TENSORS], ids=["irpa", "safetensors"])
def test_cut_parameter_files(tilewright_runtime, modules, write, content):
    for size in range(len(content) - 1, 0, -13):
        path = write("cut", content[:size])
        line = tilewright_runtime.error("run", modules / "weights.twm", f"--parameters={path}")
        assert line.startswith(f"{path}: error: ")
