#include "compiler/gpu/pipeline/LongSums.h"

#include "compiler/codegen/Summation.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Multiply-adds round at every term. A CPU's BLAS adds a few hundred in a row.
constexpr int64_t longestWideSum = 512;
/// Matrix instructions round once for several terms, and 16-bit operands are far coarser anyway.
constexpr int64_t longestNarrowSum = 32768;
/// Attention rounds each weight to 16 bits. Up to here its sums lose less than that.
constexpr int64_t longestNarrowAttention = 131072;

} // namespace

int64_t LongSumPlan::stepsInBlock(int64_t termsInStep) const {
  return blockTerms == 0 ? 0 : std::max<int64_t>(blockTerms / termsInStep, 1);
}

Alternatives LongSumPlan::alternativesFor(const Index &terms) const {
  if (!replacement)
    return {};
  return {.forLongSums = replacement, .sumExcess = terms.floorDiv(limit + 1)};
}

SumLimit SumLimit::ofMatmul(Type operand) {
  if (!isa<FloatType>(operand))
    return SumLimit(Interval::unbounded);
  return SumLimit(operand.isTF32() || storageBits(operand) <= 16 ? longestNarrowSum
                                                                 : longestWideSum);
}

SumLimit SumLimit::ofAttention(Type operand) {
  return SumLimit(storageBits(operand) == 16 ? longestNarrowAttention : longestWideSum);
}

LongSumPlan SumLimit::plan(bool hasBlocks) const {
  // A block is an eighth of the longest sum that needs none, but long enough to repay its addition.
  return {.blockTerms = hasBlocks ? std::max<int64_t>(longest / 8, 256) : 0};
}

void SumLimit::provide(LongSumPlan &own, const Plan &replacement) const {
  own.replacement = replacement;
  own.limit = longest;
}

void carryOver(ImplicitLocOpBuilder &b, MutableArrayRef<Value> totals,
               MutableArrayRef<Value> accumulators) {
  for (auto [total, accumulator] : llvm::zip_equal(totals, accumulators)) {
    CompensatedSum next = addCompensated(b, total, accumulator);
    total = next.sum;
    accumulator = next.lost;
  }
}

Values BlockedLoop::runBlocks(Evaluator &e, ValueRange initial, Block block) const {
  if (blockSteps == 0)
    return block(e.constant(0), end, initial);
  auto runBlock = [&](const Index &first, ValueRange carried) {
    Value last = arith::MinSIOp::create(e.b, e.index(first + blockSteps), end);
    Values totals = carried.take_front(accumulators);
    Values state = block(e.index(first), last, carried.drop_front(accumulators));
    MutableArrayRef<Value> own = MutableArrayRef(state).take_front(accumulators);
    if (endBlock)
      endBlock(totals, own);
    else
      carryOver(e.b, totals, own);
    llvm::append_range(totals, state);
    return totals;
  };
  Values all(initial.take_front(accumulators));
  llvm::append_range(all, initial);
  all = e.loop(extent, e.constant(0), end, all, runBlock, blockSteps);
  all.erase(all.begin() + accumulators, all.begin() + 2 * accumulators);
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
