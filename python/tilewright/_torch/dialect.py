"""Writes a function in the torch dialect. It imports neither PyTorch nor the package."""

from __future__ import annotations

import struct
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

# By the names that NumPy and PyTorch share.
ELEMENTS = {"float16": "f16", "bfloat16": "bf16", "float32": "f32", "float64": "f64", "bool": "i1"}
ELEMENTS |= {f"int{bits}": f"si{bits}" for bits in (8, 16, 32, 64)}
ELEMENTS |= {f"uint{bits}": f"ui{bits}" for bits in (8, 16, 32, 64)}
ELEMENTS |= {
    f"float8_{kind}": f"f8{kind.upper()}"
    for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")
}
# Pairs are only moved, and taken apart by scaled matmuls.
ELEMENTS["float4_e2m1fn_x2"] = "ui8"
BOOL, INT, FLOAT, NONE = "!torch.bool", "!torch.int", "!torch.float", "!torch.none"
PARAMETER_SCOPE = "model"


class Value(NamedTuple):
    name: str
    type: str


def tensor_type(sizes: Iterable[int | None], dtype: str) -> str:
    """A size of None is dynamic."""
    shape = ",".join("?" if size is None else str(size) for size in sizes)
    return f"!torch.vtensor<[{shape}],{ELEMENTS[dtype]}>"


def _escaped(byte: int) -> str:
    return chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\{byte:02X}"


def names_of(values: Iterable[Value]) -> str:
    return ", ".join(value.name for value in values)


def types_of(values: Iterable[Value]) -> str:
    return ", ".join(value.type for value in values)


class Function:
    """`lines[i]` is line i + 2 of the text."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.arguments: list[Value] = []
        self._globals: list[str] = []
        self._known: ChainMap[str, list[Value]] = ChainMap()

    def argument(self, type_: str) -> Value:
        self.arguments.append(Value(f"%a{len(self.arguments)}", type_))
        return self.arguments[-1]

    def parameter(self, key: str, type_: str) -> Value:
        symbol = f"@p{len(self._globals)}"
        source = f'#stream.parameter.named<"{PARAMETER_SCOPE}"::"{key}">'
        self._globals.append(f"util.global private {symbol} = {source} : {type_}")
        return self.pure(f"util.global.load {symbol} : {type_}", [type_])[0]

    def emit(self, text: str, types: Sequence[str]) -> list[Value]:
        name = f"%{len(self.lines)}"
        if len(types) == 1:
            self.lines.append(f"{name} = {text}")
            return [Value(name, types[0])]
        self.lines.append(f"{name}:{len(types)} = {text}" if types else text)
        return [Value(f"{name}#{i}", type_) for i, type_ in enumerate(types)]

    def pure(self, text: str, types: Sequence[str]) -> list[Value]:
        """Like `emit`, but the same text gives the same values again."""
        if text not in self._known:
            self._known[text] = self.emit(text, types)
        return self._known[text]

    def op(
        self, name: str, operands: Sequence[Value], types: Sequence[str], attributes: str = ""
    ) -> list[Value]:
        signature = f"({types_of(operands)}) -> ({', '.join(types)})"
        return self.pure(f"torch.{name} {names_of(operands)}{attributes} : {signature}", types)

    def constant(self, value: bool | int | float | str | None) -> Value:
        kind = "none" if value is None else type(value).__name__
        text = "" if value is None else str(value).lower()
        if isinstance(value, str):
            text = '"' + "".join(map(_escaped, value.encode(errors="replace"))) + '"'
        elif isinstance(value, float):
            text = "0x" + struct.pack(">d", value).hex()
        return self.pure(f"torch.constant.{kind} {text}", [f"!torch.{kind}"])[0]

    def list_of(self, items: Sequence[Value]) -> Value:
        return self.op("prim.ListConstruct", items, ["!torch.list<any>"])[0]

    @contextmanager
    def region(self, closing: str = "}") -> Iterator[None]:
        """For the body of an op whose text ended with an opening brace."""
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.lines.append(closing)

    def text(self, results: Sequence[Value], updates: Iterable[tuple[Value, Value]] = ()) -> str:
        """`updates` are arguments, each with what it holds after the call."""
        new = sorted((self.arguments.index(argument), value) for argument, value in updates)
        types = [value.type for value in results]
        types += [f"{value.type} {{tw.updates = {position}}}" for position, value in new]
        results = [*results, *(value for _, value in new)]
        arguments = ", ".join(f"{name}: {type_}" for name, type_ in self.arguments)
        head = f"func.func @main({arguments}) -> ({', '.join(types)}) {{"
        tail = f"return {names_of(results)} : {types_of(results)}" if results else "return"
        return "\n".join([head, *self.lines, tail, "}", *self._globals, ""])
