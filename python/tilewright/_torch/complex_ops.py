"""Complex tensors as their two parts, for the few ops that rotary embeddings take them through."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Node
from torch.utils._pytree import tree_leaves

from tilewright._torch.builder import Builder, Complex, Unsupported, type_of
from tilewright._torch.dialect import Value
from tilewright._torch.layouts import meta

aten = torch.ops.aten

# These treat the two parts alike and apart. Only the first operand, or list, may be complex.
_LINEAR = """
    _to_copy _unsafe_view alias cat clone detach embedding expand flip gather index index_select
    mean neg permute repeat roll select slice squeeze stack sum t transpose unsqueeze view
"""


def _is_complex(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.is_complex()


def has_complex(node: Node) -> bool:
    return any(map(_is_complex, tree_leaves([meta(n) for n in (node, *node.all_input_nodes)])))


def paired(type_: str) -> str:
    return type_.replace("]", ",2]").replace("[,", "[")


def split(b: Builder, pairs: Value) -> Complex:
    type_ = re.sub(r",?[2?]\]", "]", pairs.type)
    return Complex(*(b.op("select.int", [pairs, -1, i], type_) for i in (0, 1)))


def join(b: Builder, z: Complex) -> Value:
    return b.op("stack", [[z.real, z.imag], -1], paired(z.real.type))


def _parts(b: Builder, given: Any) -> Complex:
    if isinstance(given, list | tuple):
        items = [_parts(b, item) for item in given]
        return Complex([z.real for z in items], [z.imag for z in items])
    if not isinstance(given, Node):
        return Complex(given.real, given.imag)
    value = b.values[given]
    if isinstance(value, Complex):
        return value
    is_tensor = isinstance(meta(given), torch.Tensor)
    return Complex(value, b.op("zeros_like", [value], value.type) if is_tensor else 0)


def _length(b: Builder, z: Complex, type_: str) -> Value:
    """Neither part is squared, which could overflow. An infinity outweighs a NaN."""

    def op(name: str, *given: Any) -> Value:
        return b.op(name, given, type_)

    def where_equal(x: Value, number: float, otherwise: Value) -> Value:
        holds = b.op("eq.Scalar", [x, number], re.sub(r"\],\w+>", "],i1>", type_))
        return op("where.self", holds, x, otherwise)

    x, y = op("abs", z.real), op("abs", z.imag)
    long = op("maximum", x, y)
    ratio = op("div.Tensor", op("minimum", x, y), long)
    length = op(
        "mul.Tensor", long, op("sqrt", op("add.Scalar", op("mul.Tensor", ratio, ratio), 1, 1))
    )
    return where_equal(x, math.inf, where_equal(y, math.inf, where_equal(long, 0, length)))


def _quotient(b: Builder, z: Complex, w: Complex, type_: str) -> Complex:
    """Smith's method, which squares neither part of the divisor."""

    def op(name: str, *given: Any) -> Value:
        return b.op(name, given, type_)

    def test(name: str, *given: Any) -> Value:
        return b.op(name, given, re.sub(r"\],\w+>", "],i1>", type_))

    like = op("add.Tensor", z.real, w.real)
    re_z, im_z, re_w, im_w = (
        op("mul.Tensor", op("ones_like", like), x) for x in (z.real, z.imag, w.real, w.imag)
    )
    # Where the imaginary part is the greater, both numbers are turned by a quarter.
    is_real = test("ge.Tensor", op("abs", re_w), op("abs", im_w))
    p, q = op("where.self", is_real, re_z, im_z), op("where.self", is_real, im_z, op("neg", re_z))
    r, s = op("where.self", is_real, re_w, im_w), op("where.self", is_real, im_w, op("neg", re_w))
    ratio = op("div.Tensor", s, r)
    divisor, is_zero = op("addcmul", r, s, ratio, 1), test("eq.Scalar", r, 0)
    parts = (re_z, op("addcmul", p, q, ratio, 1)), (im_z, op("addcmul", q, p, ratio, -1))
    return Complex(
        *(
            op("where.self", is_zero, op("div.Tensor", x, 0.0), op("div.Tensor", y, divisor))
            for x, y in parts
        )
    )


def write(b: Builder, node: Node, rule: str | None, operands: Sequence[Any]) -> Value | Complex:
    """The node's op, of which an operand or the result is complex."""
    assert isinstance(node.target, torch._ops.OpOverload)
    name, result = node.target.overloadpacket.__name__, meta(node)
    if not isinstance(result, torch.Tensor | torch.SymInt) or not operands:
        raise Unsupported("it has complex numbers")
    type_ = type_of(result)

    def op(name: str, *given: Any) -> Value:
        return b.op(name, given, type_)

    def times(x: Any, y: Any) -> Value:
        return op("mul.Tensor", x, y)

    if name == "view_as_complex":
        return split(b, b.operand(operands[0]))
    if name in ("complex", "polar"):
        x, y = operands
        both = op("add.Tensor", x, y)
        if name == "complex":
            return Complex(op("expand_as", x, both), op("expand_as", y, both))
        y = op("expand_as", y, both)
        return Complex(times(x, op("cos", y)), times(x, op("sin", y)))

    if name == "copy" and _is_complex(result):
        z, w = _parts(b, operands[0]), _parts(b, operands[1])
        return Complex(op("copy", z.real, w.real, False), op("copy", z.imag, w.imag, False))
    if name == "reciprocal":
        return _quotient(b, Complex(1, 0), _parts(b, operands[0]), type_)
    if name == "div" and len(operands) == 2:
        return _quotient(b, _parts(b, operands[0]), _parts(b, operands[1]), type_)
    if name in ("add", "sub", "rsub", "mul"):
        z, w = _parts(b, operands[0]), _parts(b, operands[1])
        if name != "mul":
            alpha = operands[2:]
            real, imag = (z.real, w.real, *alpha), (z.imag, w.imag, *alpha)
            return Complex(op(f"{name}.Tensor", *real), op(f"{name}.Tensor", *imag))
        return Complex(
            op("sub.Tensor", times(z.real, w.real), times(z.imag, w.imag)),
            op("add.Tensor", times(z.real, w.imag), times(z.imag, w.real)),
        )
    if name in ("view_as_real", "_conj", "sym_size", "abs"):
        z = _parts(b, operands[0])
        if name == "abs":
            return _length(b, z, type_)
        if name == "sym_size":
            return op("size.int", z.real, operands[1])
        return join(b, z) if name == "view_as_real" else Complex(z.real, op("neg", z.imag))
    if name not in _LINEAR.split() or not _is_complex(result) or rule in (None, "view.dtype"):
        raise Unsupported("it has complex numbers")
    z = _parts(b, operands[0])
    return Complex(op(str(rule), z.real, *operands[1:]), op(str(rule), z.imag, *operands[1:]))
