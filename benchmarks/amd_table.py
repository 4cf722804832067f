"""Our AMD kernels' predicted speed over that of aiter's assembly and of IREE. Above 1 is faster.

Both sides are timed by the emulator's model, so nothing here is a GPU's time, and its sampled runs
check no values. GEMMS.csv is as in amd_model.py. ATTENTION.csv has the columns batch, q_heads,
kv_heads, seq_q and causal. The comparison with IREE needs iree-base-compiler and iree-base-runtime.
"""

from __future__ import annotations

import argparse
import csv
import json
import os
import re
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import amd_aiter_attention
import amd_model
import amd_table_programs as programs
import numpy as np
from amd_kernels import listed
from amd_launch import Launch, blank
from workloads import SDXL_GEMMS, TILEWRIGHT, geometric_mean, iree_compile, json_of, output_of

CARDS = {"gfx942": "MI300X", "gfx950": "MI355X"}
FP8 = {"gfx942": "f8E4M3FNUZ", "gfx950": "f8E4M3FN"}
# The linear layers of Llama 3 8B, for two prompts and for decoding four sequences.
LLAMA_GEMMS = [
    (m, n, k)
    for m in (4, 512, 2048)
    for n, k in [(4096, 4096), (1024, 4096), (14336, 4096), (4096, 14336)]
]
# The batch, the image's side, the channels in and out, and the stride. IREE 3.14 fails on those
# of stride 2.
SDXL_CONVOLUTIONS = [
    (2, 128, 320, 320, 1),
    (2, 64, 640, 640, 1),
    (2, 64, 1920, 640, 1),
    (2, 32, 1280, 1280, 1),
    (2, 32, 2560, 1280, 1),
    (1, 128, 512, 512, 1),
    (1, 512, 256, 256, 1),
]
# The faster of these counts.
IREE_SETTINGS = [[], ["--iree-rocm-enable-tensor-ukernels"]]


@dataclass
class Case:
    row: str
    name: str
    chip: str
    card: str
    source: str
    # Gives the peer's predicted microseconds.
    peer: Callable[[], float]
    # aiter's, for whoever runs it on a card.
    launch: Callable[[], Launch] | None = None

    @property
    def is_held_out(self) -> bool:
        """The planners' constants were set with only the other half in view."""
        return zlib.crc32(self.name.encode()) % 2 == 1


def rows_of(table: Path) -> Iterator[dict[str, str]]:
    return csv.DictReader(table.read_text("utf-8-sig").splitlines())


def aiter_gemm(checkout: Path, row: dict[str, str]) -> float:
    rows = amd_model.Rows([amd_model.sample(checkout, row)])
    return float(rows.ratios()[0] * rows.measured[0])


def gemm_launch(checkout: Path, row: dict[str, str]) -> Launch:
    gemm = amd_model.gemm_at(row["gfx"], row["family"], checkout / row["co_path"])
    return amd_model.launch_of(gemm, row)[0]


def gemm_cases(checkout: Path, table: Path) -> Iterator[Case]:
    for row in rows_of(table):
        chip, size = row["gfx"], (int(row["M"]), int(row["N"]), int(row["K"]))
        card = amd_model.PRODUCTS[chip, row["cu_num"]]
        match row["family"], card:
            case "bf16gemm", "MI355X":
                sources = {"bf16": programs.linear(size, "bf16")}
            case "f4gemm", _:
                sources = {"MXFP4": programs.mxfp4(size)}
            case "i8gemm", "MI300X":
                sources = {"i8": programs.row_scaled(size, "i8")}
            case "fp8gemm_blockscale", _:
                # The second is less work than aiter's kernel does.
                sources = {
                    "fp8": programs.tile_scaled(size, FP8[chip]),
                    "fp8 with only row scales": programs.row_scaled(size, FP8[chip]),
                }
            case _:
                continue
        peer, launch = partial(aiter_gemm, checkout, row), partial(gemm_launch, checkout, row)
        for kind, source in sources.items():
            name = "x".join(map(str, size))
            yield Case(f"aiter, {card}: {kind} GEMM", name, chip, card, source, peer, launch)


def attention_launch(checkout: Path, chip: str, size: tuple[int, ...], causal: bool) -> Launch:
    """On gfx942 this is the kernel that rounds to nearest even, as ours does."""
    batch, heads, key_heads, length = size
    folder = checkout / "hsa" / chip / "fmha_v3_fwd"
    wanted = "fwd_hd128_bf16" + "_causal" * causal + "_rtne" * (chip == "gfx942") + ".co"
    (kernel,) = [row["knl_name"] for row in listed(folder) if row["co_name"] == wanted]

    def operand(count: int) -> amd_aiter_attention.Tensor:
        strides = (count * 256, 256, length * count * 256)
        values = np.broadcast_to(np.float32(0), (batch, length, count, 128))
        return amd_aiter_attention.Tensor(blank(batch * strides[2]), strides, values)

    q, k, v = (operand(count) for count in (heads, key_heads, key_heads))
    layout = np.empty(q.values.shape, np.uint16)
    fields = amd_aiter_attention.arguments(layout, q, k, v, 128**-0.5, 256, 3 if causal else 5)
    fields[0] = blank(layout.nbytes)
    # A causal workgroup takes a tile from each end of the sequence.
    grid = (-(-length // (512 if causal else 256)), heads, batch)
    return Launch(folder / ("MI300" * (chip == "gfx942")) / wanted, kernel, grid, 512, fields, None)


def aiter_attention(card: str, launch: Callable[[], Launch]) -> float:
    emulator = amd_model.emulator(card)
    emulator.run(launch())
    (kernel,) = json.loads(emulator.hip.tilewrightEmulatorCounts(1))["kernels"]
    return float(kernel["predicted"]["microseconds"])


def attention_cases(checkout: Path, table: Path) -> Iterator[Case]:
    for row in rows_of(table):
        batch, heads, key_heads, length, mask = (
            int(row[column]) for column in ("batch", "q_heads", "kv_heads", "seq_q", "causal")
        )
        size, causal = (batch, heads, key_heads, length), mask != 0
        source = programs.attention(*size, causal)
        for chip, card in CARDS.items():
            launch = partial(attention_launch, checkout, chip, size, causal)
            title = f"aiter, {card}: {'causal' if causal else 'plain'} attention"
            peer = partial(aiter_attention, card, launch)
            yield Case(title, "x".join(map(str, size)), chip, card, source, peer, launch)


def iree(chip: str, source: str) -> float:
    signature = source[source.index("@main") : source.index("->", source.index("@main"))]
    inputs = [f"--input={kind}" for kind in re.findall(r"tensor<(\w+)>", signature)]
    os.environ["TILEWRIGHT_EMULATOR_PRODUCT"] = CARDS[chip]
    times, modules = [], set()
    with tempfile.TemporaryDirectory() as place:
        module, counts = Path(place, "main.vmfb"), Path(place, "counts.json")
        target = ["--iree-hal-target-device=hip", f"--iree-rocm-target={chip}"]
        for flags in IREE_SETTINGS:
            build = [iree_compile(), "-", "-o", str(module), *target, "--iree-opt-level=O3", *flags]
            output_of(*build, text=source)
            if module.read_bytes() in modules:
                continue
            modules.add(module.read_bytes())
            emulate = [TILEWRIGHT, "emulate", f"--target={chip}", f"--counts={counts}", "--"]
            run = [str(Path(sys.executable).parent / "iree-run-module"), f"--module={module}"]
            run += ["--device=hip", "--function=main", "--output=", *inputs]
            output_of("env", "TILEWRIGHT_EMULATOR_SAMPLE=1", *emulate, *run)
            kernels = json.loads(counts.read_text())["kernels"]
            times.append(sum(kernel["predicted"]["microseconds"] for kernel in kernels))
    return float(min(times))


def iree_cases() -> Iterator[Case]:
    groups: dict[str, dict[tuple[int, ...], str]] = {
        "SDXL's GEMMs": {size: programs.linear(size, "f16") for size in SDXL_GEMMS},
        "Llama's GEMMs": {size: programs.linear(size, "f16") for size in LLAMA_GEMMS},
        "SDXL's convolutions": {size: programs.convolution(*size) for size in SDXL_CONVOLUTIONS},
    }
    for chip, card in CARDS.items():
        for title, sources in groups.items():
            for size, source in sources.items():
                name, peer = "x".join(map(str, size)), partial(iree, chip, source)
                yield Case(f"IREE, {card}: {title}", name, chip, card, source, peer)


def cases(options: argparse.Namespace) -> list[Case]:
    """Those that `add_arguments` selects, row after row."""
    found = list(iree_cases()) if options.iree else []
    for table, read in ((options.gemms, gemm_cases), (options.attention, attention_cases)):
        if table and not (table.is_file() and options.aiter and options.aiter.is_dir()):
            sys.exit(f"error: {table} must be a file, and --aiter a checkout of ROCm/aiter")
        found += read(options.aiter, table) if table else []
    chosen: list[Case] = []
    for row, group in groupby(sorted(found, key=lambda case: case.row), lambda case: case.row):
        if not re.search(options.only, row):
            continue
        wanted = options.half == "held-out"
        own = [case for case in group if options.half == "both" or case.is_held_out == wanted]
        own.sort(key=lambda case: zlib.crc32(case.name.encode()))
        chosen += own[: options.most]
    return chosen


def predict(case: Case, flags: list[str]) -> float:
    """Our microseconds, for all the kernels of a call."""
    os.environ["TILEWRIGHT_EMULATOR_PRODUCT"] = case.card
    command = [TILEWRIGHT, "explain", "-", "--time", f"--target={case.card}", "--device=emulator"]
    report = json_of(*command, "--parameters=random", *flags, text=case.source)
    return 1000 * float(sum(kernel.get("predicted_ms", 0) for kernel in report["kernels"]))


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--aiter", type=Path, metavar="AITER_CHECKOUT")
    parser.add_argument("--gemms", type=Path, metavar="GEMMS.csv")
    parser.add_argument("--attention", type=Path, metavar="ATTENTION.csv")
    parser.add_argument("--iree", action="store_true", help="compare with IREE")
    parser.add_argument("--only", default="", help="a pattern that a row's title must hold")
    parser.add_argument("--half", choices=["held-out", "tuning", "both"], default="held-out")
    parser.add_argument("--most", type=int, help="shapes in a row, picked by a hash of their sizes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to tilewright.")
    add_arguments(parser)
    options, flags = parser.parse_known_args()
    if not (chosen := cases(options)):
        parser.error("nothing to compare: give --gemms, --attention or --iree")
    for row, group in groupby(chosen, lambda case: case.row):
        ratios = []
        for case in group:
            ours, theirs = predict(case, flags), case.peer()
            ratios.append(theirs / ours)
            print(f"  {case.name:24}{ours:10.1f} us{theirs:10.1f} us{ratios[-1]:7.2f}", flush=True)
        mean = geometric_mean(ratios)
        print(f"{row}: {mean:.2f}, lowest {min(ratios):.2f}, of {len(ratios)} shapes", flush=True)


if __name__ == "__main__":
    main()
