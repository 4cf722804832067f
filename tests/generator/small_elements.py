"""Floats of 8 bits and fewer, each as a table of its values. A file holds their codes, as bytes."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .elements import Element


@dataclass(frozen=True)
class SmallFloat(Element):
    bias: int = 0
    # Which codes are not finite: "ieee", "fn" (the last magnitude), "fnuz" (-0) or "none".
    specials: str = "none"

    @cached_property
    def ladder(self):
        """The magnitudes in the order of their codes, and one more, as if all were finite."""
        one = 2 ** (self.precision - 1)
        exponent, fraction = np.divmod(np.arange(2 ** (self.bits - 1) + 1), one)
        return (fraction / one + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - self.bias)

    @property
    def last(self):
        """The code of the largest finite number."""
        reserved = {"ieee": 2 ** (self.precision - 1), "fn": 1}.get(self.specials, 0)
        return 2 ** (self.bits - 1) - 1 - reserved

    @cached_property
    def table(self):
        """The value of each code."""
        positive = self.ladder[:-1].copy()
        positive[self.last + 1 :] = np.nan
        if self.specials == "ieee":
            positive[self.last + 1] = np.inf
        values = np.concatenate([positive, -positive])
        if self.specials == "fnuz":
            values[len(positive)] = np.nan
        return values

    def to_file(self, data):
        """The codes that `arith.truncf` gives."""
        size = np.where(np.isnan(data), np.inf, np.abs(data))
        middles = (self.ladder[:-1] + self.ladder[1:]) / 2
        down, up = (np.searchsorted(middles, size, side) for side in ("left", "right"))
        code = np.minimum(np.where(down % 2 == 0, down, up), self.last + (self.specials != "none"))
        sign = np.signbit(data) * 2 ** (self.bits - 1)
        if self.specials == "ieee":
            code = code + np.isnan(data) * 2 ** (self.precision - 2)
        if self.specials == "fnuz":
            sign = sign * (code != 0)
        return np.asarray(code | sign, np.uint8)

    def from_file(self, array):
        return np.asarray(self.table[array.view(np.uint8)])

    def nearest(self, data):
        return self.from_file(self.to_file(data))

    def literal(self, number):
        return hex(int(self.to_file(np.array(number))))

    def boundaries(self):
        """Every number, and every tie between two, of both signs and a little past the largest."""
        sizes = np.concatenate([self.ladder, (self.ladder[:-1] + self.ladder[1:]) / 2])
        return np.concatenate([sizes, -sizes])


@dataclass(frozen=True)
class Exponent(SmallFloat):
    """A power of two, with no sign and no zero."""

    @cached_property
    def table(self):
        return np.append(2.0 ** (np.arange(255) - self.bias), np.nan)

    def to_file(self, data):
        return np.asarray(np.asarray(data, np.float32).view(np.uint32) >> np.uint32(23), np.uint8)

    def boundaries(self):
        return self.table[:-1]


E4M3 = SmallFloat("f8E4M3FN", 8, 4, bias=7, specials="fn")
E5M2 = SmallFloat("f8E5M2", 8, 3, bias=15, specials="ieee")
E4M3FNUZ = SmallFloat("f8E4M3FNUZ", 8, 4, bias=8, specials="fnuz")
E5M2FNUZ = SmallFloat("f8E5M2FNUZ", 8, 3, bias=16, specials="fnuz")
E2M1 = SmallFloat("f4E2M1FN", 4, 2, bias=1)
E8M0 = Exponent("f8E8M0FNU", 8, 1, bias=127, specials="fn")

# Those that hold a tensor's values, as opposed to its scales.
VALUES = (E4M3, E4M3FNUZ, E2M1, E5M2, E5M2FNUZ)
SMALL_FLOATS = (*VALUES, E8M0)
