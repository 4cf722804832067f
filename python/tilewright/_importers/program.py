"""What an importer is given, and what it makes."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from tilewright._importers.weights import Weight

# After this line the compiler keeps the text's locations, which are places in the user's file.
IMPORTED_MARK = "// Imported by Tilewright.\n"
UNBOUNDED = 2**62


class Refusal(Exception):
    """The user's file cannot be imported. Without a `place`, the whole file is at fault."""

    def __init__(self, cause: str, place: str = "") -> None:
        super().__init__(cause)
        self.cause, self.place = cause, place


@dataclass(frozen=True)
class Request:
    name: str
    """The file, as messages name it."""
    content: bytes
    scope: str
    """For the parameters."""


@dataclass(frozen=True)
class Program:
    text: str
    weights: Mapping[str, Weight] = field(default_factory=dict)


def quoted(text: str) -> str:
    """As a string of MLIR's."""
    plain = set(range(32, 127)) - set(b'"\\')
    data = text.encode(errors="surrogateescape")
    return '"' + "".join(chr(byte) if byte in plain else f"\\{byte:02X}" for byte in data) + '"'


def location(place: str, op: str = "") -> str:
    whole = f"{quoted(place)}:0:0"
    return f"loc({quoted(op)}({whole}))" if op else f"loc({whole})"


def first_line(error: object) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:400]


class Entry:
    """Writes the exported function, which names its values, loads the weights and calls the rest.

    A value is its name and its type.
    """

    def __init__(self, place: str, scope: str) -> None:
        self.place = place
        self._at, self._scope = location(place), scope
        self._globals: list[str] = []
        self._arguments: list[str] = []
        self._lines: list[str] = []
        self._symbols: dict[str, str] = {}

    def argument(self, name: str, type_: str) -> tuple[str, str]:
        value = f"%a{len(self._arguments)}"
        self._arguments.append(f"{value}: {type_} {{tw.name = {quoted(name)}}}")
        return value, type_

    def bind(
        self,
        name: str,
        value: tuple[str, str],
        sizes: Sequence[str],
        ranges: Mapping[str, tuple[int, int]],
    ) -> None:
        """Each call checks an argument's `sizes`, which are affine in the symbols of `ranges`."""
        for symbol, (least, most) in ranges.items():
            if symbol not in self._symbols:
                text = f'torch.symbolic_int "{symbol}" {{min_val = {least}, max_val = {most}}}'
                self._symbols[symbol] = self.emit(f"{text} : !torch.int", ["!torch.int"])[0][0]
        operands = f"{value[0]}, [{', '.join(self._symbols[symbol] for symbol in ranges)}]"
        shape = f"affine_map<()[{', '.join(ranges)}] -> ({', '.join(sizes)})>"
        at = location(self.place, name)
        self.emit(f"torch.bind_symbolic_shape {operands}, {shape} : {value[1]}", at=at)

    def parameter(self, key: str) -> str:
        """The initial value of a global that is read from the file of weights."""
        return f"#stream.parameter.named<{quoted(self._scope)}::{quoted(key)}>"

    def declare(self, initial: str, type_: str, is_mutable: bool = False) -> str:
        symbol = f"@weight{len(self._globals)}"
        mutable = "mutable " if is_mutable else ""
        self._globals.append(
            f"util.global private {mutable}{symbol} = {initial} : {type_} {self._at}"
        )
        return symbol

    def load(self, symbol: str, type_: str) -> tuple[str, str]:
        return self.emit(f"util.global.load {symbol} : {type_}", [type_])[0]

    def emit(self, text: str, types: Sequence[str] = (), at: str = "") -> list[tuple[str, str]]:
        name = f"%{len(self._lines)}"
        results = f"{name}:{len(types)} = " if types else ""
        self._lines.append(f"{results}{text} {at or self._at}")
        return [(f"{name}#{i}", type_) for i, type_ in enumerate(types)]

    def op(
        self, name: str, operands: Sequence[tuple[str, str]], types: Sequence[str]
    ) -> list[tuple[str, str]]:
        """`name` may be a call, as `func.call @f`."""
        values, given = _joined(operands)
        values = f"({values})" if "@" in name else f" {values}"
        return self.emit(f"{name}{values} : ({given}) -> ({', '.join(types)})", types)

    def text(
        self,
        results: Iterable[tuple[str, tuple[str, str]]],
        updates: Iterable[tuple[int, tuple[str, str]]] = (),
        name: str = "main",
    ) -> str:
        """`results` have their names, and `updates` the positions of the arguments they are for."""
        marked = [(f"tw.name = {quoted(key)}", value) for key, value in results]
        marked += [(f"tw.updates = {position}", value) for position, value in sorted(updates)]
        declared = ", ".join(f"{type_} {{{mark}}}" for mark, (_, type_) in marked)
        head = f"func.func @{quoted(name)}({', '.join(self._arguments)}) -> ({declared}) {{"
        tail = "return {} : {}".format(*_joined([x for _, x in marked])) if marked else "return"
        lines = [*self._globals, head, *self._lines, f"{tail} {self._at}", f"}} {self._at}", ""]
        return "\n".join(lines)


def _joined(values: Sequence[tuple[str, str]]) -> tuple[str, str]:
    return ", ".join(name for name, _ in values), ", ".join(type_ for _, type_ in values)


def distinct(names: Iterable[str]) -> list[str]:
    """A name that comes again gets a number."""
    taken: dict[str, None] = {}
    for name in names:
        candidate, number = name, 0
        while candidate in taken:
            candidate = f"{name}.{(number := number + 1)}"
        taken[candidate] = None
    return list(taken)
