"""Expressions compiled for the GPU give the same bits on the emulator as compiled for the host.

LLVM chooses the instructions, so its reading of each is the reference.
"""

import ctypes
import functools
import os
import random

import numpy as np
import pytest
from emulator_harness import CHIPS, HERE, address_of, build_hip, device, scratch_file, tool

RANDOM_CASES = int(os.environ.get("TILEWRIGHT_TEST_EXPRESSIONS", 40))
FLAGS = ["-ffp-contract=off", "-fwrapv", "-w"]
INTEGERS = ["u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64"]

# Results are mixed in pairs to keep the number of kernels, and so the compile time, down.
INTEGER = [
    "T(a + b) ^ T(a * b - c)",
    "b && b != T(-1) ? T(a / b) + 3 * T(a % b) : 0",
    "T(a / 7) + T(b % 10)",
    "T(a << (b & (sizeof(T) * 8 - 1))) + T(a >> (c & (sizeof(T) * 8 - 1)))",
    "T((a & b) | (~a & c)) + T(~(a ^ b) & (b | ~c))",
    "(a < b) + 2 * (a <= c) + 4 * (b == c) + 8 * (a > c) + 16 * (b >= 5) + 32 * (a != -300)",
    "E(max, E(min, a, b), E(min, E(max, a, b), c)) + 3 * E(min, a, E(min, b, c))",
    "E(add_sat, a, b) + 3 * E(sub_sat, b, c)",
    "E(popcount, a) + 3 * E(bitreverse, b) + 5 * E(clzg, c, T(99)) + 7 * E(ctzg, a, T(99))",
    "E(fshl, a, b, c) + 3 * E(fshr, a, a, c)",
    "bitsOf(float(a)) + bitsOf(double(b)) + bitsOf(half(i16(c)))",
]
WIDE = [
    ("u32", "u64(a) * b + (u64(c) << 3)"),
    ("i32", "i64(a) * b + c"),
    ("u64", "u64((unsigned __int128)a * b >> 64)"),
    ("i64", "i64((__int128)a * b >> 64)"),
    ("u32", "(a & 0xffffff) * (b >> 8) + c"),
    ("i32", "(a >> 8) * (b >> 9) + c"),
    ("u32", "__builtin_bswap32(a) + (a >> 5 & 0x7ff) + (i32(b << 7) >> 20)"),
    ("i32", "(a < 0 ? -a : a) + (a > b ? a - b : b - a)"),
]
PACKED_INTEGER = [
    "a * b + c",
    "(a - b.yx) >> (c & 15)",
    "E(min, a, b) ^ E(max, a.yy, c) << (b & 15)",
    "E(add_sat, a, b) ^ E(sub_sat, b, c)",
]
FLOAT = [
    "a + b",
    "a * b - c",
    "a / b",
    "E(fma, a, -b, E(abs, c))",
    "E(sqrt, a)",
    "E(floor, a) + E(ceil, b)",
    "E(trunc, a) + E(roundeven, b)",
    "E(minimum, a, E(maximum, b, c))",
    "E(copysign, a, b)",
]
SCALAR_FLOAT = [
    "(a < b) + 2 * (a <= c) + 4 * (b == c) + 8 * !(a > c) + 16 * !(b >= c) + 32 * (a != b)",
    "__builtin_isnan(a) + 2 * __builtin_isinf(b) + 4 * __builtin_isnormal(c)",
    "__builtin_isfpclass(a, 0x94) + 2 * __builtin_isfpclass(b, 0x28)",
    "E(max, a + T(0), E(min, b + T(0), c + T(0))) + T(0)",
    "E(abs, a) < T(30000) ? i32(a) + 3 * u32(E(abs, a)) : 0",
    "bitsOf(float(a)) + bitsOf(double(b))",
]
OTHER = [
    ("float", "half(a)"),
    ("float", "bf16(a)"),
    ("double", "half(a)"),
    ("float", "Vector<half, 2>{half(a), half(b)}"),
    ("float", "__builtin_convertvector(Vector<float, 2>{a, b}, Vector<bf16, 2>)[bitsOf(c) & 1]"),
    ("float", "__builtin_ldexpf(a, i8(bitsOf(b)) * 2)"),
    ("double", "__builtin_ldexp(a, i16(bitsOf(b)) / 16)"),
    ("double", "E(abs, a) < 9e18 ? i64(a) + u64(E(abs, a)) : 0"),
    ("float", "E(abs, a) < 9e18f ? i64(a) : 0"),
    (
        "float",
        "[&] { int e = 0; return a - a == 0 ? bitsOf(__builtin_frexpf(a, &e)) + 3 * e : 0; }()",
    ),
    (
        "double",
        "[&] { int e = 0; return a - a == 0 ? bitsOf(__builtin_frexp(a, &e)) + 3 * e : 0; }()",
    ),
    ("half", "E(fma, float(a), float(b), -float(c))"),
    ("bf16", "bf16(float(a) * float(b))"),
    ("u32", "float(a >> 8 & 255) + float(b >> 24)"),
    (
        "u32",
        "Vector<u32, 16>{a, b, c, 1, a + 1, 2, b + 1, 3, 4, 5, 6, 7, 8, a * b, 9, c + 1}[c & 15]",
    ),
]


def random_integer(rng, depth):
    if depth == 0:
        return rng.choice(
            ["a", "b", "c", "(a >> 16)", "(b >> 8)", "(c >> 32)", "255", "0xff00", "3"]
        )
    x, y = random_integer(rng, depth - 1), random_integer(rng, rng.randrange(depth))
    text = rng.choice(
        [f"{x} {op} {y}" for op in "+-*&|^"]
        + [f"u32({x}) << {rng.choice([1, 8, 16, 24])} | {y}", f"{x} >> ({y} & 7)"]
        + [f"{x} < {y} ? {x} : {y}", f"{x} > {y} ? a : {y}", f"~{x}"]
    )
    return f"{rng.choice(INTEGERS)}({text})"


def cases():
    """Macro, type, the type of its items, and expression."""
    rng = random.Random(1)
    generated = [("u64", random_integer(rng, 4)) for _ in range(RANDOM_CASES)]
    for kind, text in [(t, e) for t in INTEGERS[2:] for e in INTEGER] + WIDE + generated:
        yield "CASE", kind, kind, text
        if kind[1:] != "16":
            yield "SCALAR_CASE", kind, kind, text
    for kind in ["half", "float", "double"]:
        yield from (("CASE", kind, kind, text) for text in FLOAT + SCALAR_FLOAT)
    for kind, texts in [
        ("u16", PACKED_INTEGER),
        ("i16", PACKED_INTEGER),
        ("half", FLOAT),
        ("float", FLOAT[:4]),
    ]:
        yield from (("CASE", f"Vector<{kind}, 2>", kind, text) for text in texts)
    yield from (("CASE", kind, kind, text) for kind, text in OTHER)
    yield "SCALAR_CASE", *OTHER[-1][:1] * 2, OTHER[-1][1]


SOURCE = '#include "arithmetic.h"\n' + "".join(
    f"namespace n{n} {{ using T = {kind}; {macro}(k{n}, T, {text}) }}\n"
    for n, (macro, kind, _, text) in enumerate(cases())
)


@functools.cache
def inputs(kind):
    """1024 triples of 8 bytes: random bits, ordinary numbers and the edges of the type."""
    rng = np.random.default_rng(0)
    names = {"half": "f2", "float": "f4", "double": "f8", "bf16": "u2"}
    dtype = np.dtype(names.get(kind) or f"{kind[0]}{int(kind[1:]) // 8}")
    values = rng.integers(0, 256, 1024 * 3 * 8, dtype=np.uint8).view(dtype)
    if dtype.kind == "f":
        info = np.finfo(dtype)
        edges = [0, -0.0, 1, -1, 0.5, 2.5, np.inf, -np.inf, np.nan, info.max, info.tiny]
        edges += [info.tiny / 8, -info.max / 3, info.smallest_subnormal]
        ordinary = rng.normal(0, 30, values.size)
    else:
        info = np.iinfo(dtype)
        edges = [0, 1, 2, info.max, info.max - 1, info.min, info.min + 1, info.max // 2 + 1]
        ordinary = rng.integers(-400, 400, values.size)
    choice = rng.integers(0, 4, values.size)
    values = np.where(choice == 0, ordinary.astype(dtype), values)
    return np.where(choice == 1, rng.choice(np.array(edges, dtype), values.size), values)


@functools.cache
def expected():
    library = scratch_file(suffix=".so")
    options = ["-xc++", "-std=c++20", "-O0", "-shared", "-fPIC", f"-I{HERE / 'kernels'}", *FLAGS]
    exact = ["-Xclang", "-ffloat16-excess-precision=none"]
    tool("clang", *options, *exact, "-", "-lm", "-o", library, stdin=SOURCE)
    host = ctypes.CDLL(str(library))
    results = np.zeros((len(list(cases())), 1024), np.uint64)
    for n, (_, _, items, _) in enumerate(cases()):
        getattr(host, f"k{n}")(address_of(inputs(items)), address_of(results[n]))
    return results


def check_against_the_host(on, image):
    module = on.handle("hipModuleLoadData", image)
    result = np.zeros(1024, np.uint64)
    out, wrong = on.upload(result), []
    for n, (macro, kind, items, text) in enumerate(cases()):
        function = on.handle("hipModuleGetFunction", module, f"k{n}".encode())
        on.launch(function, 1, 1024 if macro == "CASE" else 1, [on.upload(inputs(items)), out])
        if on.library.hipDeviceSynchronize():
            wrong.append(f"k{n}, {kind}: {text}: a report")
            continue
        differing = np.flatnonzero(on.download(result, out) != expected()[n])
        for at in differing[:1]:
            operands = inputs(items).reshape(1024, 3, -1)[at, :, : 1 + ("<" in kind)].tolist()
            wrong.append(
                f"k{n}, {kind}: {text}: {len(differing)} differ; {operands} "
                f"gives {result[at]:#x}, not {expected()[n][at]:#x}"
            )
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("chip", CHIPS)
def test_same_bits_as_the_host(chip):
    check_against_the_host(device(chip), build_hip(SOURCE, chip, *FLAGS))
