"""What tw-import rewrites, against NumPy. The reference of `verify` shares that pass."""

import math

import numpy as np
import pytest

RANDOM = np.random.default_rng(0)


def elementwise(name, kind, functions, inputs):
    """A function of `inputs` arguments of type `kind`, with a result for each of `functions`."""
    arguments = ["%a", "%b"][:inputs]
    signature = ", ".join(f"{argument}: !t" for argument in arguments)
    lines = [
        f"%r{i} = linalg.elemwise_{name} {{fun = #linalg.{name}_fn<{function}>}} "
        f"ins({', '.join(arguments)} : {', '.join(['!t'] * inputs)}) outs(%a : !t) -> !t"
        for i, function in enumerate(functions)
    ]
    types, results = ", ".join(["!t"] * len(lines)), ", ".join(f"%r{i}" for i in range(len(lines)))
    body = "\n".join([*lines, f"return {results} : {types}"])
    return f"!t = tensor<?x{kind}>\nfunc.func @main({signature}) -> ({types}) {{\n{body}\n}}"


def unsigned(function):
    return lambda a, b: function(a.view("u4"), b.view("u4")).view("i4")


UNARY = {
    "exp": np.exp,
    "log": np.log,
    "abs": np.abs,
    "ceil": np.ceil,
    "floor": np.floor,
    "negf": np.negative,
    "reciprocal": np.reciprocal,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "square": np.square,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf),
}
BINARY = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "max_signed": np.maximum,
    "min_signed": np.minimum,
}
ON_FLOATS = BINARY | {"div": np.divide, "powf": np.power}
ON_INTEGERS = BINARY | {
    "div": lambda a, b: (a - np.fmod(a, b)) // b,
    "div_unsigned": unsigned(np.floor_divide),
    "max_unsigned": unsigned(np.maximum),
    "min_unsigned": unsigned(np.minimum),
}
FLOATS = np.float32([2.5, -0.5, 0.3, -7, np.nan, np.inf, 4])
INTEGERS = np.int32([7, -7, 100, -3, 2**31 - 1, 1])


@pytest.mark.parametrize(
    ("name", "kind", "functions", "inputs"),
    [
        ("unary", "f32", UNARY, [FLOATS]),
        ("binary", "f32", ON_FLOATS, [FLOATS, np.roll(FLOATS, 1)]),
        ("binary", "i32", ON_INTEGERS, [INTEGERS, np.roll(INTEGERS, 1)]),
    ],
)
def test_older_elementwise_ops(run, name, kind, functions, inputs):
    results = run(elementwise(name, kind, functions, len(inputs)), inputs, results=len(functions))
    for (label, function), result in zip(functions.items(), results, strict=True):
        with np.errstate(all="ignore"):
            expected = function(*inputs)
        bound = 1e-6 if kind == "f32" else 0
        np.testing.assert_allclose(result, expected, rtol=bound, err_msg=label)


@pytest.mark.parametrize("batch", ["", "batch_"])
@pytest.mark.parametrize("side", ["a", "b"])
def test_transposed_matmuls(run, batch, side):
    a, b, c = RANDOM.integers(-9, 9, (3, 2, 4, 4) if batch else (3, 4, 4), np.int32)
    source = f"""!t = tensor<{"2x" if batch else ""}4x4xi32>
    func.func @main(%a: !t, %b: !t, %c: !t) -> !t {{
      %r = linalg.{batch}matmul_transpose_{side} ins(%a, %b : !t, !t) outs(%c : !t) -> !t
      return %r : !t
    }}"""
    expected = a.swapaxes(-1, -2) @ b if side == "a" else a @ b.swapaxes(-1, -2)
    np.testing.assert_array_equal(run(source, [a, b, c])[0], expected + c)


@pytest.mark.parametrize(
    ("given", "taken"), [("ui8", "ui32"), ("i64", "ui16"), ("f32", "ui8"), ("i16", "f64")]
)
def test_a_bitcast_is_a_view_of_the_bytes(run, given, taken):
    before, after = (f"{kind[0]}{int(kind.lstrip('uif')) // 8}" for kind in (given, taken))
    x = np.frombuffer(RANDOM.bytes(48), before).reshape(3, -1)
    expected = x.view(after)
    a, b = f"tensor<3x{x.shape[1]}x{given}>", f"tensor<3x{expected.shape[1]}x{taken}>"
    source = f"""func.func @main(%x: {a}) -> {b} {{
      %r = flow.tensor.bitcast %x : {a} -> {b}
      return %r : {b}
    }}"""
    assert run(source, [x])[0].tobytes() == expected.tobytes()


def test_a_named_op_never_reads_unsigned_integers_as_signed(tilewright):
    source = """func.func @main(%a: tensor<2xui8>, %b: tensor<2xf32>) -> tensor<2xf32> {
      %r = linalg.copy ins(%a : tensor<2xui8>) outs(%b : tensor<2xf32>) -> tensor<2xf32>
      return %r : tensor<2xf32>
    }"""
    line = tilewright.error("run", "-", input=source)
    assert line.startswith("<stdin>:2:12: error: 'arith.sitofp' computes on signless integers")


def test_sparse_and_resource_constants(run):
    stored = RANDOM.standard_normal((2, 3)).astype("f2")
    source = f"""func.func @main() -> (tensor<2x3xf16>, tensor<2x3xi16>, tensor<3xi4>) {{
      %a = arith.constant dense_resource<a> : tensor<2x3xf16>
      %b = arith.constant sparse<[[0, 2], [1, 0]], [-300, 7]> : tensor<2x3xi16>
      %c = arith.constant dense_resource<c> : tensor<3xi4>
      return %a, %b, %c : tensor<2x3xf16>, tensor<2x3xi16>, tensor<3xi4>
    }}
    {{-# dialect_resources: {{ builtin: {{
      a: "0x02000000{stored.tobytes().hex()}", c: "0x01000000E103"
    }} }} #-}}"""
    expected = [stored.tolist(), [[0, 0, -300], [7, 0, 0]], [1, -2, 3]]
    assert [result.tolist() for result in run(source, [], results=3)] == expected
