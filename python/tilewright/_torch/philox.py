"""The compiler's random ops in NumPy, for where PyTorch runs a part of a graph in its place.

compiler/input/build/Random.cpp defines the numbers. Each function has the name of its rule.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

_WORD = 2**32


def _halves(seed: Tensor, stream: int, size: Sequence[int]) -> tuple[Any, Any]:
    """The two halves of each element's 128 bits."""
    high, low = divmod(int(seed) % _WORD**2, _WORD)
    b, a = np.divmod(np.arange(math.prod(size), dtype=np.uint64), _WORD)
    c, d = np.full_like(a, stream), np.zeros_like(a)
    for _ in range(10):
        first, second = np.divmod(a * 0xD2511F53, _WORD), np.divmod(c * 0xCD9E8D57, _WORD)
        a, b, c, d = second[0] ^ b ^ low, second[1], first[0] ^ d ^ high, first[1]
        low, high = (low + 0x9E3779B9) % _WORD, (high + 0xBB67AE85) % _WORD
    return b * _WORD + a, d * _WORD + c


def _precision(dtype: torch.dtype) -> int:
    return 1 - round(math.log2(torch.finfo(dtype).eps))


def _fractions(half: Any, bits: int) -> Tensor:
    return torch.from_numpy((half >> (64 - bits)) * 2.0**-bits)


def seeded_rand(seed: Tensor, stream: int, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    first, _ = _halves(seed, stream, size)
    return _fractions(first, _precision(dtype)).view(size).to(seed.device, dtype)


def seeded_randn(seed: Tensor, stream: int, size: Sequence[int], dtype: torch.dtype) -> Tensor:
    first, second = _halves(seed, stream, size)
    wide, bits = torch.promote_types(dtype, torch.float32), max(_precision(dtype), 31)
    positive = _fractions(first, bits).to(wide) + 2.0 ** (-bits - 1)
    angles = _fractions(second, _precision(wide)).to(wide) * (2 * math.pi)
    return ((-2 * positive.log()).sqrt() * angles.cos()).view(size).to(seed.device, dtype)


def seeded_randint(
    seed: Tensor, stream: int, size: Sequence[int], low: int, high: int, dtype: torch.dtype
) -> Tensor:
    first, _ = _halves(seed, stream, size)
    offsets = (first % np.uint64(high - low)).view(np.int64)
    return (torch.from_numpy(offsets) + low).view(size).to(seed.device, dtype)
