#include "compiler/graph/check/Checks.h"

#include "compiler/ir/Pass.h"

using namespace mlir;
using tw::kernel::RunOp;

namespace tw::graph {
namespace {

/// Whether the buffer is made by this function's kernels, and not by updates of something else.
bool isTemporary(Value buffer) {
  while (auto op = buffer.getDefiningOp<RunOp>()) {
    unsigned number = cast<OpResult>(buffer).getResultNumber();
    if (number >= op.getInits().size())
      return true;
    buffer = op.getInits()[number];
  }
  return false;
}

bool awaitsChecksItself(Operation *op) {
  if (auto kernel = dyn_cast<RunOp>(op))
    return mayWriteState(kernel);
  // What the host reads decides its sizes and its loops.
  if (isa<host::ReadOp>(op))
    return true;
  return !isa<host::RequireOp, host::LoadGlobalOp>(op) && op->getNumRegions() == 0 &&
         !isMemoryEffectFree(op);
}

void groupChecksIn(Block &block, std::vector<CheckGroup> &groups) {
  SmallVector<host::AssertZeroOp> pending;
  DenseSet<Value> read;
  // Past an update of what it reads, a check would make that update copy the buffer.
  auto updatesRead = [&](Operation &op) {
    auto kernel = dyn_cast<RunOp>(op);
    return kernel &&
           llvm::any_of(kernel.getInits(), [&](Value init) { return read.contains(init); });
  };
  for (Operation &op : block) {
    if (auto check = dyn_cast<host::AssertZeroOp>(op)) {
      pending.push_back(check);
      read.insert_range(producerOf(check).getInputs());
      continue;
    }
    if (!pending.empty() && (&op == &block.back() || awaitsChecks(&op) || updatesRead(op))) {
      groups.push_back({std::exchange(pending, {}), &op});
      read.clear();
    }
    if (!isa<RunOp>(op))
      for (Region &region : op.getRegions())
        for (Block &nested : region)
          groupChecksIn(nested, groups);
  }
}

} // namespace

std::vector<CheckGroup> groupChecks(Operation *function) {
  std::vector<CheckGroup> groups;
  for (Block &block : function->getRegion(0))
    groupChecksIn(block, groups);
  return groups;
}

RunOp producerOf(host::AssertZeroOp check) {
  if (auto producer = check.getOffenders().getDefiningOp<RunOp>())
    return producer;
  throw Refusal(check.getLoc(), "'host.assert_zero' needs the output of a kernel");
}

bool mayWriteState(RunOp op) {
  auto storesIt = [](Operation *user) {
    return !isa<host::AssertZeroOp, host::KeepOp, host::CheckOp>(user) &&
           user->getNumRegions() == 0 && !isMemoryEffectFree(user);
  };
  return !llvm::all_of(op.getInits(), isTemporary) || llvm::any_of(op->getUsers(), storesIt);
}

bool awaitsChecks(Operation *op) {
  auto visit = [](Operation *nested) {
    if (awaitsChecksItself(nested))
      return WalkResult::interrupt();
    return isa<RunOp>(nested) ? WalkResult::skip() : WalkResult::advance();
  };
  return op->walk<WalkOrder::PreOrder>(visit).wasInterrupted();
}

} // namespace tw::graph
