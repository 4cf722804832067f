// Convolutions in f64, from the definition. It shares nothing with conv/Source.cpp or the compiler.
#pragma once

#include "conv/Problem.h"

#include <functional>

namespace tw::conv {

/// What is summed for each element: its terms, their magnitudes or their squares.
enum class Terms { Signed, Magnitudes, Squares };

/// The part of a result whose outer index starts at `first`, ordered by outer index, position and
/// channel. It has a list of sums for each kind of Terms that was asked for.
struct Slab {
  int64_t first;
  std::vector<std::vector<double>> sums;
};

/// Passes the result to `take` in slabs, so that no large tensor is ever held in f64. The slabs
/// come one at a time, in any order. `arguments` follow operandsOf.
void computeReference(const Problem &problem, Direction direction,
                      const std::vector<Tensor> &arguments, const std::vector<Terms> &kinds,
                      int threads, const std::function<void(const Slab &)> &take);

} // namespace tw::conv
