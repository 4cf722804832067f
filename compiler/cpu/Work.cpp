// What a kernel must at least do, for `explain` and `bench` to hold against the machine's peak.
#include "compiler/cpu/Cpu.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {
namespace {

/// As runtime/core/Device.h describes it.
struct Work {
  Index flops, f32Flops, bytes;
};

/// Whether each step of the reduction is one term of a matmul.
bool multipliesAndAdds(Expr expr) {
  if (expr->kind == Node::TupleReduce)
    return expr->tupleCombiner() == TupleCombiner::Softmax;
  return expr->kind == Node::Reduce && expr->combiner() == Combiner::Add &&
         combinerOf(expr->operands[0]) == Combiner::Mul;
}

Work leastWork(const Kernel &kernel) {
  Work work;
  int64_t termsPerStep = kernel.plan.getIf<Mmt4dPlan>().value_or(Mmt4dPlan()).k0;
  std::map<std::pair<BufferId, bool>, Index> touched;
  DenseSet<Expr> seen;
  auto visit = [&](auto &self, Expr expr, Loops around) -> void {
    if (!seen.insert(expr).second)
      return;
    Index times = tripCount(filter(around, expr->varies));
    if (expr->isAccess()) {
      // A convolution, or a second pass over a row, reads nothing new.
      Index size = product(expr->shape), &bytes = touched[{expr->id, expr->kind == Node::Store}];
      Index own = ((times.isBelow(size) ? times : size) * storageBits(expr->type)).ceilDiv(8);
      bytes = bytes.isBelow(own) || bytes == 0 ? own : bytes;
    } else if (multipliesAndAdds(expr)) {
      Index flops = times * tripCount(expr->loops) * 2;
      work.flops = work.flops + flops;
      work.f32Flops = work.f32Flops +
                      (flops * storageBits(expr->operands[0]->type)).floorDiv(32 * termsPerStep);
    }
    around = filter(around, ~expr->bound());
    llvm::append_range(around, expr->loops);
    for (Expr operand : expr->operands)
      self(self, operand, around);
  };
  for (Expr store : kernel.stores)
    visit(visit, store, kernel.loops);
  for (const auto &[buffer, bytes] : touched)
    work.bytes = work.bytes + bytes;
  return work;
}

} // namespace

void emitWorkCounter(const Kernel &kernel, Pool &pool, Signature signature, StringRef name,
                     ImplicitLocOpBuilder &b) {
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  auto [entry, arguments] = beginFunction(b, name + ".work", pointer, signature);
  codegen::Evaluator e(b, pool, b.getI64Type(), {}, arguments);
  BufferId counts = e.scratch(entry->getArgument(1));
  Work work = leastWork(kernel);
  for (auto [i, count] : llvm::enumerate(Shape{work.flops, work.f32Flops, work.bytes}))
    LLVM::StoreOp::create(b, e.index(count), e.address(counts, e.indexType, int64_t(i)));
  LLVM::ReturnOp::create(b, ValueRange());
}

} // namespace tw::cpu
