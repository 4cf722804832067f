"""The direct backend against LLVM at -O3, on kernels from Wave's front end.

FOLDER holds files named NAME.CHIP.mlir: what Wave gives its Water backend, a `gpu.module` and a
host function that launches it on buffers. Both backends get them through --tw-gpu-to-binary.
Times are the emulator's predictions, and instructions its counts for a sample of the workgroups.
"""

from __future__ import annotations

import argparse
import re
import resource
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from amd_launch import Array, Emulator, Hip, HipError, Launch
from workloads import BUILD, geometric_mean, output_of

BACKENDS = ("llvm", "direct")
OPT = BUILD / "bin" / "tilewright-opt"
# Wave's files do not say how long a buffer is.
BUFFER_BYTES = 32 << 20
# Each further copy of a module is one more measurement of its compile time.
COPIES = {"llvm": 4, "direct": 16}

# What Wave runs ahead of LLVM. It saves LLVM's code instructions, so LLVM gets it here too.
NARROWING = (
    "--pass-pipeline=builtin.module(gpu.module(expand-strided-metadata,lower-affine,"
    "int-range-optimizations,arith-int-range-narrowing{int-bitwidths-supported=32},"
    "canonicalize,cse,loop-invariant-code-motion))"
)


@dataclass
class Kernel:
    name: str
    chip: str
    text: str

    def options(self) -> str:
        return f"chip={self.chip} use-bare-ptr-memref-call-conv"

    def source(self, backend: str) -> str:
        return output_of(OPT, NARROWING, text=self.text) if backend == "llvm" else self.text

    def launch(self, backend: str, folder: Path) -> Launch:
        """On seeded inputs. The last buffer is the result."""
        flag = f"--tw-gpu-to-binary={self.options()} backend={backend}"
        escaped = output_of(OPT, flag, text=self.source(backend)).replace("\\\\", "\\5C")
        image = escaped.partition('bin = "')[2].partition('"')[0].encode()
        path = folder / f"{self.name}-{backend}.hsaco"
        path.write_bytes(re.sub(rb"\\(\w\w)", lambda byte: bytes.fromhex(byte[1].decode()), image))

        host = self.text.rpartition("func.func")[2]
        call = re.search(r"::@(\w+) blocks in \((.*?)\) threads in \((.*?)\) +args\((.*)\)", host)
        if not call:
            raise SystemExit(f"{self.name}: its last function launches no kernel")
        constants = dict(re.findall(r"(%\w+) = arith.constant (\d+) : index", host))
        grid, (x, y, z) = ([int(constants[n]) for n in call[i].split(", ")] for i in (2, 3))
        buffers = [drawn(kind, seed) for seed, kind in enumerate(re.findall(r"<(\w+)>", call[4]))]
        return Launch(path, call[1], grid, (x, y, z), buffers, buffers[-1], slot=8)

    def compile_ms(self, backend: str) -> float:
        """From the LLVM dialect to the code object, in CPU time on one thread."""
        lowered = output_of(OPT, f"--tw-lower-to-rocdl={self.options()}", text=self.source(backend))
        body = re.findall(r"^  gpu\.module [^\n]*\n(.*?)^  }\n", lowered, re.MULTILINE | re.DOTALL)
        aliases = lowered.partition("module attributes")[0]

        def seconds(copies: int) -> float:
            text = aliases + "".join(f"gpu.module @m{i} {{\n{body[0]}}}\n" for i in range(copies))
            flag = f"--tw-gpu-to-binary={self.options()} backend={backend}"
            # The second run only parses.
            return cpu_seconds(text, flag) - cpu_seconds(text, "--symbol-privatize", "--symbol-dce")

        return 1000 * (seconds(1 + COPIES[backend]) - seconds(1)) / COPIES[backend]


def kernels_in(folder: Path) -> list[Kernel]:
    paths = sorted(folder.glob("*.gfx*.mlir"))
    if not paths:
        raise SystemExit(f"{folder} has no file named NAME.CHIP.mlir")
    return [Kernel(Path(p.stem).stem, Path(p.stem).suffix[1:], p.read_text()) for p in paths]


def drawn(element: str, seed: int) -> Array:
    """Bytes lie around 127, so that they also serve as E8M0 scales."""
    source = np.random.default_rng(seed)
    if element == "i8":
        return source.integers(120, 135, BUFFER_BYTES, np.uint8)
    kind = np.dtype({"f16": np.float16, "f32": np.float32}[element])
    # A prime number of values, repeated.
    return np.resize(source.standard_normal(65521).astype(kind), BUFFER_BYTES // kind.itemsize)


def cpu_seconds(text: str, *flags: str) -> float:
    """The best of three."""
    times = []
    for _ in range(3):
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        output_of(
            OPT, "--mlir-disable-threading", "--emit-bytecode", "-o", "/dev/null", *flags, text=text
        )
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        times.append(after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)
    return min(times)


def predicted(launch: Launch, chip: str) -> dict[str, float]:
    emulator = Emulator(chip, counts="api", sample="1", strict="0")
    emulator.run(launch)
    kernel = emulator.counts()["kernels"][0]
    return {
        "microseconds": kernel["predicted"]["microseconds"],
        "instructions": kernel.get("estimated", kernel)["instructions"]["total"],
    }


def agree(hip: Hip, launches: list[Launch]) -> bool:
    """Whether the two results differ by no more than two ways to compute `exp2` explain."""
    for launch in launches:
        try:
            hip.run(launch)
        except HipError as error:
            raise SystemExit(f"{launch.path.stem}: {error}") from None
    first, second = (np.asarray(launch.result, np.float32) for launch in launches)
    return bool(np.allclose(first, second, rtol=1e-5, atol=2e-4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, metavar="FOLDER")
    parser.add_argument("--only", default="", help="a part of the kernels' names")
    parser.add_argument("--check", action="store_true", help="compare all values, in strict mode")
    parser.add_argument("--compile-time", action="store_true")
    options = parser.parse_args()
    ratios: dict[str, list[float]] = {}
    print("Each figure is LLVM / direct.")
    for kernel in kernels_in(options.folder):
        if options.only not in kernel.name:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            launches = [kernel.launch(backend, Path(scratch)) for backend in BACKENDS]
            if options.check and not agree(Emulator(kernel.chip, sample="0", strict="1"), launches):
                raise SystemExit(f"{kernel.name}: the backends' results differ")
            llvm, direct = (predicted(launch, kernel.chip) for launch in launches)
        if options.compile_time:
            llvm["compile ms"], direct["compile ms"] = map(kernel.compile_ms, BACKENDS)
        figures = (f"{key} {llvm[key]:.1f} / {direct[key]:.1f};" for key in llvm)
        print(f"{kernel.name:18}", *figures, flush=True)
        for key in llvm:
            ratios.setdefault(key, []).append(llvm[key] / direct[key])
    means = (f"{key} {geometric_mean(each):.3f};" for key, each in ratios.items())
    print("Geometric means, above 1 where the direct backend is better:", *means)


if __name__ == "__main__":
    main()
