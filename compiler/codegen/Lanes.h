// Vector steps through a nest of parallel loops. The lanes of a step may span several loops, which
// is how short rows fill a vector and how a transposition reads and writes whole vectors.
#pragma once

#include "compiler/codegen/Evaluator.h"

namespace tw::codegen {

class Lanes {
public:
  struct Part {
    kernel::Loop loop;
    int64_t width;
  };
  /// Slowest first. With none, steps are scalar.
  llvm::SmallVector<Part, 3> parts;

  int64_t width() const;
  /// `loops` with each one's extent counted in steps, and those with lanes last.
  kernel::Loops stepsOf(llvm::ArrayRef<kernel::Loop> loops) const;

  /// As a plan holds it: `d0*8,d1*8`.
  std::string toString() const;
  static Lanes parse(llvm::StringRef text, llvm::ArrayRef<kernel::Loop> loops);
};

/// One step. `position` sets each loop of stepsOf; `inner` loops run in order inside the step.
void emitStep(Evaluator &e, llvm::ArrayRef<kernel::Expr> stores, const Lanes &lanes,
              const kernel::Rewriter &position, llvm::ArrayRef<kernel::Loop> inner = {});

/// Every step, in order.
void emitNest(Evaluator &e, llvm::ArrayRef<kernel::Loop> loops, llvm::ArrayRef<kernel::Expr> stores,
              const Lanes &lanes);

} // namespace tw::codegen
