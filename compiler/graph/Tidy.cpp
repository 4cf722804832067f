#include "compiler/graph/Passes.h"
#include "compiler/graph/host/Host.h"
#include "compiler/kernel/dialect/Dialect.h"

#include "mlir/IR/Dominance.h"
#include "mlir/IR/Iterators.h"

#include <unordered_map>

using namespace mlir;
using tw::kernel::RunOp;

namespace tw::graph {

void tidyHostProgram(ModuleOp module) {
  IRRewriter rewriter(module.getContext());
  for (auto function : module.getOps<func::FuncOp>()) {
    // Users come after what they use, so one backward sweep finds all dead ops.
    function.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
      bool isKernel = isa<RunOp>(op);
      if (op->use_empty() && (isKernel || (!op->getParentOfType<RunOp>() && isOpTriviallyDead(op))))
        op->erase();
    });
    // Only scalars and constants merge: two equal kernels may well be cheaper than one result that
    // has two users and so cannot be fused.
    DominanceInfo dominance;
    std::unordered_multimap<size_t, Operation *> seen;
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (isa<RunOp>(op))
        return WalkResult::skip();
      if (!isa<arith::ArithDialect>(op->getDialect()) &&
          !isa<host::ConstantOp, host::RequireOp>(op))
        return WalkResult::advance();
      size_t hash = OperationEquivalence::computeHash(op, OperationEquivalence::directHashValue,
                                                      OperationEquivalence::ignoreHashValue,
                                                      OperationEquivalence::IgnoreLocations);
      for (auto [entry, end] = seen.equal_range(hash); entry != end; ++entry) {
        Operation *&earlier = entry->second;
        if (!OperationEquivalence::isEquivalentTo(op, earlier,
                                                  OperationEquivalence::IgnoreLocations))
          continue;
        if (dominance.properlyDominates(earlier, op)) {
          rewriter.replaceOp(op, earlier);
          return WalkResult::skip();
        }
        // The walk has left that one's branch for good. Keeping it would make the search quadratic
        // in the launches that pick a kernel by size.
        earlier = op;
        return WalkResult::advance();
      }
      seen.emplace(hash, op);
      return WalkResult::advance();
    });
  }
}

} // namespace tw::graph
