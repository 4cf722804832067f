"""Checks Tilewright on an AMD card, and writes a report of measured against predicted times.

It verifies and times the acceptance programs with both backends. The flags of amd_table.py add its
comparisons with aiter and IREE, and --wave that of amd_wave.py. It exits with 1 if any row fails.
"""

from __future__ import annotations

import argparse
import ctypes
import json
import os
import re
import statistics
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from pathlib import Path

import amd_table
import amd_wave
import numpy as np
from amd_card_programs import Program, programs
from amd_launch import Array, Hip, HipError
from workloads import TILEWRIGHT, geometric_mean, iree_compile, json_of, output_of

PRODUCTS = {"MI300X": "gfx942", "MI308X": "gfx942", "MI355X": "gfx950"}
IREE_BATCH = 20
ROCM_LIBRARIES = Path(os.environ.get("ROCM_PATH", "/opt/rocm"), "lib")


@dataclass
class Time:
    """In microseconds."""

    measured: float
    # gfx90a has no model.
    predicted: float | None

    def cells(self) -> list[str]:
        return [f"{self.measured:.1f}", f"{self.predicted:.1f}" if self.predicted else ""]


@dataclass
class Row:
    section: str
    # What the first time is of, and the second.
    sides: tuple[str, str]
    name: str
    # Checks the values, and gives the two times.
    run: Callable[[], tuple[Time, Time]]


def noise(size: int) -> Array:
    """Bytes that are finite in every float format. Zeros would let a card's clock run faster."""
    return np.resize(np.random.default_rng(0).integers(0, 256, 65521, np.uint8) & 0x8F | 0x30, size)


class Card(Hip):
    """The first GPU of the installed ROCm."""

    def __init__(self, product: str | None) -> None:
        found = re.search(
            r"^hip\S*\t(.*) \((gfx\w+)\)", output_of(TILEWRIGHT, "--list_devices"), re.M
        )
        if not found or found[1] == "the emulator":
            sys.exit("error: no AMD GPU is found; `tilewright --list_devices` says why")
        self.name, self.chip = found.groups()
        named = (name for name in PRODUCTS if name in self.name)
        self.product = product or next(named, amd_table.CARDS.get(self.chip))
        if self.product and PRODUCTS[self.product] != self.chip:
            sys.exit(f"error: the {self.product} is no {self.chip}")
        if self.product:
            os.environ["TILEWRIGHT_EMULATOR_PRODUCT"] = self.product
        self.flags = [f"--target={self.product or self.chip}", "--parameters=random"]
        library = ROCM_LIBRARIES / "libamdhip64.so"
        super().__init__(ctypes.CDLL(str(library) if library.exists() else library.name))

    def _upload(self, array: Array) -> ctypes.c_void_p:
        return super()._upload(array if any(array.strides) else noise(array.nbytes))

    def time_of(self, program: Program, *given: str) -> Time:
        """Of one call, whose results must agree with the reference."""
        flags = ["-", *self.flags, *program.inputs, *given]
        output_of(TILEWRIGHT, "verify", *flags, "--device=hip", text=program.source)
        timed = json_of(TILEWRIGHT, "bench", *flags, "--device=hip", text=program.source)
        if not self.product:
            return Time(1000 * timed["median_ms"], None)
        flags += ["--time", "--device=emulator"]
        report = json_of(TILEWRIGHT, "explain", *flags, text=program.source)
        predicted = sum(kernel.get("predicted_ms", 0) for kernel in report["kernels"])
        return Time(1000 * timed["median_ms"], 1000 * predicted)


def iree_microseconds(chip: str, source: str) -> float:
    """At the better of its settings. Dispatches are repeated, which hides the host's share."""
    signature = source.partition("@main")[2].partition("->")[0]
    times = []
    with tempfile.TemporaryDirectory() as folder:
        module, inputs = Path(folder, "main.vmfb"), []
        for i, (shape, bits) in enumerate(re.findall(r"tensor<(\w+?[fi](\d+))>", signature)):
            count = int(np.prod([int(size) for size in shape.split("x")[:-1]]))
            noise(count * int(bits) // 8).tofile(f"{folder}/{i}.bin")
            inputs.append(f"--input={shape}=@{folder}/{i}.bin")
        build = [iree_compile(), "-", "-o", str(module), "--iree-hal-target-device=hip"]
        build += [f"--iree-rocm-target={chip}", "--iree-opt-level=O3"]
        build += [f"--iree-hal-benchmark-dispatch-repeat-count={IREE_BATCH}"]
        run = [str(Path(sys.executable).parent / "iree-benchmark-module"), f"--module={module}"]
        run += ["--device=hip", "--function=main", f"--batch_size={IREE_BATCH}", *inputs]
        run += [f"--hip_dylib_path={ROCM_LIBRARIES}"] * ROCM_LIBRARIES.is_dir()
        for flags in amd_table.IREE_SETTINGS:
            output_of(*build, *flags, text=source)
            report = json.loads(output_of(*run, "--time_unit=us", "--benchmark_format=json"))
            times.append(float(report["benchmarks"][0]["real_time"]))
    return min(times)


def with_each_backend(card: Card, program: Program) -> tuple[Time, Time]:
    return card.time_of(program, "--backend=direct"), card.time_of(program, "--backend=llvm")


def beside_peer(card: Card, case: amd_table.Case) -> tuple[Time, Time]:
    ours = card.time_of(Program(case.name, case.source))
    if case.launch:
        return ours, Time(card.microseconds(case.launch()), case.peer())
    return ours, Time(iree_microseconds(case.chip, case.source), case.peer())


def from_wave(card: Card, kernel: amd_wave.Kernel) -> tuple[Time, Time]:
    with tempfile.TemporaryDirectory() as folder:
        launches = [kernel.launch(backend, Path(folder)) for backend in ("direct", "llvm")]
        if not amd_wave.agree(card, launches):
            raise SystemExit("the backends' results differ")
        direct, llvm = (
            Time(card.microseconds(each), amd_wave.predicted(each, card.chip)["microseconds"])
            for each in launches
        )
    return direct, llvm


def rows_of(card: Card, options: argparse.Namespace) -> Iterator[Row]:
    backends = ("Direct", "LLVM")
    for program in programs(card.chip):
        if re.search(options.only, f"Acceptance programs: {program.name}"):
            run = partial(with_each_backend, card, program)
            yield Row("Acceptance programs", backends, program.name, run)
    for case in amd_table.cases(options):
        if case.card == card.product:
            sides = ("Tilewright", "aiter" if case.launch else "IREE")
            yield Row(case.row, sides, case.name, partial(beside_peer, card, case))
    for kernel in amd_wave.kernels_in(options.wave) if options.wave else []:
        if kernel.chip == card.chip and re.search(options.only, f"Wave's kernels: {kernel.name}"):
            yield Row("Wave's kernels", backends, kernel.name, partial(from_wave, card, kernel))


def speed_ratios(first: Time, second: Time) -> list[float]:
    """Measured, and then predicted if there is a model."""
    ratios = [second.measured / first.measured]
    if first.predicted and second.predicted:
        ratios.append(second.predicted / first.predicted)
    return ratios


def summary_of(results: list[tuple[Time, Time]]) -> str:
    columns = zip(*(speed_ratios(*pair) for pair in results), strict=False)
    parts = [
        f"The {kind} ratio is {geometric_mean(each):.2f}, and at least {min(each):.2f}."
        for kind, each in zip(("measured", "predicted"), columns, strict=False)
    ]
    times = [time for pair in results for time in pair]
    if errors := [abs(t.predicted / t.measured - 1) for t in times if t.predicted]:
        middle = statistics.median(errors)
        parts.append(
            f"The predictions' median error is {middle:.0%}, the largest {max(errors):.0%}."
        )
    return " ".join(parts)


def report_of(card: Card, done: list[tuple[Row, tuple[Time, Time] | str]], count: int) -> str:
    failures = sum(isinstance(outcome, str) for _, outcome in done)
    lines = [
        f"# {output_of(TILEWRIGHT, '--version').strip()} on {card.name} ({card.chip})\n",
        f"{len(done) - failures} of {count} rows passed, and {failures} failed.",
        f"Predictions are for the {card.product}." if card.product else "This chip has no model.",
        "Times are in microseconds. A ratio above 1 means that the first side is faster.",
    ]
    for (section, sides), group in groupby(done, lambda item: (item[0].section, item[0].sides)):
        titles = [
            f"{side}, {kind}" for side in (*sides, "Ratio") for kind in ("measured", "predicted")
        ]
        lines += [
            f"\n## {section}\n",
            f"| Case | Values | {' | '.join(titles)} |",
            "|---" * 8 + "|",
        ]
        results, causes = [], []
        for row, outcome in group:
            if isinstance(outcome, str):
                cells = ["FAILED"]
                causes.append(f"\n{row.name}:\n\n```\n{outcome}\n```")
            else:
                cells = ["right", *outcome[0].cells(), *outcome[1].cells()]
                cells += [f"{ratio:.2f}" for ratio in speed_ratios(*outcome)]
                results.append(outcome)
            lines.append(f"| {' | '.join([row.name, *cells, *[''] * (7 - len(cells))])} |")
        lines += ["\n" + summary_of(results), *causes]
    return "\n".join(lines) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("amd-report.md"))
    parser.add_argument("--product", choices=list(PRODUCTS), help="to predict for; by its name")
    parser.add_argument("--wave", type=Path, metavar="FOLDER", help="as for amd_wave.py")
    amd_table.add_arguments(parser)
    options = parser.parse_args()
    if not options.output.parent.is_dir():
        parser.error(f"{options.output.parent} is no folder")
    card = Card(options.product)
    if not (rows := list(rows_of(card, options))):
        parser.error(f"no row for this card matches '{options.only}'")
    done: list[tuple[Row, tuple[Time, Time] | str]] = []
    for row in rows:
        print(f"[{len(done) + 1}/{len(rows)}] {row.section}: {row.name}", file=sys.stderr)
        try:
            done.append((row, row.run()))
        except (SystemExit, HipError) as failure:
            done.append((row, str(failure)))
        # After each row, since a kernel that hangs may take the machine with it.
        options.output.write_text(report_of(card, done, len(rows)))
    failures = sum(isinstance(outcome, str) for _, outcome in done)
    print(f"{len(done) - failures} passed, {failures} failed; the report is {options.output}")
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
