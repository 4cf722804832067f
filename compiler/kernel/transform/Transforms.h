// Changes to any kernel that keep its results, for fusion and the planners. Those that need a
// certain core are with that core.
#pragma once

#include "compiler/kernel/Kernel.h"

namespace tw::kernel {

/// The producer's value where `load` reads it. Null if its store cannot be inverted, or if one of
/// `rowLoops`, which its reductions vary with, would follow a reduction of the reader's.
Expr valueAt(Pool &pool, const Kernel &producer, Expr load, LoopSet rowLoops);

/// Splits each loop that is divided by a factor of its extent, so that the division goes.
void splitDividedLoops(Kernel &kernel, Pool &pool);

/// Turns every access into a flat offset, and merges loops that always step as one.
void flatten(Kernel &kernel, Pool &pool);

/// Moves `value` to a kernel of its own, which stores it in a new buffer laid out as `loops`. Those
/// must be all the loops that it varies with. Returns that kernel.
Kernel storeFirst(Kernel &kernel, Pool &pool, Expr value, llvm::ArrayRef<Loop> loops);

/// Kernels never store elements smaller than a byte, since two threads would share the byte. This
/// makes such outputs i8, and returns the kernel with those that unpack before it and pack after.
std::vector<Kernel> widenSubByteOutputs(Kernel kernel, Pool &pool);

} // namespace tw::kernel
