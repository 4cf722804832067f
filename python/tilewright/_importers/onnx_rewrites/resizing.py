"""Resize and GridSample, as weighted sums of gathers.

Resize takes one axis at a time, and its places and weights are vectors along it. With static sizes
they depend on constants alone, and so are computed once.
"""

import functools
import itertools
import math
from typing import Any

import numpy
from onnx import TensorProto

from tilewright._importers.onnx_graph import Graph
from tilewright._importers.onnx_nodes import Node
from tilewright._importers.onnx_rewrites.shapes import mirrored
from tilewright._importers.onnx_rewrites.table import rewrite

_REAL, _WHOLE = TensorProto.DOUBLE, TensorProto.INT64


def _scales_and_sizes(g: Graph, n: Node, axes: list[int]) -> list[tuple[str, str]]:
    x, _, scales, sizes = n.padded(4)
    old = [g.cast(g.size(x, axis), _REAL) for axis in axes]
    if sizes and g.shape(sizes) != [0]:
        new = [g.Gather(sizes, numpy.int64(i)) for i in range(len(axes))]
        factors = [g.Div(g.cast(a, _REAL), b) for a, b in zip(new, old, strict=True)]
        policy = n.attributes.get("keep_aspect_ratio_policy", "stretch")
        if policy == "stretch":
            return list(zip(factors, new, strict=True))
        common = g.Min(*factors) if policy == "not_larger" else g.Max(*factors)
        return [(common, g.cast(g.Add(g.Mul(common, size), 0.5), _WHOLE)) for size in old]
    factors = [g.Gather(scales, numpy.int64(i)) for i in range(len(axes))]
    return [
        (g.cast(factor, _REAL), g.cast(g.Mul(factor, g.cast(size, TensorProto.FLOAT)), _WHOLE))
        for factor, size in zip(factors, old, strict=True)
    ]


def _sources(g: Graph, n: Node, scale: str, old: str, new: str, roi: list[str]) -> str:
    """For each position of the result, its place in the input."""
    mode = n.attributes.get("coordinate_transformation_mode", "half_pixel")
    at = g.cast(g.Range(numpy.int64(0), new, 1), _REAL)
    old, new = g.cast(old, _REAL), g.cast(new, _REAL)
    exact, last = g.Mul(old, scale), g.Sub(old, 1)
    if mode == "asymmetric":
        return g.Div(at, scale)
    if mode in ("align_corners", "tf_crop_and_resize"):
        spread = g.Div(g.Mul(at, last), g.Sub(new, 1))
        if mode == "align_corners":
            return g.Where(g.Greater(new, 1), spread, 0)
        share = g.Where(g.Greater(new, 1), spread, g.Mul(last, 0.5))
        return g.Add(g.Mul(roi[0], last), g.Mul(share, g.Sub(roi[1], roi[0])))
    centres = g.Sub(g.Div(g.Add(at, 0.5), scale), 0.5)
    if mode == "pytorch_half_pixel":
        return g.Where(g.Greater(new, 1), centres, 0)
    if mode == "half_pixel_symmetric":
        return g.Add(centres, g.Mul(g.Mul(old, 0.5), g.Sub(1, g.Div(new, exact))))
    if mode != "half_pixel":
        raise n.refusal(f"does not support the transformation {mode}")
    return centres


def _nearest(g: Graph, n: Node, place: str) -> str:
    mode = n.attributes.get("nearest_mode", "round_prefer_floor")
    shift = {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(mode, 0)
    is_down = mode in ("floor", "round_prefer_ceil")
    return (g.Floor if is_down else g.Ceil)(g.Add(place, shift))


def _weight(g: Graph, distance: str, a: float | None) -> str:
    """Of a cubic filter with the coefficient `a`, or else of a linear one."""
    if a is None:
        return g.Max(g.Sub(1, distance), 0)
    square = g.Mul(distance, distance)
    near = g.Add(g.Mul(g.Sub(g.Mul(distance, a + 2), a + 3), square), 1)
    far = g.Mul(g.Add(g.Mul(g.Sub(distance, 5), square), g.Sub(g.Mul(distance, 8), 4)), a)
    return g.Where(g.Greater(distance, 1), g.Where(g.Less(distance, 2), far, 0), near)


def _resize_axis(g: Graph, n: Node, x: str, axis: int, place: str, scale: str) -> str:
    last = g.cast(g.Sub(g.size(x, axis), 1), _REAL)

    def taken(position: str) -> str:
        index = g.cast(g.Clip(position, 0, last), _WHOLE)
        shape = [*g.shape(x)[:axis], *g.shape(index), *g.shape(x)[axis + 1 :]]
        where = [*[None] * axis, index]
        return g.aten(
            "_unsafe_index.Tensor", x, where, result=g.types[x]._replace(shape=tuple(shape))
        )

    if n.attributes.get("mode", "nearest") == "nearest":
        return taken(_nearest(g, n, place))
    reach, stretch = 1 if n.attributes["mode"] == "linear" else 2, g.constant(1.0)
    if n.attributes.get("antialias"):
        old, new = g.shape(x)[axis], g.shape(place)[0]
        if not isinstance(old, int) or not isinstance(new, int):
            raise n.refusal("needs static sizes to antialias")
        reach, stretch = math.ceil(reach * max(old / max(new - 0.5, 0.5), 1)), g.Min(scale, 1)
    positions = [g.Add(g.Floor(place), tap) for tap in range(1 - reach, reach + 1)]
    cubic = n.attributes.get("cubic_coeff_a", -0.75) if n.attributes["mode"] == "cubic" else None
    weights = [_weight(g, g.Mul(g.Abs(g.Sub(p, place)), stretch), cubic) for p in positions]
    if n.attributes.get("exclude_outside"):
        pairs = zip(positions, weights, strict=True)
        weights = [g.Where(g.Equal(g.Clip(p, 0, last), p), w, 0) for p, w in pairs]
    total = g.Sum(*weights)
    shares = [g.along(g.cast(g.Div(w, total), g.element(x)), axis, g.rank(x)) for w in weights]
    return g.Sum(*(g.Mul(taken(p), share) for p, share in zip(positions, shares, strict=True)))


@rewrite("Resize")
def _resize(g: Graph, n: Node) -> str:
    x, roi = n.padded(2)[:2]
    element, stated = g.element(x), n.typed_results()[0].shape
    axes = [axis % g.rank(x) for axis in n.attributes.get("axes", range(g.rank(x)))]
    crops = n.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize"
    is_integer = g.types[x].dtype.kind in "iu"
    if n.attributes.get("mode", "nearest") != "nearest" and element != _REAL:
        x = g.cast(x, TensorProto.FLOAT)
    outside: list[Any] = []
    for i, (axis, (scale, new)) in enumerate(zip(axes, _scales_and_sizes(g, n, axes), strict=True)):
        old = g.size(x, axis)
        wanted = g.sizes_in(new)
        is_kept = (
            wanted is not None
            and wanted.item() == g.shape(x)[axis]
            and not isinstance(wanted.item(), int)
        )
        if not crops and (g.known(scale) == 1 or is_kept):
            continue
        new = g.constant(numpy.int64(stated[axis])) if isinstance(stated[axis], int) else new
        ends = [g.cast(g.Gather(roi, numpy.int64(j)), _REAL) for j in (i, i + len(axes)) if crops]
        place = _sources(g, n, scale, old, new, ends)
        x = _resize_axis(g, n, x, axis, place, scale)
        if crops:
            inside = g.Equal(g.Clip(place, 0, g.cast(g.Sub(old, 1), _REAL)), place)
            outside.append(g.along(g.Not(inside), axis, g.rank(x)))
    for mask in outside:
        x = g.Where(mask, n.attributes.get("extrapolation_value", 0), x)
    if is_integer and g.element(x) != element:
        limits = numpy.iinfo(g.types[n.inputs[0]].dtype)
        x = g.Clip(g.Round(x), limits.min, limits.max)
    return g.cast(x, element)


def _sample_taps(g: Graph, n: Node, coordinate: str, size: str) -> list[tuple[str, str]]:
    """The indices along one axis that each sample reads, and their weights."""
    mode, padding = n.attributes.get("mode", "linear"), n.attributes.get("padding_mode", "zeros")
    last = g.Sub(g.cast(size, g.element(coordinate)), 1)
    margin = 0 if n.attributes.get("align_corners") else 0.5
    span = g.Add(last, 2 * margin)
    place = g.Sub(g.Mul(g.Mul(g.Add(coordinate, 1), 0.5), span), margin)

    def inside(position: str) -> str:
        if padding == "reflection":
            position = g.Sub(mirrored(g, g.Add(position, margin), span), margin)
        return g.Clip(position, 0, last)

    is_cubic = mode.endswith("cubic")
    place = place if padding == "zeros" or is_cubic else inside(place)
    taps = []
    for step in [0] if mode == "nearest" else range(-1, 3) if is_cubic else range(2):
        position = g.Round(place) if mode == "nearest" else g.Add(g.Floor(place), step)
        distance = g.Abs(g.Sub(position, position if mode == "nearest" else place))
        weight = _weight(g, distance, -0.75 if is_cubic else None)
        if padding == "zeros":
            weight = g.Where(g.Equal(inside(position), position), weight, 0)
        taps.append((g.cast(inside(position), _WHOLE), weight))
    return taps


@rewrite("GridSample")
def _grid_sample(g: Graph, n: Node) -> str:
    x, grid = n.inputs
    wide = _REAL if g.element(x) == _REAL else TensorProto.FLOAT
    rank, grid = g.rank(x), g.cast(grid, wide)
    batch, channel = (
        g.along(g.Range(numpy.int64(0), g.size(x, axis), 1), axis, rank) for axis in (0, 1)
    )
    # The grid lists the last axis first.
    coordinates = [
        g.Unsqueeze(g.Gather(grid, numpy.int64(i), axis=-1), [1]) for i in range(rank - 2)
    ]
    taps = [_sample_taps(g, n, at, g.size(x, axis)) for axis, at in enumerate(coordinates[::-1], 2)]
    terms = []
    for corner in itertools.product(*taps):
        indices, weights = zip(*corner, strict=True)
        weight = functools.reduce(g.Mul, weights)
        value = g.cast(g.aten("_unsafe_index.Tensor", x, [batch, channel, *indices]), wide)
        terms.append(g.Where(g.Equal(weight, 0), 0, g.Mul(value, weight)))
    return g.cast(g.Sum(*terms), g.element(x))
