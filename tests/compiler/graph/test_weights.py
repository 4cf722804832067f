"""Layouts, merged layers and work at load. The reference is -O0, which has none of them."""

import json
import re

import numpy as np
import pytest


def module(weights, body):
    """`weights` has the type of each parameter, which the body can use by its name."""
    declared = (
        f'util.global private @{name} = #stream.parameter.named<"model"::"{name}"> : {type_}'
        for name, type_ in weights.items()
    )
    loads = (f"%{name} = util.global.load @{name} : {type_}" for name, type_ in weights.items())
    head, _, rest = body.strip().partition("\n")
    return "\n".join([*declared, head, *loads, rest])


def contraction(name, op, lhs, rhs, result, sizes=""):
    return f"""%{name}0 = tensor.empty({sizes}) : {result}
      %{name}1 = linalg.fill ins(%zero : i32) outs(%{name}0 : {result}) -> {result}
      %{name} = linalg.{op} ins(%{lhs[0]}, %{rhs[0]} : {lhs[1]}, {rhs[1]})
        outs(%{name}1 : {result}) -> {result}"""


@pytest.fixture
def launches(tilewright, run):
    """Checks the results against -O0's, and gives the launches of a call on the CPU."""

    def check(text, inputs, results=1):
        flags = ("--parameters=random", "--target=gfx942")
        want = run(text, inputs, "--parameters=random", "-O0", results=results)
        assert all(array.any() for array in want)
        for target in (flags[:1], flags):
            np.testing.assert_equal(run(text, inputs, *target, results=results), want)
        given = (f"--input={value}" for value in inputs)
        done = tilewright("bench", "-", "--json", "--min-time=0", flags[0], *given, input=text)
        return sum(kernel["launches"] for kernel in json.loads(done.stdout)["kernels"])

    return check


def test_images_between_convolutions_have_their_channels_last(tilewright_opt, launches):
    image, filter_, middle = "tensor<?x16x9x7xi32>", "tensor<16x16x3x3xi32>", "tensor<?x16x7x5xi32>"
    last = "tensor<?x16x5x3xi32>"
    text = module(
        {"f": filter_, "g": filter_},
        f"""func.func @main(%x: {image}) -> {last} {{
      %zero = arith.constant 0 : i32
      %c0 = arith.constant 0 : index
      %n = tensor.dim %x, %c0 : {image}
      {contraction("a", "conv_2d_nchw_fchw", ("x", image), ("f", filter_), middle, "%n")}
      {contraction("b", "conv_2d_nchw_fchw", ("a", middle), ("g", filter_), last, "%n")}
      return %b : {last}
    }}""",
    )
    passes = ["import", "generalize", "form-kernels", "fuse-kernels", "choose-layouts"]
    printed = tilewright_opt("--tw-set-target", *(f"--tw-{p}" for p in passes), input=text).stdout
    stored = re.findall(r'kernel.store .* of "(.*?)"', printed)
    assert stored == ["s0, 7, 5, 16", "16, 3, 3, 16", "s0, 16, 5, 3"]
    assert launches(text, ["2x16x9x7xi32=random"]) <= 3


def test_work_on_weights_is_done_at_load(launches):
    square = "tensor<8x8xi32>"
    text = module(
        {"u": square, "v": square},
        f"""func.func @main(%x: {square}, %n: index) -> {square} {{
      %zero = arith.constant 0 : i32
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%y = %x) -> {square} {{
        {contraction("w", "matmul", ("u", square), ("v", square), square)}
        %s = util.global.load @state : {square}
        %t = arith.xori %y, %w : {square}
        %z = arith.addi %t, %s : {square}
        scf.yield %z : {square}
      }}
      util.global.store %r, @state : {square}
      return %r : {square}
    }}
    util.global private mutable @state = dense<[{", ".join(["[1, 2, 3, 4, 5, 6, 7, 8]"] * 8)}]>
      : {square}""",
    )
    assert launches(text, ["8x8xi32=random", "3"]) == 3


def test_a_dequantised_weight_is_not_kept(explain):
    text = module(
        {"q": "tensor<512x256xi8>"},
        """func.func @main(%x: tensor<1x512xf32>, %y: tensor<1x256xf32>) -> tensor<1x256xf32> {
      %w = arith.sitofp %q : tensor<512x256xi8> to tensor<512x256xf32>
      %r = linalg.matmul ins(%x, %w : tensor<1x512xf32>, tensor<512x256xf32>)
        outs(%y : tensor<1x256xf32>) -> tensor<1x256xf32>
      return %r : tensor<1x256xf32>
    }""",
    )
    assert all("linalg.matmul" in kernel["ops"] for kernel in explain(text, "--target=gfx942"))


def test_layers_on_one_input_become_one_matmul(launches):
    rows, weight, result = "tensor<?x32xi8>", "tensor<32x24xi8>", "tensor<?x24xi32>"
    layers = "\n".join(
        contraction(name, "matmul", ("x", rows), (f"w{name}", weight), result, "%m")
        + f"\n%{name}t = linalg.transpose ins(%{name} : {result}) "
        "outs(%e : tensor<24x?xi32>) permutation = [1, 0]"
        for name in "abc"
    )
    text = module(
        dict.fromkeys(["wa", "wb", "wc"], weight),
        f"""func.func @main(%x: {rows}) -> tensor<72x?xi32> {{
      %zero = arith.constant 0 : i32
      %axis = arith.constant 0 : index
      %m = tensor.dim %x, %axis : {rows}
      %e = tensor.empty(%m) : tensor<24x?xi32>
      {layers}
      %r = tensor.concat dim(0) %ct, %at, %bt
        : (tensor<24x?xi32>, tensor<24x?xi32>, tensor<24x?xi32>) -> tensor<72x?xi32>
      return %r : tensor<72x?xi32>
    }}""",
    )
    assert launches(text, ["19x32xi8=random"]) == 2
