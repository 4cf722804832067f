"""Runs a case through the tools. Each check returns what went wrong, or None."""

import os
import re
import resource
import shlex
import signal
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from .elements import I1

# Of CPU time, which other work on the machine does not change.
SECONDS = 120


def write_case(case, folder):
    """Writes main.mlir and the inputs. Returns the flags that name those, from within `folder`."""
    (folder / "main.mlir").write_text(case.mlir)
    flags = []
    for i, value in enumerate(case.inputs):
        if value.dynamic is not None:
            np.save(folder / f"input{i}.npy", value.element.to_file(value.data))
            flags.append(f"--input=@input{i}.npy")
        else:
            flags.append(f"--input={(-value.data if value.element is I1 else value.data).item()!r}")
    return flags


def execute(command, folder, seconds):
    # A crash leaves its reproducer in $TMPDIR.
    with subprocess.Popen(
        command,
        cwd=folder,
        env=os.environ | {"TMPDIR": str(folder)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    ) as process:
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (seconds, seconds + 1))
        resource.prlimit(process.pid, resource.RLIMIT_CORE, (0, 0))
        try:
            output = process.communicate(timeout=max(10 * seconds, 300))[0]
        except subprocess.TimeoutExpired:
            process.kill()
            return "no end, and little use of the CPU"
    if process.returncode == 0:
        return None
    if process.returncode == -signal.SIGXCPU:
        return f"no end after {seconds} s of CPU time"
    lines = [line for line in output.splitlines() if line.strip()]
    cause = next((line for line in lines if "error" in line), lines[-1] if lines else "")
    return f"exit {process.returncode}: {cause[:300]}"


def difference(array, want):
    stored = want.element.to_file(np.zeros(1)).dtype
    if array.shape != want.shape or array.dtype.itemsize != stored.itemsize:
        return f"is {array.shape} of {array.dtype}, not {want.shape} of {want.element}"
    got = want.element.from_file(array)
    right = got == want.data
    if want.element.is_float and not right.all():
        with np.errstate(invalid="ignore"):
            right |= (np.abs(got - want.data) <= want.error) | (np.isnan(got) & np.isnan(want.data))
    if want.signed_zeros:
        right &= (want.data != 0) | (np.signbit(got) == np.signbit(want.data))
    if right.all():
        return None
    at = tuple(map(int, np.unravel_index(np.argmin(right), want.shape)))
    return (
        f"has {right.size - right.sum()} of {right.size} wrong; "
        f"at {list(at)} it is {got[at]}, not {want.data[at]} within {want.error[at]:.2g}"
    )


def command_for(case, folder, mode, tool, flags, module=None):
    inputs = write_case(case, folder)
    if mode == "compile":
        return [tool, "compile", "main.mlir", "-o", module or "main.twm", *flags]
    outputs = [f"--output=@result{i}.npy" for i in range(len(case.expected)) if mode == "run"]
    return [tool, mode, module or "main.mlir", *inputs, *outputs, *flags]


def check(case, mode, tool, flags, module=None, seconds=SECONDS):
    """`mode` is run, verify or compile."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        fault = execute(command_for(case, folder, mode, tool, flags, module), folder, seconds)
        if fault or mode != "run":
            return fault
        for i, want in enumerate(case.expected):
            if fault := difference(np.load(folder / f"result{i}.npy"), want):
                return f"wrong values: result {i} {fault}"
    return None


def kind(fault):
    """What faults with one cause have in common."""
    if fault.startswith("wrong values"):
        return "wrong values"
    return fault[:8] + re.sub(r"<.*>|/\S+|\d+", "", fault[8:])[:70]


def keep(case, fault, folder, mode, tool, flags):
    """Leaves the program with its command and symptom, the inputs and the expected results."""
    folder.mkdir(parents=True, exist_ok=True)
    command = command_for(case, folder, mode, Path(tool).name, flags)
    # The comment comes last, so that the fault's line numbers hold.
    (folder / "main.mlir").write_text(f"{case.mlir}// {shlex.join(command)}\n// {fault}\n")
    for i, want in enumerate(case.expected):
        np.save(folder / f"expected{i}.npy", want.element.to_file(want.data))
