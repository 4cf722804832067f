// Loops whose trip count depends on data. Lanes can share one if they all take the same steps, as
// the elements of a row do when a run of rows is summed:
//
//   i = begin[d0], sum = 0;  while (i < end[d0]) sum += x[i, d1], ++i
//
// Here `i` and d0 *steer* the loop, and stay scalar. Lanes lie along d1.
#pragma once

#include "compiler/kernel/cores/Reductions.h"

namespace tw::kernel {

/// What the condition of a Fold depends on, in any round.
struct Steering {
  /// For each value that the fold carries.
  llvm::SmallVector<bool> isSteering;
  LoopSet loops;
};
Steering steeringOf(Expr fold);

/// The loop along which the kernel writes, if all its loop nodes are such folds, none lies in
/// another, and that loop steers none.
std::optional<Loop> loopInLockstep(const Kernel &kernel, const Rows &rows);

} // namespace tw::kernel
