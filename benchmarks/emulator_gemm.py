"""Times a tiled f16 GEMM on the emulator against OpenBLAS's f32 GEMM of the same size.

Run it with a NumPy that uses OpenBLAS, as Debian's and PyPI's do. Both sides use every core. These
are CPU times; they say nothing about a GPU.
"""

import argparse
import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from workloads import BUILD

ROOT = Path(__file__).resolve().parent.parent
TILE = 128


def best_seconds(work: Callable[[], object], runs: int) -> float:
    times = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def compile_kernel(chip: str) -> bytes:
    flags = ["-xhip", "-std=c++20", "-O2", "-nogpuinc", "-nogpulib", "--offload-device-only"]
    source = ROOT / "tests/emulator/kernels/gemm.hip"
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "gemm.hsaco"
        subprocess.run(
            ["clang-22", *flags, f"--offload-arch={chip}", source, "-o", output], check=True
        )
        return output.read_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1024, help=f"a multiple of {TILE}")
    size = parser.parse_args().size
    hip = ctypes.CDLL(str(BUILD / "lib/tilewright/emulator/libamdhip64.so"))

    def call(name: str, *arguments: object) -> None:
        if status := getattr(hip, name)(*arguments):
            raise SystemExit(f"{name} failed with status {status}")

    module, kernel = ctypes.c_void_p(), ctypes.c_void_p()
    image = compile_kernel(os.environ.get("TILEWRIGHT_EMULATOR_CHIP", "gfx942"))
    call("hipModuleLoadData", ctypes.byref(module), image)
    call("hipModuleGetFunction", ctypes.byref(kernel), module, b"pipelined")

    a, b = np.random.default_rng(0).integers(-4, 5, (2, size, size)).astype(np.float16)
    c = np.zeros((size, size), np.float32)
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (a, b, c)]
    for pointer, array in zip(pointers, (a, b, c), strict=True):
        call("hipHostRegister", pointer, ctypes.c_size_t(array.nbytes), 0)
    extent = ctypes.c_int(size)
    addresses = [*map(ctypes.addressof, pointers), *[ctypes.addressof(extent)] * 2]
    arguments = (ctypes.c_void_p * 5)(*addresses)

    def emulate() -> None:
        grid = [size // TILE, size // TILE, 1]
        call("hipModuleLaunchKernel", kernel, *grid, 256, 1, 1, 0, None, arguments, None)
        call("hipDeviceSynchronize")

    emulated = best_seconds(emulate, 5)
    wide_a, wide_b = a.astype(np.float32), b.T.astype(np.float32, order="C")
    wanted = np.empty_like(c)
    native = best_seconds(lambda: np.matmul(wide_a, wide_b, out=wanted), 30)
    if not np.array_equal(c, wanted):
        raise SystemExit("the emulated GEMM is wrong")
    ratio = emulated / native
    print(f"emulator {emulated * 1e3:.1f} ms, OpenBLAS {native * 1e3:.1f} ms: {ratio:.1f}x")


if __name__ == "__main__":
    main()
