"""Constants as operands of each type, and the check that they were encoded as meant."""

import operator

import numpy as np
import pytest
from direct_harness import CHIPS, device, direct, kernel
from kernel_text import constant_op, element, lanes, special_numbers, width

FLOAT_OPS = {"fadd": operator.add, "fsub": operator.sub, "fmul": operator.mul}
INTEGER_OPS = {"add": operator.add, "sub": operator.sub, "mul": operator.mul, "xor": operator.xor}


def constants_of(type):
    numbers = special_numbers(element(type))
    if lanes(type) == 1:
        return numbers
    return [pair for x in numbers for pair in ([x, x], [0, x], [x, 0], [x, 1])]


@pytest.mark.parametrize("chip", CHIPS[:2])
@pytest.mark.parametrize(
    "type", ["f16", "f32", "f64", "i16", "i32", "i64", "vector<2xf16>", "vector<2xf32>"]
)
@pytest.mark.parametrize("index", ["%id", "%c0"], ids=["vector", "scalar"])
def test_every_special_constant_on_either_side(chip, type, index):
    is_float = element(type)[0] == "f"
    dtype = f"{'float' if is_float else 'uint'}{width(type)}"
    x = np.array([[3, 5], [7, 1]], dtype)[:, : lanes(type)].copy()
    own = x if index == "%id" else x[[0, 0]]
    body = f"""%from = llvm.getelementptr %in[{index}] : (!G, i32) -> !G, {type}
        %x = llvm.load %from invariant : !G -> {type}
        %row = llvm.getelementptr %out[%id] : (!G, i32) -> !G, {type}\n"""
    expected = []
    for i, value in enumerate(constants_of(type)):
        body += f"%k{i} = {constant_op(value, type)}\n"
        operands = [("%x", own), (f"%k{i}", np.array(value, dtype))]
        for op, function in (FLOAT_OPS if is_float else INTEGER_OPS).items():
            for (a, left), (b, right) in (operands, operands[::-1]):
                n = len(expected)
                body += f"""%y{n} = llvm.{op} {a}, {b} : {type}
                    %to{n} = llvm.getelementptr %row[{2 * n}] : (!G) -> !G, {type}
                    llvm.store %y{n}, %to{n} : {type}, !G\n"""
                with np.errstate(all="ignore"):
                    expected.append(function(left, right))
    out = np.zeros_like(expected)
    device(chip).run(direct(kernel("k", body), chip), "k", 1, 2, x, out)
    np.testing.assert_array_equal(out, expected)


def test_an_operand_that_the_assembler_changes_is_caught(tilewright_opt):
    text = """gpu.module @kernels {
      amdgcn.program "" with {kernel = "k", chip = "gfx942", stage = "flat", vgprs = 2} {
        amdgcn.v_pk_mul_f32 "v[0:1] = 0x4000000000000000:2, v[0:1]"
        amdgcn.s_endpgm ""
      }
    }"""
    error = tilewright_opt.error("--tw-amdgcn-emit", input=text)
    assert "was assembled as 'v_pk_mul_f32 v[0:1], 0, v[0:1]'" in error
