"""An SSA value and what it must hold.

A float's `data` is the result of unrounded arithmetic, and `error` bounds how far from it any
evaluation that docs/numerics.md allows may land: fused, reordered, or wider than written. Inputs
are small multiples of 1/8, so the bound is mostly zero. Whatever is discontinuous (a comparison, a
rounding, an index) only takes values whose bound is zero, so no comparison is left to chance.
"""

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
    return Value("", element, data, np.broadcast_to(error, data.shape).astype(float), dynamic)


def rounded(element, data, error=0.0, ulps=0, dynamic=None):
    """The result of one operation, whose own error is `ulps`, or if 0 that of one rounding."""
    if not element.is_float:
        return known(element, data, dynamic=dynamic)
    magnitude = np.abs(data) + error
    require(np.all(magnitude < (2**15 if element is F16 else 2**24)))
    exact = (error == 0) & (data % FINEST_GRID == 0) & (element.nearest(data) == data) & (ulps == 0)
    exact &= (element is not F16) | (data == 0) | (magnitude >= 2**-14)
    # f16 and bf16 functions are computed in f32. NumPy's own f64 result is inexact too.
    own = (F64 if element is F64 else F32).ulp(magnitude) * 2 * ulps + element.ulp(magnitude)
    return known(element, data, np.where(exact, 0, error + own), dynamic)


def grid(data):
    """The largest power of two, up to 1, that divides all of `data`, or 0 if it is too fine."""
    steps = np.asarray(data) / FINEST_GRID
    if np.any(steps % 1):
        return 0.0
    bits = int(np.bitwise_or.reduce(steps.astype(np.int64), axis=None)) | int(1 / FINEST_GRID)
    return (bits & -bits) * FINEST_GRID


def summed(start, total, magnitude, error, step, count):
    """`start` plus `count` terms, in any order.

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
    error = np.where(exact, 0, error + (count + 1) * accumulator.ulp(magnitude))
    return rounded(element, start.data + total, error, dynamic=start.dynamic)


def sum_over(start, terms, axes):
    parts = (np.sum(part, axes) for part in (terms.data, np.abs(terms.data), terms.error))
    return summed(start, *parts, grid(terms.data), np.prod([terms.shape[axis] for axis in axes]))


def sum_of_products(start, a, b, contract, count):
    """`start` plus `contract(a, b)`, a bilinear function whose sums have `count` terms."""
    if not start.element.is_float:
        return summed(start, contract(a.data, b.data), 0, 0, 1, count)
    size_a, size_b = np.abs(a.data) + a.error, np.abs(b.data) + b.error
    magnitude, error = contract(size_a, size_b), 0.0
    if not (a.exact and b.exact):
        error = contract(a.error, size_b) + contract(size_a, b.error)
    step = grid(a.data) * grid(b.data)
    largest = size_a.max(initial=0) * size_b.max(initial=0)
    require(start.element is not F16 or largest < 2**15)
    if largest >= step * 2**start.element.precision or step < 2**-14:
        # Each product may be rounded to the result's type.
        error = error + start.element.ulp(magnitude) + count * start.element.ulp(0)
    return summed(start, contract(a.data, b.data), magnitude, error, step, count)
