// How loads and stores move through memory as loops step.
#pragma once

#include "compiler/kernel/expr/Expr.h"

namespace tw::kernel {

/// The loads that `roots` need.
Exprs loadsOf(llvm::ArrayRef<Expr> roots);
/// The load that reads the most elements over `loops`.
Expr largestLoad(llvm::ArrayRef<Expr> loads, llvm::ArrayRef<Loop> loops);

/// Whether a step of the loop moves the access to the next element.
bool isContiguous(Expr access, const Loop &loop);
/// Whether iterations that differ in a loop that the access uses reach different elements.
bool visitsOnce(Expr access);

/// A score for putting lanes along the loop: the accesses that are contiguous along it, or nearly
/// so, less those that jump. Short loops count for less.
double density(llvm::ArrayRef<Expr> accesses, const Loop &loop);
/// The loop with the best such score; the last of equals.
const Loop &densestLoop(llvm::ArrayRef<Loop> loops, llvm::ArrayRef<Expr> accesses);

} // namespace tw::kernel
