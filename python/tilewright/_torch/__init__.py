"""PyTorch's graphs, from `torch.compile` and `torch.export`. See docs/guides/pytorch.md."""

from tilewright._torch.dynamo import backend
from tilewright._torch.exported import compile_exported

__all__ = ["backend", "compile_exported"]
