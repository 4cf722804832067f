// An accumulator's error grows with the terms that it takes, until they no longer change it: an
// f32 that holds 2^24 ignores every further 1. So a long sum is taken in blocks. After each block
// the accumulator is added to a total, and keeps only what that addition rounded off, as in Kahan's
// summation. The error is then that of one block, however many there are.
//
// The totals double the accumulators' registers, so only long sums have them. Where the length is
// known only at run time, the plan holds a second one with blocks, and the host picks.
#pragma once

#include "compiler/gpu/Gpu.h"

namespace tw::gpu {

/// When a sum is long, and how it is then cut up.
class SumLimit {
public:
  /// Of a matrix product with such operands, and of attention over its keys.
  static SumLimit ofMatmul(mlir::Type operand);
  static SumLimit ofAttention(mlir::Type operand);

  bool isExceededBy(const kernel::Index &terms) const { return terms.valueOr(0) > longest; }
  /// Whether that depends on run-time sizes.
  bool mayBeExceededBy(const kernel::Index &terms) const {
    return !terms.isConstant() && terms.interval().high > longest;
  }
  /// For a sum that has no plan of its own: the steps in each block, or 0 if it cannot be long.
  int64_t stepsInBlock(const kernel::Index &terms, int64_t termsInStep) const;
  /// Makes `plan` take its sum in blocks.
  void cutIntoBlocks(kernel::Plan &plan) const;
  /// Gives `plan` the plan to use at run time in its place, when the sum turns out long.
  void provide(kernel::Plan &plan, const kernel::Plan &forLongSums) const;

private:
  explicit SumLimit(int64_t longest) : longest(longest) {}
  int64_t longest;
};

/// The plan that SumLimit::provide has put into `plan`, or an empty one.
kernel::Plan planForLongSums(const kernel::Plan &plan);
/// For a kernel that has such a plan: zero for the sizes that do not need it.
kernel::Index excessOfSum(const kernel::Kernel &kernel);

/// The steps in each of the plan's blocks, or 0 if it has none.
int64_t stepsInBlock(const kernel::Plan &plan, int64_t termsInStep);

/// Adds each sum to its total, and leaves in the sum what was rounded off.
void carryOver(mlir::ImplicitLocOpBuilder &b, llvm::MutableArrayRef<mlir::Value> totals,
               llvm::MutableArrayRef<mlir::Value> sums);

struct BlockedLoop {
  /// The steps are [0, end), which lies within [0, extent).
  kernel::Index extent;
  mlir::Value end;
  /// As stepsInBlock gives it.
  int64_t blockSteps;
  /// How many of the carried values, from the first, have totals.
  size_t sums;
  /// Takes the place of carryOver.
  llvm::function_ref<void(llvm::MutableArrayRef<mlir::Value>, llvm::MutableArrayRef<mlir::Value>)>
      endBlock = nullptr;

  using Block = llvm::function_ref<codegen::Values(mlir::Value, mlir::Value, mlir::ValueRange)>;
  /// `block` runs the steps from its first argument to its second. Totals start as their sums do,
  /// and take their place in the result.
  codegen::Values runBlocks(codegen::Evaluator &e, mlir::ValueRange initial, Block block) const;
  codegen::Values runSteps(codegen::Evaluator &e, mlir::ValueRange initial,
                           codegen::Evaluator::LoopBody step) const;
};

} // namespace tw::gpu
