"""The direct backend against LLVM at -O3, on the same LLVM-dialect kernels.

Compile time runs from the parsed LLVM dialect to the linked code object, on one thread. It is the
CPU time that further copies of a kernel add to `tilewright compile`, less what parsing them adds.
Instructions, cycles and occupancy are the emulator's, for one workgroup; no GPU is involved.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import resource
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from workloads import SDXL_GEMMS, TILEWRIGHT, Function, geometric_mean, matmul, output_of

BACKENDS = ("llvm", "direct")
# Each further copy is one more measurement.
COPIES = {"llvm": 3, "direct": 12}
BUFFER_BYTES = 64 << 20


def programs() -> dict[str, str]:
    found = {}
    for m, n, k in SDXL_GEMMS:
        f, result = matmul(m, n, k, "f16", transposed=True)
        found[f"gemm {m}x{n}x{k}"] = f.text(f.narrow(result, "f16"))
    # The first fits the registers, and the second needs loops.
    for rows, columns in (4096, 4096), (1024, 131072):
        f = Function()
        found[f"softmax {rows}x{columns}"] = f.text(f.softmax(f.argument([rows, columns], "f32")))
    f = Function()
    x, bias = f.argument([2048, 1280], "f32"), f.argument([1280], "f32")
    body = "%s = arith.addf %x0, %x1 : f32; %t = math.tanh %s : f32; %y = arith.mulf %s, %t : f32"
    found["elementwise 2048x1280"] = f.text(
        f.generic("m,n;n->m,n", [x, bias], f.like(x, "f32"), body)
    )
    return found


def kernel_of(program: str, chip: str, folder: Path) -> tuple[str, str]:
    """The aliases and the first `gpu.module` of the program, once it is in the LLVM dialect."""
    flags = [f"--target={chip}", f"--dump-dir={folder}", "-o", str(folder / "module.twm")]
    output_of(TILEWRIGHT, "compile", "-", *flags, text=program)
    text = next(folder.glob("*-tw-convert-to-llvm.mlir")).read_text()
    body = re.search(r"^  gpu\.module [^\n]*\n(.*?)^  }\n", text, re.MULTILINE | re.DOTALL)
    assert body
    return text[: text.index("module attributes")], body[1].replace("rocdl.kernel", "gpu.kernel")


def source(aliases: str, body: str, copies: int) -> str:
    """Copies of the kernel, and a function that runs one workgroup of the first."""
    header = re.search(r"llvm\.func @(\w+)\((.*)\).*reqd_work_group_size = array<i32: (\d+)", body)
    assert header
    buffer = f"memref<{BUFFER_BYTES}xi8>"
    arguments = ", ".join([f"%buffer : {buffer}"] * header[2].count("%arg"))
    modules = "".join(f"gpu.module @m{i} {{\n{body}}}\n" for i in range(copies))
    return f"""{aliases}module attributes {{gpu.container_module}} {{
{modules}func.func @main() {{
  %one = arith.constant 1 : index
  %threads = arith.constant {header[3]} : index
  %buffer = memref.alloc() : {buffer}
  gpu.launch_func @m0::@{header[1]} blocks in (%one, %one, %one)
      threads in (%threads, %one, %one) args({arguments})
  return
}}
}}
"""


def cpu_seconds(text: str, *flags: str) -> float:
    """The best of three. With the CPU as its target, the compiler stops once it has parsed."""
    times = []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        command = [TILEWRIGHT, "compile", "-", "--threads=1", *flags, "-o", "-"]
        subprocess.run(command, input=text.encode(), capture_output=True, check=bool(flags))
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def compile_ms(aliases: str, body: str, chip: str, backend: str) -> float:
    one, many = source(aliases, body, 1), source(aliases, body, 1 + COPIES[backend])
    flags = f"--target={chip}", f"--backend={backend}"
    added = cpu_seconds(many, *flags) - cpu_seconds(one, *flags)
    return 1000 * (added - cpu_seconds(many) + cpu_seconds(one)) / COPIES[backend]


def counts(text: str, chip: str, backend: str, folder: Path) -> dict[str, float]:
    report = folder / "counts.json"
    settings = {"TILEWRIGHT_EMULATOR_COUNTS": str(report), "TILEWRIGHT_EMULATOR_CHECKS": "0"}
    command = [
        TILEWRIGHT,
        "run",
        "-",
        f"--target={chip}",
        f"--backend={backend}",
        "--device=emulator",
    ]
    subprocess.run(
        command,
        input=text,
        text=True,
        env=os.environ | settings,
        check=True,
        stdout=subprocess.DEVNULL,
    )
    kernel: Any = json.loads(report.read_text())["kernels"][0]
    found = {
        "instructions": kernel["instructions"]["total"] / kernel["waves"],
        "waves": kernel["occupancy"]["waves_per_simd"],
        "scratch": kernel["scratch_bytes"],
    }
    if loop := kernel["hottest_loop"]:
        each = loop["modelled_at_full_occupancy"]["simd_cycles_per_iteration"]
        found["cycles"] = each * loop["iterations"] / kernel["waves"]
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="gfx942")
    parser.add_argument("--no-timing", action="store_true", help="only the emulator's counts")
    options = parser.parse_args()
    ratios: dict[str, list[float]] = {}
    print("Each figure is LLVM / direct. Cycles are modelled, for one wave in the hottest loop.")
    for name, program in programs().items():
        with tempfile.TemporaryDirectory() as scratch:
            aliases, body = kernel_of(program, options.target, Path(scratch))
            text = source(aliases, body, 1)
            llvm, direct = (counts(text, options.target, b, Path(scratch)) for b in BACKENDS)
        if not options.no_timing:
            llvm["ms"], direct["ms"] = (
                compile_ms(aliases, body, options.target, b) for b in BACKENDS
            )
        shared = [key for key in llvm if key in direct]
        print(f"{name:24}", *(f"{key} {llvm[key]:.0f} / {direct[key]:.0f};" for key in shared))
        for key in shared:
            if key != "scratch":
                ratio = llvm[key] / direct[key]
                ratios.setdefault(key, []).append(1 / ratio if key == "waves" else ratio)
    means = (f"{key} {geometric_mean(each):.3f};" for key, each in ratios.items())
    print("Geometric means, above 1 where the direct backend is better:", *means)


if __name__ == "__main__":
    main()
