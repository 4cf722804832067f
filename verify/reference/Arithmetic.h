// The arithmetic of the reference. Every float is held as an f64, and each op's result passes
// through one of the functions here, which decide what the rounding to its declared type does.
//
// A correct kernel has many possible results, so the reference runs as a series of trials, each a
// different legal way to round, and the spread of their results is the bound on an element's error.
// This is Monte Carlo arithmetic. It follows errors through cancellation, comparisons and loops.
#pragma once

#include "format/Types.h"

#include "llvm/ADT/APFloat.h"

#include <optional>

namespace tw::verify {

using FloatKind = llvm::APFloat::Semantics;

FloatKind kindOf(format::Element element);

struct Trial {
  enum class Rounding {
    /// To nearest in the declared type, but sums in at least f32.
    AsWritten,
    /// None beyond f64's own.
    Wide,
    /// A random error of a few times the largest that rounding makes.
    Perturbed,
    /// The same, and sums of narrow products drift towards zero, as in matrix instructions.
    Truncating,
    /// As `Perturbed`, and equal terms of a sum err alike.
    Repeating,
  };

  /// Which of a sum's parts overflow depends on how a kernel groups the terms. Trials that round
  /// at random keep a sum that is too large, or let it overflow in either direction, or in both.
  enum class Overflow { Never, Upwards, Downwards, BothWays };

  Rounding rounding = Rounding::AsWritten;
  Overflow overflow = Overflow::Never;
  uint64_t seed = 0;
  /// A float sum takes every `lanes`th term first, as one lane of a vector would.
  int64_t lanes = 1;
  bool backwards = false;
  /// What a division by zero, an oversized shift or a conversion out of range gives.
  int64_t arbitrary = 0;
  /// The bytes of fresh memory.
  uint8_t fill = 0;
  /// Only `arbitrary` and `fill` differ from the first trial, so what changes is undefined.
  bool probesUndefined = false;
};

inline constexpr int trialCount = 74;

Trial trialNumber(int number);

double roundToNearest(double value, FloatKind kind);
uint64_t toBits(double value, FloatKind kind);
double fromBits(uint64_t bits, FloatKind kind);

// `site` tells ops apart, so that two of them do not err alike on the same value.

/// The result of a correctly rounded op.
double roundResult(const Trial &trial, double value, FloatKind kind, uint64_t site);
/// The result of a math function, which may be a few units in the last place off.
double roundApproximation(const Trial &trial, double value, FloatKind kind, uint64_t site);
/// One step of a sum whose terms a kernel may add in any order.
double accumulate(const Trial &trial, double sum, double term, FloatKind kind, bool narrowInputs);

} // namespace tw::verify
