// An accumulator's error grows with the terms that it takes, until they no longer change it: an
// f32 that holds 2^24 ignores every further 1. So a long sum is taken in blocks. After each block
// the accumulator is added to a total, and keeps only what that addition rounded off, as in Kahan's
// summation. The error is then that of one block, however many there are.
//
// The totals double the accumulators' registers, so only long sums have them. Where the length is
// known only at run time, the plan holds a second one with blocks, and the host picks.
#pragma once

#include "compiler/gpu/GpuTarget.h"

namespace tw::gpu {

/// The part of a plan that says how it takes its sum over K, or over the keys.
struct LongSumPlan {
  /// The terms in each block, or 0 for a sum without blocks.
  int64_t blockTerms = 0;
  /// The plan to use in this one's place if the sum turns out to have more terms than `limit`.
  std::optional<kernel::Plan> replacement;
  int64_t limit = 0;

  /// The steps in each block, or 0 if there are none.
  int64_t stepsInBlock(int64_t termsInStep) const;
  Alternatives alternativesFor(const kernel::Index &terms) const;

  static void fields(auto &self, auto &&field) {
    field("sum_block", self.blockTerms, 0);
    field("long.plan", self.replacement);
    field("long.limit", self.limit, 0);
  }
};

/// When a sum is long, and how it is then cut up.
class SumLimit {
public:
  /// Of a matmul with such operands, and of attention over its keys.
  static SumLimit ofMatmul(mlir::Type operand);
  static SumLimit ofAttention(mlir::Type operand);

  bool isExceededBy(const kernel::Index &terms) const { return terms.valueOr(0) > longest; }
  /// Whether that depends on run-time sizes.
  bool mayBeExceededBy(const kernel::Index &terms) const {
    return !terms.isConstant() && terms.interval().high > longest;
  }
  LongSumPlan plan(bool hasBlocks) const;
  /// Gives `own` the plan to use at run time in its place, when the sum turns out long.
  void provide(LongSumPlan &own, const kernel::Plan &replacement) const;

private:
  explicit SumLimit(int64_t longest) : longest(longest) {}
  int64_t longest;
};

/// Adds each accumulator to its total, and leaves in it what was rounded off.
void carryOver(mlir::ImplicitLocOpBuilder &b, llvm::MutableArrayRef<mlir::Value> totals,
               llvm::MutableArrayRef<mlir::Value> accumulators);

struct BlockedLoop {
  /// The steps are [0, end), which lies within [0, extent).
  kernel::Index extent;
  mlir::Value end;
  /// As LongSumPlan::stepsInBlock gives it.
  int64_t blockSteps;
  /// How many of the carried values, from the first, have totals.
  size_t accumulators;
  /// Takes the place of carryOver.
  llvm::function_ref<void(llvm::MutableArrayRef<mlir::Value>, llvm::MutableArrayRef<mlir::Value>)>
      endBlock = nullptr;

  using Block = llvm::function_ref<codegen::Values(mlir::Value, mlir::Value, mlir::ValueRange)>;
  /// `block` runs the steps from its first argument to its second. Totals start as their
  /// accumulators do, and take their place in the result.
  codegen::Values runBlocks(codegen::Evaluator &e, mlir::ValueRange initial, Block block) const;
  codegen::Values runSteps(codegen::Evaluator &e, mlir::ValueRange initial,
                           codegen::Evaluator::LoopBody step) const;
};

} // namespace tw::gpu
