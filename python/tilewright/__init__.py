"""Compiles MLIR tensor programs, and calls them with NumPy arrays and DLPack tensors.

    add = tilewright.compile("add.mlir")
    total = add(x, y)

The names in `__all__` are public. Those that start with an underscore may change in any release.
"""

from tilewright import _native
from tilewright._api import compile, load
from tilewright._errors import (
    CheckError,
    CompileError,
    Error,
    InternalError,
    OutOfRangeError,
    UsageError,
)
from tilewright._module import Function, Module
from tilewright._tensor import Tensor

__all__ = [
    "CheckError",
    "CompileError",
    "Error",
    "Function",
    "InternalError",
    "Module",
    "OutOfRangeError",
    "Tensor",
    "UsageError",
    "__version__",
    "compile",
    "load",
]

__version__: str = _native.version
