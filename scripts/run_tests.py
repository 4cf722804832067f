"""Runs the unit tests, the IR tests and the end-to-end tests, and prints one total.

Each runner writes JUnit XML, from which the cases are counted.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

REPOSITORY = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("TILEWRIGHT_BUILD", REPOSITORY / "build")).resolve()
REPORTS = BUILD / "test-reports"
TORCH_TESTS = ["tests/python/pytorch", "tests/python/importers"]
JOBS = os.environ.get("JOBS", str(os.cpu_count()))


@dataclass(frozen=True)
class Case:
    name: str
    outcome: str
    reason: str = ""


def cases_in(report: Path) -> Iterator[Case]:
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname')}.{case.get('name')}"
        skipped = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            yield Case(name, "failed")
        elif skipped is not None:
            # GoogleTest puts the place on a line before the reason.
            lines = (skipped.get("message") or "no reason given").strip().splitlines()
            yield Case(name, "skipped", lines[-1])
        elif case.get("status") == "notrun":
            yield Case(name, "skipped", "disabled")
        else:
            yield Case(name, "passed")


def run(name: str, command: list[str]) -> list[Case]:
    """Runs a command that writes its reports to REPORTS/name."""
    print(f"== {name}", flush=True)
    folder = REPORTS / name
    folder.mkdir(parents=True)
    environment = os.environ | {"GTEST_OUTPUT": f"xml:{folder}/", "TILEWRIGHT_BUILD": str(BUILD)}
    code = subprocess.run(command, cwd=REPOSITORY, env=environment, check=False).returncode
    cases = [case for report in sorted(folder.glob("*.xml")) for case in cases_in(report)]
    # A program that crashes leaves no report.
    if (code or not cases) and not any(case.outcome == "failed" for case in cases):
        cases.append(Case(f"{name} (exit code {code}, {len(cases)} cases reported)", "failed"))
    return cases


def lit() -> list[str]:
    cache = (BUILD / "CMakeCache.txt").read_text().splitlines()
    mlir = next(line.partition("=")[2] for line in cache if line.startswith("MLIR_DIR:"))
    tools = Path(mlir).parents[2] / "bin"
    found = shutil.which("lit", path=tools) or shutil.which("llvm-lit", path=tools)
    return (
        [sys.executable, found]
        if found
        else [sys.executable, "-c", "import lit.main as m; m.main()"]
    )


def main() -> int:
    shutil.rmtree(REPORTS, ignore_errors=True)
    ctest = ["ctest", "--test-dir", str(BUILD), "--output-on-failure", "--timeout", "600"]
    lit_flags = ["-sv", "--no-progress-bar", f"--xunit-xml-output={REPORTS}/lit/all.xml"]
    # A build without PyTorch, such as a sanitizer's, counts its tests among the skipped.
    with_torch = BUILD / "torch-venv/bin/pytest"
    pytest = [sys.executable, "-m", "pytest", "-q"]
    if with_torch.exists():
        pytest += [f"--ignore={folder}" for folder in TORCH_TESTS]
    if importlib.util.find_spec("xdist"):
        pytest += ["-n", JOBS]
    cases = [
        *run("ctest", [*ctest, "-j", JOBS]),
        *run("lit", [*lit(), *lit_flags, "-j", JOBS, "tests/compiler"]),
        *run("pytest", [*pytest, f"--junitxml={REPORTS}/pytest/all.xml"]),
    ]
    if with_torch.exists():
        report = f"--junitxml={REPORTS}/pytorch/all.xml"
        cases += run("pytorch", [str(with_torch), "-q", "-n", JOBS, report, *TORCH_TESTS])
    print("== total")
    for reason, count in Counter(c.reason for c in cases if c.outcome == "skipped").items():
        print(f"skipped {count}: {reason}")
    for case in cases:
        if case.outcome == "failed":
            print(f"failed: {case.name}")
    totals = Counter(case.outcome for case in cases)
    print(f"{totals['passed']} passed, {totals['failed']} failed, {totals['skipped']} skipped")
    return 1 if totals["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
