"""fp8, fp4 and E8M0 as the commands read and write them."""

import numpy as np
import pytest
from generator.small_elements import E4M3, SMALL_FLOATS

each_type = pytest.mark.parametrize("small", SMALL_FLOATS, ids=str)


def identity(kind):
    return f"func.func @main(%x: {kind}) -> {kind} {{ return %x : {kind} }}"


@each_type
def test_every_code_is_printed_and_saved(tilewright, tmp_path, small):
    codes = np.arange(len(small.table)).astype(np.uint8)
    np.save(tmp_path / "in.npy", codes.view("V1"))
    text, given = identity(f"tensor<?x{small}>"), f"--input=@{tmp_path}/in.npy"
    printed = tilewright("run", "-", given, input=text).stdout.rpartition("=")[2]
    np.testing.assert_allclose(np.array(printed.split(), float), small.table, 1e-5)

    for name in ("out.npy", "out.bin"):
        tilewright("run", "-", given, f"--output=@{tmp_path}/{name}", input=text)
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy").view(np.uint8), codes)
    packed = codes if small.bits == 8 else codes[::2] | codes[1::2] << 4
    assert (tmp_path / "out.bin").read_bytes() == packed.tobytes()
    raw = f"--input={len(codes)}x{small}=@{tmp_path}/out.bin"
    done = tilewright("run", "-", raw, f"--expected_output=@{tmp_path}/out.npy", input=text)
    assert "[SUCCESS]" in done.stdout


@each_type
def test_literals_are_rounded_as_a_conversion_rounds(tilewright, tmp_path, small):
    numbers = np.outer(small.boundaries(), [1 - 2**-20, 1, 1 + 2**-20]).ravel()
    finite = small.table[np.isfinite(small.table)]
    numbers = numbers[(finite.min() <= numbers) & (numbers <= finite.max())]
    given = f"--input={len(numbers)}x{small}={','.join(map(repr, numbers.tolist()))}"
    text = identity(f"tensor<?x{small}>")
    tilewright("run", "-", given, f"--output=@{tmp_path}/out.npy", input=text)
    got = np.load(tmp_path / "out.npy").view(np.uint8)
    np.testing.assert_array_equal(got, small.to_file(numbers))


@pytest.mark.parametrize(
    "value",
    ["f8E4M3FN=465", "f8E4M3FN=inf", "f4E2M1FN=7", "f4E2M1FN=nan", "f8E8M0FNU=0", "f8E8M0FNU=-1"],
)
def test_literals_that_a_type_cannot_hold(tilewright, value):
    text = identity(f"tensor<1x{value.partition('=')[0]}>")
    assert "is out of range" in tilewright.error("run", "-", f"--input=1x{value}", input=text)


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_numbers_are_not_taken_for_bits(tilewright, tmp_path, dtype):
    np.save(tmp_path / "in.npy", np.ones(4, dtype))
    for small in ("f8E4M3FN", "f4E2M1FN"):
        text = identity(f"tensor<4x{small}>")
        assert small in tilewright.error("run", "-", f"--input=@{tmp_path}/in.npy", input=text)


def test_raw_elements_may_look_like_text(tilewright, write):
    path = write("in.bin", E4M3.to_file(np.tile([1, 0.125], 8)).tobytes())
    done = tilewright("run", "-", f"--input=16x{E4M3}=@{path}", input=identity(f"tensor<?x{E4M3}>"))
    assert "=1 0.125 1" in done.stdout


def test_scalars_and_globals(tilewright):
    text = """
    util.global private mutable @total = dense<[1.0, -3.0]> : tensor<2xf4E2M1FN>
    util.global private mutable @step = -0.5 : f8E5M2
    func.func @main(%x: f8E5M2) -> (f8E5M2, tensor<2xf4E2M1FN>) {
      %step = util.global.load @step : f8E5M2
      %y = arith.addf %x, %step : f8E5M2
      util.global.store %y, @step : f8E5M2
      %old = util.global.load @total : tensor<2xf4E2M1FN>
      %new = arith.addf %old, %old : tensor<2xf4E2M1FN>
      util.global.store %new, @total : tensor<2xf4E2M1FN>
      return %y, %new : f8E5M2, tensor<2xf4E2M1FN>
    }"""
    printed = tilewright("run", "-", "--input=-1.25", input=text).stdout
    assert "f8E5M2=-1.75" in printed
    assert "2xf4E2M1FN=2 -6" in printed
    tilewright("verify", "-", input=text)


@each_type
def test_random_inputs_and_parameters_are_varied_and_finite(tilewright, tmp_path, small):
    kind = f"tensor<64x64x{small}>"
    text = f"""
    util.global private @w = #stream.parameter.named<"m"::"w"> : {kind}
    func.func @main(%x: {kind}) -> ({kind}, {kind}) {{
      %w = util.global.load @w : {kind}
      return %x, %w : {kind}, {kind}
    }}"""
    outputs = [f"--output=@{tmp_path}/{i}.npy" for i in range(2)]
    tilewright("run", "-", "--input=random", "--parameters=random", *outputs, input=text)
    for i in range(2):
        values = small.from_file(np.load(tmp_path / f"{i}.npy"))
        assert np.isfinite(values).all()
        assert len(np.unique(values)) >= 4
    tilewright("verify", "-", "--parameters=random", input=text)
