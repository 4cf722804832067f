#include "compiler/graph/check/Checks.h"

#include "compiler/graph/host/Destinations.h"
#include "compiler/ir/Pass.h"

using namespace mlir;
using tw::kernel::RunOp;

namespace tw::graph {
namespace {

bool isElementwise(RunOp op) {
  return llvm::all_of(op->getRegion(0).getOps(),
                      [](Operation &inner) { return inner.getNumRegions() == 0; });
}

/// The buffers whose memory `buffer` may come to take over.
SmallVector<Value> predecessorsOf(Value buffer) {
  auto op = buffer.getDefiningOp<RunOp>();
  if (!op)
    return valuesFlowingInto(buffer);
  if (unsigned number = cast<OpResult>(buffer).getResultNumber(); number < op.getInits().size())
    return {op.getInits()[number]};
  if (!isElementwise(op))
    return {};
  return llvm::filter_to_vector(op.getInputs(),
                                [&](Value input) { return input.getType() == buffer.getType(); });
}

bool awaitsChecksItself(Operation *op, const StateWriters &writers) {
  if (isa<RunOp>(op))
    return writers.contains(op);
  // What the host reads decides its sizes and its loops.
  if (isa<host::ReadOp>(op))
    return true;
  return !isa<host::RequireOp, host::LoadGlobalOp>(op) && op->getNumRegions() == 0 &&
         !isMemoryEffectFree(op);
}

void groupChecksIn(Block &block, const StateWriters &writers, std::vector<CheckGroup> &groups) {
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
    if (!pending.empty() &&
        (&op == &block.back() || awaitsChecks(&op, writers) || updatesRead(op))) {
      groups.push_back({std::exchange(pending, {}), &op});
      read.clear();
    }
    if (!isa<RunOp>(op))
      for (Region &region : op.getRegions())
        for (Block &nested : region)
          groupChecksIn(nested, writers, groups);
  }
}

} // namespace

std::vector<CheckGroup> groupChecks(Operation *function, const StateWriters &writers) {
  std::vector<CheckGroup> groups;
  for (Block &block : function->getRegion(0))
    groupChecksIn(block, writers, groups);
  return groups;
}

RunOp producerOf(host::AssertZeroOp check) {
  if (auto producer = check.getOffenders().getDefiningOp<RunOp>())
    return producer;
  throw Refusal(check.getLoc(), "'host.assert_zero' needs the output of a kernel");
}

StateWriters findStateWriters(Operation *function) {
  llvm::SetVector<Value> chains;
  function->walk([&](host::StoreArgumentOp store) { chains.insert(store.getBuffer()); });
  function->walk([&](host::StoreGlobalOp store) { chains.insert(store.getValues().front()); });
  StateWriters writers;
  for (size_t i = 0; i < chains.size(); ++i) {
    Value buffer = chains[i];
    if (auto op = buffer.getDefiningOp<RunOp>())
      writers.insert(op);
    chains.insert_range(predecessorsOf(buffer));
  }
  return writers;
}

bool awaitsChecks(Operation *op, const StateWriters &writers) {
  auto visit = [&](Operation *nested) {
    if (awaitsChecksItself(nested, writers))
      return WalkResult::interrupt();
    return isa<RunOp>(nested) ? WalkResult::skip() : WalkResult::advance();
  };
  return op->walk<WalkOrder::PreOrder>(visit).wasInterrupted();
}

} // namespace tw::graph
