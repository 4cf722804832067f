"""fp8 and MX matmuls beside IREE's, on the same emulator. These are exact counts, not times.

Needs numpy, iree-base-compiler and iree-base-runtime. Both sides' results are checked.
"""

from __future__ import annotations

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from workloads import TILEWRIGHT, iree_compile, output_of

SIZES = [(512, 512, 2048), (16, 1024, 4096)]
# A chip, the operands' type, and whether each 32 of their elements have a scale.
CASES = [
    ("gfx942", "f8E4M3FNUZ", False),
    ("gfx950", "f8E4M3FN", False),
    ("gfx950", "f8E4M3FN", True),
    ("gfx950", "f4E2M1FN", True),
]
NUMBERS = np.array([0, 1, 2, 4, -1, -2, -4], np.float32)
CODES = {
    "f8E4M3FNUZ": [0x00, 0x40, 0x48, 0x50, 0xC0, 0xC8, 0xD0],
    "f8E4M3FN": [0x00, 0x38, 0x40, 0x48, 0xB8, 0xC0, 0xC8],
    "f4E2M1FN": [0x0, 0x2, 0x4, 0x6, 0xA, 0xC, 0xE],
}


def source(size: tuple[int, int, int], small: str, has_scales: bool) -> str:
    """The operands come as bytes, which is all that IREE's tools take."""
    m, n, k = size
    out, depth = f"tensor<{m}x{n}xf32>", (f"{k // 32}x32" if has_scales else f"{k}")
    stored = f"{k // 32}x{4 * int(small[1])}" if has_scales else depth
    loops = "k, l" if has_scales else "k"
    # A name, the shape of its bytes, its own shape, its element and its subscripts.
    ins = [(x, f"{r}x{stored}", f"{r}x{depth}", small, loops) for x, r in (("a", m), ("b", n))]
    body = [f"%w{x} = arith.extf %x{x} : {small} to f32" for x in "ab"]
    if has_scales:
        shapes = {"sa": f"{m}x{k // 32}", "sb": f"{n}x{k // 32}"}
        ins += [(x, shape, shape, "f8E8M0FNU", "k") for x, shape in shapes.items()]
        body = [
            f"%w{x} = arith.scaling_extf %x{x}, %xs{x} : {small}, f8E8M0FNU to f32" for x in "ab"
        ]
    kinds = [f"tensor<{shape}x{element}>" for _, _, shape, element, _ in ins]
    casts = [
        f"%t{x} = flow.tensor.bitcast %{x} : tensor<{shape}xi8> -> {kind}"
        for (x, shape, *_), kind in zip(ins, kinds, strict=True)
    ]
    subscripts = [f"{x[-1]}, {at}" for x, *_, at in ins] + ["a, b"]
    maps = ", ".join(f"affine_map<(a, b, {loops}) -> ({at})>" for at in subscripts)
    iterators = ['"parallel"'] * 2 + ['"reduction"'] * (1 + has_scales)
    return f"""
func.func @main({", ".join(f"%{x}: tensor<{shape}xi8>" for x, shape, *_ in ins)}) -> {out} {{
  {" ".join(casts)}
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty() : {out}
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : {out}) -> {out}
  %r = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{", ".join(iterators)}]}}
      ins({", ".join(f"%t{x}" for x, *_ in ins)} : {", ".join(kinds)}) outs(%zeros : {out}) {{
  ^bb0({", ".join(f"%x{x}: {element}" for x, _, _, element, _ in ins)}, %sum: f32):
    {" ".join(body)}
    %product = arith.mulf %wa, %wb : f32
    %next = arith.addf %sum, %product : f32
    linalg.yield %next : f32
  }} -> {out}
  return %r : {out}
}}"""


def write_inputs(
    folder: Path, size: tuple[int, int, int], small: str, has_scales: bool
) -> tuple[list[str], NDArray[np.float32]]:
    """Returns their flags, and the exact result."""
    rng, k = np.random.default_rng(0), size[2]
    arrays, scales, factors = [], [], []
    for rows in size[:2]:
        picks = rng.integers(len(NUMBERS), size=(rows, k // 32, 32))
        codes, exponents = np.array(CODES[small])[picks], rng.integers(2, size=(rows, k // 32))
        if small[1] == "4":
            codes = codes[..., ::2] | codes[..., 1::2] << 4
        arrays.append(codes if has_scales else codes.reshape(rows, k))
        scales += [exponents + 127] * has_scales
        values = np.ldexp(NUMBERS[picks], exponents[..., None] * has_scales)
        factors.append(values.reshape(rows, k))
    flags = []
    for i, array in enumerate(arrays + scales):
        np.save(folder / f"{i}.npy", array.astype(np.uint8).view(np.int8))
        flags.append(f"--input=@{folder}/{i}.npy")
    return flags, factors[0] @ factors[1].T


def count(folder: Path, chip: str, run: list[str | Path], want: NDArray[np.float32]) -> str:
    counts, out = folder / "counts.json", folder / "out.npy"
    emulate: list[str | Path] = [TILEWRIGHT, "emulate", f"--target={chip}", f"--counts={counts}"]
    output_of(*emulate, "--", *run, "--device=hip", "--function=main", f"--output=@{out}")
    kernels = json.loads(counts.read_text())["kernels"]
    cycles, scratch = (sum(k[field] for k in kernels) for field in ("mfma_cycles", "scratch_bytes"))
    instructions = sum(k["instructions"]["total"] for k in kernels)
    verdict = "" if np.array_equal(np.load(out), want) else "  WRONG VALUES"
    return f"{cycles:12}{instructions:14}{scratch:9}{verdict}"


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    print(f"{'':48} MFMA cycles  instructions  scratch")
    iree_run = Path(sys.executable).parent / "iree-run-module"
    for size, (chip, small, has_scales) in ((size, case) for size in SIZES for case in CASES):
        name = f"{chip} {'x'.join(map(str, size))} {'MX ' * has_scales}{small}"
        with tempfile.TemporaryDirectory() as place:
            folder = Path(place)
            path, module = folder / "main.mlir", folder / "module"
            path.write_text(source(size, small, has_scales))
            inputs, want = write_inputs(folder, size, small, has_scales)
            for backend in ("llvm", "direct"):
                flags = [f"--target={chip}", f"--backend={backend}"]
                output_of(TILEWRIGHT, "compile", path, "-o", module, *flags)
                counted = count(folder, chip, [TILEWRIGHT, "run", module, *inputs], want)
                print(f"{name:40}{backend:8}{counted}", flush=True)
            flags = ["--iree-hal-target-device=hip", f"--iree-rocm-target={chip}"]
            output_of(iree_compile(), path, "-o", module, *flags, "--iree-opt-level=O3")
            counted = count(folder, chip, [iree_run, f"--module={module}", *inputs], want)
            print(f"{name:40}{'IREE':8}{counted}", flush=True)


if __name__ == "__main__":
    main()
