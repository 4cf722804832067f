"""Convolutions and pooling."""

from typing import Any, NamedTuple

import numpy

from tilewright._importers.onnx_graph import Graph
from tilewright._importers.onnx_nodes import Node, Tensor
from tilewright._importers.onnx_rewrites.table import rewrite


class _Window(NamedTuple):
    """Each has a number for every spatial axis."""

    taps: list[int]
    strides: list[int]
    dilations: list[int]
    low: list[int]
    high: list[int]


def _window_of(g: Graph, n: Node, taps: list[int]) -> _Window:
    count, mode = len(taps), n.attributes.get("auto_pad", "NOTSET")
    strides, dilations = (n.attributes.get(name, [1] * count) for name in ("strides", "dilations"))
    pads = n.attributes.get("pads", [0] * 2 * count)
    if not mode.startswith("SAME"):
        return _Window(taps, strides, dilations, pads[:count], pads[count:])
    less, more = [], []
    for size, tap, stride, dilation in zip(
        g.shape(n.inputs[0])[2:], taps, strides, dilations, strict=True
    ):
        if stride > 1 and not isinstance(size, int):
            raise n.refusal("needs static sizes for auto_pad with strides")
        total = max((tap - 1) * dilation - ((size - 1) % stride if stride > 1 else 0), 0)
        less.append(total // 2)
        more.append(total - total // 2)
    return _Window(
        taps, strides, dilations, *((less, more) if mode == "SAME_UPPER" else (more, less))
    )


def _padded(g: Graph, x: str, low: list[int], high: list[int], value: Any) -> str:
    if not any(low + high):
        return x
    widths = [width for pair in zip(low[::-1], high[::-1], strict=True) for width in pair]
    sizes = zip(g.shape(x)[2:], low, high, strict=True)
    shape = (*g.shape(x)[:2], *(s + a + b if isinstance(s, int) else None for s, a, b in sizes))
    return g.aten("constant_pad_nd", x, widths, value, result=Tensor(g.element(x), shape))


def convolve(g: Graph, n: Node, x: str, filter_: str, bias: str) -> str:
    window = _window_of(g, n, g.shape(filter_)[2:])
    padding, zeros = window.low, [0] * len(window.taps)
    if window.low != window.high:
        x, padding = _padded(g, x, window.low, window.high, 0), zeros
    groups = n.attributes.get("group", 1)
    operands = window.strides, padding, window.dilations, False, zeros, groups
    return g.aten("convolution", x, filter_, bias or None, *operands)


@rewrite("Conv")
def _conv(g: Graph, n: Node) -> str:
    return convolve(g, n, *n.padded(3))


def _with_room(g: Graph, n: Node, window: _Window) -> list[int] | None:
    """The padding at the end that holds the last window, which `ceil_mode` lets stick out."""
    if not n.attributes.get("ceil_mode"):
        return window.high
    sizes, counts = g.shape(n.inputs[0])[2:], n.typed_results()[0].shape[2:]
    if not all(isinstance(size, int) for size in (*sizes, *counts)):
        return None
    return [
        (count - 1) * stride + (taps - 1) * dilation + 1 - size - low
        for size, count, (taps, stride, dilation, low, _) in zip(
            sizes, counts, zip(*window, strict=True), strict=True
        )
    ]


@rewrite("MaxPool")
def _max_pool(g: Graph, n: Node) -> list[str]:
    x, window = n.inputs[0], _window_of(g, n, n.attributes["kernel_shape"])
    name, rounds_up = f"max_pool{len(window.taps)}d", bool(n.attributes.get("ceil_mode"))
    low = [0] * len(window.taps)
    if window.low == window.high:
        padding = window.low
    elif (high := _with_room(g, n, window)) is not None:
        dtype = g.types[x].dtype
        least = int(numpy.iinfo(dtype).min) if dtype.kind in "iu" else -numpy.inf
        x, padding, low, rounds_up = _padded(g, x, window.low, high, least), low, window.low, False
    else:
        raise n.refusal("needs static sizes for ceil_mode with uneven padding")
    operands = x, window.taps, window.strides, padding, window.dilations, rounds_up
    if len(n.stated) == 1:
        return [g.aten(name, *operands)]
    values, places = g.atens(f"{name}_with_indices", operands, n.typed_results())
    return [values, _flat_indices(g, n, x, places, low)]


def _flat_indices(g: Graph, n: Node, padded: str, places: str, low: list[int]) -> str:
    """From places in a padded channel to those in the whole input."""
    x, axes = n.inputs[0], range(2, g.rank(padded))
    at = {}
    for axis in reversed(axes):
        at[axis] = g.Sub(g.Mod(places, g.size(padded, axis)), low[axis - 2])
        places = g.Div(places, g.size(padded, axis))
    channels = g.Range(numpy.int64(0), g.Mul(g.size(x, 0), g.size(x, 1)), 1)
    index = g.Reshape(channels, g.Concat(g.Shape(x, end=2), [1] * len(axes), axis=0))
    for axis in reversed(axes) if n.attributes.get("storage_order") else axes:
        index = g.Add(g.Mul(index, g.size(x, axis)), at[axis])
    return index


def _window_sums(g: Graph, x: str, window: _Window, shape: Any) -> str:
    """`x` has its padding."""
    if any(dilation != 1 for dilation in window.dilations):
        ones = numpy.ones((1, 1, *window.taps), g.types[x].dtype)
        apart = g.Reshape(x, g.Concat([-1, 1], g.Shape(x, start=2), axis=0))
        sums = g.Conv(apart, ones, strides=window.strides, dilations=window.dilations)
        return g.Reshape(sums, g.Concat(g.Shape(x, end=2), g.Shape(sums, start=2), axis=0))
    operands = x, window.taps, window.strides, [0] * len(window.taps), False, True, 1
    return g.aten(f"avg_pool{len(window.taps)}d", *operands, result=Tensor(g.element(x), shape))


@rewrite("AveragePool", "LpPool")
def _average_pool(g: Graph, n: Node) -> str:
    x, window = n.inputs[0], _window_of(g, n, n.attributes["kernel_shape"])
    counts_padding = bool(n.attributes.get("count_include_pad"))
    if n.op_type == "AveragePool" and window.low == window.high and set(window.dilations) == {1}:
        operands = window.strides, window.low, bool(n.attributes.get("ceil_mode")), counts_padding
        return g.aten(f"avg_pool{len(window.taps)}d", x, window.taps, *operands)
    if (high := _with_room(g, n, window)) is None:
        raise n.refusal("needs static sizes for ceil_mode with these attributes")
    shape = n.typed_results()[0].shape
    if n.op_type == "LpPool":
        power = n.attributes.get("p", 2)
        terms = _padded(g, g.Pow(g.Abs(x), power), window.low, high, 0)
        return g.Pow(_window_sums(g, terms, window, shape), 1 / power)
    sizes = (1, 1, *g.shape(x)[2:])
    counted = g.aten("ones", sizes, result=Tensor(g.element(x), sizes))
    counted = _padded(g, counted, window.low, window.high, int(counts_padding))
    beyond = [a - b for a, b in zip(high, window.high, strict=True)]
    if counts_padding and max(beyond) > 0 and max(window.dilations) > 1:
        # ONNX's own tests count the taps past the padding here, but nowhere else.
        raise n.refusal("is not supported with dilations, ceil_mode and count_include_pad at once")
    counted = _padded(g, counted, [0] * len(high), beyond, 0)
    sums = _window_sums(g, _padded(g, x, window.low, high, 0), window, shape)
    return g.Div(sums, _window_sums(g, counted, window, (1, 1, *shape[2:])))


@rewrite("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(g: Graph, n: Node) -> str:
    reduce = g.ReduceMax if n.op_type == "GlobalMaxPool" else g.ReduceMean
    axes = list(range(2, g.rank(n.inputs[0])))
    return reduce(n.inputs[0], axes, noop_with_empty_axes=1)


@rewrite("ConvTranspose")
def _conv_transpose(g: Graph, n: Node) -> str:
    """What is not the same at both ends is cut off, or added, afterwards."""
    x, filter_, bias = n.padded(3)
    count, mode = g.rank(x) - 2, n.attributes.get("auto_pad", "NOTSET")
    strides, dilations = (n.attributes.get(name, [1] * count) for name in ("strides", "dilations"))
    extra, pads = (
        n.attributes.get("output_padding", [0] * count),
        n.attributes.get("pads", [0] * 2 * count),
    )
    reaches = [
        (taps - 1) * dilation + 1
        for taps, dilation in zip(g.shape(filter_)[2:], dilations, strict=True)
    ]
    whole = [
        (size - 1) * stride + reach if isinstance(size, int) else None
        for size, stride, reach in zip(g.shape(x)[2:], strides, reaches, strict=True)
    ]
    low, high = pads[:count], pads[count:]
    if (wanted := n.attributes.get("output_shape")) or mode.startswith("SAME"):
        if wanted and None in whole:
            raise n.refusal("needs static sizes for its output_shape")
        surplus = (
            zip(whole, wanted[-count:], strict=True)
            if wanted
            else zip(reaches, strides, strict=True)
        )
        totals = [
            max(a - b + more, 0) if wanted else a - b + more
            for (a, b), more in zip(surplus, extra, strict=True)
        ]
        low = [total // 2 if mode == "SAME_UPPER" else total - total // 2 for total in totals]
        high = [total - first for total, first in zip(totals, low, strict=True)]
        if wanted:
            high = [
                size + more - first - kept
                for size, more, first, kept in zip(whole, extra, low, wanted[-count:], strict=True)
            ]
    groups, zeros = n.attributes.get("group", 1), [0] * count
    if low == high and min(low) >= 0:
        return g.aten(
            "convolution", x, filter_, bias or None, strides, low, dilations, True, extra, groups
        )
    result = Tensor(g.element(x), (*n.typed_results()[0].shape[:2], *whole))
    x = g.aten(
        "convolution",
        x,
        filter_,
        None,
        strides,
        zeros,
        dilations,
        True,
        zeros,
        groups,
        result=result,
    )
    x = _padded(
        g, x, [-width for width in low], [a - b for a, b in zip(extra, high, strict=True)], 0
    )
    return g.Add(x, g.along(bias, 1, g.rank(x))) if bias else x
