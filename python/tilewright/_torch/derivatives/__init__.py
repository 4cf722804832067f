"""The ops of a backward pass, where PyTorch's decomposition is missing or would be slow.

They are formulas like those of the forward pass, and the same rules hold for them.
"""

from tilewright._torch.derivatives import (  # noqa: F401
    attention,
    convolution,
    layers,
    pooling,
    resizing,
)
from tilewright._torch.derivatives.table import DERIVATIVES

__all__ = ["DERIVATIVES"]
