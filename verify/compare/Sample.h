// Which elements of the results are compared when the reference cannot afford them all.
#pragma once

#include "verify/reference/Reference.h"

namespace tw::verify {

/// For each result; nothing for one that has no elements.
using Boxes = std::vector<std::optional<Box>>;

/// Every element, if a trial over them takes at most `budget` scalar ops. Otherwise the edges, and
/// indices between them that `seed` picks.
Boxes chooseSample(const Reference &reference, double budget, uint64_t seed);

/// The work of the smallest sample.
double leastWork(const Reference &reference);

bool isPartial(const std::optional<Box> &box);

/// Grows `box` to hold the element at a row-major position.
void include(Box &box, llvm::ArrayRef<int64_t> sizes, int64_t position);

} // namespace tw::verify
