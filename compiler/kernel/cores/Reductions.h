// Reductions as a kernel's core. They run once for each row, and the remaining loops, the columns,
// use their results: a softmax has two reductions, and a column for each of its terms.
#pragma once

#include "compiler/kernel/Kernel.h"
#include "compiler/kernel/expr/Accesses.h"

namespace tw::kernel {

struct Rows {
  /// The reductions and folds that lie in no other's loops, in the order they are needed.
  Exprs reductions;
  Loops rows, columns;
  /// Whether one thread must run some loop alone: a Fold, whose order is fixed, or a TupleReduce,
  /// whose terms no emitter shares among lanes.
  bool hasFold = false;
  /// Whether there is a Fold whose trip count depends on data.
  bool hasWhile = false;
  /// Whether some loop node runs again for each iteration of another.
  bool hasNested = false;
};
Rows rowsOf(const Kernel &kernel);

/// The loops that threads share out, and those that run in order inside each of their steps.
std::pair<Loops, Loops> divideLoops(const Kernel &kernel);

/// The row loop that lanes should lie along, each reducing a row of its own. Nothing if there is
/// none, or if the reductions read better along their own loops and may be reordered.
std::optional<Loop> loopAcrossRows(const Kernel &kernel, const Rows &rows);

/// Cuts a Reduce or TupleReduce into about `parts` ranges, each a multiple of `granule` long.
/// Returns the kernel that reduces each range; `kernel` then combines them, first to last. The
/// parts are the slowest dimension of the new buffers, or the fastest if `partsLast`.
Kernel splitReduction(Kernel &kernel, Pool &pool, Expr reduce, int64_t parts, int64_t granule,
                      bool partsLast);

} // namespace tw::kernel
