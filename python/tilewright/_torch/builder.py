"""Writes ATen ops whose operands are as an FX graph has them: nodes, lists and constants."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Node

from tilewright._torch.dialect import BOOL, ELEMENTS, FLOAT, INT, NONE, Function, Value, tensor_type
from tilewright._torch.layouts import constant

_NUMBER_TYPES = {bool: BOOL, int: INT, float: FLOAT}
NUMBER_DTYPES = {BOOL: "bool", INT: "int64", FLOAT: "float64"}
SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)


class Unsupported(Exception):
    """Holds the reason, if there is more to say than the op's name."""


@dataclass(frozen=True)
class Complex:
    real: Any
    imag: Any


def type_of(value: Any) -> str:
    """For a complex tensor, that of each part."""
    if value is None:
        return NONE
    if not isinstance(value, torch.Tensor):
        return _NUMBER_TYPES[value.node.pytype if isinstance(value, SYMBOLIC) else type(value)]
    dtype = str(value.dtype.to_real()).removeprefix("torch.")
    if dtype not in ELEMENTS:
        raise Unsupported(f"it has a tensor of {dtype}")
    if value.layout != torch.strided:
        raise Unsupported(f"it has a tensor whose layout is {value.layout}")
    return tensor_type(map(constant, value.shape), dtype)


def permuted(type_: str, order: Sequence[int]) -> str:
    start, sizes, end = re.split(r"[\[\]]", type_)
    return f"{start}[{','.join(sizes.split(',')[axis] for axis in order)}]{end}"


class Builder:
    def __init__(self) -> None:
        self.function = Function()
        self.values: dict[Node, Any] = {}
        # For the ops of the node that is being written.
        self.attributes = ""

    def operand(self, given: Any) -> Value:
        if isinstance(given, Value):
            return given
        if isinstance(given, Node):
            return self.operand(self.values[given])
        if isinstance(given, Complex | complex):
            raise Unsupported("it has complex numbers")
        if isinstance(given, list | tuple):
            return self.function.list_of([self.operand(item) for item in given])
        # The types of the results say what a dtype would, and nothing else has a bearing on values.
        return self.function.constant(given if isinstance(given, int | float | str) else None)

    def ops(self, name: str, operands: Iterable[Any], types: Sequence[str]) -> list[Value]:
        name = name if name.startswith(("prim.", "prims.")) else f"aten.{name}"
        values = [self.operand(given) for given in operands]
        return self.function.op(name, values, types, self.attributes)

    def op(self, name: str, operands: Iterable[Any], type_: str) -> Value:
        return self.ops(name, operands, [type_])[0]

    def permute(self, tensor: Value, order: Sequence[int] | None) -> Value:
        if not order or tensor.type == NONE:
            return tensor
        return self.op("permute", [tensor, order], permuted(tensor.type, order))
