"""HIP kernels that clang compiled to LLVM IR, imported. They are the emulator's test kernels."""

import pytest
from direct_harness import CHIPS, device, direct, imported

# isort: split
import test_emulator_arithmetic as arithmetic
import test_emulator_kernels as kernels

# The direct backend inlines every call, and that kernel is recursive.
NAMES = [name for name in kernels.KERNELS if name != "spills"]


@pytest.mark.parametrize("chip", CHIPS)
@pytest.mark.parametrize("name", NAMES)
def test_kernels(name, chip):
    text = imported(f"{name}.hip", chip)
    kernels.KERNELS[name](device(chip), direct(text, chip))
    kernels.KERNELS[name](device(chip), direct(text, chip, "--max-registers=24"))


@pytest.mark.parametrize("chip", CHIPS)
def test_pipelined_gemm(chip):
    kernels.check_gemm(device(chip), direct(imported("gemm.hip", chip), chip), "pipelined")


@pytest.mark.parametrize("name", NAMES)
def test_unoptimised_kernels(name):
    """These have calls, and keep every variable in scratch memory behind a flat pointer."""
    kernels.KERNELS[name](device(), direct(imported(f"{name}.hip", "gfx942", "-O0"), "gfx942"))


@pytest.mark.parametrize("chip", ["gfx90a", "gfx950"])
def test_expressions_give_the_hosts_bits(chip):
    text = imported(arithmetic.SOURCE, chip, *arithmetic.FLAGS)
    arithmetic.check_against_the_host(device(chip), direct(text, chip))
