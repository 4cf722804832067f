// Judging a compiled program's results by the reference's trials.
#pragma once

#include "verify/reference/Reference.h"

namespace tw::verify {

struct Verdict {
  /// Fewer than the result has if it was sampled.
  int64_t compared = 0;
  /// Of those, the ones that depend on something that the program leaves undefined.
  int64_t undefined = 0;
  /// And the ones that are an infinity or a NaN, which hide most errors.
  int64_t notFinite = 0;
  /// Among the elements that passed, from the reference rounded as written.
  double largestDifference = 0;
  /// What is wrong, as one clause; empty if nothing is.
  std::string mismatch;
};

/// For the first results, a row-major position that deserves a look, if any.
using Suspects = std::vector<std::optional<int64_t>>;

/// One verdict for each result. If a trial over all elements would take more than `budget` scalar
/// ops, a sample that `seed` picks is compared, and with it the suspects.
std::vector<Verdict> compare(Reference &reference, std::span<const runtime::Tensor> results,
                             double budget, uint64_t seed,
                             llvm::function_ref<Suspects()> findSuspects = nullptr);

} // namespace tw::verify
