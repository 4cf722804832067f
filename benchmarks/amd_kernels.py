"""Runs aiter's assembly GEMMs and forward attention kernels on the emulator, against NumPy.

It reads the code objects of a checkout of ROCm/aiter, and gives each two small problems. The
emulator's settings come from the environment, and its reports go to standard error.
"""

from __future__ import annotations

import argparse
import csv
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import amd_aiter_attention as attention
import amd_aiter_gemm as gemms
import numpy as np
from amd_launch import Case, Emulator, HipError, decode


def listed(folder: Path) -> Iterator[dict[str, str]]:
    for path in sorted(folder.glob("*.csv")):
        yield from csv.DictReader(path.read_text().splitlines())


def kernels(root: Path, chip: str) -> Iterator[tuple[Path, Iterator[Case]]]:
    for family, (build, step) in gemms.FAMILIES.items():
        for row in listed(root / family):
            gemm = gemms.from_row(chip, root / family, row)
            yield gemm.path, gemms.cases(gemm, build, step)
    for name, (kernel, tile_m, tile_n, splits, build) in gemms.UNLISTED.items():
        if (path := root / f"{name}.co").exists():
            gemm = gemms.Gemm(chip, path, kernel or name, tile_m, tile_n, True, splits)
            yield path, gemms.cases(gemm, build, 128)
    for row in listed(root / "fmha_v3_fwd"):
        # On gfx942 there is a build for each of two products.
        for path in sorted((root / "fmha_v3_fwd").rglob(row["co_name"])):
            yield path, attention.version3(chip, path, row)
    for row in listed(root / "fmha_v4_fwd"):
        path = root / "fmha_v4_fwd" / row["co_name"]
        yield path, attention.version4(chip, path, row)


def verdict(emulator: Emulator, case: Case) -> tuple[bool, str]:
    try:
        emulator.run(case.launch)
    except HipError as error:
        return False, str(error)
    assert case.launch.result is not None
    result = decode(case.launch.result)[: len(case.wanted)]
    errors, sizes = (np.linalg.norm(x, axis=-1) for x in (result - case.wanted, case.wanted))
    share = (errors / np.maximum(sizes, np.median(sizes))).max()
    return bool(share <= case.tolerance), f"error {share:.1e}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, metavar="AITER_CHECKOUT")
    parser.add_argument("--target", choices=["gfx942", "gfx950"], default="gfx942")
    parser.add_argument("--match", default="", help="only files whose path has this pattern")
    options = parser.parse_args()
    root = options.checkout / "hsa" / options.target
    chosen = [k for k in kernels(root, options.target) if re.search(options.match, str(k[0]))]
    if not chosen:
        sys.exit(f"error: found no such kernels under {root}")
    emulator, right = Emulator(options.target), 0
    for path, cases in chosen:
        passed, texts = zip(*(verdict(emulator, case) for case in cases), strict=True)
        right += all(passed)
        outcome = "right" if all(passed) else "WRONG"
        print(f"{outcome} {path.relative_to(root)}: {', '.join(texts)}", flush=True)
    print(f"{right} of {len(chosen)} kernels are right")
    sys.exit(right != len(chosen))


if __name__ == "__main__":
    main()
