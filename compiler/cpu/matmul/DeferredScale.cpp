#include "compiler/cpu/matmul/DeferredScale.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {

Values unlessOverflowed(Evaluator &e, const Values &sums, function_ref<Values()> redo) {
  Value total = sums.front();
  for (Value sum : llvm::drop_begin(sums))
    total = e.combine(Combiner::Add, total, sum);
  total = e.combineLanes(Combiner::Add, total);
  // An infinity less itself is NaN.
  Value difference = arith::SubFOp::create(e.b, total, total);
  Value isFinite = arith::CmpFOp::create(e.b, arith::CmpFPredicate::ORD, difference, difference);
  return e.branch(isFinite, ValueRange(sums).getTypes(), [&] { return sums; }, redo);
}

} // namespace tw::cpu
