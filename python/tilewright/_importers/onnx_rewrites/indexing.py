"""Gathers and scatters. An index may count from the end, and one out of range is an error."""

import numpy
from onnx import TensorProto

from tilewright._importers.onnx_graph import Graph
from tilewright._importers.onnx_nodes import Node, Tensor
from tilewright._importers.onnx_rewrites.table import rewrite


@rewrite("Gather")
def _gather(g: Graph, n: Node) -> str:
    x, indices = n.inputs
    axis = n.attributes.get("axis", 0) % g.rank(x)
    if isinstance(index := g.known(indices), int):
        return g.aten("select.int", x, axis, index)
    return g.aten("index.Tensor", x, [*[None] * axis, indices])


def _from_start(g: Graph, indices: str, size: str) -> str:
    indices = g.cast(indices, TensorProto.INT64)
    return g.Where(g.Less(indices, 0), g.Add(indices, size), indices)


@rewrite("GatherElements")
def _gather_elements(g: Graph, n: Node) -> str:
    x, indices = n.inputs
    axis = n.attributes.get("axis", 0)
    return g.aten("gather", x, axis, _from_start(g, indices, g.size(x, axis)))


def _scatter(g: Graph, n: Node, x: str, axis: int, indices: str, updates: str) -> str:
    reduction = n.attributes.get("reduction", "none")
    if reduction == "none":
        return g.aten("scatter.src", x, axis, indices, updates, result=g.types[x])
    name = {"max": "amax", "min": "amin", "mul": "prod"}.get(reduction, reduction).encode()
    return g.aten("scatter_reduce.two", x, axis, indices, updates, name, result=g.types[x])


@rewrite("ScatterElements")
def _scatter_elements(g: Graph, n: Node) -> str:
    x, indices, updates = n.inputs
    axis = n.attributes.get("axis", 0)
    return _scatter(g, n, x, axis, _from_start(g, indices, g.size(x, axis)), updates)


def _coordinates(g: Graph, n: Node) -> list[str]:
    depth = g.shape(n.inputs[1])[-1]
    if not isinstance(depth, int):
        raise n.refusal("needs indices whose last size is static")
    return [g.Gather(n.inputs[1], numpy.int64(i), axis=-1) for i in range(depth)]


@rewrite("GatherND")
def _gather_nd(g: Graph, n: Node) -> str:
    x, indices = n.inputs
    batches = [
        g.along(g.Range(numpy.int64(0), g.size(x, axis), 1), axis, g.rank(indices) - 1)
        for axis in range(n.attributes.get("batch_dims", 0))
    ]
    return g.aten("index.Tensor", x, [*batches, *_coordinates(g, n)])


@rewrite("ScatterND")
def _scatter_nd(g: Graph, n: Node) -> str:
    x, _, updates = n.inputs
    coordinates, reduction = _coordinates(g, n), n.attributes.get("reduction", "none")
    if reduction in ("none", "add"):
        return g.aten("index_put", x, coordinates, updates, reduction == "add")
    numbers = g.Reshape(g.Range(numpy.int64(0), g.Size(x), 1), g.Shape(x))
    places = g.aten(
        "index.Tensor",
        numbers,
        coordinates,
        result=Tensor(TensorProto.INT64, g.types[updates].shape),
    )
    flat, places, updates = (g.Reshape(each, [-1]) for each in (x, places, updates))
    return g.Reshape(_scatter(g, n, flat, 0, places, updates), g.Shape(x))


@rewrite("Compress")
def _compress(g: Graph, n: Node) -> str:
    x, condition = n.inputs
    x = x if "axis" in n.attributes else g.Reshape(x, [-1])
    places = g.aten("nonzero", condition, result=Tensor(TensorProto.INT64, (None, 1)))
    return g.Gather(x, g.Squeeze(places, [1]), axis=n.attributes.get("axis", 0))


@rewrite("NonZero")
def _nonzero(g: Graph, n: Node) -> str:
    result = Tensor(TensorProto.INT64, (None, g.rank(n.inputs[0])))
    return g.Transpose(g.aten("nonzero", n.inputs[0], result=result))


@rewrite("OneHot")
def _one_hot(g: Graph, n: Node) -> str:
    indices, depth, values = n.inputs
    rank = g.rank(indices) + 1
    axis = n.attributes.get("axis", -1) % rank
    depth = g.cast(g.Reshape(depth, []), TensorProto.INT64)
    classes = g.along(g.Range(numpy.int64(0), depth, 1), axis, rank)
    is_hot = g.Equal(g.Unsqueeze(_from_start(g, indices, depth), [axis]), classes)
    return g.Where(is_hot, g.Gather(values, numpy.int64(1)), g.Gather(values, numpy.int64(0)))
