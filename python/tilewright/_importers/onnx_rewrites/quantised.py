"""Quantisation, as the arithmetic that it stands for. Sums of bytes then take integer matrix
instructions, and a dequantised weight is read from its bytes."""

from typing import Any

import numpy
from onnx import TensorProto

from tilewright._importers.onnx_graph import Graph
from tilewright._importers.onnx_nodes import Node, Tensor
from tilewright._importers.onnx_rewrites.table import rewrite
from tilewright._importers.onnx_rewrites.windows import convolve

_FLOAT8_LIMITS = {
    TensorProto.FLOAT8E4M3FN: 448.0,
    TensorProto.FLOAT8E4M3FNUZ: 240.0,
    TensorProto.FLOAT8E5M2: 57344.0,
    TensorProto.FLOAT8E5M2FNUZ: 57344.0,
}
_BELOW_A_BYTE = ("int4", "uint4", "int2", "uint2", "float4_e2m1fn")


def _along(g: Graph, value: str, axis: int, rank: int) -> str:
    """A number as it is, and a vector so that it broadcasts along `axis`."""
    if all(size == 1 for size in g.shape(value)):
        return g.Reshape(value, [])
    return g.along(value, axis, rank) if g.rank(value) == 1 else value


def _spread(g: Graph, n: Node, value: str) -> str:
    """A scale or a zero point, for each element of the node's first input."""
    x, axis = n.inputs[0], n.attributes.get("axis", 1)
    if not (block := n.attributes.get("block_size")):
        return _along(g, value, axis, g.rank(x))
    return g.Gather(value, g.Div(g.Range(numpy.int64(0), g.size(x, axis), 1), block), axis=axis)


@rewrite("Cast")
def _cast(g: Graph, n: Node) -> str | None:
    x, to = n.inputs[0], n.attributes["to"]
    if g.element(x) == to:
        return x
    # Weights of less than a byte are stored as the narrowest type that we read.
    if x in g.constants and (name := g.constants[x].dtype.name) in _BELOW_A_BYTE:
        return g.cast(g.constant(g.constants[x].astype("f2" if "float" in name else "i1")), to)
    if to in _FLOAT8_LIMITS and n.attributes.get("saturate", 1):
        wide = x if g.element(x) == TensorProto.DOUBLE else g.cast(x, TensorProto.FLOAT)
        x = g.Clip(wide, -_FLOAT8_LIMITS[to], _FLOAT8_LIMITS[to])
    if {to, g.element(x)} & {*_FLOAT8_LIMITS, TensorProto.INT16, TensorProto.UINT16}:
        return g.aten("_to_copy", x)
    return None


@rewrite("DequantizeLinear")
def _dequantize(g: Graph, n: Node) -> str:
    x, scale, zero = n.padded(3)
    value = g.cast(x, TensorProto.FLOAT)
    if zero:
        value = g.Sub(value, _spread(g, n, g.cast(zero, TensorProto.FLOAT)))
    value = g.Mul(value, _spread(g, n, g.cast(scale, TensorProto.FLOAT)))
    return g.cast(value, n.attributes.get("output_dtype") or g.element(scale))


def _rounded(g: Graph, value: str, zero: str, element: int) -> str:
    """`zero` is of the type of `value`."""
    limits = numpy.iinfo(Tensor(element, ()).dtype)
    value = g.Add(g.Round(value), zero) if zero else g.Round(value)
    return g.cast(g.Clip(value, limits.min, limits.max), element)


@rewrite("QuantizeLinear")
def _quantize(g: Graph, n: Node) -> str:
    x, scale, zero = n.padded(3)
    element = g.element(zero) if zero else n.attributes.get("output_dtype") or TensorProto.UINT8
    if (name := Tensor(element, ()).dtype.name) in _BELOW_A_BYTE:
        raise n.refusal(f"is not supported where it gives {name}")
    precision = n.attributes.get("precision") or g.element(scale)
    value = g.Div(g.cast(x, precision), _spread(g, n, g.cast(scale, precision)))
    value = g.cast(value, TensorProto.FLOAT)
    zero = zero and _spread(g, n, g.cast(zero, TensorProto.FLOAT))
    if element not in _FLOAT8_LIMITS:
        return _rounded(g, value, zero, element)
    saturate = n.attributes.get("saturate", 1)
    return g.Cast(g.Add(value, zero) if zero else value, to=element, saturate=saturate)


def _centred(g: Graph, x: str, zero: str, axis: int) -> str:
    wide = g.cast(x, TensorProto.INT32)
    return (
        g.Sub(wide, _along(g, g.cast(zero, TensorProto.INT32), axis, g.rank(x))) if zero else wide
    )


@rewrite("MatMulInteger")
def _matmul_integer(g: Graph, n: Node) -> str:
    a, b, a_zero, b_zero = n.padded(4)
    return g.MatMul(_centred(g, a, a_zero, -2), _centred(g, b, b_zero, -1))


@rewrite("ConvInteger")
def _conv_integer(g: Graph, n: Node) -> str:
    x, w, x_zero, w_zero = n.padded(4)
    return convolve(g, n, _centred(g, x, x_zero, 1), _centred(g, w, w_zero, 0), "")


def _requantized(g: Graph, sums: str, scales: list[Any], scale: str, zero: str) -> str:
    a, b, c = (g.cast(x, TensorProto.FLOAT) for x in (*scales, scale))
    value = g.Mul(g.cast(sums, TensorProto.FLOAT), g.Div(g.Mul(a, b), c))
    return _rounded(g, value, g.cast(zero, TensorProto.FLOAT), g.element(zero))


@rewrite("QLinearMatMul")
def _quantized_matmul(g: Graph, n: Node) -> str:
    a, a_scale, a_zero, b, b_scale, b_zero, scale, zero = n.inputs
    scales = [_along(g, a_scale, -2, 2), b_scale]
    sums = g.MatMulInteger(a, b, a_zero, b_zero)
    return _requantized(g, sums, scales, _along(g, scale, -2, 2), _along(g, zero, -2, 2))


@rewrite("QLinearConv")
def _quantized_conv(g: Graph, n: Node) -> str:
    x, x_scale, x_zero, w, w_scale, w_zero, scale, zero, bias = n.padded(9)
    sums = g.ConvInteger(x, w, x_zero, w_zero, **n.attributes)
    sums = g.Add(sums, _along(g, bias, 1, g.rank(x))) if bias else sums
    return _requantized(g, sums, [x_scale, _along(g, w_scale, 1, g.rank(x))], scale, zero)
