"""What a call takes and gives."""

import gc
import sys

import numpy as np
import pytest
import tilewright as tw
from generator.elements import BF16, I1
from generator.recipes import generate
from generator.running import difference
from python_helpers import SCALE, Foreign, bf16, fenced, identity, inside, run

TYPES = {
    "i1": "bool",
    "i8": "int8",
    "ui8": "uint8",
    "i16": "int16",
    "i32": "int32",
    "i64": "int64",
    "index": "int64",
    "f16": "float16",
    "f32": "float32",
    "f64": "float64",
}


@pytest.fixture(scope="module")
def scale():
    return tw.compile(SCALE)


@pytest.mark.parametrize("target, device", [("cpu", "cpu"), ("gfx942", "emulator")])
@pytest.mark.parametrize("shape", [(2, 3), (), (0, 3)])
def test_every_type_comes_back(target, device, shape):
    types = [f"tensor<{'?x' * len(shape)}{element}>" for element in TYPES]
    arrays = [(np.indices(shape).sum(0) + 1).astype(dtype) for dtype in TYPES.values()]
    results = tw.compile(identity(*types), target=target, device=device)(*arrays)
    for result, array in zip(results, arrays, strict=True):
        assert (type(result), result.dtype, result.shape) == (np.ndarray, array.dtype, shape)
        assert np.array_equal(result, array)


def read_only(array):
    array.flags.writeable = False
    return array


def misaligned(array):
    raw = np.frombuffer(b"x" + array.tobytes(), np.uint8)
    return raw[1:].view(array.dtype).reshape(array.shape)


def field(array):
    records = np.zeros(array.shape, [("tag", "u1"), ("value", array.dtype)])
    records["value"] = array
    return records["value"]


@pytest.mark.parametrize("element", ["i8", "f16", "f32", "f64"])
def test_any_layout_is_read(element):
    module = tw.compile(identity(f"tensor<?x?x?x{element}>"))
    whole = np.arange(4 * 5 * 6).reshape(4, 5, 6).astype(TYPES[element])
    for view in [
        whole.transpose(2, 0, 1),
        whole[::-1, 1::2, ::-3],
        whole[:, 1:3],
        whole[:, :0, ::2],
        np.broadcast_to(whole[:1, :, :1], (3, 5, 2)),
        read_only(whole.copy()),
        whole.astype(whole.dtype.newbyteorder()),
        misaligned(whole),
        field(whole),
    ]:
        assert np.array_equal(module(view), view)
    assert np.array_equal(module(Foreign(whole[1:, ::2])), whole[1:, ::2])
    assert np.array_equal(module(whole.__dlpack__()), whole)


def test_numbers_serve_for_scalars_and_for_rank_zero():
    module = tw.compile(identity("i1", "i8", "i64", "index", "f16", "f64", "tensor<f32>", "f32"))
    results = module(True, 200, 2**64 - 1, np.int64(-7), 0.1, 3, np.float32(2.5), np.ones((), "f"))
    assert [r.item() for r in results] == [True, -56, -1, -7, np.float16(0.1), 3.0, 2.5, 1.0]


def test_bf16_goes_through_dlpack():
    module = tw.compile("""func.func @main(%x: tensor<?xbf16>) -> tensor<?xbf16> {
      %y = arith.addf %x, %x : tensor<?xbf16>
      return %y : tensor<?xbf16>
    }""")
    result = module(bf16(np.array([0x3F80, 0xC020], np.uint16)))
    assert isinstance(result, tw.Tensor)
    assert (result.shape, result.dtype, result.device) == ((2,), "bfloat16", "cpu")
    assert np.asarray(result).tolist() == [2, -5]
    assert np.asarray(module(result)).tolist() == [4, -10]
    first, second, copy = result.__dlpack__(), result.__dlpack__(), result.__dlpack__(copy=True)
    assert (inside(first).code, inside(first).bits) == (4, 16)
    assert inside(first).data == inside(second).data != inside(copy).data
    with pytest.raises(BufferError):
        result.__dlpack__(dl_device=(2, 0))


def test_small_floats_are_tensors_that_numpy_widens():
    module = tw.compile("""
      func.func @narrow(%x: tensor<?xf32>) -> (tensor<?xf8E5M2FNUZ>, tensor<?xf4E2M1FN>) {
        %a = arith.truncf %x : tensor<?xf32> to tensor<?xf8E5M2FNUZ>
        %b = arith.truncf %x : tensor<?xf32> to tensor<?xf4E2M1FN>
        return %a, %b : tensor<?xf8E5M2FNUZ>, tensor<?xf4E2M1FN>
      }
      func.func @widen(%x: tensor<?xf4E2M1FN>) -> tensor<?xf32> {
        %y = arith.extf %x : tensor<?xf4E2M1FN> to tensor<?xf32>
        return %y : tensor<?xf32>
      }""")
    byte, nibble = module["narrow"](np.float32([0.3, -1.4, 7, 100]))
    assert (byte.dtype, nibble.dtype, nibble.shape) == ("float8_e5m2fnuz", "float4_e2m1fn", (4,))
    assert np.asarray(byte).tolist() == [0.3125, -1.5, 7, 96]
    assert np.asarray(nibble).tolist() == module["widen"](nibble).tolist() == [0.5, -1.5, 6, 6]
    with pytest.raises(tw.UsageError, match="but is tensor<4xui8>"):
        module["widen"](np.zeros(4, np.uint8))

    odd = module["narrow"](np.float32([1, 2, 3]))[1]
    assert np.asarray(odd).tolist() == [1, 2, 3]
    with pytest.raises(BufferError, match="last size must be even"):
        odd.__dlpack__()


def test_elements_smaller_than_a_byte_are_bytes_in_python():
    module = tw.compile("""func.func @main(%x: tensor<5xi4>) -> (tensor<5xi4>, tensor<5xi32>) {
      %y = arith.extsi %x : tensor<5xi4> to tensor<5xi32>
      return %x, %y : tensor<5xi4>, tensor<5xi32>
    }""")
    same, wide = module(np.array([-8, 7, 15, 0, 1], np.int8))
    assert same.tolist() == wide.tolist() == [-8, 7, -1, 0, 1]
    with pytest.raises(tw.UsageError, match="holds 16"):
        module(np.full(5, 16, np.uint8))


@pytest.mark.parametrize(
    "arguments, message",
    [
        ((), r"takes 2 inputs, but got 0"),
        ((np.ones(3), 1), r"input 0 of @main must be tensor<\?xf32>, but is tensor<3xf64>"),
        ((np.ones((1, 3), "f"), 1), "but is tensor<1x3xf32>"),
        ((np.ones(3, "F"), 1), "a type that Tilewright lacks"),
        ((np.array(["a"]), 1), "DLPack cannot share"),
        (([1.0], 1), "list that DLPack cannot share"),
        (((), 1), "DLPack cannot share"),
        ((None, 1), "NoneType"),
        ((1.0, 1), "a Python float"),
        ((np.ones(3, "f"), 10**400), "input 1 of @main must be f32, but is out of its range"),
        (
            (Foreign(np.ones(3, "f"), device=(2, 0)), 1),
            "memory of GPU 0, but the module runs on cpu",
        ),
    ],
)
def test_a_wrong_argument_is_named(scale, arguments, message):
    with pytest.raises(tw.UsageError, match=message):
        scale(*arguments)


@pytest.mark.parametrize("number", [256, -129, 1.0, 2**70])
def test_a_number_must_fit_its_integer_type(number):
    with pytest.raises(tw.UsageError, match="must be i8"):
        tw.compile(identity("i8"))(number)


def test_a_result_is_the_callers_alone():
    module = tw.compile(
        """func.func @main(%x: tensor<64xf32>)
        -> (tensor<64xf32>, tensor<64xf32>, tensor<64xf32>, tensor<64xf32>) {
      %k = arith.constant dense<[NUMBERS]> : tensor<64xf32>
      %y = arith.addf %x, %k : tensor<64xf32>
      return %x, %k, %y, %y : tensor<64xf32>, tensor<64xf32>, tensor<64xf32>, tensor<64xf32>
    }""".replace("NUMBERS", ", ".join(f"{i}.0" for i in range(64)))
    )
    x, k = np.ones(64, "f"), np.arange(64)
    for _ in range(2):
        results = module(x)
        for result, want in zip(results, [np.ones(64), k, k + 1, k + 1], strict=True):
            assert np.array_equal(result, want)
            result[:] = -1
    assert (x == 1).all()
    assert np.shares_memory(np.from_dlpack(results[2]), results[2])


def test_results_outlive_their_module_and_arguments_are_let_go():
    x = np.ones(1000, "f")
    references = sys.getrefcount(x)
    result = tw.compile(SCALE, threads=3)(x, 2)
    gc.collect()
    assert (tw.compile(SCALE, threads=3)(x, 5) == 5).all()
    assert (result == 2).all()
    assert sys.getrefcount(x) == references


def test_a_global_keeps_no_argument():
    module = tw.compile("""util.global private mutable @kept = dense<0.0> : tensor<64xf32>
    func.func @set(%x: tensor<64xf32>) {
      util.global.store %x, @kept : tensor<64xf32>
      return
    }
    func.func @get() -> tensor<64xf32> {
      %x = util.global.load @kept : tensor<64xf32>
      return %x : tensor<64xf32>
    }""")
    x = np.ones(64, "f")
    assert module["set"](x) is None
    x[:] = 2
    module["get"]()[:] = 3
    assert (module["get"]() == 1).all()


def test_an_ordinary_array_is_read_in_place():
    run("""
        import resource
        first = tw.compile('''func.func @main(%x: tensor<?xf32>) -> tensor<4xf32> {
          %y = tensor.extract_slice %x[0] [4] [1] : tensor<?xf32> to tensor<4xf32>
          return %y : tensor<4xf32>
        }''')
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        untouched, before = np.zeros(2**27 + 1, "f"), peak()
        for x in [untouched[1:], untouched[:-1], Foreign(untouched[1:])]:
            assert first(x).tolist() == [0] * 4
        assert peak() - before < 100
    """)


@pytest.mark.parametrize("seed", range(9000, 9030))
def test_random_programs_read_arrays_at_any_address_and_up_to_a_fence(seed):
    case = generate(seed)
    module = tw.compile(case.mlir)
    for is_padded in [False, True]:
        arguments = []
        for value in case.inputs:
            data = -value.data if value.element is I1 and value.dynamic is None else value.data
            array = value.element.to_file(np.asarray(data))
            array = fenced(array, (-array.nbytes % 256 + array.itemsize) * is_padded)
            arguments.append(bf16(array) if value.element is BF16 else array)
        results = module(*arguments)
        results = results if len(case.expected) > 1 else [results]
        for result, want in zip(results, case.expected, strict=True):
            result = np.asarray(result)
            assert not difference(BF16.to_file(result) if want.element is BF16 else result, want)
