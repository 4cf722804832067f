"""Compiles LLVM-dialect and HIP kernels to code objects, and lends the emulator's harness."""

import functools
import re
import subprocess
import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "emulator"))
from emulator_harness import BUILD, CHIPS, HipError, compile_hip, device, scratch_file, tool

__all__ = [
    "CHIPS",
    "INPUTS",
    "HipError",
    "applied",
    "code_object",
    "device",
    "direct",
    "disassembled",
    "elementwise",
    "imported",
    "kernel",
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


def binaries_of(text):
    """The code objects in each `gpu.binary`."""
    return [
        re.sub(rb"\\(\w\w)", lambda byte: bytes.fromhex(byte[1].decode()), escaped.encode())
        for escaped in re.findall(r'bin = "([^"]*)"', text.replace("\\\\", "\\5C"))
    ]


def disassembled(image):
    return tool("llvm-objdump", "-d", scratch_file(image)).decode()


def code_object(text, chip, *flags):
    return call("tilewright", text, "compile", "-", f"--target={chip}", *flags, "-o", "-")


def direct(text, chip, *flags):
    return code_object(text, chip, "--backend=direct", *flags)


@functools.cache
def imported(source, chip, *flags):
    """What clang makes of HIP source, in the LLVM dialect."""
    ir = compile_hip(source, chip, "-emit-llvm", *flags)
    return tool("mlir-translate", "--import-llvm", stdin=ir).decode()


def kernel(name, body, arguments=""):
    """%in and %out are global pointers, %id is the work-item's x, and %cN the i32 N."""
    constants = "".join(
        f"%c{n} = llvm.mlir.constant({n} : i32) : i32\n" for n in set(re.findall(r"%c(\d+)", body))
    )
    text = (
        f"llvm.func @{name}(%in: !G, %out: !G{arguments}) attributes {{rocdl.kernel}} {{\n"
        f"%id = rocdl.workitem.id.x : i32\n{constants}{body}\nllvm.return\n}}\n"
    )
    return text.replace("!G", "!llvm.ptr<1>").replace("!L", "!llvm.ptr<3>")


def elementwise(name, type, body):
    """The body makes %y from %x."""
    return kernel(
        name,
        f"""%from = llvm.getelementptr %in[%id] : (!G, i32) -> !G, {type}
        %to = llvm.getelementptr %out[%id] : (!G, i32) -> !G, {type}
        %x = llvm.load %from : !G -> {type}
        {body}
        llvm.store %y, %to : {type}, !G""",
    )


def applied(image, name, x, chip="gfx942"):
    y = np.zeros_like(x)
    device(chip).run(image, name, 1, len(x), x, y)
    return y
