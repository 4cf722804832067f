"""A damaged code object gets an error, or runs within its own memory. It never ends the process."""

import contextlib
import os
import random
import re
import struct

import numpy as np
import pytest
from built_tools import unsanitized
from emulator_harness import CHIPS, HipError, build_assembly, build_hip, device, scratch_file, tool

ROUNDS = int(os.environ.get("TILEWRIGHT_TEST_MUTATIONS", 400))

PROBES = unsanitized("hipModuleLoadData has no length, so it reads as far as the headers point")


def patched(image, at, replacement):
    return image[:at] + replacement + image[at + len(replacement) :]


def refusal(image, capfd):
    with pytest.raises(HipError):
        device().handle("hipModuleLoad", bytes(scratch_file(image)))
    report = capfd.readouterr().err
    assert report.count("\n") == 1
    return report


def test_each_refusal_names_its_cause(capfd):
    image = build_hip("math.hip", "gfx942")
    symbols = tool("llvm-nm", scratch_file(image)).decode()
    descriptor = int(re.search(r"(\w+) R math.kd", symbols)[1], 16)
    bundle = b"__CLANG_OFFLOAD_BUNDLE__"
    for damaged, cause in [
        (b"", "cut short"),
        (b"plain text", "neither an ELF code object nor an offload bundle"),
        (image[:1000], "cut short"),
        (patched(image, 8, b"\x01"), "version 3 is not supported"),
        (patched(image, 16, b"\x01"), "not linked"),
        (patched(image, 18, b"\x3e"), "not for amdgcn"),
        (build_hip("math.hip", "gfx950"), "set TILEWRIGHT_EMULATOR_CHIP=gfx950"),
        (image.replace(b"math.kd", b"math.xx", 1), "no descriptor named 'math.xx'"),
        (patched(image, descriptor, struct.pack("<I", 1 << 20)), "declares 1048576 bytes of LDS"),
        (patched(image, descriptor + 16, struct.pack("<q", 1 << 40)), "entry point outside"),
        (bundle + struct.pack("<Q", 1 << 40), "header is malformed"),
        (b"CCOB" + struct.pack("<HHQQQ", 3, 1, 40, 99, 0) + bytes(8), "does not decompress"),
    ]:
        assert cause in refusal(damaged, capfd)


@PROBES
def test_headers_that_point_to_unmapped_memory():
    image = patched(build_hip("math.hip", "gfx942"), 40, struct.pack("<Q", (1 << 32) - 4096))
    with pytest.raises(HipError, match="hipErrorInvalidImage"):
        device().handle("hipModuleLoadData", image)


@pytest.mark.parametrize("given_as", [scratch_file, pytest.param(bytes, marks=PROBES)])
def test_random_damage(given_as):
    image, rng, refused = build_hip("math.hip", "gfx942"), random.Random(0), 0
    for _ in range(ROUNDS):
        damaged = bytearray(image)
        for _ in range(rng.randint(1, 8)):
            damaged[rng.randrange(len(image))] = rng.choice([0, 0x80, 0xFF, rng.randrange(256)])
        buffers = [np.ones(2048, np.float32) for _ in range(3)]
        try:
            device(limit=10000).run(given_as(damaged), "math", 1, 128, *buffers)
        except HipError:
            refused += 1
    assert 0 < refused < ROUNDS


@pytest.mark.parametrize("checks", [0, 1])
@pytest.mark.parametrize("chip", CHIPS)
def test_random_instructions(chip, checks, capfd):
    image = build_assembly(
        ".long 0x12345678, 0, 0, 0", chip, vgprs=256, agprs=256, lds=256, scratch=16
    )
    at, rng, ran = image.index(struct.pack("<I", 0x12345678)), random.Random(checks), 0
    families = [
        0,
        0x7C,
        0x7E,
        0x80,
        0xB0,
        0xBE,
        0xBF,
        0xC0,
        0xD0,
        0xD1,
        0xD2,
        0xD3,
        0xD8,
        0xDC,
        0xE0,
    ]
    for _ in range(ROUNDS):
        # Sparse bits name low registers, and so make valid instructions more often.
        words = [rng.getrandbits(32) & rng.choice([~0, rng.getrandbits(32)]) for _ in range(2)]
        words[0] = words[0] & 0x1FFFFFF | rng.choice(families) << 24
        code = struct.pack("<4I", *words, 0xBF800000, 0xBF800000)
        with contextlib.suppress(HipError):
            buffers = [np.ones(64, np.float32) for _ in range(2)]
            device(chip, 0, limit=10000, checks=checks).run(
                patched(image, at, code), "kernel", 1, 64, *buffers
            )
            ran += 1
    assert ran > ROUNDS / 20 and "internal error" not in capfd.readouterr().err
