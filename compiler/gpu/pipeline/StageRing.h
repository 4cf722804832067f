// The stages of the current step and of the following ones, as values that a loop carries and
// rotates. That takes fewer instructions than the step's remainders would.
#pragma once

#include "compiler/codegen/Evaluator.h"

namespace tw::gpu {

class StageRing {
public:
  StageRing(codegen::Evaluator &e, int64_t count) : e(e) {
    for (int64_t stage = 0; stage < count; ++stage)
      stages.push_back(e.constant(stage));
  }

  /// That of the step which lies `distance` after the current one.
  kernel::Index at(int64_t distance) {
    int64_t count = std::ssize(stages);
    mlir::Value stage = stages[llvm::mod(distance, count)];
    if (std::optional<int64_t> known = mlir::getConstantIntValue(stage))
      return *known;
    auto [entry, isNew] = variables.try_emplace(stage);
    if (isNew)
      entry->second = e.variable(count, stage);
    return entry->second;
  }

  /// Makes the next step the current one.
  void rotate() { std::rotate(stages.begin(), stages.begin() + 1, stages.end()); }

  /// What a loop must carry, and assign again.
  llvm::MutableArrayRef<mlir::Value> carried() {
    return llvm::MutableArrayRef(stages).drop_front(stages.size() == 1);
  }

private:
  codegen::Evaluator &e;
  codegen::Values stages;
  llvm::DenseMap<mlir::Value, kernel::Index> variables;
};

} // namespace tw::gpu
