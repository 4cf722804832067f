"""Runs random kernels through both backends, on the emulator in strict mode, and compares the bits.

As a program: compare_backends.py COUNT [FIRST_SEED]
"""

import ctypes
import functools
import random
import re
import sys
from collections import Counter

import numpy as np
from direct_harness import CHIPS, HipError, code_object, device, direct, tool
from kernel_generator import INPUT_BYTES, SLOTS, THREADS, WORKGROUPS, module

BATCH = 20
# Their number is prime to that of the chips, so each meets every chip.
SETTINGS = [
    [],
    ["--max-registers=40"],
    ["branches"],
    ["--codegen-opt=0"],
    ["--max-registers=64", "branches"],
    ["--codegen-opt=1"],
    ["--max-registers=300"],
    ["plain branches"],
]


def with_plain_branches(text):
    """The kernels as MLIR lowers them: each loop tests first."""
    lowering = ["--convert-scf-to-cf", "--convert-arith-to-llvm", "--convert-cf-to-llvm"]
    return tool("mlir-opt", *lowering, stdin=text).decode()


def with_branches(text, chip):
    """The kernels as LLVM's optimiser leaves them: branches, overflow flags and odd idioms."""
    ir = tool("mlir-translate", "--mlir-to-llvmir", stdin=with_plain_branches(text))
    flags = ["-O1", "-mtriple=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-S"]
    return tool("mlir-translate", "--import-llvm", stdin=tool("opt", *flags, stdin=ir)).decode()


def run(image, chip, seed):
    """The bytes that the kernel wrote, or the name of its fault."""
    source = random.Random(seed)
    data = np.frombuffer(source.randbytes(INPUT_BYTES), np.uint8).copy()
    out = np.zeros(WORKGROUPS * THREADS * SLOTS, np.uint64)
    small = source.randint(-3, 40)
    large = ctypes.c_int64(source.randrange(-(2**63), 2**63) >> source.randrange(64))
    try:
        device(chip, threads=1).run(image, f"k{seed}", WORKGROUPS, THREADS, data, out, small, large)
    except HipError as error:
        return str(error)
    return out.tobytes()


def settings_of(seed):
    turn = seed // BATCH
    return CHIPS[turn % len(CHIPS)], SETTINGS[turn % len(SETTINGS)]


def compare(seeds):
    """A verdict for each seed. The seeds share one module, and so the first one's settings."""
    chip, setting = settings_of(seeds[0])
    text = module(seeds)
    given = text
    if "branches" in setting:
        given = with_branches(text, chip)
    elif "plain branches" in setting:
        given = with_plain_branches(text)
    image = direct(given, chip, "--threads=1", *(flag for flag in setting if flag.startswith("--")))

    @functools.cache
    def reference(level):
        # Hints change no result, and some random ones crash LLVM 22.
        plain = re.sub(r"^rocdl\.sched\..*", "", text, flags=re.MULTILINE)
        return code_object(plain, chip, "--backend=llvm", "--threads=1", f"--codegen-opt={level}")

    verdicts = {}
    for seed in seeds:
        actual = run(image, chip, seed)
        if isinstance(actual, str):
            verdicts[seed] = f"failed: {actual}"
        elif actual == run(reference(1), chip, seed):
            verdicts[seed] = "equal"
        elif actual == run(reference(0), chip, seed):
            verdicts[seed] = "equal to unoptimised LLVM, which differs from optimised LLVM"
        else:
            verdicts[seed] = "failed: the results differ"
    return verdicts


def main(count, first=0):
    totals = Counter()
    for start in range(first, first + count, BATCH):
        seeds = range(start, min(start + BATCH, first + count))
        try:
            verdicts = compare(seeds)
        except AssertionError as error:
            print(f"seeds from {start}: {error}", flush=True)
            totals["failed to compile"] += len(seeds)
            continue
        totals.update(verdicts.values())
        for seed, verdict in verdicts.items():
            if verdict != "equal":
                print(f"seed {seed}", *settings_of(start), verdict, flush=True)
    print(*(f"{number} {verdict}" for verdict, number in totals.most_common()), sep="\n")
    return any(verdict.startswith("failed") for verdict in totals)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
