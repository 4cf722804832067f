// The steps of moving a value out of a kernel, into a buffer that an earlier kernel fills.
#pragma once

#include "compiler/kernel/Kernel.h"
#include "compiler/kernel/expr/Rewriter.h"

namespace tw::kernel {

/// Parallel loops with the extents of `loops`, which `rewriter` is set to put in their place.
Loops makeParallel(llvm::ArrayRef<Loop> loops, Rewriter &rewriter);

/// Returns the kernel that stores `value` over `parallel`, and the value read back over `loops`,
/// which have the same extents. An element is at least a byte; see widenSubByteOutputs.
std::pair<Kernel, Expr> passThroughMemory(const Kernel &reader, Pool &pool, Expr value,
                                          const Loops &parallel, llvm::ArrayRef<Loop> loops);

} // namespace tw::kernel
