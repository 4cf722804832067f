#include "compiler/kernel/Weights.h"

#include "compiler/kernel/dialect/Dialect.h"

using namespace mlir;

namespace tw::kernel {
namespace {

/// An op that takes nothing and reads nothing gives the same value in every call.
bool isConstant(Operation *op) {
  return op->getNumOperands() == 0 && op->getNumRegions() == 0 && isMemoryEffectFree(op);
}

} // namespace

bool isWeight(const Pool &pool, BufferId buffer) {
  // Anything further from its parameters than this is taken for an activation.
  constexpr size_t searchLimit = 64;
  llvm::SetVector<Value> seen;
  seen.insert(pool.valueOf(buffer));
  for (size_t i = 0; i < seen.size(); ++i) {
    Operation *source = seen[i] ? seen[i].getDefiningOp() : nullptr;
    if (!source || i == searchLimit)
      return false;
    if (isa<RunOp>(source))
      seen.insert_range(source->getOperands());
    else if (!isConstant(source))
      return false;
  }
  return true;
}

} // namespace tw::kernel
