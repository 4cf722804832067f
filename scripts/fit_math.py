#!/usr/bin/env python3
"""Fits the math library's polynomials and prints compiler/codegen/math/Coefficients.h.

    scripts/fit_math.py > compiler/codegen/math/Coefficients.h && make format

Each polynomial is the weighted minimax fit, found by Remez's exchange on a grid, of the lowest
degree that meets its error budget. Needs mpmath.
"""

from __future__ import annotations

import struct
import textwrap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from mpmath import mp

Real: TypeAlias = Any  # mpmath has no type annotations
GRID = 400
mp.prec = 256


@dataclass(frozen=True)
class Format:
    precision: int
    erf_limit: float  # from here on erf rounds to 1
    erfc_limit: float  # and erfc to 0

    def round(self, value: Real) -> float:
        code = "f" if self.precision == 24 else "d"
        return float(struct.unpack(code, struct.pack(code, float(value)))[0])


F32 = Format(24, 4.0, 10.25)
F64 = Format(53, 6.0, 27.5)


@dataclass(frozen=True)
class Problem:
    name: str
    meaning: str
    low: float
    high: float
    target: Callable[[Real], Real]
    # What turns the polynomial's error into the function's relative error.
    weight: Callable[[Real], Real]
    # In units of 2^-precision, which is between half an ulp and one ulp.
    budget: float = 0.25


def odd_series(name: str, function: Callable[[Real], Real], limit: float) -> Problem:
    def ratio(z: Real) -> Real:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    meaning = f"{name.lower()}(x) = x + x^3 P(x^2) for |x| <= {limit}"
    return Problem(name, meaning, 0, limit**2, lambda z: (ratio(z) - 1) / z, lambda z: z / ratio(z))


def scaled_erfc(q: Real) -> Real:
    x = 3 * (1 + q) / (1 - q)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def problems(kind: Format) -> list[Problem]:
    return [
        Problem(
            "Exp",
            "exp(r) = 1 + r + r^2 P(r) for |r| <= ln(2) / 2",
            -0.3467,
            0.3467,
            lambda r: (mp.expm1(r) - r) / r**2,
            lambda r: r**2 / abs(mp.expm1(r)),
        ),
        Problem(
            "Log",
            "log(1 + f) = f + f^2 P(f) for sqrt(1/2) <= 1 + f <= sqrt(2)",
            -0.2929,
            0.4143,
            lambda f: (mp.log1p(f) - f) / f**2,
            lambda f: f**2 / abs(mp.log1p(f)),
            budget=0.6,
        ),
        Problem(
            "LogTail",
            "log((1 + s) / (1 - s)) = 2 s + 2/3 s^3 + s^5 P(s^2) for |s| <= 3 - 2 sqrt(2)",
            0,
            0.02944,
            lambda z: (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2 - 2 * z / 3) / z**2,
            lambda z: z**2 / 2,
            budget=2**-12,
        ),
        odd_series("Sin", mp.sin, 0.8),
        Problem(
            "Cos",
            "cos(x) = 1 + x^2 P(x^2) for |x| <= 0.8",
            0,
            0.64,
            lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
            lambda z: z / mp.cos(mp.sqrt(z)),
        ),
        odd_series("Asin", mp.asin, 0.5),
        odd_series("Atan", mp.atan, 1.0),
        odd_series("Sinh", mp.sinh, 1.0),
        Problem(
            "Erf",
            "erf(x) = -expm1(-x - x P(x)) for 0 <= x <= kErfLimit",
            0,
            kind.erf_limit,
            lambda x: -mp.log(mp.erfc(x)) / x - 1,
            lambda x: x * mp.erfc(x) / mp.erf(x),
            budget=0.6,
        ),
        Problem(
            "Erfc",
            "erfc(x) = exp(-x^2) (1 + P((x - 3) / (x + 3))) / (1 + 2 x) for 0 <= x <= kErfcLimit",
            -1,
            (kind.erfc_limit - 3) / (kind.erfc_limit + 3),
            lambda q: scaled_erfc(q) - 1,
            lambda q: 1 / scaled_erfc(q),
        ),
        Problem(
            "Cbrt",
            "cbrt(x) is P(x) to 16 bits for 1 <= x <= 2",
            1,
            2,
            mp.cbrt,
            lambda x: 1 / mp.cbrt(x),
            budget=2.0 ** (kind.precision - 16),
        ),
    ]


def alternating_extrema(errors: list[Real], count: int) -> list[int]:
    """The places of `count` large errors of alternating sign, the largest among them."""
    peaks: list[int] = []
    for i, error in enumerate(errors):
        if not peaks or (error > 0) != (errors[peaks[-1]] > 0):
            peaks.append(i)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = i
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def remez(samples: list[tuple[Real, Real, Real]], degree: int) -> tuple[list[Real], Real]:
    """Fits (x, target, weight) samples. Returns the coefficients, lowest first, and the error."""
    count = degree + 2
    nodes = [(2 * i + 1) * len(samples) // (2 * count + 1) for i in range(count)]
    for _ in range(40):
        chosen = [samples[i] for i in nodes]
        rows = [
            [x**k for k in range(degree + 1)] + [(-1) ** i / weight]
            for i, (x, _, weight) in enumerate(chosen)
        ]
        *coefficients, level = mp.lu_solve(rows, [target for _, target, _ in chosen])
        errors = [(mp.polyval(coefficients[::-1], x) - y) * weight for x, y, weight in samples]
        worst = max(map(abs, errors))
        if worst <= 1.01 * abs(level):
            return coefficients, worst
        nodes = alternating_extrema(errors, count)
    raise ArithmeticError(f"the exchange does not settle at degree {degree}")


def fit(problem: Problem, kind: Format) -> list[float]:
    middle, radius = (problem.high + problem.low) / 2, (problem.high - problem.low) / 2
    grid = [middle - radius * mp.cos(mp.pi * (i + 0.5) / GRID) for i in range(GRID)]
    samples = [(x, problem.target(x), problem.weight(x)) for x in grid]
    budget = mp.ldexp(problem.budget, -kind.precision)
    degree = 2
    while True:
        coefficients, error = remez(samples, degree)
        if error <= budget:
            return [kind.round(c) for c in coefficients]
        # No degree gains these functions more than 16 bits, so this skips none that would do.
        degree += max(1, int(mp.log(error / budget, 2)) // 16)


def braces(values: list[float]) -> str:
    return "{" + ", ".join(repr(value) for value in values) + "}"


def three_doubles(value: Real) -> list[float]:
    parts: list[float] = []
    for _ in range(3):
        parts.append(float(value - mp.fsum(parts)))
    return parts


def two_over_pi_words(count: int) -> list[int]:
    with mp.workprec(32 * count + 64):
        bits = int(mp.floor(mp.ldexp(2 / mp.pi, 32 * (count - 1))))
    return [bits >> 32 * i & 0xFFFFFFFF for i in reversed(range(count))]


def main() -> None:
    print(
        textwrap.dedent("""\
        // Written by scripts/fit_math.py: change that, not this. Coefficients are lowest first.
        #pragma once

        #include "compiler/codegen/math/Lanes.h"

        namespace tw::codegen::math {
        """)
    )
    constants = {
        "Ln2": mp.ln2,
        "Log2E": 1 / mp.ln2,
        "Log10E": 1 / mp.ln10,
        "HalfPi": mp.pi / 2,
        "TwoThirds": mp.mpf(2) / 3,
    }
    for name, value in constants.items():
        print(f"inline constexpr Precise k{name}{braces(three_doubles(value))};")
    print(f"inline constexpr PerFormat<double> kErfLimit{braces([F32.erf_limit, F64.erf_limit])};")
    limits = braces([F32.erfc_limit, F64.erfc_limit])
    print(f"inline constexpr PerFormat<double> kErfcLimit{limits};")
    print("\n/// 2 / pi in base 2^32, from its integer part on.")
    words = ", ".join(f"0x{word:08x}" for word in two_over_pi_words(38))
    print(f"inline constexpr uint32_t kTwoOverPiWords[] = {{{words}}};")
    for narrow, wide in zip(problems(F32), problems(F64), strict=True):
        name = f"k{narrow.name}"
        print(f"\n/// {narrow.meaning}.")
        print(f"inline constexpr double {name}32[] = {braces(fit(narrow, F32))};")
        print(f"inline constexpr double {name}64[] = {braces(fit(wide, F64))};")
        print(f"inline constexpr Polynomial {name}{{{name}32, {name}64}};")
    print("\n} // namespace tw::codegen::math")


if __name__ == "__main__":
    main()
