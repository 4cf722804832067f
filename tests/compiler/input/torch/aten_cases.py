"""Calls of every ATen op that has a rule. `record.py` stores what PyTorch gives for each.

Arguments are in the order of the op's schema, as an export writes them.
"""

import math
import zlib
from dataclasses import dataclass

import numpy as np

# PyTorch's numbers for element types.
U8, I8, I32, I64, F16, F32, F64, BOOL = 0, 1, 3, 4, 5, 6, 7, 11
INF, NAN, END = math.inf, math.nan, 2**63 - 1


@dataclass(frozen=True)
class Late:
    """A number that the program learns only when it runs."""

    value: float


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple
    low: float = -2
    high: float = 2
    values: tuple | None = None

    def array(self, seed):
        if self.values is not None:
            return np.array(self.values, self.dtype).reshape(self.shape)
        drawn = np.random.RandomState(seed).uniform(self.low, self.high, self.shape)
        if self.dtype == "bool":
            return np.array(drawn > 0)
        return np.array(drawn if "float" in self.dtype else np.floor(drawn)).astype(self.dtype)


def maker(dtype, low=-2, high=2):
    return lambda *shape, low=low, high=high: Tensor(dtype, shape, low, high)


def exactly(dtype, values):
    array = np.array(values)
    return Tensor(dtype, array.shape, values=tuple(array.ravel().tolist()))


f16, f32, f64, mask = maker("float16"), maker("float32"), maker("float64"), maker("bool")
i8, u8 = maker("int8", -128, 128), maker("uint8", 0, 256)
i32, i64 = maker("int32", -20, 20), maker("int64", -20, 20)
positive, unit = maker("float32", 0.25, 3), maker("float32", -0.9, 0.9)


def below(limit, *shape):
    return Tensor("int64", shape, 0, limit)


@dataclass
class Case:
    name: str
    arguments: tuple

    def __str__(self):
        return f"{self.name}{self.arguments}"

    @property
    def key(self):
        return f"{zlib.crc32(str(self).encode()):08x}"

    def resolved(self):
        """The arguments, with an array for each Tensor."""
        seeds = iter(range(int(self.key, 16) // 2, 2**32))

        def resolve(value):
            if isinstance(value, list):
                return [resolve(item) for item in value]
            return value.array(next(seeds)) if isinstance(value, Tensor) else value

        return [resolve(argument) for argument in self.arguments]


GROUPS = {}


def group(name):
    cases = GROUPS[name] = []
    return lambda names, *arguments: cases.extend(Case(n, arguments) for n in names.split())


M, IMAGE = f32(3, 5), f32(2, 4, 7, 6)
SPECIAL = exactly("float32", [-INF, -100, -2.5, -0.5, 0, 0.5, 1.5, 100, INF, NAN])
DIVISORS = exactly("int64", [-7, -2, 1, 3, 5])
NO_OPTIONS = (None,) * 3

op = group("unary")
op("exp exp2 expm1 sin cos sinh cosh atan asinh square neg abs sign", M)
op("log log2 log10 log1p sqrt rsqrt reciprocal", positive(7))
op("tan asin acos atanh", unit(7))
op("acosh", f32(7, low=1, high=4))
op("tanh erf erfc floor ceil trunc round sigmoid relu relu6 hardsigmoid", SPECIAL)
op("isnan isinf isfinite logical_not", SPECIAL)
op("silu mish hardswish log_sigmoid", f32(9, low=-8, high=8))
op("silu", f16(9))
op("exp", f64(3))
op("sqrt", below(9, 5))
op("abs sign floor relu bitwise_not", i32(7))
op("bitwise_not", mask(7))
op("bitwise_not neg", u8(7))
op("nan_to_num", SPECIAL, None, None, None)
op("nan_to_num", SPECIAL, 1.0, 2.0, -3.0)
op("gelu", M, "none")
op("gelu", M, "tanh")
op("leaky_relu", M, 0.2)
op("elu", M, 1.5, 2, 0.5)
op("threshold", M, 0.5, 7)
op("softplus", M, 2, 3)
op("hardtanh", M, -0.5, 1)
op("prelu", IMAGE, f32(4))
op("glu", IMAGE, -1)
op("dropout native_dropout", M, 0.5, False)
op("tril triu", f32(2, 4, 5), 1)

op = group("binary")
op("add.Tensor sub.Tensor rsub.Tensor", f32(2, 1, 5), f32(3, 1), 2)
op("add.Scalar sub.Scalar rsub.Scalar", f16(7), 0.3, 1)
op("add.Tensor", i32(5), f16(5), 1)
op("add.Tensor", u8(9), u8(9), 1)
op("add.Tensor mul.Tensor", mask(9), mask(9))
op("mul.Tensor div.Tensor atan2 maximum minimum max.other min.other", M, f32(5))
op("true_divide.Tensor copysign.Tensor", M, f32(5))
op("copysign.Scalar", M, -0.0)
op("signbit", exactly("float32", [-0.0, 0.0, -2, 3]))
op("mul.Tensor", f16(5), f32())
op("mul.Tensor", f32(0, 3), f32(3))
op("maximum", SPECIAL, f32(10))
op("maximum", u8(9), i8(9))
op("mul.Scalar div.Scalar", i64(5), 2.5)
op("mul.Scalar", M, Late(3))
op("div.Tensor floor_divide remainder.Tensor fmod.Tensor", i64(3, 5), DIVISORS)
op("floor_divide remainder.Tensor fmod.Tensor", f32(3, 5, low=-9, high=9), DIVISORS)
op("floor_divide.Scalar remainder.Scalar fmod.Scalar", i32(9), -3)
op("div.Tensor_mode", i64(3, 5), DIVISORS, "trunc")
op("div.Scalar_mode", M, 0.3, "floor")
op("div.Scalar_mode", M, 0.3, "trunc")
for exponent in (2, 3.0, -2, 0.5, -0.5, 1.7):
    op("pow.Tensor_Scalar", positive(5), exponent)
op("pow.Tensor_Scalar", i64(5), 5)
op("pow.Tensor_Tensor", positive(5), M)
op("pow.Scalar", 10000, M)
op("clamp", SPECIAL, -1, 0.75)
op("clamp", i32(9), None, 3)
op("clamp.Tensor", M, f32(5), None)
op("clamp_min clamp_max", M, 0.25)
op("clamp_min.Tensor clamp_max.Tensor", M, f32(5))
op("remainder.Scalar_Tensor", 100, DIVISORS)
op("bitwise_and.Scalar_Tensor bitwise_or.Scalar_Tensor bitwise_xor.Scalar_Tensor", 12, i32(9))
op("bitwise_left_shift.Scalar_Tensor bitwise_right_shift.Scalar_Tensor", -77, below(9, 9))
op("remainder.Scalar fmod.Scalar", f16(40, low=-90, high=90), 0.3)
op("remainder.Scalar", f16(40, low=-90, high=90), Late(0.3))
op("pow.Tensor_Scalar", f16(9, low=20, high=40), 2.501)
op("div.Tensor_mode", exactly("float16", [1001, 1]), exactly("float16", [1.001, 3]), "trunc")
op("remainder.Scalar", i64(0, 3), 0)
op("mul.Scalar", exactly("uint64", [2**63, 2**64 - 1]), 0.5)
op("lerp.Scalar", M, M, 0.3)
op("lerp.Tensor", M, M, unit(5))
op("lerp.Scalar", exactly("float32", [1e8, -3]), exactly("float32", [1, 5]), 1.0)
op("floor_divide.Scalar", exactly("float32", [-1, 1, 0]), INF)
op("eq.Scalar lt.Scalar floor_divide.Scalar", exactly("uint8", [0, 3, 200, 255]), -1)
op("maximum gt.Tensor floor_divide", u8(9), exactly("int8", -5))
op("clamp", i8(9), -1000, 1000)
op("clamp", u8(9), -1, 100)
op("clamp_max", i32(9), 2**40)
op("addcmul addcdiv", M, f32(5), positive(3, 1), 0.5)
op("bitwise_and.Tensor bitwise_or.Tensor bitwise_xor.Tensor", i32(9), i32(9))
op("__and__.Tensor __or__.Tensor", mask(9), mask(9))
op("bitwise_and.Scalar bitwise_or.Scalar bitwise_xor.Scalar __and__.Scalar", u8(9), 15)
op("__or__.Scalar bitwise_left_shift.Tensor_Scalar __lshift__.Scalar", i32(9), 3)
op("bitwise_right_shift.Tensor_Scalar", u8(9), 4)
op("__rshift__.Scalar", i8(9), 4)
op("bitwise_left_shift.Tensor bitwise_right_shift.Tensor", i64(9), below(9, 9))
op(
    "bitwise_left_shift.Tensor bitwise_right_shift.Tensor",
    exactly("int32", [-5, 3, -100, 2**30]),
    exactly("int32", [31, 32, 40, -1]),
)
op("__lshift__.Scalar __rshift__.Scalar", i8(9), 9)
op("__lshift__.Scalar __rshift__.Scalar", u8(9), 33)
op("eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor", below(3, 4, 1), below(3, 4))
op("eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar", SPECIAL, 0.5)
op("eq.Scalar", exactly("float16", [0.1, 0.2]), 0.1)
op("gt.Scalar", u8(9), 127)
op("lt.Scalar", below(4, 9), 1.5)
op("logical_and logical_or logical_xor", SPECIAL, mask(10))
op("where.self", mask(3, 1), M, f32())
op("where.ScalarSelf", mask(5), 1.5, M)
op("where.ScalarOther", mask(5), M, -INF)
op("where.Scalar", mask(5), 1, 0.1)
op("masked_fill.Scalar", M, mask(5), -INF)
op("masked_fill.Tensor", M, mask(5), f32())

op = group("views")
op("clone detach alias lift_fresh_copy contiguous t", M)
op("_to_copy", SPECIAL, BOOL)
op("to.dtype", f32(9, low=-99, high=99), I8, False, False, None)
op("to.dtype_layout", mask(9), F16, *NO_OPTIONS, False, False, None)
op("to.device", i64(9), "cpu", U8, False, False, None)
op("type_as", u8(9), M)
op("_to_copy", exactly("float32", [200, -200.5, 300]), I8)
op("_to_copy", exactly("float32", [NAN, INF, -INF, 3e10, -7.9]), I32)
op("prims.convert_element_type", f64(9), F16)
op("copy", M, i32(5), False)
op("fill.Tensor", M, f32())
op("view _unsafe_view reshape", IMAGE, [7, -1, 2])
op("view", IMAGE, [Late(4), -1])
op("view", f32(1, 1), [])
op("view_as reshape_as", M, f32(5, 3))
op("flatten.using_ints", IMAGE, 1, -2)
op("unflatten.int", IMAGE, -1, [2, -1])
op("squeeze", f32(1, 3, 1))
op("squeeze.dim", f32(1, 3, 1), -1)
op("squeeze.dim", M, 0)
op("squeeze.dims prims.squeeze", f32(1, 3, 1), [0, 2])
op("unsqueeze", M, -2)
op("permute", IMAGE, [2, 0, -1, 1])
op("transpose.int movedim.int", IMAGE, 0, -2)
op("expand broadcast_to", f32(3, 1), [2, -1, 4])
op("expand", f32(3, 1), [3, Late(4)])
op("expand_as", f32(5), M)
op("repeat", M, [2, 1, 2])
op("repeat_interleave.self_int", M, 2, 0)
op("repeat_interleave.self_int", M, 2, None)
op("pixel_shuffle", f32(2, 8, 2, 3), 2)
op("pixel_unshuffle", f32(2, 4, 6), 2)
for bounds in ((0, END, 1), (1, -1, 2), (-3, None, 1), (None, 99, 4), (5, 2, 1), (Late(-4), 5, 1)):
    op("slice.Tensor", f32(2, 7), 1, *bounds)
op("select.int", IMAGE, 2, -2)
op("narrow", M, 1, -4, 3)
op("diagonal", IMAGE, -1, 3, 1)
op("unfold", IMAGE, 2, 3, 2)
op("unfold", f32(), 0, 1, 1)
op("slice_scatter", M, f32(3, 2), 1, 1, END, 2)
op("select_scatter", M, f32(5), 0, -1)
op("split.Tensor chunk", f32(2, 7), 3, -1)
op("split.sizes split_with_sizes", M, [1, 4], 1)
op("unbind.int", M, 0)
op("cat", [M, f16(3, 2), i32(3, 1)], -1)
op("cat", [f32(1, 2)] * 9, 0)
op("stack", [M, M], 1)
op("diff", M, 2, -1, f32(3, 1), None)
op("flip", IMAGE, [0, -1])
op("roll", M, [1, -7], [0, 1])
op("roll", M, [4], [])
op("constant_pad_nd", M, [2, -1, 0, 1], 1.5)
for mode in ("constant", "reflect", "replicate", "circular"):
    op("pad", f32(2, 3, 5), [2, 1], mode, None)
op("reflection_pad1d replication_pad1d", M, [3, 1])
op("reflection_pad2d replication_pad2d", f32(2, 3, 4), [1, 2, 2, 0])
op("reflection_pad3d replication_pad3d", f32(1, 2, 3, 2), [1, 0, 0, 1, 1, 1])

op = group("creation and indexing")
op("arange", 5, None, *NO_OPTIONS)
op("arange", Late(5), F32, *NO_OPTIONS)
op("arange.start", -2, 3.5, None, *NO_OPTIONS)
op("arange.start_step", 9, -1, -3, I32, *NO_OPTIONS)
op("arange.start_step", 0.5, Late(2.0), 0.4, None, *NO_OPTIONS)
op("arange.start_step", -30000.0, 600.0, 299.9, None, *NO_OPTIONS)
op("linspace", -1, 2.5, 6, None, *NO_OPTIONS)
op("linspace", 0.5, 2**30 + 3, 4, I64, *NO_OPTIONS)
op("eye", 3, F16, *NO_OPTIONS)
op("eye.m", 2, Late(3), I32, *NO_OPTIONS)
op("zeros ones", [2, Late(3)], F16, *NO_OPTIONS)
op("zeros_like ones_like", M, I32, *NO_OPTIONS, None)
op("new_zeros new_ones", M, [4], None, *NO_OPTIONS)
op("empty.memory_format", [0, 3], F32, *NO_OPTIONS, None)
op("empty_strided", [0, 3], [3, 1], F32, *NO_OPTIONS)
op("empty_like", f32(0, 3), None, *NO_OPTIONS, None)
op("new_empty", M, [0], None, *NO_OPTIONS)
op("full", [2, 3], -INF, F16, *NO_OPTIONS)
op("new_full", M, [2], 7, U8, *NO_OPTIONS)
op("full_like fill.Scalar", M, 2.5)
op("scalar_tensor", True, BOOL, *NO_OPTIONS)
op("embedding", f16(11, 4), below(11, 2, 3), -1, False, False)
op("index_select", IMAGE, 2, below(7, 3))
op("gather", M, 1, below(5, 2, 7), False)
op("index.Tensor _unsafe_index.Tensor", IMAGE, [None, None, below(7, 3, 1), below(6, 4)])
op("index.Tensor", IMAGE, [None, below(4, 3), None, i64(3, low=-6, high=6)])
op("index.Tensor", IMAGE, [None, below(4, 3, 2)])
op("index_put", IMAGE, [None, None, exactly("int64", [5, -7])], f32(4, 2, 6), False)
op("index_put", IMAGE, [below(2, 2), None, exactly("int64", [3, 1])], f32(), False)
op("index_put", M, [mask(3)], f32(), False)
op("index_copy", M, 1, exactly("int64", [4, 0]), f32(3, 2))
op("scatter.src", M, 1, exactly("int64", [[4, 0], [1, 2]]), M)
op("scatter.value", M, 0, exactly("int64", [[2, 0, 1]]), 9)

op = group("scatters and sizes from data")
PLACES, SOME = below(3, 2, 9), exactly("bool", [[1, 0, 0, 1, 1], [0] * 5, [0, 1, 0, 0, 1]])
op("scatter_add", M, 0, below(3, 7, 5), f32(8, 5))
op("scatter.reduce", M, 1, PLACES, f32(2, 9), "multiply")
op("scatter.value_reduce", M, 1, PLACES, 1.5, "add")
for how, includes_old in (("sum", False), ("mean", True), ("amax", False), ("amin", True)):
    op("scatter_reduce.two", i32(3, 5), 1, PLACES, i32(2, 9), how, includes_old)
op("index_put", IMAGE, [None, below(4, 9), None, below(2, 9)], f32(9, 2, 7), True)
op("index_put", M, [None, mask(5)], f32(), True)
op("index_put", M, [SOME], f32(5), False)
op("index.Tensor", f32(2, 3, 5, 2), [None, SOME])
op("masked_select", f32(5), SOME)
op("nonzero", below(2, 3, 4, 2))
op("repeat_interleave.Tensor", exactly("int64", [2, 0, 3, 1]), None)
op("repeat_interleave.Tensor", exactly("int64", [0, 4]), 4)
op("gather", f32(), 0, below(1), False)
op("as_strided", M, [4, 2], [3, 4], 1)
op("view.dtype", M, I32)
op("view.dtype", M, U8)
op("view.dtype", i8(2, 8), I32)

op = group("order")
op("cumprod", f32(3, 6), 1, None)
op("cumprod", exactly("float64", [0] + [1e200] * 40), 0, None)
op("cumprod", exactly("float32", [1e30, 1e30, 1e-30, -1e-30, INF, 0]), 0, None)
op("cumprod", i64(2, 40, low=-2, high=3), 1, None)
op("cumsum", exactly("float32", [1e8, 1, -1e8] * 200), 0, None)
op("logcumsumexp", SPECIAL, 0)
op("logcumsumexp", f32(300), 0)
op("cummax cummin", below(9, 12, 2), 0)
op("cummax", exactly("float32", [1, -INF, 2, NAN, 3, NAN]), 0)
op("sort", f32(2, 37), -1, False)
op("sort.stable", below(5, 300, 2), True, 0, True)
op("sort.stable", exactly("float32", [1, NAN, -INF, INF, NAN, 0]), True, 0, False)
op("topk", f32(3, 50), Late(4), 1, True, True)
op("sort", Tensor("uint64", (4,), values=(2**63, 2**64 - 1, 2**63 - 1, 0)), 0, False)
op("topk", f32(9), 2, 0, False, True)
ROWS = exactly("int64", [[0, 2, 2, 2, 5], [1, 1, 3, 4, 4]])
op("searchsorted.Tensor", ROWS, below(7, 2, 9), False, False, None, None)
op(
    "searchsorted.Tensor",
    exactly("int64", [5, 1, 3]),
    ROWS,
    True,
    True,
    None,
    exactly("int64", [1, 2, 0]),
)
op("bucketize.Tensor", SPECIAL, exactly("float32", [-0.5, 0, 1, 100]), False, True)
op("bucketize.Scalar", 2.5, exactly("int64", [0, 2, 3]), False, False)
op("searchsorted.Scalar", exactly("float16", [0.1, 0.2]), 0.1, False, False, None, None)

op = group("reductions")
op("sum mean prod max min any all var std", M)
op("sum", mask(9))
op("any.dims all.dims", below(2, 3, 4), [], False)
op("sum prod", exactly("float32", [-0.5, 0.5]), BOOL)
op("sum.dim_IntList mean.dim", IMAGE, [0, -1], True, None)
op("sum.dim_IntList", i8(3, 50), [1], False, I32)
op("sum.dim_IntList", f16(5000, low=0), None, False, None)
op("prod.dim_int", M, 1, False, None)
op("amax amin logsumexp", IMAGE, [1, 2], False)
op("max.dim min.dim argmax argmin", below(3, 4, 9), 1, True)
op("max.dim argmin", SPECIAL, 0, False)
op("argmax", IMAGE, None, False)
op("any.dim all.dim", mask(9, 2), 1, False)
op("any.dims all.dims", mask(2, 9, 1), [0, 2], True)
op("var.correction std.correction var_mean.correction", IMAGE, [1, 3], 2, True)
op("std_mean.correction", exactly("float32", [[3e25, -1e25], [1, 2]]), [1], 1, False)
op("linalg_vector_norm", exactly("float32", [[-1e30], [2]]), 2, [1], False, None)
op("_log_softmax", exactly("float32", [[1, INF, 2], [-INF] * 3, [0, -INF, 1]]), 1, False)
op("var.dim std.dim var_mean.dim", M, [0], False, False)
op("var_mean.correction", f32(2, 3, 1040, low=999, high=1001), [1, 2], 0, False)
for order in (2, 1, 0, INF, -INF, 2.5):
    op("linalg_vector_norm", M, order, [1], False, None)
op("cumsum", mask(2, 9), 1, None)
op("cumsum", i32(300, 2), 0, None)
op("_softmax _log_softmax", f16(3, 5), 0, False)
op("softmax.int log_softmax.int", f16(3, 5), -1, F32)
op("_safe_softmax", exactly("float32", [[-INF, -INF], [-INF, 1]]), 1, None)
op("layer_norm native_layer_norm", IMAGE, [7, 6], f32(7, 6), f32(7, 6), 1e-5)
op("layer_norm", f16(3, 9), [9], None, None, 1e-3)
op("rms_norm", M, [5], f32(5), None)
op("group_norm", IMAGE, 2, f32(4), None, 1e-5, True)
op("native_group_norm", IMAGE, f32(4), f32(4), 2, 4, 42, 2, 1e-5)
op("instance_norm", IMAGE, f32(4), f32(4), None, None, True, 0.1, 1e-5, True)
op("batch_norm", IMAGE, None, None, f32(4), positive(4), False, 0.1, 1e-5, True)
op("native_batch_norm", M, f32(5), f32(5), f32(5), positive(5), False, 0.1, 1e-5)
op("_native_batch_norm_legit_no_training", IMAGE, f32(4), f32(4), f32(4), positive(4), 0.1, 1e-3)

op = group("products")
op("mm", f16(3, 40), f16(40, 5))
op("_int_mm", i8(17, 24), i8(24, 8))
op("bmm", f32(2, 3, 1), f32(2, 1, 5))
op("matmul", f32(2, 1, 3, 4), f32(3, 4, 5))
op("matmul", f32(4), f32(2, 4, 5))
op("mv", M, f32(5))
op("dot outer", f32(5), f32(5))
op("addmm", f32(4), M, f32(5, 4), 0.5, 2)
op("addmm", exactly("float32", [NAN]), M, f32(5, 4), 0, 1)
op("addmm", f32(2), exactly("float32", [[NAN, INF]]), f32(2, 2), 2, 0)
op("addmm", f32(2), exactly("float32", [[NAN, INF]]), f32(2, 2), 2, Late(0.0))
op("addmm", exactly("float32", [NAN]), M, f32(5, 4), Late(0.0), 1)
op("baddbmm", f32(3, 1), f32(2, 3, 5), f32(2, 5, 4), 1, 0.25)
op("addmv", f32(3), M, f32(5), 1, 1)
op("linear", f32(2, 3, 5), f32(4, 5), f32(4))
op("einsum", "...ij, ...kj, k -> ...i", [f32(2, 1, 3, 4), f32(2, 5, 4), f32(5)], None)
op("einsum", "bAbc", [f32(3, 2, 3, 4)], None)
op("convolution", IMAGE, f32(6, 2, 3, 2), f32(6), [2, 1], [1, 2], [1, 2], False, [0, 0], 2)
op("convolution", IMAGE, f32(4, 3, 3, 2), f32(6), [2, 3], [1, 2], [2, 1], True, [1, 0], 2)
op("_convolution", IMAGE, f32(4, 1, 3, 3), None, [1], [1], [1], False, [0], 4, *[False] * 4)
op("conv1d", f32(4, 9), f32(3, 4, 2), None, [2], [0], [1], 1)
op("conv2d", f16(1, 4, 5, 5), f16(3, 4, 1, 1), f16(3), [1, 1], [0, 0], [1, 1], 1)
op("conv3d", f32(1, 2, 3, 4, 3), f32(2, 2, 2, 3, 1), None, [1], [1], [1], 1)
op("conv1d.padding", f32(1, 2, 9), f32(3, 2, 4), None, [1], "same", [1], 1)
op("conv2d.padding", IMAGE, f32(2, 4, 3, 3), None, [2], "valid", [1], 1)
op("conv3d.padding", f32(1, 2, 3, 4, 3), f32(2, 2, 3, 3, 1), None, [1], "same", [1], 1)
op("conv_transpose1d", f32(1, 2, 5), f32(2, 3, 2), None, [2], [0], [0], 1, [1])
op("conv_transpose2d.input", IMAGE, f32(4, 2, 3, 3), f32(2), [1], [1], [0], 1, [1])
op("conv_transpose3d.input", f32(1, 2, 2, 2, 3), f32(2, 1, 2, 2, 2), None, [2], [0], [1], 1, [1])
for stride in (1, 2, 3):
    filter_ = exactly("float32", [[[1, INF, 2, 3, NAN], [1, 2, 3, 4, 5]]])
    op("conv_transpose1d", positive(1, 1, 3), filter_, None, [stride], [1], [0], 1, [1])
QKV = f32(2, 4, 5, 8), f32(2, 4, 7, 8), f32(2, 4, 7, 8)
SHARED_HEADS = f32(2, 4, 5, 8), f32(2, 2, 5, 8), f32(2, 2, 5, 3)
op("scaled_dot_product_attention", *QKV, mask(5, 7), 0.0, False, None, False)
op("scaled_dot_product_attention", *SHARED_HEADS, None, 0.0, True, Late(0.3), True)
op("_scaled_dot_product_flash_attention_for_cpu", *QKV, 0.0, False, f32(2, 1, 5, 7), 0.5)
op("_scaled_dot_product_flash_attention", *QKV, 0.0, True, False, 0.5)
op("_scaled_dot_product_efficient_attention", *QKV, f32(2, 4, 5, 7), False, 0.0, False, 0.5)
op("_scaled_dot_product_cudnn_attention", *QKV, None, False, 0.0, True, False, None)

op = group("windows")
LINE, VOLUME = f32(2, 3, 9), f32(1, 2, 4, 5, 4)
op("max_pool1d max_pool1d_with_indices", LINE, [2], [], [0], [2], False)
op("max_pool2d max_pool2d_with_indices", IMAGE, [3, 2], [2, 2], [1, 1], [1, 1], True)
op("max_pool3d max_pool3d_with_indices", VOLUME, [2], [2], [0], [1], False)
op(
    "max_pool1d_with_indices",
    exactly("float32", [[NAN, 1, NAN, 2, 2, 0]]),
    [3],
    [],
    [0],
    [1],
    False,
)
op("avg_pool1d", i64(2, 12), [3], [2], [1], False, False)
op("adaptive_avg_pool2d", IMAGE, [2, 0])
op("avg_pool1d", LINE, [3], [2], [1], False, True)
op("avg_pool2d", IMAGE, [3, 3], [2, 2], [1, 1], True, True, None)
op("avg_pool2d", IMAGE, [3, 2], [], [1, 0], True, False, None)
op("avg_pool3d", VOLUME, [2], [1], [0], False, True, 3)
op("adaptive_avg_pool1d", LINE, [3])
op("adaptive_avg_pool2d", IMAGE, [1, 1])
op("_adaptive_avg_pool2d", IMAGE, [3, 8])
op("adaptive_avg_pool3d _adaptive_avg_pool3d", VOLUME, [2, 2, 1])
op("upsample_nearest1d", LINE, [13], None)
op("upsample_nearest2d", IMAGE, [14, 9], 2.0, 1.5)
op("upsample_nearest2d.vec", IMAGE, None, [1.1, 2.1])
op("upsample_nearest2d.vec", f32(1, 1, 70, 4), None, [2.0, 1.2])
op("upsample_bilinear2d.vec", exactly("float32", [[[[1, 2], [NAN, 3]]]]), [2, 4], False, None)
op("upsample_nearest3d", VOLUME, [2, 5, 12], None, None, None)
op("upsample_nearest1d.vec", LINE, None, [2.5])
op("upsample_nearest2d.vec", IMAGE, None, [2.0, 2.0])
op("upsample_nearest3d.vec", VOLUME, [5, 3, 4], None)
op("upsample_linear1d", LINE, [4], True, None)
op("upsample_bilinear2d", IMAGE, [10, 4], False, None, None)
op("upsample_trilinear3d", VOLUME, [3, 6, 1], True, None, None, None)
op("upsample_linear1d.vec", LINE, None, False, [1.5])
op("upsample_linear1d.vec", LINE, None, False, [1.1])
op("upsample_bilinear2d.vec", IMAGE, None, True, [2.0, 0.5])
op("upsample_trilinear3d.vec", VOLUME, [5, 3, 4], False, None)

op = group("numbers")
op("size.int sym_size.int", IMAGE, -2)
op("numel sym_numel", IMAGE)
op("item _local_scalar_dense Float.Tensor Bool.Tensor", f32(1))
op("Int.Tensor", i32())
op("Int.Scalar Int.float Bool.float neg.float", Late(-2.5))
op("Float.Scalar Bool.int neg.int sqrt.int", Late(7))
op("Int.bool __not__", Late(True))
op("__and__.bool __or__.bool", Late(True), False)
for left in (-7, Late(-7)):
    op("add.int sub.int mul.int floordiv.int remainder.int div.int", left, 2)
    op("add sub mul div prim.max.int prim.min.int", left, 2)
    op("eq.int ne.int lt.int le.int gt.int ge.int", left, -7)
op("add.float sub.float mul.float div.float", Late(1.5), 0.25)
op("eq.float ne.float lt.float le.float gt.float ge.float", Late(1.5), 0.25)
op("add.float_int mul.float_int", 1.5, Late(3))
op("mul.int_float pow.int_float", Late(3), 1.5)
