"""Loops whose accumulators need the AGPRs copy nothing that they could keep in place."""

import re

import numpy as np
import pytest
from direct_harness import device, direct, disassembled, kernel, tool

HALF, SUM = "vector<4xf16>", "vector<4xf32>"
TURNS = 3


def product(name, a, b, total):
    types = f"({HALF}, {HALF}, {SUM}, i32, i32, i32) -> {SUM}"
    return f"%{name} = rocdl.mfma.f32.16x16x16f16 %a{a}, %a{b}, %{total}, %c0, %c0, %c0 : {types}"


def loop_kernel(sums, operands, scores):
    """Each turn adds a product to each sum, and `scores` fresh products to one more by the ALU."""
    lines = [f"%zero = llvm.mlir.constant(dense<0.0> : {SUM}) : {SUM}"]
    lines.append(f"%from = llvm.getelementptr %in[%id] : (!G, i32) -> !G, {HALF}")
    for i in range(operands):
        lines.append(f"%p{i} = llvm.getelementptr %from[{64 * i}] : (!G) -> !G, {HALF}")
        lines.append(f"%a{i} = llvm.load %p{i} : !G -> {HALF}")
    carried = ", ".join(f"%s{i} = %zero" for i in range(sums + 1))
    types = ", ".join([SUM] * (sums + 1))
    lines.append(f"%r:{sums + 1} = scf.for %i = %c0 to %n step %c1 iter_args({carried})")
    lines.append(f"-> ({types}) : i32 {{")
    lines += [product(f"t{i}", i % operands, ~i % operands, f"s{i}") for i in range(sums)]
    last = f"%s{sums}"
    for i in range(scores):
        lines.append(product(f"q{i}", i, i, "zero"))
        lines.append(f"%u{i} = llvm.fadd {last}, %q{i} : {SUM}")
        last = f"%u{i}"
    lines.append(f"scf.yield {''.join(f'%t{i}, ' for i in range(sums))}{last} : {types}\n}}")
    lines.append(f"%to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, {SUM}")
    for i in range(sums + 1):
        lines.append(f"%o{i} = llvm.getelementptr %to[{64 * i}] : (!G) -> !G, {SUM}")
        lines.append(f"llvm.store %r#{i}, %o{i} : {SUM}, !G")
    return kernel("k", "\n".join(lines), ", %n: i32")


@pytest.mark.parametrize("as_branches", [False, True])
@pytest.mark.parametrize(("sums", "operands", "scores"), [(64, 104, 0), (56, 64, 8)])
def test_no_copies_in_the_loop(sums, operands, scores, as_branches):
    text = loop_kernel(sums, operands, scores)
    if as_branches:
        passes = ["--convert-scf-to-cf", "--convert-arith-to-llvm", "--convert-cf-to-llvm"]
        text = tool("mlir-opt", *passes, stdin=text).decode()
    image = direct(text, "gfx942")
    code = disassembled(image)
    assert "scratch" not in code
    assert not re.search("v_accvgpr|v_mov", code[code.index("v_mfma") : code.rindex("v_mfma")])

    values = np.arange(operands) % 5 - 2
    data, out = np.repeat(values, 256).astype(np.float16), np.zeros((sums + 1, 256), np.float32)
    device().run(image, "k", 1, 64, data, out, TURNS)
    each = [values[i % operands] * values[~i % operands] for i in range(sums)]
    expected = 16 * TURNS * np.array([*each, (values[:scores] ** 2).sum()])
    np.testing.assert_array_equal(out, np.repeat(expected, 256).reshape(out.shape))


@pytest.mark.parametrize("byte", range(4))
def test_a_scale_is_taken_from_its_byte_by_the_instruction(byte):
    body = f"""%ones = llvm.mlir.constant(dense<0x22222222> : vector<4xi32>) : vector<4xi32>
        %zero = llvm.mlir.constant(dense<0.0> : {SUM}) : {SUM}
        %from = llvm.getelementptr %in[%id] : (!G, i32) -> !G, i32
        %bytes = llvm.load %from : !G -> vector<4xi8>
        %byte = llvm.extractelement %bytes[%c{byte} : i32] : vector<4xi8>
        %scale = llvm.zext %byte : i8 to i32
        %y = rocdl.mfma.scale.f32.16x16x128.f8f6f4 %ones, %ones, %zero, %c4, %c4, %c0, %scale,
            %c0, %c127
            : (vector<4xi32>, vector<4xi32>, {SUM}, i32, i32, i32, i32, i32, i32) -> {SUM}
        %to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, {SUM}
        llvm.store %y, %to : {SUM}, !G"""
    image, out = direct(kernel("k", body), "gfx950"), np.zeros(256, np.float32)
    device("gfx950").run(image, "k", 1, 64, np.tile(np.uint8([127, 128, 129, 130]), 64), out)
    assert (out == 128 << byte).all()
    assert not re.search("v_bfe|v_lshrrev|0xff,", disassembled(image))
