// Compares every element of a result with the reference; docs/reference/miopen-driver.md has the
// bounds.
#pragma once

#include "conv/Data.h"

namespace tw::conv {

struct Verdict {
  int64_t wrong = 0;
  /// The error and the bound of the element that comes closest to its bound, or goes furthest past
  /// it. Both are shares of the reference's largest magnitude.
  double error = 0, tolerance = 0;
  /// How many are wrong, and the first of them; empty if none is.
  std::string mismatch;
};

/// `expected`, if given, has the result's type and receives the rounded reference.
Verdict check(const Problem &problem, Direction direction, const std::vector<Tensor> &arguments,
              Data data, const Tensor &result, int threads, Tensor *expected = nullptr);

} // namespace tw::conv
