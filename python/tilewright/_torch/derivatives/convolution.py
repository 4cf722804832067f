"""The gradients of a convolution, as convolutions."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_or_false
from torch.nn import functional

from tilewright._torch.derivatives.table import derivative, laid_out_like
from tilewright._torch.layouts import constant


class _Geometry(NamedTuple):
    stride: list[int]
    padding: list[int]
    dilation: list[int]
    groups: int

    def convolve(self, image: Tensor, filters: Tensor, sizes: Any) -> Tensor:
        """The first `sizes` positions of the result."""
        stride, padding, dilation, groups = self
        whole = torch.convolution(
            image, filters, None, stride, padding, dilation, False, [0] * len(stride), groups
        )
        return whole[(..., *map(slice, sizes))]


def _mirrored(weight: Tensor, groups: int) -> Tensor:
    """With its taps reversed, and its two kinds of channel exchanged in each group."""
    exchanged = weight.unflatten(0, (groups, -1)).transpose(1, 2).flatten(0, 1)
    return exchanged.flip(list(range(2, weight.dim())))


def _by_phases(gradient: Tensor, weight: Tensor, sizes: Any, geometry: _Geometry) -> Tensor:
    """The input's gradient, with no zeros between the elements of `gradient`.

    With a stride of s, the padded position s * q + r is read by the taps r, r + s, ... of the
    results q, q - 1, ... So each r is a convolution of stride 1, and their results interleave.
    """
    stride, padding, dilation, groups = geometry
    rank = len(stride)
    counts = [
        (n + pad + step - 1) // step for n, pad, step in zip(sizes, padding, stride, strict=True)
    ]

    def phase(remainders: list[int]) -> Tensor:
        taps = weight[(..., *map(slice, remainders, [None] * rank, stride))]
        margins: list[int] = []
        for axis in reversed(range(rank)):
            margins += (
                (taps.shape[2 + axis] - 1) * dilation[axis],
                counts[axis] - gradient.shape[2 + axis],
            )
        plain = _Geometry([1] * rank, [0] * rank, dilation, groups)
        return plain.convolve(functional.pad(gradient, margins), _mirrored(taps, groups), counts)

    def interleaved(remainders: list[int]) -> Tensor:
        axis = len(remainders)
        if axis == rank:
            return phase(remainders)
        phases = [interleaved([*remainders, r]) for r in range(stride[axis])]
        whole = torch.stack(phases, 3 + axis).flatten(2 + axis, 3 + axis)
        return whole.narrow(2 + axis, padding[axis], sizes[axis])

    return interleaved([])


def _of_input(gradient: Tensor, weight: Tensor, sizes: Any, geometry: _Geometry) -> Tensor:
    stride, padding, dilation, groups = geometry
    reach = [(taps - 1) * gap for taps, gap in zip(weight.shape[2:], dilation, strict=True)]
    if all(step == 1 for step in stride):
        margins = [length - pad for length, pad in zip(reach, padding, strict=True)]
        # A convolution's own padding is static, and not negative.
        own = [max(constant(n) or 0, 0) for n in margins]
        rest = [n - taken for n, taken in zip(margins, own, strict=True)]
        padded = functional.pad(gradient, [n for n in reversed(rest) for _ in "lr"])
        return geometry._replace(padding=own).convolve(padded, _mirrored(weight, groups), sizes)
    # For a long filter, the rule of a transposed convolution has the host wait for the GPU.
    is_long = any(length >= 2 * step for length, step in zip(reach, stride, strict=True))
    has_phases = all(
        step == 1 or (gap == 1 and length + 1 >= step)
        for step, gap, length in zip(stride, dilation, reach, strict=True)
    )
    if is_long and has_phases:
        return _by_phases(gradient, weight, sizes, geometry)
    unread = [
        size + 2 * pad - (count - 1) * step - length - 1
        for size, count, length, step, pad in zip(
            sizes, gradient.shape[2:], reach, stride, padding, strict=True
        )
    ]
    if all(constant(n) is not None for n in unread):
        unread = list(map(constant, unread))
        return torch.convolution(
            gradient, weight, None, stride, padding, dilation, True, unread, groups
        )
    zeros = [0] * len(stride)
    read = torch.convolution(gradient, weight, None, stride, zeros, dilation, True, zeros, groups)
    whole = functional.pad(read, [n for step in reversed(stride) for n in (0, step)])
    return whole[(..., *(slice(pad, pad + n) for pad, n in zip(padding, sizes, strict=True)))]


def _of_weight(image: Tensor, gradient: Tensor, taps: Any, geometry: _Geometry) -> Tensor:
    """A convolution that sums over the batch, with stride and dilation exchanged."""
    exchanged = geometry._replace(stride=geometry.dilation, dilation=geometry.stride)
    image = image.unflatten(1, (geometry.groups, -1)).transpose(0, 2).flatten(1, 2)
    return exchanged.convolve(image, gradient.transpose(0, 1), taps).transpose(0, 1)


@derivative("convolution_backward")
def _convolution(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    _bias_sizes: Any,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    transposed: bool,
    _output_padding: list[int],
    groups: int,
    wanted: list[bool],
) -> tuple[Tensor | None, ...]:
    rank = x.dim() - 2
    stride, padding, dilation = (list(n) * (rank // len(n)) for n in (stride, padding, dilation))
    geometry = _Geometry(stride, padding, dilation, groups)
    is_empty = guard_or_false(x.numel() * gradient.numel() == 0)

    def of_input() -> Tensor:
        if is_empty:
            return torch.zeros_like(x)
        if transposed:
            return laid_out_like(geometry.convolve(gradient, weight, x.shape[2:]), x)
        return laid_out_like(_of_input(gradient, weight, x.shape[2:], geometry), x)

    def of_weight() -> Tensor:
        if is_empty:
            return torch.zeros_like(weight)
        image, filters = (gradient, x) if transposed else (x, gradient)
        return laid_out_like(_of_weight(image, filters, weight.shape[2:], geometry), weight)

    def of_bias() -> Tensor:
        return gradient.sum([0, *range(2, x.dim())])

    parts = zip((of_input, of_weight, of_bias), wanted, strict=True)
    return tuple(part() if is_wanted else None for part, is_wanted in parts)
