#include "compiler/codegen/Summation.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::codegen {
namespace {

Value zerosLike(ImplicitLocOpBuilder &b, Value value) {
  return arith::ConstantOp::create(b, b.getZeroAttr(value.getType()));
}

} // namespace

CompensatedSum addCompensated(ImplicitLocOpBuilder &b, Value total, Value term) {
  Value sum = arith::AddFOp::create(b, total, term);
  Value lost = arith::SubFOp::create(b, term, arith::SubFOp::create(b, sum, total));
  // The difference is NaN for an infinity or a NaN.
  Value zeros = zerosLike(b, sum);
  Value isFinite = arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ,
                                         arith::SubFOp::create(b, lost, lost), zeros);
  return {sum, arith::SelectOp::create(b, isFinite, lost, zeros)};
}

bool Summation::isShort(const Index &extent) const {
  return extent.interval().high <= std::max<int64_t>(2 * blockSteps, 1);
}

Summation Summation::around(ArrayRef<Index> extents) const {
  Summation outer = *this;
  // A short loop carries the chain of additions on, while a long one adds to it once.
  for (const Index &extent : llvm::reverse(extents))
    outer.blockSteps = outer.isShort(extent)
                           ? outer.blockSteps / std::max<int64_t>(extent.interval().high, 1)
                           : blockTerms;
  return outer;
}

Values Summation::loop(const Index &extent, ValueRange initial, Evaluator::LoopBody body) const {
  if (combiner != Combiner::Add || initial.empty() ||
      !isa<FloatType>(getElementTypeOrSelf(initial[0])) || isShort(extent))
    return e.loop(extent, initial, body);

  Values zeros = llvm::map_to_vector(initial, [&](Value sum) { return zerosLike(e.b, sum); });
  int64_t steps = std::max<int64_t>(blockSteps, 1);
  auto sumBlock = [&](const Index &block) {
    if (steps == 1)
      return body(block, zeros);
    Value end = e.index((block + 1) * steps);
    if (!extent.exactDiv(steps))
      end = arith::MinSIOp::create(e.b, end, e.index(extent));
    return e.loop(extent, e.index(block * steps), end, zeros, body);
  };
  // The totals, and then what each has lost.
  size_t count = initial.size();
  Values state = initial;
  state.append(zeros);
  state = e.loop(extent.ceilDiv(steps), state, [&](const Index &block, ValueRange before) {
    Values next = before;
    for (auto [i, partial] : llvm::enumerate(sumBlock(block))) {
      Value term = arith::AddFOp::create(e.b, partial, before[count + i]);
      auto [sum, lost] = addCompensated(e.b, before[i], term);
      next[i] = sum;
      next[count + i] = lost;
    }
    return next;
  });
  state.truncate(count);
  return state;
}

Values Summation::nest(ArrayRef<Loop> loops, Rewriter outer, ValueRange initial,
                       Evaluator::NestBody body) const {
  if (loops.empty())
    return body(outer, initial);
  return around(extentsOf(loops.drop_front()))
      .loop(loops[0].extent, initial, [&](const Index &position, ValueRange carried) {
        return nest(loops.drop_front(), outer.set(loops[0], position), carried, body);
      });
}

} // namespace tw::codegen
