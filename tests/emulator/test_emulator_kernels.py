"""Kernels that clang compiles give right values, and are caught once their waits are removed."""

import re
import struct

import numpy as np
import pytest
from emulator_harness import (
    CHIPS,
    HipError,
    assemble,
    build_hip,
    compile_hip,
    device,
    scratch_file,
    tool,
)


def random(seed=0):
    return np.random.default_rng(seed)


def check_gemm(on, image, name="plain"):
    a, b = (
        random(seed).integers(-4, 5, (rows, 96)).astype(np.float16)
        for seed, rows in enumerate([128, 256])
    )
    c = np.zeros((128, 256), np.float32)
    on.run(image, name, (2, 1), 256, a, b, c, 256, 96)
    np.testing.assert_array_equal(c, a.astype(np.float32) @ b.astype(np.float32).T)


def check_small_gemm(on, image):
    a, b = random().integers(-4, 5, (2, 32, 32)).astype(np.float32)
    c = np.zeros((32, 32), np.float32)
    on.run(image, "small_gemm", 1, 256, a, b, c)
    np.testing.assert_array_equal(c, np.maximum(a @ b, 0))


def check_reduction(on, image):
    rows = random().integers(-1000, 1000, (3, 777), dtype=np.int32)
    sums, maxima = np.zeros(3, np.int32), np.zeros(3, np.int32)
    on.run(image, "reduction", 3, 256, rows, sums, maxima, 777)
    np.testing.assert_array_equal(sums, rows.sum(1))
    np.testing.assert_array_equal(maxima, rows.max(1))


def check_divergence(on, image):
    values = random().integers(1, 5000, 256, dtype=np.uint32)

    def expected(value):
        steps = 0
        while value != 1 and steps < 100:
            value, steps = 3 * value + 1 if value % 2 else value // 2, steps + 1
        cases = [steps + values[steps], steps * 7, value + values[: steps % 7].sum(), steps]
        return int(cases[steps % 4])

    out = np.zeros(256, np.uint32)
    on.run(image, "divergence", 2, 128, values, out)
    results = np.array([expected(int(v)) for v in values], np.uint32)
    waves = results.reshape(2, 128)[:, ::-1].reshape(4, 64)
    np.testing.assert_array_equal(out.reshape(4, 64), waves + waves[:, :1] ** 2)


def check_atomics(on, image):
    values = random().integers(0, 1000, 1024, dtype=np.uint32)
    totals, order = np.zeros(96, np.uint8), np.zeros(1024, np.uint32)
    on.run(image, "atomics", 4, 256, values, totals, order)
    total = int(values.sum())
    assert struct.unpack("<16IQdffiI", totals) == (
        *np.bincount(values % 16),
        *(total << 24, total, (values % 8).sum(), values.max(), int(values.min()) - 500, 1024),
    )
    assert sorted(order) == list(range(1024))


def check_math(on, image):
    x = random().uniform(0.1, 3, (2, 128)).astype(np.float32)
    out, wide = np.zeros((2, 128, 5), np.float32), np.zeros((2, 128))
    on.run(image, "math", 2, 128, x, out, wide)
    x = x.astype(np.float64)
    softmax = np.exp(x) / np.exp(x).sum(1, keepdims=True)
    np.testing.assert_allclose(out[..., :3], np.stack([softmax, np.log(x), np.sqrt(x)], 2), 1e-6)
    np.testing.assert_allclose(out[..., 3:], np.stack([np.sin(x), np.cos(x)], 2), 0, 5e-7)
    np.testing.assert_array_equal(wide, np.sqrt(x) / (x + 3))


def check_spills(on, image):
    values = random().integers(0, 1 << 32, (80, 128), dtype=np.uint32)
    out = np.zeros(128, np.uint32)
    on.run(image, "spills", 1, 128, values, out)
    live = values.copy()
    for step in range(int(values[0, 0]) % 2 + 2):
        for at in range(80):
            live[at] += live[(at + 7) % 80] ^ np.uint32(step)
    indexed = (live[:40] - live[40:]).T.tolist()
    expected = [
        (sum(row[d] * 3 ** (i % 5 - d) for d in range(i % 5 + 1)) + row[i % 40]) % 2**32
        for i, row in enumerate(indexed)
    ]
    assert out[::-1].tolist() == expected


KERNELS = {
    "gemm": check_gemm,
    "small_gemm": check_small_gemm,
    "reduction": check_reduction,
    "divergence": check_divergence,
    "atomics": check_atomics,
    "math": check_math,
    "spills": check_spills,
}
every_chip = pytest.mark.parametrize("chip", CHIPS)
every_kernel = pytest.mark.parametrize("name", KERNELS)


@every_chip
@every_kernel
def test_right_values_and_no_reports(name, chip, capfd):
    KERNELS[name](device(chip), build_hip(f"{name}.hip", chip))
    assert capfd.readouterr().err == ""


@every_chip
def test_pipelined_gemm(chip):
    check_gemm(device(chip), build_hip("gemm.hip", chip), "pipelined")


@every_chip
def test_the_spills_kernel_spills(chip):
    assert re.search(r"\.vgpr_spill_count: [1-9]", compile_hip("spills.hip", chip))


@every_kernel
def test_without_checks(name):
    KERNELS[name](device(checks=0), build_hip(f"{name}.hip", "gfx942"))


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942"])
@pytest.mark.parametrize("name", ["reduction", "divergence", "atomics", "math"])
def test_unoptimised_code(name, chip):
    KERNELS[name](device(chip), build_hip(f"{name}.hip", chip, "-O0"))


@pytest.mark.parametrize("version", [4, 5, 6])
def test_code_object_versions(version):
    check_math(device(), build_hip("math.hip", "gfx942", f"-mcode-object-version={version}"))


@pytest.mark.parametrize("chip", ["gfx90a", "gfx942"])
def test_preloaded_arguments(chip):
    flags = ["-mllvm", "-amdgpu-kernarg-preload-count=4"]
    assert re.search(r"preload_length [1-9]", compile_hip("reduction.hip", chip, *flags))
    check_reduction(device(chip), build_hip("reduction.hip", chip, *flags))


def first_kernel(image, mnemonic):
    """The file offsets of an instruction in the first kernel of a code object."""
    path = scratch_file(image)
    text = re.search(r"\.text +PROGBITS +(\w+) (\w+)", tool("llvm-readelf", "-S", path).decode())
    listing = tool("llvm-objdump", "-d", path).decode().split("<pipelined>:")[0]
    places = re.findall(rf"\t{mnemonic}\b.*// (\w+):", listing)
    return [int(place, 16) - int(text[1], 16) + int(text[2], 16) for place in places]


def outcomes(name, chip, images, capfd):
    """For each broken image, the cause that is reported, or None."""
    causes = []
    for image in images:
        try:
            KERNELS[name](device(chip), image)
            causes.append(None)
        except HipError:
            report = capfd.readouterr().err
            assert re.fullmatch(
                r"tilewright-emulator: error: .*\n  kernel \w+, workgroup \(.*\), wave \d+\n"
                r"  first:  .*\n  second: .*\n  fix:    .*\n",
                report,
            )
            causes.append(report.splitlines()[0])
    return causes


def without_each(mnemonic, name, chip):
    """Each becomes `s_nop 0`, so that no wait state goes with it."""
    image = build_hip(f"{name}.hip", chip)
    nop = struct.pack("<I", 0xBF800000)
    return [image[:at] + nop + image[at + 4 :] for at in first_kernel(image, mnemonic)]


@every_chip
@every_kernel
def test_each_missing_barrier_is_caught(name, chip, capfd):
    causes = outcomes(name, chip, without_each("s_barrier", name, chip), capfd)
    assert causes and all(cause and re.search("race|uninitialised", cause) for cause in causes)


@every_chip
@every_kernel
def test_missing_waits_are_caught(name, chip, capfd):
    causes = outcomes(name, chip, without_each("s_waitcnt", name, chip), capfd)
    caught = [cause for cause in causes if cause]
    assert all(re.search("before a wait proves|race", cause) for cause in caught)
    # The calling convention has three waits that these calls happen not to need.
    assert caught and len(causes) - len(caught) <= (3 if name == "spills" else 0)


@pytest.mark.parametrize("chip", ["gfx942", "gfx950"])
@pytest.mark.parametrize("name", [name for name in KERNELS if name != "gemm"])
def test_each_missing_nop_is_caught(name, chip, capfd):
    """The larger GEMM has so many independent MFMAs that it needs no s_nop."""
    check_nops(name, chip, capfd)


@pytest.mark.parametrize("name", ["small_gemm", "reduction"])
def test_each_missing_nop_is_caught_on_gfx90a(name, capfd):
    """It has fewer hazards, and the other kernels need no s_nop there."""
    check_nops(name, "gfx90a", capfd)


def check_nops(name, chip, capfd):
    # Without scheduling, the compiler fills wait states with s_nop and not with other work.
    flags = ["-mllvm", "-enable-misched=0", "-mllvm", "-enable-post-misched=0"]
    lines = compile_hip(f"{name}.hip", f"{chip}:xnack-", *flags).splitlines()
    KERNELS[name](device(chip), assemble("\n".join(lines), chip, "-xnack"))
    end = next(at for at, line in enumerate(lines) if ".amdhsa_kernel" in line)
    nops = [at for at, line in enumerate(lines[:end]) if "s_nop" in line][:6]
    images = [assemble("\n".join(lines[:at] + lines[at + 1 :]), chip, "-xnack") for at in nops]
    causes = outcomes(name, chip, images, capfd)
    assert causes and all(cause and "missing wait states" in cause for cause in causes)
