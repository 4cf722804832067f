"""Element types. Floats are held as float64, and integers as their signed value in int64."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Element:
    name: str
    bits: int
    precision: int = 0  # a float's significant bits
    top: int = 0  # a float's largest exponent

    def __str__(self):
        return self.name

    @property
    def is_float(self):
        return self.precision > 0

    @property
    def smallest(self):
        """A float's smallest denormal."""
        return 2.0 ** (2 - self.top - self.precision)

    def ulp(self, magnitude):
        # Only f16's denormals are near enough to ordinary values to matter in a bound.
        floor = {"f16": self.smallest, "f64": 1e-300}.get(self.name, 1e-37)
        return np.maximum(magnitude * 2.0 ** (1 - self.precision), floor)

    def nearest(self, data):
        """Rounds a float, or wraps an integer."""
        if not self.is_float:
            spare = np.int64(64 - self.bits)
            return np.asarray(np.asarray(data).astype(np.int64) << spare >> spare)
        if self is not BF16:
            return np.asarray(data).astype(f"f{self.bits // 8}").astype(np.float64)
        last_place = np.maximum(np.frexp(data)[1], 2 - self.top) - self.precision
        return F32.nearest(np.ldexp(np.rint(np.ldexp(data, -last_place)), last_place))

    def special(self):
        """Numbers that a compiler folds, or that an instruction holds in place of a register."""
        if self.is_float:
            numbers = [0.0, 1.0, 2.0, 0.0, -0.0, 0.5, 4.0, -1.0, -2.0, -0.5, -4.0, 0.5 / np.pi]
            # As an f32, this has the bits of the high half of an f64's 1.
            return self.nearest([*numbers, 1.875]).tolist()
        numbers = [0, 1, -1, 2, 0, 4, 64, 65, -16, -17, 255, 256, 2**15, 2**16 - 1, 2**24 + 1]
        return self.nearest(numbers).tolist() + self.extremes()

    def extremes(self):
        """The ends of the type's range, and of each range within it."""
        if not self.is_float:
            half, top = 2 ** (self.bits // 2), 2 ** (self.bits - 1) - 1
            return self.nearest([top, -top - 1, -top, half, half - 1, half // 2]).tolist()
        normal, step = 2.0 ** (1 - self.top), 2.0 ** (1 - self.precision)
        largest = (2 - step) * 2.0**self.top
        sizes = [np.inf, self.smallest, normal - self.smallest, normal, largest, 1 + step, 1 / step]
        return [np.nan, *(sign * size for size in sizes for sign in (-1, 1))]

    def unsigned(self, data):
        return np.asarray(data).astype(np.uint64) & np.uint64(2**self.bits - 1)

    def literal(self, number):
        if self is I1:
            return "true" if number else "false"
        if not self.is_float:
            return str(int(number))
        if number == 0 or 1e-9 < abs(number) < 1e9:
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
    Element("f32", 32, 24, 127),
    Element("f16", 16, 11, 15),
    Element("bf16", 16, 8, 127),
    Element("f64", 64, 53, 1023),
)
I1, I2, I4, I8, I16, I32, I64 = (Element(f"i{bits}", bits) for bits in (1, 2, 4, 8, 16, 32, 64))
INDEX = Element("index", 64)

# Lists to choose from: the simplest comes first, and common ones stand more than once.
FLOATS = (F32, F32, F32, F16, F16, BF16, F64)
INTEGERS = (I32, I32, I8, I8, I16, I64)
NUMBERS = FLOATS + INTEGERS
ALL = (*FLOATS, *NUMBERS, I1, I4, INDEX, I2)
