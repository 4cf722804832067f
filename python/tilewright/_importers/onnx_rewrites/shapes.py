"""Ops that move elements. Sizes that are known as symbols are passed on as such."""

from typing import Any

import numpy
from onnx import TensorProto

from tilewright._importers.onnx_graph import Graph, Item
from tilewright._importers.onnx_nodes import Node, Tensor
from tilewright._importers.onnx_rewrites.table import rewrite


@rewrite("Identity")
def _identity(g: Graph, n: Node) -> str:
    return n.inputs[0]


def _known_sizes(g: Graph, n: Node) -> list[Any]:
    """Those of the result, with None for each that is not known from earlier tensors."""
    return [x if g.can_compute(x) else None for x in n.typed_results()[0].shape]


@rewrite("Reshape", "Flatten", "Squeeze", "Unsqueeze")
def _reshape(g: Graph, n: Node) -> str | None:
    sizes = _known_sizes(g, n)
    if sizes == g.shape(n.inputs[0]):
        return n.inputs[0]
    return None if None in sizes else g.aten("reshape", n.inputs[0], sizes)


@rewrite("Expand")
def _expand(g: Graph, n: Node) -> str | None:
    sizes = _known_sizes(g, n)
    return None if None in sizes else g.aten("expand", n.inputs[0], sizes, False)


def _for_each_axis(g: Graph, x: str, axes: str, values: str, usual: int) -> list[str]:
    """`values` are for the listed `axes` of `x`. The others get the `usual` one."""
    values = g.cast(values, TensorProto.INT64)
    listed = axes or g.Range(numpy.int64(0), g.Size(values), 1)
    spread = g.ScatterElements([usual] * g.rank(x), listed, values)
    return [g.Gather(spread, numpy.int64(axis)) for axis in range(g.rank(x))]


@rewrite("Slice")
def _slice(g: Graph, n: Node) -> str | None:
    """Where the axes are data, every one may be cut."""
    x, starts, ends, axes, steps = n.padded(5)
    if not axes or g.known(axes) is not None:
        return None
    given = [(starts, 0), (ends, 2**63 - 1), *([(steps, 1)] if steps else [])]
    for axis, bounds in enumerate(
        zip(*(_for_each_axis(g, x, axes, *each) for each in given), strict=True)
    ):
        shape = tuple(None if i == axis else size for i, size in enumerate(g.shape(x)))
        x = g.aten("slice.Tensor", x, axis, *map(Item, bounds), result=Tensor(g.element(x), shape))
    return g.aten("alias", x)


def mirrored(g: Graph, place: str, span: str) -> str:
    """Reflects `place` into [0, span] at either end, as often as it takes."""
    folded = g.Mod(
        g.Abs(place),
        g.Where(g.Greater(span, 0), g.Mul(span, 2), 1),
        fmod=int(g.types[place].dtype.kind == "f"),
    )
    return g.Where(g.Greater(span, 0), g.Sub(span, g.Abs(g.Sub(folded, span))), 0)


@rewrite("Pad")
def _pad(g: Graph, n: Node) -> str:
    x, pads, given, axes = n.padded(4)
    mode = n.attributes.get("mode", "constant")
    value = g.Reshape(given, []) if given else g.constant(numpy.zeros((), g.types[x].dtype))
    sides = (g.Gather(g.Reshape(pads, [2, -1]), numpy.int64(side)) for side in (0, 1))
    low, high = (_for_each_axis(g, x, axes, side, 0) for side in sides)
    widths = [g.known(width) for pair in zip(low[::-1], high[::-1], strict=True) for width in pair]
    number = g.known(value)
    if mode == "constant" and None not in (*widths, number):
        return g.aten("constant_pad_nd", x, widths, number)
    for axis, (before, after) in enumerate(zip(low, high, strict=True)):
        if g.known(before) == g.known(after) == 0:
            continue
        size = g.size(x, axis)
        place, last = g.Range(g.Neg(before), g.Add(size, after), 1), g.Sub(size, 1)
        inside = (
            mirrored(g, place, last)
            if mode == "reflect"
            else g.Mod(place, size)
            if mode == "wrap"
            else g.Clip(place, 0, last)
        )
        x = g.Gather(x, inside, axis=axis)
        if mode == "constant":
            x = g.Where(g.along(g.Equal(inside, place), axis, g.rank(x)), x, value)
    return g.aten("alias", x)


@rewrite("BitCast")
def _bit_cast(g: Graph, n: Node) -> str:
    return g.aten("view.dtype", n.inputs[0], None)
