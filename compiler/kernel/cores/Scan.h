// The parts of a Scan node, and how a long scan is shared out. Order.h has the kernel's form.
#pragma once

#include "compiler/kernel/cores/Order.h"

namespace tw::kernel {

/// Each list is a tuple. No member is smaller than a byte, but for booleans.
struct Scan {
  Exprs identities, terms;
  /// Two tuples combined, in terms of the carries of `level`: the earlier tuple's, then the
  /// later's.
  Exprs combined;
  LoopId level;

  static Scan of(Expr node);
  /// The node that combines the terms of `loops`, up to the one at `position`.
  Expr upTo(Pool &pool, const Loops &loops, const Index &position) const;
  /// The values of such a node.
  Exprs resultsOf(Pool &pool, Expr node) const;
  Exprs combine(Pool &pool, llvm::ArrayRef<Expr> earlier, llvm::ArrayRef<Expr> later) const;
  /// Whether the grouping of the terms changes the result.
  bool rounds() const;
};

/// Whether the kernel needs only the last result of each row.
bool givesOnlyTotal(const Order &order);

/// How many of a row's `steps` a thread should combine by themselves, before it adds them to all
/// the earlier ones, so that rounding errors grow slowly. 0 if it may carry one running total.
int64_t stepsPerBlock(const Order &order, const Index &steps);

/// Cuts each row into about `parts` ranges, at least one, each a multiple of `granule` long, that
/// `kernel` then scans side by side as rows of their own. Returns the two kernels to run first: one
/// for each range's total, and a scan of those, which says what each range starts from.
std::vector<Kernel> splitScan(Kernel &kernel, Pool &pool, const Index &parts, int64_t granule);

} // namespace tw::kernel
