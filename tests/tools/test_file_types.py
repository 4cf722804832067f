"""No file is taken for what it is not."""

import gzip
import io
import pickle

import numpy as np
import pytest
from parameter_files import irpa, safetensors


def holder(declared, bitcast=None):
    """Returns a parameter, as f32 if it is or becomes a small float."""
    shape, element = declared.rsplit("x", 1)
    kind, steps = f"tensor<{declared}>", ["%0 = util.global.load @w : tensor<" + declared + ">"]
    if bitcast:
        steps.append(f"%1 = arith.bitcast %0 : {kind} to tensor<{shape}x{bitcast}>")
        kind, element = f"tensor<{shape}x{bitcast}>", bitcast
    if element[:2] in ("f8", "f4"):
        steps.append(
            f"%{len(steps)} = arith.extf %{len(steps) - 1} : {kind} to tensor<{shape}xf32>"
        )
        kind = f"tensor<{shape}xf32>"
    body = "\n".join([*steps, f"return %{len(steps) - 1} : {kind}"])
    return (
        f'util.global private @w = #stream.parameter.named<"m"::"w"> : tensor<{declared}>\n'
        f"func.func @main() -> {kind} {{\n{body}\n}}"
    )


def stored(*entry):
    return safetensors(w=entry)


def exported(dtype, content, *shape):
    return irpa([("w", content)], described={"w": {"dtype": dtype, "shape": shape}})


E4M3, NIBBLES, FLAGS = bytes([0, 56, 64, 68, 72, 74]), b"\x10\x32\x54\x76", bytes([0, 1, 1, 0])
COUNT = "[0 1 2][3 4 5]"
ACCEPTED = {
    "fp8": ("2x3xf8E4M3FN", stored("F8_E4M3", E4M3, 2, 3), COUNT),
    "fp8 as bytes": ("2x3xf8E4M3FN", stored("U8", E4M3, 2, 3), COUNT),
    "fp8 of PyTorch": ("2x3xf8E4M3FN", exported("float8_e4m3fn", E4M3, 2, 3), COUNT),
    "fp8 without a type": ("2x3xf8E4M3FN", irpa([("w", E4M3)]), COUNT),
    "reshaped": ("2x3xf8E4M3FN", stored("F8_E4M3", E4M3, 6), COUNT),
    "fp4": ("2x4xf4E2M1FN", stored("F4", NIBBLES, 2, 4), "[0 0.5 1 1.5][2 3 4 6]"),
    "fp4 in pairs": ("2x4xf4E2M1FN", stored("U8", NIBBLES, 2, 2), "[0 0.5 1 1.5][2 3 4 6]"),
    "i4 in words": ("1x8xi4", stored("I32", NIBBLES, 1, 1), "[0 1 2 3 4 5 6 7]"),
    "an odd count of i4": ("7xi4", stored("U8", NIBBLES, 4), "0 1 2 3 4 5 6"),
    "index": ("2xindex", stored("I64", np.int64([5, 7]).tobytes(), 2), "5 7"),
    "signless": ("2xi8", stored("U8", b"\x01\xff", 2), "1 -1"),
    "booleans": ("4xi1", stored("BOOL", FLAGS, 4), "0 1 1 0"),
    "booleans as bytes": ("4xi1", stored("U8", FLAGS, 4), "0 1 1 0"),
}
REFUSED = {
    "another fp8": ("2x3xf8E4M3FN", stored("F8_E5M2", E4M3, 2, 3), "holds f8E5M2, but"),
    "another bias": ("2x3xf8E4M3FNUZ", stored("F8_E4M3", E4M3, 2, 3), "holds f8E4M3FN, but"),
    "transposed fp8": ("3x2xf8E4M3FN", stored("F8_E4M3", E4M3, 2, 3), "is a tensor<2x3xf8E4M3FN>"),
    "int8 for fp8": ("2x3xf8E4M3FN", stored("I8", E4M3, 2, 3), "holds i8"),
    "fp8 for int8": ("2x3xi8", stored("F8_E4M3", E4M3, 2, 3), "holds f8E4M3FN"),
    "fp8 for f16": ("3xf16", stored("F8_E4M3", E4M3, 6), "holds f8E4M3FN"),
    "fp4 for i4": ("2x4xi4", stored("F4", NIBBLES, 2, 4), "holds f4E2M1FN"),
    "packed along K": ("4x2xi4", stored("U8", NIBBLES, 2, 2), "is a tensor<2x2xui8>"),
    "transposed index": ("3x2xindex", stored("I64", bytes(48), 2, 3), "is a tensor<2x3xi64>"),
    "another width": ("3xi64", stored("I32", bytes(24), 6), "holds i32"),
    "signed for unsigned": ("2xui8", stored("I8", b"\x01\xff", 2), "holds i8"),
    "numbers for booleans": ("6xi1", stored("U8", E4M3, 6), "holds the byte 56"),
    "booleans for numbers": ("4xi8", stored("BOOL", FLAGS, 4), "holds i1"),
    "complex": ("2xf32", stored("C64", bytes(8), 1), "holds 'C64'"),
    "transposed under another rank": (
        "3x2x1xf32",
        stored("F32", bytes(24), 2, 3),
        "is a tensor<2x3x",
    ),
    "irpa's type": ("2xf16", exported("bfloat16", bytes(4), 2), "holds bf16"),
    "irpa's shape": ("3x2xf16", exported("float16", bytes(12), 2, 3), "is a tensor<2x3xf16>"),
}


@pytest.mark.parametrize("case", ACCEPTED)
def test_parameters_that_hold_what_is_declared(tilewright, write, case):
    declared, content, values = ACCEPTED[case]
    flag = f"--parameters={write('weights', content)}"
    assert tilewright("run", "-", flag, input=holder(declared)).stdout.endswith(f"={values}\n")


@pytest.mark.parametrize("case", REFUSED)
def test_parameters_of_another_type_or_shape(tilewright, tilewright_runtime, write, tmp_path, case):
    declared, content, cause = REFUSED[case]
    tilewright("compile", "-", "-o", tmp_path / "m.twm", input=holder(declared))
    path = write("weights", content)
    line = tilewright_runtime.error("run", tmp_path / "m.twm", f"--parameters={path}")
    assert line.startswith(f'{path}: error: the parameter "m"::"w" ')
    assert cause in line
    assert line.endswith(f"wants a tensor<{declared}>")


def test_integers_may_hold_the_fp8_that_they_are_bitcast_to(tilewright, write):
    flag = f"--parameters={write('weights', stored('F8_E4M3', E4M3, 2, 3))}"
    assert COUNT in tilewright("run", "-", flag, input=holder("2x3xi8", "f8E4M3FN")).stdout
    assert "holds f8E4M3FN" in tilewright.error("run", "-", flag, input=holder("2x3xi8", "f8E5M2"))


def saved(save):
    file = io.BytesIO()
    save(file, np.float32([1, 2]))
    return file.getvalue()


FORMATS = {
    "a zip archive": saved(np.savez),
    "a safetensors file": stored("F32", bytes(8), 2),
    "an .irpa archive": irpa([("w", bytes(8))]),
    "gzip": gzip.compress(bytes(8)),
    "a Python pickle": pickle.dumps(np.float32([1, 2]), 4),
    "text": saved(np.savetxt),
    "a Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\n",
}


@pytest.fixture
def identity(modules):
    return lambda kind: ["run", modules / "identity.twm", "--function", kind]


@pytest.mark.parametrize("name", FORMATS)
def test_a_known_format_is_not_raw_elements(tilewright_runtime, identity, write, name):
    content = FORMATS[name]
    path = write("x.bin", content)
    for flags in [
        [f"--input=2xf32=+{path}"],
        ["--input=2xf32", f"--expected_output=2xf32=@{path}"],
    ]:
        line = tilewright_runtime.error(*identity("?xf32"), *flags)
        assert line.startswith(f"{path}: error: this is ")
        assert name in line
    tilewright_runtime(*identity("?xi8"), f"--input={len(content)}xi8=@{path}", f"--output=@{path}")
    assert path.read_bytes() == content


def test_a_raw_file_is_read_to_its_end(tilewright_runtime, identity, modules, write):
    path = write("x.bin", np.int32([1, 2, 3]).tobytes())
    line = tilewright_runtime.error(*identity("?xf32"), f"--input=2xf32=@{path}")
    assert "too long: it has 12 bytes, and --input takes 8" in line
    pair = ["run", modules / "swap.twm", f"--input=1xi32=@{path}", f"--input=1xi32=+{path}"]
    assert "too long" in tilewright_runtime.error(*pair)
    start = tilewright_runtime(*identity("?x?xi32"), f"--input=1x2xi32=+{path}")
    assert start.stdout.endswith("=[1 2]\n")


def test_an_array_is_known_by_its_content(tilewright_runtime, identity, write):
    path = write("x.bin", saved(np.save))
    assert "2xf32=1 2" in tilewright_runtime(*identity("?xf32"), f"--input=2xf32=@{path}").stdout


def test_a_negative_number_is_no_unsigned_one(tilewright_runtime, identity, tmp_path):
    np.save(tmp_path / "x.npy", np.int8([[[3, -2]]]))
    line = tilewright_runtime.error(*identity("?x?x?xui8"), f"--input=@{tmp_path}/x.npy")
    assert "-2 is out of range" in line
