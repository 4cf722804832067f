// Checks of data, such as that of a gather's indices.
//
// A check is not part of the op that it guards, which goes on clamping its indices. It is a kernel
// that gives zero for each good element, and a `host.assert_zero` of that:
//
//   %bad = kernel.run "d0 < 128" ... { select(0 <= ids[d0] < 30522, 0, ids[d0]) }
//   host.assert_zero %bad "{op} got index {}, ..." bound %c30522
//
// So it looks at each index once, and nothing that fusion does to the op can lose it, or make it
// see padding. tw-simplify-checks drops the checks that cannot fail. tw-merge-checks makes one
// launch of the rest, as far as it can, which reports to the call's status record.
//
// Since the ops are safe without them, checks may run late, and together. They only have to come
// before anything that the caller can see.
#pragma once

#include "compiler/graph/host/Host.h"
#include "compiler/kernel/dialect/Dialect.h"

namespace tw::graph {

/// The kernels that may come to write the memory of an argument or a global.
using StateWriters = llvm::DenseSet<mlir::Operation *>;
StateWriters findStateWriters(mlir::Operation *function);

/// Checks of one block that can all run just `before` an op, in their order.
struct CheckGroup {
  llvm::SmallVector<host::AssertZeroOp> checks;
  mlir::Operation *before;
};

/// All checks of the function, each as late as it may run. A group comes after those that dominate
/// it.
std::vector<CheckGroup> groupChecks(mlir::Operation *function, const StateWriters &writers);

/// The kernel whose output is checked. Throws a Refusal if there is none.
kernel::RunOp producerOf(host::AssertZeroOp check);

/// Whether earlier checks must run before `op`, whatever they read.
bool awaitsChecks(mlir::Operation *op, const StateWriters &writers);

} // namespace tw::graph
