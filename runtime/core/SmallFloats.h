// The floats of 8 bits and fewer, on the host. Tensor.h has conversions for every float.
#pragma once

#include "format/Types.h"

namespace tw::runtime {

inline bool isSmallFloat(format::Element element) {
  return format::isFloat(element) && format::bitWidth(element) <= 8;
}

/// As `arith.truncf` and `arith.extf` convert; see docs/reference/numerics.md.
uint64_t smallFloatToBits(format::Element element, double value);
double smallFloatFromBits(format::Element element, uint64_t bits);

/// Whether `value` is rounded, as opposed to overflowing or being of a kind that the type lacks.
bool smallFloatHolds(format::Element element, double value);
double largestSmallFloat(format::Element element);
/// The distance from 1 to the next number.
double smallFloatEpsilon(format::Element element);

} // namespace tw::runtime
