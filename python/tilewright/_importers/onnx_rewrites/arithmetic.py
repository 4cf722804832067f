"""Ops on elements, and reductions."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy
from onnx import TensorProto

from tilewright._importers.onnx_graph import Graph
from tilewright._importers.onnx_nodes import Node
from tilewright._importers.onnx_rewrites.table import OLD, rewrite


@rewrite(f"{OLD}.Softmax", f"{OLD}.LogSoftmax", f"{OLD}.Hardmax")
def _old_softmax(g: Graph, n: Node) -> str:
    """It took all dimensions from its axis on as one."""
    x, axis = n.inputs[0], n.attributes.get("axis", 1)
    is_last = axis in (-1, g.rank(x) - 1)
    (result,) = g.add(n.op_type, [x if is_last else g.Flatten(x, axis=axis)], {"axis": -1})
    return result if is_last else g.Reshape(result, g.Shape(x))


def _one_of(g: Graph, key: str, results: Mapping[int, str]) -> str:
    """The result for the run-time `key`. Any other key fails the call."""
    keys = g.constant(numpy.array(list(results), numpy.int64))
    matches = g.cast(g.Equal(keys, key), TensorProto.INT64)
    numbers = g.Mul(matches, list(range(-len(results), 0)))
    # Without a match this is one past the end, and the gather refuses it.
    position = g.Add(g.ReduceSum(numbers, keepdims=0), len(results))
    return g.Gather(g.Concat(*(g.Unsqueeze(x, [0]) for x in results.values()), axis=0), position)


def _wrapped(g: Graph, axes: str, rank: int) -> str:
    return g.Mod(g.cast(axes, TensorProto.INT64), rank)


def _reduce_by_any_axes(g: Graph, n: Node) -> str:
    """Axes that are data may be any that give the stated shape."""
    x, axes = n.inputs
    shape, keeps = g.shape(x), n.attributes.get("keepdims", 1)
    results = {}
    for count in range(1, len(shape) + 1):
        for chosen in itertools.combinations(range(len(shape)), count):
            sizes = [
                1 if i in chosen else s for i, s in enumerate(shape) if keeps or i not in chosen
            ]
            if g.shape(axes) == [count] and tuple(sizes) == n.typed_results()[0].shape:
                reduced = g.add(n.op_type, [x, chosen], n.attributes, is_new=True)
                results[sum(1 << axis for axis in chosen)] = reduced[0]
    if not results:
        raise n.refusal("needs constant axes, or else a result whose sizes the model states")
    bits = g.Gather([1 << axis for axis in range(len(shape))], _wrapped(g, axes, len(shape)))
    return _one_of(g, g.ReduceSum(bits, keepdims=0), results)


_REDUCTIONS = {
    "ReduceLogSumExp": "logsumexp",
    "ReduceMax": "amax",
    "ReduceMean": "mean.dim",
    "ReduceMin": "amin",
    "ReduceSum": "sum.dim_IntList",
}


@rewrite(*_REDUCTIONS, "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceProd", "ReduceSumSquare")
def _reduce(g: Graph, n: Node) -> str | None:
    x, given = n.padded(2)
    axes = [] if not given or g.shape(given) == [0] else g.known(given)
    if axes is None:
        return _reduce_by_any_axes(g, n)
    if given and not axes:
        return g.add(n.op_type, [x], n.attributes, is_new=True)[0]
    if n.op_type not in (*_REDUCTIONS, "ReduceProd"):
        return None
    if not axes and n.attributes.get("noop_with_empty_axes"):
        return x
    axes = sorted(axis % g.rank(x) for axis in axes) or list(range(g.rank(x)))
    result = n.typed_results()[0]
    if n.op_type == "ReduceProd":
        for axis in axes:
            shape = tuple(1 if i == axis else size for i, size in enumerate(g.shape(x)))
            x = g.aten("prod.dim_int", x, axis, True, result=result._replace(shape=shape))
        return g.aten("reshape", x, result.shape)
    if n.op_type in ("ReduceMax", "ReduceMin") and 0 in g.shape(x):
        least, most = _limits(result.dtype)
        return g.aten("full", result.shape, least if n.op_type == "ReduceMax" else most)
    return g.aten(_REDUCTIONS[n.op_type], x, axes, bool(n.attributes.get("keepdims", 1)))


def _limits(dtype: Any) -> tuple[Any, Any]:
    if dtype.kind in "iu":
        return int(numpy.iinfo(dtype).min), min(int(numpy.iinfo(dtype).max), 2**63 - 1)
    return (False, True) if dtype.kind == "b" else (-math.inf, math.inf)


@rewrite("CumSum", "CumProd")
def _cumulative(g: Graph, n: Node) -> str:
    x, given = n.inputs

    def along(axis: int) -> str:
        def flipped(value: str) -> str:
            return g.aten("flip", value, [axis]) if n.attributes.get("reverse") else value

        value = flipped(x)
        if n.attributes.get("exclusive"):
            widths = [0, 0] * (g.rank(x) - 1 - axis) + [1, -1]
            value = g.aten("constant_pad_nd", value, widths, int(n.op_type == "CumProd"))
        return flipped(g.aten(n.op_type.lower(), value, axis))

    if g.known(given) is not None:
        return along(g.constants[given].item() % g.rank(x))
    return _one_of(
        g, _wrapped(g, g.Reshape(given, []), g.rank(x)), {i: along(i) for i in range(g.rank(x))}
    )


@rewrite(
    "Bernoulli",
    "Multinomial",
    *(f"Random{x}{y}" for x in ("Normal", "Uniform") for y in ("", "Like")),
)
def _random(_: Graph, n: Node) -> None:
    raise n.refusal("draws random numbers, which is not supported")


@rewrite("Dropout")
def _dropout(g: Graph, n: Node) -> list[str]:
    x, ratio, is_training = n.padded(3)
    if is_training and g.known(is_training) is not False and g.known(ratio) != 0:
        raise n.refusal("may draw random numbers, which is not supported")
    return [x, g.Expand(g.constant(True), g.Shape(x))]


@rewrite("Expm1", "Log1p")
def _as_in_pytorch(g: Graph, n: Node) -> str:
    return g.aten(n.op_type.lower(), *n.inputs)


@rewrite("LogSoftmax")
def _log_softmax(g: Graph, n: Node) -> str:
    """The greatest element's term is 1. Keeping it out of the sum keeps the digits of a result
    that is nearly 0."""
    x, axis = n.inputs[0], [n.attributes.get("axis", -1)]
    wide = x if g.element(x) == TensorProto.DOUBLE else g.cast(x, TensorProto.FLOAT)
    shifted = g.Sub(wide, g.ReduceMax(wide, axis))
    is_top = g.Equal(shifted, 0)
    ties = g.Sub(g.ReduceSum(g.cast(is_top, g.element(wide)), axis), 1)
    rest = g.Add(g.ReduceSum(g.Where(is_top, 0, g.Exp(shifted)), axis), ties)
    return g.cast(g.Sub(shifted, g.aten("log1p", rest, result=g.types[rest])), g.element(x))


@rewrite("LpNormalization")
def _normalize(g: Graph, n: Node) -> str:
    """A row of zeros stays one."""
    x, reduce = n.inputs[0], g.ReduceL1 if n.attributes.get("p") == 1 else g.ReduceL2
    norm = reduce(x, [n.attributes.get("axis", -1)])
    return g.Where(g.Equal(norm, 0), 0, g.Div(x, norm))


@rewrite("Div")
def _divide(g: Graph, n: Node) -> str | None:
    is_integer = g.types[n.inputs[0]].dtype.kind in "iu"
    return g.aten("div.Tensor_mode", *n.inputs, b"trunc") if is_integer else None


@rewrite("LRN")
def _local_response_norm(g: Graph, n: Node) -> str | None:
    """Squares of 16-bit floats would overflow."""
    x = n.inputs[0]
    if g.types[x].dtype.itemsize > 2:
        return None
    return g.cast(g.LRN(g.cast(x, TensorProto.FLOAT), **n.attributes), g.element(x))
