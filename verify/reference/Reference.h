// The reference: a model, compiled by LLVM's JIT, and the host side that it calls.
#pragma once

#include "verify/reference/Demand.h"

namespace mlir {
class ExecutionEngine;
}

namespace tw::verify {

/// Row-major positions in one result, increasing.
using Positions = std::vector<int64_t>;
/// The bits of an f64 for a float, and the sign-extended value for an integer.
using Elements = std::vector<int64_t>;

class Reference {
public:
  /// Compiles the model and runs it for its shapes, computing as few elements as that allows.
  explicit Reference(Model model);
  ~Reference();

  const std::vector<std::vector<int64_t>> &resultSizes() const { return sizes; }

  /// About how many scalar ops one trial takes for these elements of the results.
  double work(const std::vector<std::optional<Box>> &results) const;

  /// The elements at `positions` of each result. Nothing if this trial's roundings gave the results
  /// other shapes or kept a loop from ending; trial 0 must come first, and always has an answer.
  std::optional<std::vector<Elements>> run(int trial, const std::vector<Positions> &positions);

  /// How often a generic ran, and its largest extents.
  struct Usage {
    int64_t runs = 0;
    std::vector<int64_t> extents;
  };

private:
  Model model;
  std::unique_ptr<mlir::ExecutionEngine> engine;
  void (*entry)() = nullptr;
  Observations observations;
  std::vector<Usage> usage;
  std::vector<std::vector<int64_t>> sizes;
  int64_t firstTrialTicks = 0;
};

} // namespace tw::verify
