"""PyTorch's graphs, from `torch.compile` and `torch.export`. See docs/guides/pytorch.md."""

# This comes first, since an old PyTorch lacks what the others import.
from tilewright._torch import version  # noqa: F401  # isort: skip
from tilewright._torch.dynamo import backend
from tilewright._torch.exported import compile_exported

__all__ = ["backend", "compile_exported"]
