// Comparing two tensors element by element.
#pragma once

#include "runtime/Tensor.h"

namespace tw::runtime {

/// A float passes if it equals the expected value, or that is finite and
/// |actual - expected| <= absolute + relative * |expected|. Integers must be equal.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  bool nanMatchesNan = true;
  /// Compare floats by their bits.
  bool exact = false;
};

/// How the tensors differ, as one clause: their shapes, or the first wrong element, both values and
/// how many are wrong. Nothing if they agree.
std::optional<std::string> findMismatch(const Tensor &actual, const Tensor &expected,
                                        const Tolerance &tolerance);

/// The coordinates of a row-major position, as `[2, 0, 5]`.
std::string positionText(int64_t index, const std::vector<int64_t> &dims);

/// The largest finite magnitude, or 0.
double largestMagnitude(const Tensor &tensor);

} // namespace tw::runtime
