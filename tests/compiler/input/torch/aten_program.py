"""Writes cases in the torch dialect."""

import json
import struct

import numpy as np
from aten_cases import Late

ELEMENTS = {"float16": "f16", "float32": "f32", "float64": "f64", "bool": "i1", "uint8": "ui8"}
ELEMENTS |= {"int8": "si8", "int16": "si16", "int32": "si32", "int64": "si64"}
NUMBERS = {"b": "!torch.bool", "i": "!torch.int", "f": "!torch.float"}


class Program:
    """One function in the torch dialect that makes many calls and returns all their results."""

    def __init__(self, dynamic):
        self.dynamic, self.fixed = dynamic, ()
        self.lines, self.arguments, self.inputs, self.results = [], [], [], []

    def type_of(self, array, static=False):
        sizes = (
            "?"
            if self.dynamic and not static and size > 1 and axis not in self.fixed
            else str(size)
            for axis, size in enumerate(array.shape)
        )
        return f"!torch.vtensor<[{','.join(sizes)}],{ELEMENTS[array.dtype.name]}>"

    def emit(self, text, types):
        names = [f"%{len(self.lines)}#{i}" for i in range(len(types))]
        self.lines.append(f"%{len(self.lines)}:{len(types)} = {text}")
        return list(zip(names, types, strict=True))

    def op(self, name, operands, types):
        values, given = (", ".join(part[i] for part in operands) for i in (0, 1))
        given = f"({given})" if name == "prim.ListConstruct" else given
        return self.emit(f"torch.{name} {values} : {given} -> {', '.join(types)}", types)

    def value(self, given, static=False):
        if isinstance(given, np.ndarray):
            self.arguments.append((f"%a{len(self.inputs)}", self.type_of(given, static)))
            self.inputs.append(given)
            return self.arguments[-1]
        if isinstance(given, Late):
            array = np.array(given.value)
            return self.op("aten.item", [self.value(array)], [NUMBERS[array.dtype.kind]])[0]
        if isinstance(given, list):
            items = [self.value(item) for item in given]
            return self.op("prim.ListConstruct", items, ["!torch.list<any>"])[0]
        kind = "none" if given is None else type(given).__name__
        text = "" if given is None else json.dumps(given)
        if kind == "float":
            text = "0x" + struct.pack(">d", given).hex()
        return self.emit(f"torch.constant.{kind} {text}", [f"!torch.{kind}"])[0]

    def call(self, case, form, expected):
        name = case.name if case.name.startswith(("prim.", "prims.")) else f"aten.{case.name}"
        # As in any model, the filters and the numbers of heads and channels are known.
        self.fixed = (1,) if "attention" in name or "conv" in name else ()
        operands = [
            self.value(argument, static=i == 1 and "conv" in name)
            for i, argument in enumerate(case.resolved())
        ]
        types = [self.type_of(array) for array in expected]
        if form == "number":
            number = self.op(name, operands, [NUMBERS[expected[0].dtype.kind]])
            self.results += self.op("prim.NumToTensor.Scalar", number, types)
        elif form == "list":
            parts = self.op(name, operands, ["!torch.list<vtensor>"])
            self.results += self.op("prim.ListUnpack", parts, types)
        else:
            self.results += self.op(name, operands, types)

    @property
    def text(self):
        arguments = ", ".join(f"{name}: {type_}" for name, type_ in self.arguments)
        names, types = (", ".join(result[i] for result in self.results) for i in (0, 1))
        lines = [f"func.func @main({arguments}) -> ({types}) {{", *self.lines]
        return "\n".join([*lines, f"return {names} : {types}", "}"])
