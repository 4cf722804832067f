"""What the translator covers beyond the random kernels, against NumPy or against LLVM."""

import ctypes
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
from direct_harness import (
    CHIPS,
    INPUTS,
    applied,
    code_object,
    device,
    direct,
    elementwise,
    imported,
    kernel,
)

every_chip = pytest.mark.parametrize("chip", CHIPS)
TABLE = (Path(__file__).parents[3] / "compiler/amdgcn/ir/Opcodes.def").read_text()


@pytest.mark.parametrize("bits", [32, 64])
def test_signed_division_of_negative_values(bits):
    cases, type = (
        list(itertools.product(["sdiv", "srem"], [2, 64, -8, 7, -(2 ** (bits - 1))])),
        f"i{bits}",
    )
    body = "%d = llvm.mlir.constant({1} : {2}) : {2}\n%y = llvm.{0} %x, %d : {2}"
    image = direct(
        "".join(
            elementwise(f"k{i}", type, body.format(*case, type)) for i, case in enumerate(cases)
        ),
        "gfx942",
    )
    values = [*range(-127, 127), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1]
    for i, (op, divisor) in enumerate(cases):
        quotients = [
            abs(x) // abs(divisor) * (1 if (x < 0) == (divisor < 0) else -1) for x in values
        ]
        rests = [x - q * divisor for x, q in zip(values, quotients, strict=True)]
        got = applied(image, f"k{i}", np.array(values, f"int{bits}")).tolist()
        assert got == (quotients if op == "sdiv" else rests), (op, divisor)


def test_math_intrinsics():
    wide, positive = np.linspace(-100, 85, 256), np.geomspace(1e-42, 1e38, 256)
    # No f32 is nearer to a multiple of pi / 2 than the last.
    angles = np.concatenate([wide[::4], -positive[::2], np.arange(63) * np.pi / 2, [7.729179e28]])
    cases = {
        "exp": (np.exp, wide),
        "exp2": (np.exp2, 1.4 * wide),
        "exp10": (lambda x: 10**x, wide / 3),
        "log": (np.log, positive),
        "log2": (np.log2, positive),
        "log10": (np.log10, positive),
        "sin": (np.sin, angles),
        "cos": (np.cos, angles),
    }
    body = "%y = llvm.intr.{}(%x) : (f32) -> f32"
    image = direct("".join(elementwise(name, "f32", body.format(name)) for name in cases), "gfx942")
    for name, (function, x) in cases.items():
        x = x.astype(np.float32)
        np.testing.assert_allclose(
            applied(image, name, x), function(x.astype(float)), 3e-7, 2e-45, err_msg=name
        )
    edges = np.array([-0.0, np.inf, np.nan], np.float32)
    assert str(applied(image, "sin", edges).tolist()) == "[-0.0, nan, nan]"
    assert str(applied(image, "cos", edges).tolist()) == "[1.0, nan, nan]"


def test_powers_of_any_size():
    type = "vector<2xf32>"
    body = f"""%other = llvm.shufflevector %x, %x [1, 0] : {type}
        %y = llvm.intr.pow(%x, %other) : ({type}, {type}) -> {type}"""
    image = direct(elementwise("k", type, body), "gfx942")
    values = [
        0,
        -0.0,
        1,
        -1,
        -3,
        0.5,
        -0.5,
        2.5,
        79,
        1.0000001,
        7e8,
        1e-40,
        np.inf,
        -np.inf,
        np.nan,
    ]
    bases = np.geomspace(1e-3, 1e3, 256)
    for listed in (list(itertools.product(values, values)), np.c_[bases, 125 / np.log2(bases)]):
        pairs = np.array(listed, np.float32)
        with np.errstate(all="ignore"):
            expected = (pairs.astype(float) ** pairs[:, ::-1]).astype(np.float32)
        np.testing.assert_allclose(applied(image, "k", pairs), expected, 3e-7, 2e-45)


@pytest.mark.parametrize("bits", [16, 32, 64])
def test_float_remainders_are_exact(bits):
    type, info = f"vector<2xf{bits}>", np.finfo(f"float{bits}")
    body = f"%other = llvm.shufflevector %x, %x [1, 0] : {type}\n%y = llvm.frem %x, %other : {type}"
    values = [0, -0.0, 1, -3, 0.1, 1000.5, np.inf, np.nan, info.max, 3 * info.smallest_subnormal]
    pairs = np.array(list(itertools.product(values, values)), info.dtype)
    got = applied(direct(elementwise("k", type, body), "gfx942"), "k", pairs)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got, np.fmod(pairs, pairs[:, ::-1]))


def test_ids_in_any_subset_of_dimensions():
    """Each work-item counts itself under the ids that it reads. On gfx90a scratch moves them."""
    ids = [f"{kind}.id.{axis}" for kind in ("workgroup", "workitem") for axis in "xyz"]
    sizes, subsets, text = (2, 3, 2, 5, 4, 3), range(1, 64, 3), ""
    for subset in subsets:
        body = "%at0 = llvm.add %c0, %c0 : i32\n"
        for i, name in enumerate(ids):
            own = f"rocdl.{name} : i32" if subset >> i & 1 else "llvm.add %c0, %c0 : i32"
            body += f"%id{i} = {own}\n%row{i} = llvm.mul %at{i}, %c{sizes[i]} : i32\n"
            body += f"%at{i + 1} = llvm.add %row{i}, %id{i} : i32\n"
        if subset % 2:
            body += "%own = llvm.alloca %c1 x i32 : (i32) -> !llvm.ptr<5>\n"
            body += "llvm.store volatile %c1, %own : i32, !llvm.ptr<5>\n"
        body += "%to = llvm.getelementptr %out[%at6] : (!G, i32) -> !G, i32\n"
        body += "%old = llvm.atomicrmw add %to, %c1 monotonic : !G, i32"
        text += kernel(f"k{subset}", body).replace("%id = rocdl.workitem.id.x : i32", "")
    for chip in CHIPS[:2]:
        image = direct(text, chip)
        for subset in subsets:
            counts, expected = np.zeros((2, *sizes), np.int32)
            device(chip).run(image, f"k{subset}", sizes[:3], sizes[3:], counts, counts)
            for point in np.ndindex(sizes):
                expected[tuple(x * (subset >> i & 1) for i, x in enumerate(point))] += 1
            np.testing.assert_array_equal(counts, expected)


@every_chip
def test_accesses_of_every_size(chip):
    """From a buffer to LDS, to memory, and on to a second buffer that ends after 40 lanes."""
    body = """%stride = llvm.mlir.constant(0 : i16) : i16
        %end = llvm.mlir.constant(1280 : i64) : i64
        %lds = llvm.alloca %c1024 x i8 {{alignment = 16}} : (i32) -> !L
        %source = rocdl.make.buffer.rsrc %in, %stride, %size, %c159744 : !G to !llvm.ptr<8>
        %second = llvm.getelementptr %out[16] : (!G) -> !G, i8
        %target = rocdl.make.buffer.rsrc %second, %stride, %end, %c131072 : !G to !llvm.ptr<7>
        %offset = llvm.mul %id, %c16 : i32
        %x = rocdl.raw.ptr.buffer.load %source, %offset, %c0, %c0 : {0}
        %staged = llvm.getelementptr %lds[%offset] : (!L, i32) -> !L, i8
        llvm.store %x, %staged {{alignment = {1}}} : {0}, !L
        %y = llvm.load %staged {{alignment = {1}}} : !L -> {0}
        %first = llvm.getelementptr %out[%id, 0] : (!G, i32) -> !G, !llvm.array<32 x i8>
        llvm.store %y, %first {{alignment = {1}}} : {0}, !G
        %z = llvm.load %first {{alignment = {1}}} : !G -> {0}
        %last = llvm.getelementptr %target[%offset] : (!llvm.ptr<7>, i32) -> !llvm.ptr<7>, i16
        llvm.store %z, %last {{alignment = {1}}} : {0}, !llvm.ptr<7>"""
    sizes = range(1, 17)
    text = "".join(
        kernel(f"k{n}", body.format(f"vector<{n}xi8>", n & -n), ", %size: i64") for n in sizes
    )
    image, data = direct(text, chip), np.random.default_rng(0).integers(1, 256, (64, 16), np.uint8)
    for n in sizes:
        out, expected = np.zeros((2, 64, 2, 16), np.uint8)
        device(chip).run(image, f"k{n}", 1, 64, data, out, ctypes.c_int64(50 * 16))
        expected[:50, 0, :n], expected[:40, 1, :n] = data[:50, :n], data[:40, :n]
        np.testing.assert_array_equal(out, expected, f"{n} bytes")


def test_a_resource_keeps_its_stride_size_and_flags():
    body = """%resource = rocdl.make.buffer.rsrc %in, %stride, %size, %flags : !G to !llvm.ptr<8>
        llvm.store %resource, %out : !llvm.ptr<8>, !G"""
    image = direct(kernel("k", body, ", %stride: i16, %size: i64, %flags: i32"), "gfx942")
    base, words = ctypes.c_uint64(0x1234_5678_9ABC), np.zeros(4, np.uint32)
    device().run(image, "k", 1, 1, base, words, ctypes.c_int16(48), ctypes.c_int64(777), 0x27000)
    assert words.tolist() == [0x56789ABC, 48 << 16 | 0x1234, 777, 0x27000]


def test_a_gather_through_a_vector_of_buffer_pointers():
    body = """%stride = llvm.mlir.constant(0 : i16) : i16
        %size = llvm.mlir.constant(256 : i64) : i64
        %steps = llvm.mlir.constant(dense<[0, 3]> : vector<2xi32>) : vector<2xi32>
        %base = rocdl.make.buffer.rsrc %in, %stride, %size, %c159744 : !G to !B
        %own = llvm.getelementptr %base[%id] : (!B, i32) -> !B, i32
        %pair = llvm.getelementptr %own[%steps] : (!B, vector<2xi32>) -> vector<2x!B>, i32
        %which = llvm.and %id, %c1 : i32
        %either = llvm.extractelement %pair[%which : i32] : vector<2x!B>
        %three = llvm.shufflevector %pair, %pair [3, 0, -1] : vector<2x!B>
        %all = llvm.insertelement %either, %three[%c2 : i32] : vector<3x!B>
        %mask = llvm.mlir.constant(dense<true> : vector<3xi1>) : vector<3xi1>
        %y = llvm.intr.masked.gather %all, %mask {alignment = 4 : i32}
            : (vector<3x!B>, vector<3xi1>) -> vector<3xi32>
        %to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, !llvm.array<3 x i32>
        llvm.store %y, %to {alignment = 4} : vector<3xi32>, !G"""
    image = direct(kernel("k", body.replace("!B", "!llvm.ptr<7>")), "gfx942")
    out, ids = np.zeros((64, 3), np.int32), np.arange(64)
    device().run(image, "k", 1, 64, np.arange(100, dtype=np.int32), out)
    expected = np.stack([ids + 3, ids, ids + ids % 2 * 3], 1)
    np.testing.assert_array_equal(out, expected * (expected < 64))


def test_dynamic_lds_follows_the_rest():
    body = """%fixed = llvm.alloca %c64 x i32 : (i32) -> !L
        %rest = llvm.mlir.addressof @rest : !L
        %first = llvm.getelementptr %fixed[%id] : (!L, i32) -> !L, i32
        %second = llvm.getelementptr %rest[%id] : (!L, i32) -> !L, i32
        llvm.store %id, %first : i32, !L
        llvm.store %c100, %second : i32, !L
        %a = llvm.load %first : !L -> i32
        %b = llvm.load %second : !L -> i32
        %sum = llvm.add %a, %b : i32
        %to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, i32
        llvm.store %sum, %to : i32, !G"""
    rest = "llvm.mlir.global external @rest() {addr_space = 3 : i32} : !llvm.array<0 x i32>\n"
    out = np.zeros(64, np.int32)
    device().run(direct(rest + kernel("k", body), "gfx942"), "k", 1, 64, out, out, shared=256)
    assert out.tolist() == list(range(100, 164))


def test_a_loop_longer_than_a_branch_reaches():
    type, steps = "vector<32xi32>", 600
    body = f"%y = scf.for %i = %c0 to %c2 step %c1 iter_args(%v0 = %x) -> {type} : i32 {{\n"
    body += "".join(f"%v{i + 1} = llvm.mul %v{i}, %x : {type}\n" for i in range(steps))
    image = direct(elementwise("k", type, f"{body}scf.yield %v{steps} : {type}\n}}"), "gfx942")
    assert len(image) > 128 << 10
    x = np.arange(1, 128, 2, dtype=np.uint32).reshape(2, 32)
    np.testing.assert_array_equal(applied(image, "k", x), x ** np.uint32(2 * steps + 1))


def test_a_loop_with_two_entries():
    body = """%odd = llvm.trunc %id : i32 to i1
        llvm.cond_br %odd, ^double(%id : i32), ^add(%id : i32)
      ^double(%a: i32):
        %doubled = llvm.mul %a, %c2 : i32
        llvm.br ^add(%doubled : i32)
      ^add(%b: i32):
        %added = llvm.add %b, %c3 : i32
        %small = llvm.icmp "slt" %added, %c100 : i32
        llvm.cond_br %small, ^double(%added : i32), ^done
      ^done:
        %to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, i32
        llvm.store %added, %to : i32, !G"""

    def expected(x):
        return x + 3 if x + 3 >= 100 else expected(2 * (x + 3))

    got = applied(direct(kernel("k", body), "gfx942"), "k", np.zeros(64, np.int32))
    assert got.tolist() == [expected(x * (1 + x % 2)) for x in range(64)]


def agree_with_llvm(text, chip, data, words):
    ours, theirs = direct(text, chip), code_object(text, chip, "--codegen-opt=1")
    names = re.findall(r"llvm\.func (?:protected )?(?:\w+ )*@(\w+)\(%", text)
    assert len(names) > 5
    for name in names:
        results = np.zeros((2, 64 * words), np.uint32)
        for image, out in zip([ours, theirs], results, strict=True):
            device(chip).run(image, name, 1, 64, data, out)
        assert results.any(), name
        np.testing.assert_array_equal(*results, name)


@every_chip
def test_intrinsics(chip):
    text = imported((INPUTS / "intrinsics.hip").read_text(), chip)
    agree_with_llvm(text, chip, np.random.default_rng(0).integers(0, 2**32, 1024, np.uint32), 4)


def matrix_types(output, side, depth, element):
    """The types of A and of C, as ROCDL has them. A short K multiplies several blocks at once."""
    bits = 32 if "32" in element else 64 if "64" in element else 16 if "16" in element else 8
    least = 64 if element in ("f16", "bf16_1k", "f64") else 32
    blocks = max(least * 64 // (side * depth * bits), 1)
    items, sums = side * depth * blocks // 64, side * side * blocks // 64
    if bits == 8:
        a = {4: "i32", 8: "i64", 16: "vector<4xi32>"}[items]
    else:
        scalar = "i16" if "bf16" in element and items < 8 else element.replace("xf", "f")
        a = f"vector<{items}x{scalar}>" if items > 1 else scalar
    return a, f"vector<{sums}x{output}>" if sums > 1 else output


@every_chip
def test_every_matrix_instruction(chip):
    text = ""
    for name, passes in re.findall(r"MFMA\(v_(mfma_\w+), (\d+, \d+, \d+)", TABLE):
        if passes.split(", ")[CHIPS.index(chip)] == "0":
            continue
        output, side, depth, element = re.match(
            r"mfma_(\w+?)_(\d+)x\d+x(\d+)_?(\w+)", name
        ).groups()
        a, c = matrix_types(output, int(side), int(depth), element)
        op = f"rocdl.{name.replace('_', '.')} %a, %b, {{}}, %c0, %c0, %c0 "
        op += f": ({a}, {a}, {c}, i32, i32, i32) -> {c}"
        text += kernel(
            name,
            f"""%from = llvm.getelementptr %in[%id] : (!G, i32) -> !G, {a}
            %next = llvm.getelementptr %from[7] : (!G) -> !G, {a}
            %to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, {c}
            %a = llvm.load %from : !G -> {a}
            %b = llvm.load %next : !G -> {a}
            %zero = llvm.mlir.zero : {c}
            %once = {op.format("%zero")}
            %twice = {op.format("%once")}
            llvm.store %twice, %to : {c}, !G""",
        )
    # These bytes are ordinary numbers in every float type.
    agree_with_llvm(text, chip, np.random.default_rng(0).integers(0x38, 0x44, 4096, np.uint8), 32)
