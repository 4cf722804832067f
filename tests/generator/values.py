"""An SSA value and what it must hold.

A float's `data` is the result of unrounded arithmetic, and `error` bounds how far from it any
evaluation that docs/reference/numerics.md allows may land: fused, reordered, or wider than written.
Inputs are mostly small multiples of 1/8, so the bound is mostly zero. Whatever is discontinuous (a
comparison, a rounding, an index) only takes values whose bound is zero, so no comparison is left to
chance.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from .elements import F16, F32, F64, Element

FINEST_GRID = 2.0**-20


class Rejected(Exception):
    """The step being built would be invalid, too large or unpredictable. It is left out."""


def require(condition):
    if not condition:
        raise Rejected


def tensor_type(shape, dynamic, element):
    sizes = "".join("?x" if open_ else f"{n}x" for n, open_ in zip(shape, dynamic, strict=True))
    return f"tensor<{sizes}{element}>"


@dataclass(frozen=True, eq=False)
class Value:
    name: str
    element: Element
    data: np.ndarray
    error: np.ndarray
    # Which sizes the type leaves open. None for a scalar, which in a linalg body has an array of
    # data all the same: one entry for each iteration.
    dynamic: tuple | None = None
    # No later step may use it, since its numbers are outside the range in which the bounds hold.
    final: bool = False
    # Whether -0 and 0 count as different.
    signed_zeros: bool = False

    def __str__(self):
        return self.name

    @property
    def shape(self):
        return self.data.shape

    @property
    def rank(self):
        return self.data.ndim

    @property
    def exact(self):
        return not self.error.any()

    @property
    def type(self):
        return self.type_with(self.element)

    @property
    def typed(self):
        return f"{self.name} : {self.type}"

    def type_with(self, element):
        if self.dynamic is None:
            return element.name
        return tensor_type(self.shape, self.dynamic, element)

    def moved(self, move, **changes):
        """The value after a function that only rearranges arrays."""
        data, error = np.asarray(move(self.data)), np.asarray(move(self.error))
        return replace(self, data=data, error=error, **changes)


def known(element, data, error=0.0, dynamic=None):
    """A value that has no name yet."""
    data = np.asarray(data, np.float64) if element.is_float else element.nearest(data)
    return Value("", element, data, np.broadcast_to(np.float64(error), data.shape), dynamic)


def rounded(element, data, error=0.0, ulps=0, dynamic=None):
    """The result of one operation, whose own error is `ulps`, or if 0 that of one rounding."""
    if not element.is_float:
        return known(element, data, dynamic=dynamic)
    magnitude = np.abs(data) + error
    require(np.all(magnitude < (2**15 if element is F16 else 2**24)))
    exact = not ulps and (error == 0) & on_grid(data) & (element.nearest(data) == data)
    if np.all(exact):
        return known(element, data, dynamic=dynamic)
    # f16 and bf16 functions are computed in f32. NumPy's own f64 result is inexact too.
    own = (F64 if element is F64 else F32).ulp(magnitude) * 2 * ulps + element.ulp(magnitude)
    return known(element, data, np.where(exact, 0, error + own), dynamic)


def on_grid(data):
    steps = data / FINEST_GRID
    return steps == np.rint(steps)


def grid(data):
    """The largest power of two, up to 1, that divides all of `data`, or 0 if it is too fine."""
    if not np.all(on_grid(data)):
        return 0.0
    steps = np.asarray(data) / FINEST_GRID
    bits = int(np.bitwise_or.reduce(steps.astype(np.int64), axis=None)) | int(1 / FINEST_GRID)
    return (bits & -bits) * FINEST_GRID


def sum_ulps(count):
    """How far a sum may be off, in units in the last place of the sum of its terms' magnitudes.

    A running sum may lose half a unit to each term. PyTorch's eager sum is a cascade of four levels
    with some 32 terms each, and may lose half a unit to each of those.
    """
    return min(count + 1, 64)


def matmul_ulps(count, element):
    """The same along K. A CPU's BLAS keeps a running sum of blocks of 256 products, and a GPU's
    takes some thousand steps in one accumulator."""
    # In f64 the expected value, which may come from a running sum, is no better than the result.
    return count + 1 if element is F64 else min(count + 1, 1024 + count / 256)


def pairwise_sum(array, axes):
    """NumPy adds pairwise along the contiguous axis only, and keeps a running sum along others."""
    kept = [n for axis, n in enumerate(array.shape) if axis not in axes]
    moved = np.moveaxis(array, axes, range(len(kept), array.ndim))
    count = math.prod(moved.shape[len(kept) :])
    return np.ascontiguousarray(moved).reshape(*kept, count).sum(-1)


def summed(start, total, magnitude, error, step, ulps):
    """`start` plus some terms, in any order that is good to `ulps`.

    The terms add up to `total`, their magnitudes to `magnitude` and their errors to `error`. All
    are multiples of `step`.
    """
    element = start.element
    if not element.is_float:
        return known(element, start.data + total, dynamic=start.dynamic)
    accumulator = F64 if element is F64 else F32
    error = error + start.error
    magnitude = magnitude + np.abs(start.data) + error
    require(np.all(magnitude < 2**24))
    exact = (error == 0) & (magnitude < min(step, grid(start.data)) * 2**accumulator.precision)
    error = np.where(exact, 0, error + ulps * accumulator.ulp(magnitude))
    return rounded(element, start.data + total, error, dynamic=start.dynamic)


def sum_over(start, terms, axes):
    total = (pairwise_sum if start.element is F64 else np.sum)(terms.data, axes)
    parts = total, np.sum(np.abs(terms.data), axes), np.sum(terms.error, axes)
    count = np.prod([terms.shape[axis] for axis in axes])
    return summed(start, *parts, grid(terms.data), sum_ulps(count))


def sum_of_products(start, a, b, contract, count):
    """`start` plus `contract(a, b)`, a bilinear function whose sums have `count` terms."""
    if not start.element.is_float:
        x, y = a.data.astype(float), b.data.astype(float)
        # NumPy is many times faster on floats, where they are exact.
        fits = np.abs(x).max(initial=0) * np.abs(y).max(initial=0) * count < 2**53
        total = np.int64(contract(x, y)) if fits else contract(a.data, b.data)
        return summed(start, total, 0, 0, 1, 0)
    size_a, size_b = np.abs(a.data) + a.error, np.abs(b.data) + b.error
    magnitude, error = contract(size_a, size_b), 0.0
    if not (a.exact and b.exact):
        error = contract(a.error, size_b) + contract(size_a, b.error)
    step = grid(a.data) * grid(b.data)
    largest = size_a.max(initial=0) * size_b.max(initial=0)
    require(start.element is not F16 or largest < 2**15)
    if largest >= step * 2**start.element.precision or step < start.element.smallest:
        # Each product may be rounded to the result's type.
        error = error + start.element.ulp(magnitude) + count * start.element.ulp(0)
    return summed(
        start, contract(a.data, b.data), magnitude, error, step, matmul_ulps(count, start.element)
    )
