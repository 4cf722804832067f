"""Ops written in other ops, where a rule or PyTorch's decomposition is missing or not exact.

These run while a graph is traced, after it was made functional, so none may change a tensor in
place. One that returns NotImplemented leaves its op in the graph.

None hides a value by multiplying it with zero, which would let a NaN or an infinity through.
"""

from tilewright._torch.formulas import (  # noqa: F401
    elementwise,
    indexing,
    layers,
    lists,
    matmuls,
    quantised,
    resizing,
    sampling,
    statistics,
)
from tilewright._torch.formulas.table import FORMULAS

__all__ = ["FORMULAS"]
