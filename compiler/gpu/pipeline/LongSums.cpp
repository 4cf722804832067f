#include "compiler/gpu/pipeline/LongSums.h"

#include "compiler/codegen/Summation.h"
#include "compiler/kernel/cores/Attention.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

constexpr StringLiteral longPrefix = "long.", limitEntry = "model.longest_sum";
constexpr StringLiteral blockEntry = "sum_block";

/// Multiply-adds round at every term. A CPU's BLAS adds a few hundred in a row.
constexpr int64_t longestWideSum = 512;
/// Matrix instructions round once for several terms, and 16-bit operands are far coarser anyway.
constexpr int64_t longestNarrowSum = 32768;
/// Attention rounds each weight to 16 bits. Up to here its sums lose less than that.
constexpr int64_t longestNarrowAttention = 131072;

/// A block is an eighth of the longest sum that needs none, but long enough to repay its addition.
int64_t blockFor(int64_t longest) { return std::max<int64_t>(longest / 8, 256); }

} // namespace

SumLimit SumLimit::ofMatmul(Type operand) {
  if (!isa<FloatType>(operand))
    return SumLimit(Interval::unbounded);
  return SumLimit(storageBits(operand) == 16 ? longestNarrowSum : longestWideSum);
}

SumLimit SumLimit::ofAttention(Type operand) {
  return SumLimit(storageBits(operand) == 16 ? longestNarrowAttention : longestWideSum);
}

int64_t SumLimit::stepsInBlock(const Index &terms, int64_t termsInStep) const {
  if (!isExceededBy(terms) && !mayBeExceededBy(terms))
    return 0;
  return std::max<int64_t>(blockFor(longest) / termsInStep, 1);
}

void SumLimit::cutIntoBlocks(Plan &plan) const { plan.set(blockEntry, blockFor(longest)); }

void SumLimit::provide(Plan &plan, const Plan &forLongSums) const {
  plan.set(limitEntry, longest).include(longPrefix, forLongSums);
}

Plan planForLongSums(const Plan &plan) { return innerPlan(plan, longPrefix); }

Index excessOfSum(const Kernel &kernel) {
  Index terms = kernel.plan.path() == attentionPath ? attentionOf(kernel).key.extent
                                                    : gemmOf(kernel).k.extent;
  return terms.floorDiv(kernel.plan.number(limitEntry) + 1);
}

int64_t stepsInBlock(const Plan &plan, int64_t termsInStep) {
  return plan.has(blockEntry) ? std::max<int64_t>(plan.number(blockEntry) / termsInStep, 1) : 0;
}

void carryOver(ImplicitLocOpBuilder &b, MutableArrayRef<Value> totals,
               MutableArrayRef<Value> sums) {
  for (auto [total, sum] : llvm::zip_equal(totals, sums)) {
    CompensatedSum next = addCompensated(b, total, sum);
    total = next.sum;
    sum = next.lost;
  }
}

Values BlockedLoop::runBlocks(Evaluator &e, ValueRange initial, Block block) const {
  if (blockSteps == 0)
    return block(e.constant(0), end, initial);
  Values all(initial.take_front(sums));
  llvm::append_range(all, initial);
  all = e.loop(
      extent, e.constant(0), end, all,
      [&](const Index &first, ValueRange carried) {
        Value last = arith::MinSIOp::create(e.b, e.index(first + blockSteps), end);
        Values totals = carried.take_front(sums);
        Values state = block(e.index(first), last, carried.drop_front(sums));
        MutableArrayRef<Value> own = MutableArrayRef(state).take_front(sums);
        endBlock ? endBlock(totals, own) : carryOver(e.b, totals, own);
        llvm::append_range(totals, state);
        return totals;
      },
      blockSteps);
  all.erase(all.begin() + sums, all.begin() + 2 * sums);
  return all;
}

Values BlockedLoop::runSteps(Evaluator &e, ValueRange initial, Evaluator::LoopBody step) const {
  if (blockSteps == 0 && end == e.index(extent))
    return e.loop(extent, initial, step);
  return runBlocks(e, initial, [&](Value first, Value last, ValueRange carried) {
    return e.loop(extent, first, last, carried, step);
  });
}

} // namespace tw::gpu
