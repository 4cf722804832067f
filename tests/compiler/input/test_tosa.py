"""TOSA ops against NumPy models. `verify` cannot do this: its reference shares their lowering."""

import functools
import math

import numpy as np
import pytest
import tosa_models as model
from tosa_program import Constant, Shape, TosaProgram, element_type

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4"]
NAN_MODES = {False: "PROPAGATE", True: "IGNORE"}
SPECIAL = [-np.inf, np.inf, np.nan, -1.5, 0, 2]


@pytest.fixture
def program(run):
    """Whatever a test adds is checked when the test calls `check`."""
    made = TosaProgram()
    made.check = functools.partial(made.check, run)
    with np.errstate(all="ignore"):
        yield made


def values(dtype, *shape, seed=0):
    """Integers from the whole range, with its ends and its middle, or floats near 1."""
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.uniform(-2, 2, shape).astype(dtype)
    if dtype == "?":
        return random.random(shape) < 0.5
    limits = np.iinfo(dtype)
    array = random.integers(limits.min, limits.max, math.prod(shape), dtype, endpoint=True)
    edges = [limits.min, limits.max, limits.max // 2, limits.max // 2 + 1, 0][: array.size]
    array[: len(edges)] = edges
    return random.permutation(array).reshape(shape)


def one(value, dtype):
    return np.array([value], dtype)


def zero_point(dtype, seed=0):
    """Only bytes may have one."""
    return one({"i1": [-7, 100], "u1": [200, 3]}.get(dtype, [0, 0])[seed], dtype)


@pytest.mark.parametrize("dtype", [*INTEGERS, "i8", "u8"])
def test_integer_arithmetic(program, dtype):
    a, b = values(dtype, 3, 21), values(dtype, 1, 21, seed=1)
    width = 8 * a.itemsize
    for op, function in {
        "add": np.add,
        "sub": np.subtract,
        "maximum": np.maximum,
        "minimum": np.minimum,
        "greater": np.greater,
        "greater_equal": np.greater_equal,
        "equal": np.equal,
        "bitwise_and": np.bitwise_and,
        "bitwise_or": np.bitwise_or,
        "bitwise_xor": np.bitwise_xor,
    }.items():
        program.add(op, [a, b], function(a, b))
    program.add("abs", [a], np.abs(a))
    program.add("bitwise_not", [a], ~a)
    bits = a.view(f"u{a.itemsize}")
    zeros = [[width - int(value).bit_length() for value in row] for row in bits]
    program.add("clz", [a], np.array(zeros, dtype))
    program.add("select", [a > b, a, b], np.maximum(a, b))
    low, high = np.sort(a, None)[[20, 50]]
    bounds = {
        "min_val": f"{low} : {element_type(dtype)}",
        "max_val": f"{high} : {element_type(dtype)}",
    }
    program.add("clamp", [a], a.clip(low, high), **bounds)

    count = (np.arange(63).reshape(3, 21) % width).astype(dtype)
    program.add("logical_left_shift", [a, count], a << count)
    program.add("logical_right_shift", [a, count], (bits >> count.view(bits.dtype)).view(dtype))
    for rounds in [False, True][: 1 if dtype == "u8" else 2]:
        shifted = model.wrap(model.shift_right(a, count, rounds), dtype)
        program.add("arithmetic_right_shift", [a, count], shifted, round=rounds)

    product, result = model.wide(a) * model.wide(b), dtype[0] + str(max(4, a.itemsize))
    program.add("mul", [a, b, Constant(one(0, "i1"))], model.wrap(product, result))
    if width == 32:
        rounded = model.wrap(model.shift_right(product, 33, True), dtype)
        program.add("mul", [a, b, Constant(one(33, "i1"))], rounded)
        program.add("mul", [a, b, one(33, "i1")], rounded)
    if dtype != "u8":
        zeros = zero_point(dtype), zero_point(dtype, 1)
        safe = a | 1 if width == 64 else a
        negated = model.saturate(sum(map(model.wide, zeros)) - model.wide(safe), dtype)
        program.add("negate", [safe, *map(Constant, zeros)], negated)
    if dtype in ("i4", "i8"):
        divisor = (b % 1000 - 500) * 2 + 3
        program.add("intdiv", [a, divisor], (a - np.fmod(a, divisor)) // divisor)
    program.check()


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_float_arithmetic(program, dtype):
    a = np.array([SPECIAL], dtype)
    b, zero = a.reshape(-1, 1), Constant(one(0, dtype))
    for op, function in {
        "add": np.add,
        "sub": np.subtract,
        "pow": np.power,
        "greater": np.greater,
        "greater_equal": np.greater_equal,
        "equal": np.equal,
    }.items():
        program.add(op, [a, b], function(a, b))
    x = np.concatenate([a[0], values(dtype, 20)])
    for op, function in {
        "abs": np.abs,
        "ceil": np.ceil,
        "floor": np.floor,
        "exp": np.exp,
        "log": np.log,
        "sin": np.sin,
        "cos": np.cos,
        "tanh": np.tanh,
        "erf": np.vectorize(math.erf),
        "reciprocal": np.reciprocal,
        "rsqrt": lambda v: 1 / np.sqrt(v),
        "sigmoid": lambda v: 1 / (1 + np.exp(-v)),
    }.items():
        program.add(op, [x], function(model.wide(x)).astype(dtype))
    program.add("negate", [x, zero, zero], -x)
    # No fold may lose these NaNs.
    program.add("mul", [x, Constant(np.zeros_like(x)), Constant(one(0, "i1"))], x * 0)
    for ignores, mode in NAN_MODES.items():
        larger, smaller = model.extremum(True, ignores), model.extremum(False, ignores)
        program.add("maximum", [a, b], larger(a, b), nan_mode=mode)
        program.add("minimum", [a, b], smaller(a, b), nan_mode=mode)
        bounds = {
            "min_val": f"-1.0 : {element_type(dtype)}",
            "max_val": f"1.5 : {element_type(dtype)}",
        }
        program.add(
            "clamp", [x], smaller(larger(x, -1), 1.5).astype(dtype), nan_mode=mode, **bounds
        )
    program.check()


def test_a_small_sigmoid_is_not_zero(run):
    program, x = TosaProgram(), np.float16([-12, -15])
    program.add("sigmoid", [x], x)
    expected = np.float16(1 / (1 + np.exp(-model.wide(x))))
    assert run(program.text(), [x])[0].tolist() == expected.tolist()


def test_logic(program):
    a, b = values("?", 4, 3), values("?", 4, 1, seed=1)
    for op in ["logical_and", "logical_or", "logical_xor", "greater", "maximum"]:
        program.add(op, [a, b], getattr(np, op)(a, b))
    program.add("logical_not", [a], ~a)
    program.add("reduce_all", [a], a.all(1, keepdims=True), axis=1)
    program.add("reduce_any", [a], a.any(1, keepdims=True), axis=1)
    program.check()


CAST_TYPES = ["?", "i1", "u1", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8"]


@pytest.mark.parametrize("source", CAST_TYPES)
def test_casts(program, source):
    x = values(source, 24)
    if x.dtype.kind == "f":
        edges = [0.5, 1.5, 2.5, 127.5, 200, 255.5, 300, 40000, 2.0**31, 3e9, 2.0**63, 1e19, 1e30]
        x = np.array([*SPECIAL, *edges, *np.negative(edges)]).astype(source)
    for target in CAST_TYPES:
        program.add("cast", [x], model.cast(x, np.dtype(target)))
    program.add("cast", [Constant(x[-1:])], model.cast(x[-1:], np.dtype("i2")))
    program.check()


@pytest.mark.parametrize("source", ["i1", "u1", "i2", "u2", "i4"])
def test_rescale(program, source):
    x = values(source, 9, 4)
    random, width = np.random.default_rng(1), 8 * x.itemsize
    for number, target in enumerate(["i1", "u1", "i2", "u2", "i4", "i8"]):
        # The specification pairs an unsigned type only with a signed one of up to 16 bits.
        pair = source + target
        if pair.count("u") == 2 or ("u" in pair and "4" in pair):
            continue
        for scale, rounding in [
            ("i4", "SINGLE_ROUND"),
            ("i4", "DOUBLE_ROUND"),
            ("i2", "SINGLE_ROUND"),
        ]:
            bits, channels = 8 * np.dtype(scale).itemsize - 1, 4 if number % 2 else 1
            multiplier = random.integers(2 ** (bits - 1), 2**bits, channels).astype(scale)
            shift = (bits + width - 8 + random.integers(-1, 3, channels)).astype("i1")
            zeros = zero_point(source), zero_point(target, 1)
            expected = model.rescale(x, multiplier, shift, *zeros, rounding == "DOUBLE_ROUND")
            settings = {
                "scale32": scale == "i4",
                "rounding_mode": rounding,
                "per_channel": channels > 1,
                "input_unsigned": source[0] == "u",
                "output_unsigned": target[0] == "u",
            }
            operands = [x, multiplier, shift, *zeros]
            if rounding == "DOUBLE_ROUND":
                # The specification's own way: signless types, and the attributes say the rest.
                operands = [array.view(f"i{array.itemsize}") for array in operands]
                expected = expected.view(f"i{expected.itemsize}")
            given = operands[1:] if scale == "i2" else map(Constant, operands[1:])
            program.add("rescale", [operands[0], *given], expected, **settings)
    program.check()


def test_double_rounding_differs_from_single(program):
    x, zero = np.arange(-40, 40, dtype="i4"), one(0, "i4")
    operands = [one(2**30, "i4"), one(33, "i1"), zero, zero]
    results = [model.rescale(x, *operands, twice) for twice in (False, True)]
    assert (results[0] != results[1]).any()
    settings = dict.fromkeys(["per_channel", "input_unsigned", "output_unsigned"], False)
    for mode, expected in zip(["SINGLE_ROUND", "DOUBLE_ROUND"], results, strict=True):
        given = [x, *map(Constant, operands)]
        program.add("rescale", given, expected, scale32=True, rounding_mode=mode, **settings)
    program.check()


def test_tables(program):
    for dtype in ["i1", "u1", "i2", "u2"]:
        x, entries = values(dtype, 5, 40), values(dtype, 256 if dtype[1] == "1" else 513, seed=1)
        program.add("table", [x, entries], model.table(x, entries))
        program.add("table", [x, Constant(entries)], model.table(x, entries), dynamic=[0])
    program.check()


@pytest.mark.parametrize("dtype", ["i1", "u1", "u2", "i4", "u4", "f2", "f4"])
def test_reductions(program, dtype):
    x = values(dtype, 7, 37)
    is_float = x.dtype.kind == "f"
    if is_float:
        lowest = np.finfo(dtype).min
        x[:5] = np.array([-np.inf, np.inf, np.nan, -np.inf, -np.inf])[:, None]
        x[3, 9], x[4, 0], x[5, [4, 30]] = lowest, np.nan, np.nan
    else:
        x[:2] = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)[:, None]
    for axis in (0, 1):
        for ignores, mode in list(NAN_MODES.items())[: 1 + is_float]:
            for op in ("reduce_min", "reduce_max"):
                reduce = model.extremum(op == "reduce_max", ignores).reduce
                expected = reduce(x, axis, keepdims=True)
                program.add(op, [x], expected, dynamic=[1 - axis][:axis], axis=axis, nan_mode=mode)
            program.add("argmax", [x], model.argmax(x, axis, ignores), axis=axis, nan_mode=mode)
    program.add("reduce_max", [x[6]], x[6].max(keepdims=True), axis=0)
    y = values(dtype, 3, 4, 5, seed=2)
    program.add("reduce_min", [y], y.min(1, keepdims=True), dynamic=[0, 2], axis=1)
    for op, reduce in {"reduce_sum": np.sum, "reduce_product": np.prod}.items():
        program.add(op, [y], model.narrow(reduce(model.wide(y), 1, keepdims=True), dtype), axis=1)
    program.check()


WINDOWS = [
    {"kernel": [3, 2], "stride": [2, 1], "pad": [1, 1, 0, 1]},
    {"kernel": [1, 3], "stride": [3, 3], "pad": [0, 0, 0, 0]},
    {"kernel": [9, 7], "stride": [1, 2], "pad": [4, 3, 2, 3]},
]


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "f2", "f4"])
def test_pools(program, dtype):
    x = values(dtype, 2, 7, 6, 3)
    is_float, extreme = x.dtype.kind == "f", x.copy()
    extreme[0, :4] = -np.inf if is_float else np.iinfo(dtype).min
    if is_float:
        extreme[1, :3, :3] = np.nan
    zeros = zero_point(dtype), zero_point(dtype, 1)
    mean = functools.partial(model.average, input_zp=zeros[0], output_zp=zeros[1])
    for window, dynamic in zip(WINDOWS, [[], [0, 1, 2], [1]], strict=True):
        for ignores, mode in list(NAN_MODES.items())[: 1 + is_float]:
            largest = functools.partial(model.extremum(True, ignores).reduce, axis=1)
            expected = model.pool(extreme, **window, reduce=largest)
            program.add("max_pool2d", [extreme], expected, dynamic, nan_mode=mode, **window)
        operands, expected = [x, *map(Constant, zeros)], model.pool(x, **window, reduce=mean)
        sums = "f32" if is_float else "i32"
        program.add("avg_pool2d", operands, expected, dynamic, acc_type=sums, **window)
    program.check()


@pytest.mark.parametrize(
    ("dtype", "weight", "result"),
    [
        ("i1", "i1", "i4"),
        ("u1", "u1", "i4"),
        ("u1", "i1", "i4"),
        ("i1", "u1", "u4"),
        ("f2", "f2", "f2"),
        ("f4", "f4", "f4"),
    ],
)
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_contractions(program, dtype, weight, result, has_zero_points):
    zeros = [zero_point(dtype), zero_point(weight, 1)]
    zeros = zeros if has_zero_points else list(map(np.zeros_like, zeros))
    sums = "f32" if dtype[0] == "f" else "i32"
    bias = values(result, 6 if has_zero_points else 1, seed=2)

    def add(op, x, w, expected, **settings):
        operands = [x, w, bias, *map(Constant, zeros)]
        program.add(op, operands, model.narrow(expected, result), acc_type=sums, **settings)

    x, w = values(dtype, 2, 7, 6, 3), values(weight, 6, 3, 2, 3, seed=1)
    window = {"pad": [1, 1, 0, 2], "stride": [2, 1], "dilation": [1, 2]}
    add("conv2d", x, w, model.convolution(x, w, bias, zeros, **window), dynamic=[0], **window)
    taps = values(weight, 3, 2, 3, 2, seed=1)
    expected = model.convolution(x, taps, bias, zeros, **window, depthwise=True)
    add("depthwise_conv2d", x, taps, expected, **window)
    for settings in [
        {"out_pad": [0, 1, 2, 0], "stride": [1, 1]},
        {"out_pad": [1, 2, 0, 3], "stride": [2, 3]},
        {"out_pad": [-1, -2, -1, 0], "stride": [2, 2]},
        {"out_pad": [-2, -1, 0, -1], "stride": [1, 1]},
    ]:
        expected = model.transposed_convolution(x, w, bias, zeros, **settings)
        add("transpose_conv2d", x, w, expected, **settings)
    x, w = values(dtype, 1, 4, 5, 3, 2), values(weight, 6, 2, 3, 1, 2, seed=1)
    window = {"pad": [1, 0, 0, 2, 1, 1], "stride": [1, 2, 1], "dilation": [2, 1, 1]}
    add("conv3d", x, w, model.convolution(x, w, bias, zeros, **window), **window)
    if dtype == weight:
        a, b = values(dtype, 2, 5, 9), values(weight, 2, 9, 4, seed=1)
        product = (model.wide(a) - model.wide(zeros[0])) @ (model.wide(b) - model.wide(zeros[1]))
        program.add("matmul", [a, b, *map(Constant, zeros)], model.narrow(product, result))
    program.check()


def test_a_transposed_convolution_keeps_an_infinity_in_its_window(program):
    x, zero = values("f4", 2, 4, 3, 2), one(0, "f4")
    x[0, 1, 1, 0] = np.inf
    for filter_size, stride in [((3, 3), [2, 2]), ((1, 2), [3, 2]), ((4, 7), [2, 3])]:
        w, settings = values("f4", 2, *filter_size, 2), {"out_pad": [0, 2, 1, 0], "stride": stride}
        expected = model.transposed_convolution(x, w, zero, [zero, zero], **settings).astype("f4")
        operands = [x, w, zero, Constant(zero), Constant(zero)]
        program.add("transpose_conv2d", operands, expected, acc_type="f32", **settings)
    program.check()


@pytest.mark.parametrize("dtype", ["i1", "u1", "f2", "f4"])
def test_resize(program, dtype):
    for shape, scale, offset, border, dynamic in [
        ((2, 4, 5, 3), [4, 2, 6, 2], [-1, -2], [1, 2], []),
        ((1, 7, 5, 2), [2, 3, 3, 2], [0, 1], [0, -1], [0, 1, 2]),
        ((1, 1, 1, 2), [4, 1, 2, 1], [-1, 0], [2, 1], []),
        ((1, 3, 1, 2), [2, 2, 3, 3], [0, 0], [0, 0], []),
    ]:
        x = values(dtype, *shape)
        for bilinear, mode in enumerate(["NEAREST_NEIGHBOR", "BILINEAR"]):
            result = "i4" if bilinear and dtype[0] != "f" else dtype
            expected = model.narrow(model.resize(x, scale, offset, border, bilinear), result)
            operands = [x, *map(Shape, [scale, offset, border])]
            program.add("resize", operands, expected, dynamic, mode=mode)
    program.check()


@pytest.mark.parametrize("dtype", ["u1", "i4", "f2"])
def test_data_movement(program, dtype):
    x, filler = values(dtype, 2, 5, 3), one(200, dtype)
    padded = np.pad(x, [(0, 1), (2, 0), (1, 1)], constant_values=200)
    for value in (filler, Constant(filler)):
        program.add("pad", [x, Shape([0, 1, 2, 0, 1, 1]), value], padded)
    program.add("identity", [x], x)
    program.add("concat", [x, x[:, :2]], np.concatenate([x, x[:, :2]], 1), axis=1)
    program.add("reshape", [x, Shape([-1, 15])], x.reshape(2, 15), dynamic=[0])
    program.add("reverse", [x], x[:, ::-1], dynamic=[1], axis=1)
    program.add("slice", [x, Shape([1, 2, 0]), Shape([1, 3, 2])], x[1:, 2:, :2])
    program.add("tile", [x, Shape([2, 1, 3])], np.tile(x, (2, 1, 3)), dynamic=[0])
    program.add("transpose", [x], x.transpose(2, 0, 1), perms="array<i32: 2, 0, 1>")
    rows = np.int32([[4, 0], [1, 3]])
    program.add("gather", [x, rows], np.take_along_axis(x, rows[..., None], 1))
    update, scattered = values(dtype, 2, 2, 3, seed=1), x.copy()
    np.put_along_axis(scattered, rows[..., None], update, 1)
    program.add("scatter", [x, rows, update], scattered)
    program.check()


def test_fourier_transforms(program):
    real, imaginary = values("f4", 2, 4, 8), values("f4", 2, 4, 8, seed=1)

    def parts(z):
        return z.real.astype("f4"), z.imag.astype("f4")

    program.add("rfft2d", [real], parts(np.fft.rfft2(real)))
    z = real + 1j * imaginary
    program.add("fft2d", [real, imaginary], parts(np.fft.fft2(z)), inverse=False)
    program.add("fft2d", [real, imaginary], parts(np.fft.ifft2(z, norm="forward")), inverse=True)
    program.check()


QUANTISED = """!u = !quant.uniform<u8:f32, 0.5:128>
!s = !quant.uniform<i8<-127:127>:f32, 0.25>
func.func @main(%x: tensor<3x!u>) -> (tensor<3x!u>, tensor<3xf32>, tensor<3xi32>) {
  %k = "tosa.const"() <{values = dense<[100, 200, 3]> : tensor<3xui8>}> : () -> tensor<3x!u>
  %larger = tosa.maximum %x, %k : (tensor<3x!u>, tensor<3x!u>) -> tensor<3x!u>
  %f = tosa.cast %larger : (tensor<3x!u>) -> tensor<3xf32>
  %bits = quant.scast %x : tensor<3x!u> to tensor<3xi8>
  %s = quant.scast %bits : tensor<3xi8> to tensor<3x!s>
  %i = tosa.cast %s : (tensor<3x!s>) -> tensor<3xi32>
  return %larger, %f, %i : tensor<3x!u>, tensor<3xf32>, tensor<3xi32>
}"""


def test_quantised_types_are_the_integers_that_they_store(run, tilewright):
    results = run(QUANTISED, [np.uint8([130, 7, 255])], results=3)
    assert [result.tolist() for result in results] == [[130, 200, 255]] * 2 + [[-126, 7, -1]]
    tilewright("verify", "-", input=QUANTISED)


@pytest.mark.parametrize(
    ("op", "operands", "result", "cause"),
    [
        ("exp", [one(1, "i4")], "i4", "has no lowering"),
        ("bitwise_not", [one(1, "f4")], "f4", "has no lowering"),
        ("table", [one(1, "i1"), np.zeros(9, "i1")], "i1", "a table of 256 entries, not 9"),
        ("table", [one(1, "i4"), np.zeros(256, "i4")], "i4", "maps 8-bit integers"),
        ("mul", [one(1, "i8"), one(1, "i8"), one(1, "i1")], "i8", "up to 32 bits"),
    ],
)
def test_types_that_an_op_does_not_take_are_refused(tilewright, op, operands, result, cause):
    program = TosaProgram()
    program.add(op, operands, one(0, result))
    line = tilewright.error("run", "-", input=program.text())
    assert f"<stdin>:2:9: error: 'tosa.{op}' " in line
    assert cause in line
