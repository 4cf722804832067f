"""Writes cases in the torch dialect."""

import runpy
from pathlib import Path

import numpy as np
from aten_cases import Late

# The backend's writer, by its file: its package would import PyTorch.
BACKEND = Path(__file__).resolve().parents[4] / "python/tilewright/_torch"
DIALECT = runpy.run_path(str(BACKEND / "dialect.py"))
NUMBERS = {"b": DIALECT["BOOL"], "i": DIALECT["INT"], "f": DIALECT["FLOAT"]}


class Program:
    """One function in the torch dialect that makes many calls and returns all their results."""

    def __init__(self, dynamic):
        self.dynamic, self.fixed = dynamic, ()
        self.function, self.inputs, self.results = DIALECT["Function"](), [], []
        self.op = self.function.op

    def type_of(self, array, static=False):
        sizes = (
            None if self.dynamic and not static and size > 1 and axis not in self.fixed else size
            for axis, size in enumerate(array.shape)
        )
        return DIALECT["tensor_type"](sizes, array.dtype.name)

    def value(self, given, static=False):
        if isinstance(given, np.ndarray):
            self.inputs.append(given)
            return self.function.argument(self.type_of(given, static))
        if isinstance(given, Late):
            array = np.array(given.value)
            return self.op("aten.item", [self.value(array)], [NUMBERS[array.dtype.kind]])[0]
        if isinstance(given, list):
            return self.function.list_of([self.value(item) for item in given])
        return self.function.constant(given)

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
        return self.function.text(self.results)
