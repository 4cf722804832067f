// Comparing two tensors element by element.
#pragma once

#include "runtime/core/Tensor.h"

#include <functional>

namespace tw::runtime {

/// A float passes if it equals the expected value, or that is finite and
/// |actual - expected| <= absolute + relative * |expected|. NaN matches NaN. Integers must be
/// equal.
struct Tolerance {
  double absolute = 0;
  double relative = 0;
  /// Compare floats by their bits.
  bool exact = false;
};

/// How the tensors differ, as one clause: their shapes, or the first wrong element, both values and
/// how many are wrong. Nothing if they agree.
std::optional<std::string> findMismatch(const Tensor &actual, const Tensor &expected,
                                        const Tolerance &tolerance);

/// The same clause, for tensors of one shape whose elements `agrees` judges.
std::optional<std::string> describeMismatch(const Tensor &actual, const Tensor &expected,
                                            const std::function<bool(int64_t position)> &agrees);

/// The coordinates of a row-major position, as `[2, 0, 5]`.
std::string positionText(int64_t index, const std::vector<int64_t> &dims);

/// The largest finite magnitude, or 0.
double largestMagnitude(const Tensor &tensor);

} // namespace tw::runtime
