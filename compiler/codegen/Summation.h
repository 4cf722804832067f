// The loops of a reduction, arranged so that a sum of floats keeps its digits however long it is.
//
// One running f32 sum loses a little of each term, and all of it once it is 2^24 times as large. So
// a long loop goes in blocks. Each block sums from zero, and its sum joins the total by Kahan's
// compensated addition. The error is then that of one block, for a few more operations per block.
#pragma once

#include "compiler/codegen/Evaluator.h"

namespace tw::codegen {

class Summation {
public:
  /// The terms that are added in a row. PyTorch's cascade has about as many.
  static constexpr int64_t usualBlock = 32;

  /// Loops of up to twice `blockTerms` terms stay plain, as do all that sum no floats.
  Summation(Evaluator &e, kernel::Combiner combiner, int64_t blockTerms = usualBlock)
      : e(e), combiner(combiner), blockTerms(blockTerms), blockSteps(blockTerms) {}

  /// The summation for a loop whose every step runs these loops, outermost first, by this one.
  Summation around(llvm::ArrayRef<kernel::Index> extents) const;

  /// As Evaluator::loop and Evaluator::nest, for a body that only combines terms into the values
  /// that it carries.
  Values loop(const kernel::Index &extent, mlir::ValueRange initial,
              Evaluator::LoopBody body) const;
  Values nest(llvm::ArrayRef<kernel::Loop> loops, kernel::Rewriter outer, mlir::ValueRange initial,
              Evaluator::NestBody body) const;

private:
  bool isShort(const kernel::Index &extent) const;

  Evaluator &e;
  kernel::Combiner combiner;
  int64_t blockTerms, blockSteps;
};

struct CompensatedSum {
  mlir::Value sum;
  /// What rounding took from the sum, and zero if that is not finite.
  mlir::Value lost;
};
CompensatedSum addCompensated(mlir::ImplicitLocOpBuilder &b, mlir::Value total, mlir::Value term);

} // namespace tw::codegen
