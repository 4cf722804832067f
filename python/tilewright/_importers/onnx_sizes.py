"""Follows the sizes that an ONNX graph computes with its own ops.

An exporter writes `x.view(batch, -1, 64)` as Shape, Gather, Unsqueeze, Concat and Reshape. The
values of such ops are arrays of Python objects here, each an integer or a `Size`. That shows which
sizes of the result are static, and above all which are 1 and so broadcast.
"""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
from numpy.typing import NDArray

Array = NDArray[Any]
_serial = itertools.count()


@dataclass(frozen=True)
class Size:
    """A positive factor times symbols, none of which is negative."""

    symbols: tuple[str, ...]
    factor: int = 1

    def __mul__(self, other: Dim) -> Dim:
        if isinstance(other, Size):
            return Size(tuple(sorted(self.symbols + other.symbols)), self.factor * other.factor)
        return Size(self.symbols, self.factor * other) if other else 0

    __rmul__ = __mul__


Dim = int | Size


def new_size() -> Size:
    return Size((f"?{next(_serial)}",))


def is_size(value: object) -> bool:
    return isinstance(value, Size) or (isinstance(value, int) and value >= 0)


def _product(sizes: Sequence[Any]) -> Dim:
    result: Dim = math.prod(sizes)
    return result


def _exact_quotient(a: Dim, b: Dim) -> Dim | None:
    x, y = (each if isinstance(each, Size) else Size((), each) for each in (a, b))
    if y.factor == 0 or x.factor % y.factor or Counter(y.symbols) - Counter(x.symbols):
        return None
    symbols = tuple(sorted((Counter(x.symbols) - Counter(y.symbols)).elements()))
    return Size(symbols, x.factor // y.factor) if symbols else x.factor // y.factor


# An element about which nothing is known is None.
def _add(a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    if a == 0 or b == 0:
        return b if a == 0 else a
    return new_size() if is_size(a) and is_size(b) else None


def _subtract(a: Any, b: Any) -> Any:
    if isinstance(b, int):
        return _add(a, -b)
    return 0 if a == b and a is not None else None


def _multiply(a: Any, b: Any) -> Any:
    is_known = (is_size(a) and is_size(b)) or (isinstance(a, int) and isinstance(b, int))
    return a * b if is_known else None


def _divide(a: Any, b: Any) -> Any:
    if not is_size(a) or not is_size(b) or b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    return _exact_quotient(a, b) or new_size()


def _equal(a: Any, b: Any) -> bool | None:
    if a is None or b is None:
        return None
    return None if a != b and is_size(a) and is_size(b) and Size in (type(a), type(b)) else a == b


def _where(condition: Any, a: Any, b: Any) -> Any:
    return None if condition is None else a if condition else b


_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": _add,
    "Div": _divide,
    "Equal": _equal,
    "Mul": _multiply,
    "Sub": _subtract,
    "Where": _where,
}
# These only move the elements of their first input about, or for Concat those of all.
MOVING = {"Concat", "Expand", "Flatten", "Gather", "Reshape", "Slice", "Squeeze", "Unsqueeze"}


def elementwise(op_type: str, operands: Sequence[Array]) -> Array | None:
    if op_type not in _ELEMENTWISE:
        return None
    function = numpy.frompyfunc(_ELEMENTWISE[op_type], len(operands), 1)
    return numpy.asarray(function(*(x.astype(object) for x in operands)), object)


def broadcast(shapes: Sequence[Sequence[Any]]) -> list[Dim]:
    """Two sizes that are not static must be equal at run time, so either stands for both."""
    result = []
    for sizes in itertools.zip_longest(*map(reversed, shapes), fillvalue=1):
        others = [size for size in sizes if size != 1]
        static = [size for size in others if isinstance(size, int)]
        result.append((static or others or [1])[0] if None not in others or static else new_size())
    return result[::-1]


def reshaped(
    shape: Sequence[Dim], wanted: Sequence[Any], attributes: Mapping[str, Any]
) -> list[Any]:
    """The sizes of a Reshape's result, as far as they are known."""
    copies = not attributes.get("allowzero")
    sizes = [shape[i] if copies and x == 0 and i < len(shape) else x for i, x in enumerate(wanted)]
    others = [size for size in sizes if size != -1]
    if len(others) + 1 == len(sizes):
        rest = (
            _exact_quotient(_product(shape), _product(others))
            if all(map(is_size, others))
            else None
        )
        sizes[sizes.index(-1)] = rest
    return [size if is_size(size) else None for size in sizes]
