"""Small programs, DLPack producers that need no other library, and fresh interpreters."""

import ctypes
import mmap
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np

SCALE = (Path(__file__).parents[2] / "examples/c/scale.mlir").read_text()

# Runs for as many steps as it is told, and no compiler can shorten it.
SPIN = """func.func @main(%steps: index, %x: tensor<4096xf32>) -> tensor<4096xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %steps step %c1 iter_args(%y = %x) -> tensor<4096xf32> {
    %z = math.sin %y : tensor<4096xf32>
    scf.yield %z : tensor<4096xf32>
  }
  return %r : tensor<4096xf32>
}"""

MATMUL = """func.func @main(%a: tensor<?x?xf32>, %b: tensor<?x?xf32>, %c: tensor<?x?xf32>)
    -> tensor<?x?xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<?x?xf32>, tensor<?x?xf32>)
    outs(%c : tensor<?x?xf32>) -> tensor<?x?xf32>
  return %r : tensor<?x?xf32>
}"""

INSERT_ROW = """func.func @main(%row: tensor<4xf32>, %cache: tensor<8x4xf32>, %i: index)
    -> (tensor<8x4xf32> {tw.updates = 1}) {
  %new = tensor.insert_slice %row into %cache[%i, 0] [1, 4] [1, 1]
      : tensor<4xf32> into tensor<8x4xf32>
  return %new : tensor<8x4xf32>
}"""


def identity(*types):
    names = ", ".join(f"%x{i}" for i in range(len(types)))
    arguments = ", ".join(f"%x{i}: {each}" for i, each in enumerate(types))
    listed = ", ".join(types)
    return f"func.func @main({arguments}) -> ({listed}) {{ return {names} : {listed} }}"


def small_integers(*shape):
    """Their products and sums are exact in f32."""
    return np.random.RandomState(sum(shape)).randint(-4, 5, shape).astype(np.float32)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


def inside(capsule):
    get = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return DLTensor.from_address(
        get(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
    )


class Foreign:
    """An array that speaks only the first DLPack, and may claim another type or device."""

    def __init__(self, array, code=None, device=(1, 0)):
        self.array, self.code, self.device, self.streams = array, code, device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self.array.__dlpack__()
        inside(capsule).device[:] = self.device
        if self.code is not None:
            inside(capsule).code = self.code
        return capsule


def bf16(bits):
    return Foreign(bits, code=4)


def fenced(array, gap):
    """A copy that ends `gap` bytes before a page that cannot be read."""
    size = -(-(array.nbytes + gap + 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    fence = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(fence, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - gap - array.nbytes : size - gap].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def start(script, *arguments, **environment):
    """A new interpreter, with `np`, `tw` and this file's names."""
    preamble = "import sys, numpy as np, tilewright as tw\nfrom python_helpers import *\n"
    path = os.pathsep.join([str(Path(__file__).parent), os.environ["PYTHONPATH"]])
    return subprocess.Popen(
        [sys.executable, "-c", preamble + textwrap.dedent(script), *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": path, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """Asserts a clean and silent end, and returns the output."""
    try:
        output, errors = process.communicate(timeout=300)
    finally:
        process.kill()
    assert (process.returncode, errors) == (0, ""), output + errors
    return output


def run(script, *arguments, **environment):
    return finish(start(script, *arguments, **environment))
