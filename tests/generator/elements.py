"""Element types. Floats are held as float64, and integers as their signed value in int64."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Element:
    name: str
    bits: int
    precision: int = 0  # a float's significant bits

    def __str__(self):
        return self.name

    @property
    def is_float(self):
        return self.precision > 0

    def ulp(self, magnitude):
        # gfx90a may flush f16 denormals; the others' are far below any error that matters here.
        floor = {"f16": 2.0**-14, "f64": 1e-300}.get(self.name, 1e-37)
        return np.maximum(magnitude * 2.0 ** (1 - self.precision), floor)

    def nearest(self, data):
        """Rounds a float, or wraps an integer."""
        if not self.is_float:
            spare = np.int64(64 - self.bits)
            return np.asarray(np.asarray(data).astype(np.int64) << spare >> spare)
        if self is F16:
            return np.asarray(data).astype(np.float16).astype(np.float64)
        fraction, exponent = np.frexp(data)
        return np.asarray(
            np.ldexp(np.rint(np.ldexp(fraction, self.precision)), exponent - self.precision)
        )

    def unsigned(self, data):
        return np.asarray(data).astype(np.uint64) & np.uint64(2**self.bits - 1)

    def literal(self, number):
        if self is I1:
            return "true" if number else "false"
        if not self.is_float:
            return str(int(number))
        if np.isfinite(number):
            return np.format_float_positional(float(number), trim="0")
        return hex(int(self.to_file(np.array(number)).view(f"u{self.bits // 8}")))

    def to_file(self, data):
        """The array that stands for `data` in a .npy file."""
        if self is BF16:
            return np.asarray(data.astype(np.float32).view(np.uint32) >> np.uint32(16), np.uint16)
        if self is I1:
            return data.astype(bool)
        return data.astype(f"{'f' if self.is_float else 'i'}{max(self.bits // 8, 1)}")

    def from_file(self, array):
        if self is BF16 and array.dtype.itemsize == 2:
            bits = array.view(np.uint16).astype(np.uint32) << np.uint32(16)
            array = np.asarray(bits, np.uint32).view(np.float32)
        return array.astype(np.float64) if self.is_float else self.nearest(array)


F32, F16, BF16, F64 = (
    Element("f32", 32, 24),
    Element("f16", 16, 11),
    Element("bf16", 16, 8),
    Element("f64", 64, 53),
)
I1, I4, I8, I16, I32, I64 = (Element(f"i{bits}", bits) for bits in (1, 4, 8, 16, 32, 64))
INDEX = Element("index", 64)

# Lists to choose from: the simplest comes first, and common ones stand more than once.
FLOATS = (F32, F32, F32, F16, F16, BF16, F64)
INTEGERS = (I32, I32, I8, I8, I16, I64)
NUMBERS = FLOATS + INTEGERS
ALL = (*FLOATS, *NUMBERS, I1, I4, INDEX)
