"""ONNX ops that torch-mlir lacks, gets wrong, or lowers in a way that hides a fast path.

Each is rewritten as other ONNX ops, or as ATen ops that the compiler has a rule for.
"""

from tilewright._importers.onnx_rewrites import (  # noqa: F401
    arithmetic,
    attention,
    control,
    indexing,
    quantised,
    resizing,
    shapes,
    windows,
)
from tilewright._importers.onnx_rewrites.table import OLD, REWRITES

__all__ = ["OLD", "REWRITES"]
