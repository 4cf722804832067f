"""Gathers TOSA ops into one function, runs it, and compares each result with its model's."""

import dataclasses

import numpy as np


@dataclasses.dataclass
class Constant:
    values: np.ndarray


@dataclasses.dataclass
class Shape:
    sizes: list


def element_type(dtype):
    dtype = np.dtype(dtype)
    prefix = {"u": "ui", "i": "i", "f": "f"}.get(dtype.kind)
    return f"{prefix}{8 * dtype.itemsize}" if prefix else "i1"


def tensor_type(array, dynamic=()):
    sizes = ["?" if axis in dynamic else str(size) for axis, size in enumerate(array.shape)]
    return f"tensor<{'x'.join([*sizes, element_type(array.dtype)])}>"


def attribute(value):
    if isinstance(value, list):
        return f"array<i64: {', '.join(map(str, value))}>"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value} : i32" if isinstance(value, int) else value


class TosaProgram:
    def __init__(self):
        self.arguments, self.lines, self.results = [], [], []

    def operand(self, value, dynamic):
        """Its name and its type."""
        name = f"%c{len(self.lines)}"
        if isinstance(value, Shape):
            count = len(value.sizes)
            kind = f"!tosa.shape<{count}>"
            values = f"dense<{value.sizes}> : tensor<{count}xindex>"
            self.lines.append(f"{name} = tosa.const_shape {{values = {values}}} : () -> {kind}")
        elif isinstance(value, Constant):
            kind = tensor_type(value.values)
            values = f'dense<"0x{value.values.tobytes().hex()}"> : {kind}'
            self.lines.append(f'{name} = "tosa.const"() <{{values = {values}}}> : () -> {kind}')
        else:
            name, kind = f"%a{len(self.arguments)}", tensor_type(value, dynamic)
            self.arguments.append((f"{name}: {kind}", value))
        return name, kind

    def add(self, op, operands, expected, dynamic=(), **attributes):
        """`dynamic` are axes of the first operand and of the result. Arrays become arguments."""
        names, kinds = zip(
            *(self.operand(value, () if i else dynamic) for i, value in enumerate(operands)),
            strict=True,
        )
        outputs = expected if isinstance(expected, tuple) else (expected,)
        results = [f"%r{len(self.results) + i}" for i in range(len(outputs))]
        types = [tensor_type(output, dynamic) for output in outputs]
        settings = ", ".join(f"{key} = {attribute(value)}" for key, value in attributes.items())
        line = (
            f"{', '.join(results)} = tosa.{op} {', '.join(names)} {{{settings}}} : "
            f"({', '.join(kinds)}) -> ({', '.join(types)})"
        )
        self.lines.append(line)
        self.results += zip(results, types, outputs, [line] * len(outputs), strict=True)

    def text(self):
        names, types = (", ".join(result[part] for result in self.results) for part in (0, 1))
        signature = ", ".join(declaration for declaration, _ in self.arguments)
        body = "\n  ".join([*self.lines, f"return {names} : {types}"])
        return f"func.func @main({signature}) -> ({types}) {{\n  {body}\n}}"

    def check(self, run, *flags):
        assert self.results
        inputs = [value for _, value in self.arguments]
        outputs = run(self.text(), inputs, *flags, results=len(self.results))
        wrong = []
        for got, (_, _, want, line) in zip(outputs, self.results, strict=True):
            assert (got.dtype, got.shape) == (want.dtype, want.shape), line
            if want.dtype.kind == "f":
                # The floats that go in are near 1, and so are the terms of their sums.
                bound = 2e-3 if want.dtype == np.float16 else 1e-5
                right = np.isclose(got, want, rtol=bound, atol=bound, equal_nan=True)
            else:
                right = got == want
            if not right.all():
                wrong.append(f"{line}\n  got {got[~right][:6]}, not {want[~right][:6]}")
        assert not wrong, "\n".join(wrong)
