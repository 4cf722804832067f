"""Compares the emulator's predicted times with measured ones, for aiter's assembly GEMMs.

ROWS.csv has the columns gfx, cu_num, family, M, N, K, splitK, bias, outdtype, us, kernel and
co_path; the last is a code object's path in the checkout. The last line printed is the median and
the 90th percentile of the relative error.
"""

from __future__ import annotations

import argparse
import csv
import ctypes
import dataclasses
import functools
import json
import sys
from collections.abc import Iterator
from pathlib import Path

import amd_aiter_gemm as gemms
import numpy as np
from amd_kernels import listed
from amd_launch import Array, Emulator, HipError, Launch, blank

PRODUCTS = {("gfx942", "304"): "MI300X", ("gfx942", "80"): "MI308X", ("gfx950", "256"): "MI355X"}
# Where a fit starts, and what holds a constant on which the rows say little. In the order of
# Constants in emulator/predict/Time.h; the latencies and rates are the published ones of MI300X.
PRIOR = np.array([3, 213, 250, 400, 0.5, 7, 4.2, 4.8, 1])
PRIOR_WEIGHT = 0.3
# The places of `stored` and the last field in Workload, in emulator/predict/Workload.h.
STORED, FIELDS = 12, 14


@dataclasses.dataclass
class Row:
    product: str
    kernel: str
    microseconds: float
    # The kernel's, and that of the fill which clears the result where K is split.
    workloads: list[list[float]]


@functools.cache
def emulator(product: str) -> Emulator:
    chip = next(chip for (chip, _), name in PRODUCTS.items() if name == product)
    return Emulator(chip, product=product, sample="1", counts="api")


@functools.cache
def gemm_at(chip: str, family: str, path: Path) -> gemms.Gemm:
    if not path.is_file():
        raise ValueError(f"{path} is not a file")
    if path.parts[-3:-1] != (chip, family):
        raise ValueError(f"{path.name} is not among {chip}'s kernels of the family {family}")
    for row in listed(path.parent):
        if row["co_name"] == path.name:
            return gemms.from_row(chip, path.parent, row)
    raise ValueError(f"no list of kernels in {path.parent} has {path.name}")


def integer(row: dict[str, str], column: str, least: int) -> int:
    if not (row[column].strip().isdecimal() and least <= int(row[column]) < 1 << 31):
        raise ValueError(f"{column} is '{row[column]}', not an integer from {least} to 2^31-1")
    return int(row[column])


def launch_of(gemm: gemms.Gemm, row: dict[str, str]) -> tuple[Launch, int]:
    """With operands of zeros; and the bytes that aiter clears first."""
    m, n, k = (integer(row, column, 1) for column in "MNK")
    split = integer(row, "splitK", 0)
    if row["family"] == "f4gemm":
        split = 1 << split if gemm.splits else 1
        if split > k:
            raise ValueError(f"K is too short for 2^{row['splitK']} parts")
        scales = [gemms.tiles(rows, 256) * 256 * gemms.tiles(k, 256) * 8 for rows in (m, n)]
        # A partial tile of N may spill into one more row.
        sizes = [(gemms.mxfp4_rows(gemm, m) + 1) * n * 2, m * k // 2, n * k // 2, *scales]
        launch = gemms.mxfp4_launch(gemm, (m, n, k, split), [*map(blank, sizes)])
        return launch, sizes[0] * (split > 1)
    split = max(split, 1)
    if row["family"] == "bf16gemm":
        if gemm.splits and split < 2:
            raise ValueError(f"aiter runs {gemm.path.name} only with a splitK of 2 or more")
        sizes = [m * n * (4 if row["outdtype"] == "float32" else 2), 2 * m * k, 2 * n * k]
        bias = blank(2 * n) if row["bias"] == "True" else None
        return gemms.bf16_launch(gemm, (m, n, k, split), [*map(blank, sizes)], bias), 0
    # aiter ignores splitK for a kernel that cannot split.
    split = split if gemm.splits else 1
    scales = [m, n] if row["family"] == "i8gemm" else [m * k // 128, n // 128 * k // 128]
    sizes = [2 * m * n, m * k, n * k, *(4 * count for count in [*scales, n])]
    launch = gemms.scaled_launch(gemm, (m, n, k, split), [*map(blank, sizes)])
    return launch, sizes[0] * (split > 1)


def sample(checkout: Path, row: dict[str, str]) -> Row:
    if not (product := PRODUCTS.get((row["gfx"], row["cu_num"]))):
        raise ValueError(f"there is no model of {row['gfx']} with {row['cu_num']} compute units")
    if not 0 < float(row["us"]) < np.inf:
        raise ValueError(f"the measured time is {row['us']}")
    gemm = gemm_at(row["gfx"], row["family"], checkout / row["co_path"])
    launch, cleared = launch_of(gemm, row)
    emulator(product).run(dataclasses.replace(launch, result=None))
    (kernel,) = json.loads(emulator(product).hip.tilewrightEmulatorCounts(1))["kernels"]
    workloads = [kernel["predicted"]["workload"]]
    if cleared:
        workloads.append([cleared * (field == STORED) for field in range(FIELDS)])
    return Row(product, launch.path.name, float(row["us"]), workloads)


def sample_all(checkout: Path, table: Path) -> Iterator[Row]:
    rows = csv.DictReader(table.read_text("utf-8-sig", "replace").splitlines(), restval="")
    for row in rows:
        try:
            yield sample(checkout, row)
        except KeyError as column:
            sys.exit(f"{table}: error: there is no column {column}")
        except (HipError, ValueError) as error:
            sys.exit(f"{table}:{rows.line_num}: error: cannot predict this row: {error}")


class Rows:
    """Rows of one product."""

    def __init__(self, rows: list[Row]) -> None:
        self.emulator = emulator(rows[0].product)
        self.kernels = np.array([row.kernel for row in rows])
        self.measured = np.array([row.microseconds for row in rows])
        self.workloads = np.array([load for row in rows for load in row.workloads], float)
        self.owners = np.arange(len(rows)).repeat([len(row.workloads) for row in rows])

    def ratios(self, constants: Array | None = None) -> Array:
        """Predicted over measured."""
        times = np.empty(len(self.workloads))
        given = None if constants is None else constants.ctypes
        arguments = self.workloads.ctypes, ctypes.c_size_t(len(times)), given, times.ctypes
        self.emulator.call("tilewrightEmulatorPredict", *arguments)
        return np.asarray(np.bincount(self.owners, times) / self.measured)

    def fit(self, used: Array) -> Array:
        """Damped Gauss-Newton on logarithms. A row counts less the more its error is past 10%."""

        def residuals(logs: Array) -> Array:
            return np.log(self.ratios(PRIOR * np.exp(logs))[used])

        logs, unit = np.zeros(len(PRIOR)), np.eye(len(PRIOR))
        for _ in range(40):
            errors = residuals(logs)
            slopes = np.stack([(residuals(logs + 1e-4 * step) - errors) / 1e-4 for step in unit], 1)
            weighted = slopes.T / np.hypot(1, errors / 0.1)
            curvature = weighted @ slopes + PRIOR_WEIGHT**2 * unit
            step = np.linalg.solve(curvature, weighted @ errors + PRIOR_WEIGHT**2 * logs)
            logs -= 0.5 * step.clip(-0.5, 0.5)
        return np.asarray(PRIOR * np.exp(logs))

    def left_out(self) -> Array:
        """Each kernel's ratios, under constants that were fitted to the other kernels."""
        ratios = np.empty(len(self.measured))
        for kernel in set(self.kernels):
            own = self.kernels == kernel
            ratios[own] = self.ratios(self.fit(~own))[own]
        return ratios


def percentiles(ratios: Array) -> Array:
    return np.asarray(np.percentile(100 * np.abs(ratios - 1), [50, 90]))


def summary(ratios: Array) -> str:
    median, high = percentiles(ratios)
    return f"{len(ratios)} rows, median error {median:.1f}%, 90th percentile {high:.1f}%"


def report(rows: list[Row], fits: bool) -> None:
    everything = []
    for product in sorted({row.product for row in rows}):
        own = Rows([row for row in rows if row.product == product])
        ratios = own.left_out() if fits else own.ratios()
        for kernel in sorted(set(own.kernels)):
            part = ratios[own.kernels == kernel]
            print(f"  {kernel}: {summary(part)}, median ratio {np.median(part):.2f}")
        print(f"{product}: {summary(ratios)}")
        if fits:
            constants = ", ".join(f"{value:.3g}" for value in own.fit(own.measured > 0))
            errors = ", ".join(f"{value:.0f}" for value in percentiles(ratios))
            print(f"  fitted to all: {{{{{constants}}}, {errors}}}")
        everything.append(ratios)
    print(summary(np.concatenate(everything)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, metavar="AITER_CHECKOUT")
    parser.add_argument("rows", type=Path, metavar="ROWS.csv")
    parser.add_argument(
        "--fit",
        action="store_true",
        help="fit the constants, and judge each kernel by a fit that leaves it out",
    )
    options = parser.parse_args()
    if not options.rows.is_file():
        sys.exit(f"error: {options.rows} is not a file")
    if not (rows := list(sample_all(options.checkout, options.rows))):
        sys.exit(f"error: {options.rows} has no rows")
    report(rows, options.fit)


if __name__ == "__main__":
    main()
