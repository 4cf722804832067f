"""Compiles LLVM-dialect and HIP kernels to code objects, and lends the emulator's harness."""

import functools
import re
import subprocess
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "emulator"))
from emulator_harness import BUILD, CHIPS, HipError, compile_hip, device, tool

__all__ = [
    "CHIPS",
    "INPUTS",
    "HipError",
    "code_object",
    "device",
    "direct",
    "imported",
    "opt",
    "tool",
]

INPUTS = Path(__file__).parent / "Inputs"


def call(program, text, *arguments):
    command = [BUILD / "bin" / program, *arguments]
    done = subprocess.run(command, input=text.encode(), capture_output=True, check=False)
    assert done.returncode == 0, f"{' '.join(arguments)}: {done.stderr.decode()[:1000]}"
    return done.stdout


def opt(text, *passes):
    return call("tilewright-opt", text, *passes).decode()


def binary_of(text):
    """The code object in a `gpu.binary`."""
    escaped = re.search(r'gpu\.binary .*bin = "(.*)">', text)[1].replace("\\\\", "\\5C").encode()
    return re.sub(rb"\\(\w\w)", lambda byte: bytes.fromhex(byte[1].decode()), escaped)


def code_object(text, chip, *flags):
    return call("tilewright", text, "compile", "-", f"--target={chip}", *flags, "-o", "-")


def direct(text, chip, *flags):
    return code_object(text, chip, "--backend=direct", *flags)


@functools.cache
def imported(source, chip, *flags):
    """What clang makes of HIP source, in the LLVM dialect."""
    ir = compile_hip(source, chip, "-emit-llvm", *flags)
    return tool("mlir-translate", "--import-llvm", stdin=ir).decode()
