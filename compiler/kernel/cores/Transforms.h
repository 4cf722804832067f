// Changes to a kernel that keep its results, for fusion and the planners.
#pragma once

#include "compiler/kernel/cores/Analysis.h"

namespace tw::kernel {

/// The producer's value where `load` reads it. Null if its store cannot be inverted, or if one of
/// `rowLoops`, which its reductions vary with, would follow a reduction of the reader's.
Expr valueAt(Pool &pool, const Kernel &producer, Expr load, LoopSet rowLoops);

/// Splits each loop that is divided by a factor of its extent, so that the division goes.
void splitDividedLoops(Kernel &kernel, Pool &pool);

/// Turns every access into a flat offset, and merges loops that always step as one.
void flatten(Kernel &kernel, Pool &pool);

/// Makes one loop of each of the contraction's four groups.
Gemm toGemm(Kernel &kernel, Pool &pool, const Contraction &contraction);
/// Puts other factors into the product.
Gemm replaceFactors(Kernel &kernel, Pool &pool, const Gemm &gemm, Expr lhs, Expr rhs);

/// Moves `value` to a kernel of its own, which stores it in a new buffer laid out as `loops`. Those
/// must be all the loops that it varies with. Returns that kernel.
Kernel storeFirst(Kernel &kernel, Pool &pool, Expr value, llvm::ArrayRef<Loop> loops);

/// Cuts `reduce` into about `parts` ranges, each a multiple of `granule` long. Returns the kernel
/// that reduces each range; `kernel` then combines them. The parts are the slowest dimension of the
/// new buffer, or the fastest if `partsLast`.
Kernel splitReduction(Kernel &kernel, Pool &pool, Expr reduce, int64_t parts, int64_t granule,
                      bool partsLast);

/// `value` as a `wide`. What it computes from converted integers is not rounded to 16 bits on the
/// way, as docs/reference/numerics.md allows.
Expr dequantisedIn(Pool &pool, Expr value, mlir::Type wide);

/// Takes the zero points out of a product of bytes, and reads an unsigned byte as a signed one plus
/// 128, which leaves a product of signed bytes. Returns the kernels that sum the factors for the
/// correction; none if the product is small, of another form, or of signed bytes already.
std::vector<Kernel> removeZeroPoints(Kernel &kernel, Pool &pool, const Contraction &contraction);

/// Kernels never store elements smaller than a byte, since two threads would share the byte. This
/// makes such outputs i8, and returns the kernel with those that unpack before it and pack after.
std::vector<Kernel> widenSubByteOutputs(Kernel kernel, Pool &pool);

} // namespace tw::kernel
