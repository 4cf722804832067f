// The values that a problem runs on.
#pragma once

#include "conv/Problem.h"

namespace tw::conv {

/// Ordered by how little is known about the sums.
enum class Data {
  /// Signed, never zero, and so coarse that every partial sum is exact in f32.
  Exact,
  /// Uniform in [-1, 1].
  Random,
  /// The user's.
  Given,
};

/// Exact or random values. They depend on the problem, the operand and the seed alone.
Tensor makeOperand(const Problem &problem, Operand operand, Data data, uint64_t seed);

/// A raw file, which may be longer than the tensor. Throws tw::Error if it is shorter.
Tensor readOperand(const Problem &problem, Operand operand, const std::string &path);

} // namespace tw::conv
