"""Runs one of HipKittens' GEMMs on the emulator against NumPy, or predicts its time.

CODE_OBJECT holds the kernel alone, compiled for the same M, N and K: they are constants in its
source. It computes A[M, K] times the transpose of B[N, K], as bf16.
"""

from __future__ import annotations

import argparse
import dataclasses
import json
import re
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
from amd_aiter_gemm import integers, rounding
from amd_kernels import verdict
from amd_launch import Argument, Array, Case, Emulator, HipError, Launch, blank, encode, fp8_of

LDS_BYTES = {"gfx942": 64 << 10, "gfx950": 160 << 10}


def launch_of(options: argparse.Namespace, a: Array, b: Array, result: Array) -> Launch:
    command = [options.readelf, "--notes", options.code_object]
    notes = subprocess.run(command, capture_output=True, text=True, check=False).stdout

    def field(name: str) -> str:
        if not (found := re.search(rf"\.{name}: +(\w+)", notes)):
            sys.exit(f"error: {options.code_object} is not a code object with a kernel")
        return found[1]

    # The fp8 kernels have an argument for each matrix, whose sizes are part of its type. The bf16
    # ones have one for all three and a stream, with four sizes after each address.
    m, n, k = options.m, options.n, options.k
    sized = options.type == "bf16"
    matrix_bytes = (int(field("size")) - 8) // 3 if sized else int(field("size"))
    arguments: list[Argument] = []
    for matrix, shape in [(a, (m, k)), (b, (n, k)), (result, (m, n))]:
        sizes = struct.pack("<4Q", 1, 1, *shape) if sized else b""
        arguments += [matrix, sizes.ljust(matrix_bytes - 8, b"\0")]
    return Launch(
        options.code_object,
        field("symbol"),
        grid=(m * n // options.tile**2, 1, 1),
        block=int(field("max_flat_workgroup_size")),
        arguments=[*arguments, None],
        result=result,
        slot=1,
        dynamic_lds_bytes=LDS_BYTES[options.target] - int(field("group_segment_fixed_size")),
    )


def check(options: argparse.Namespace) -> None:
    a, b = integers(options.m, options.k, 0), integers(options.n, options.k, 1)
    kind = "bf16" if options.type == "bf16" else fp8_of(options.target)
    result = np.zeros((options.m, options.n), np.uint16)
    launch = launch_of(options, encode(a, kind), encode(b, kind), result)
    right, text = verdict(Emulator(options.target), Case(launch, a @ b.T, rounding(1)))
    print(f"{'right' if right else 'WRONG'} {options.code_object}: {text}")
    sys.exit(not right)


def predict(options: argparse.Namespace) -> None:
    m, n, k = options.m, options.n, options.k
    element_bytes = 2 if options.type == "bf16" else 1
    launch = launch_of(
        options, *map(blank, [m * k * element_bytes, n * k * element_bytes, 2 * m * n])
    )
    emulator = Emulator(options.target, sample="1", counts="api")
    emulator.run(dataclasses.replace(launch, result=None))
    predicted = json.loads(emulator.hip.tilewrightEmulatorCounts(1))["predicted"]
    microseconds = predicted["microseconds"]
    rate = 2 * m * n * k / microseconds / 1e6
    print(f"predicted for an {predicted['product']}: {microseconds:.0f} us, {rate:.0f} TFLOP/s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("code_object", type=Path, metavar="CODE_OBJECT")
    for size in "mnk":
        parser.add_argument(size, type=int, metavar=size.upper())
    parser.add_argument("--target", choices=LDS_BYTES, default="gfx950")
    parser.add_argument("--type", choices=["bf16", "fp8"], default="bf16", help="of A and B")
    parser.add_argument("--tile", type=int, default=256, help="a workgroup's rows, and its columns")
    parser.add_argument("--predict", action="store_true", help="give its time, not its error")
    parser.add_argument("--readelf", default="llvm-readelf-22", help="LLVM's readelf")
    options = parser.parse_args()
    if min(options.m, options.n, options.k, options.tile) < 1:
        parser.error("the sizes must be positive")
    try:
        if options.predict:
            predict(options)
        else:
            check(options)
    except (HipError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
