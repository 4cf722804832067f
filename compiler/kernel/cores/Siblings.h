// Siblings are matmuls of one left operand with several right ones, in one kernel. A gated
// activation has two, which meet in its epilogue:
//
//   y[m, n] = silu(sum over k of x[m, k] * gate[n, k]) * (sum over k of x[m, k] * up[n, k])
//
// The right operands may be two weights, or two parts of one. An emitter lays their tiles side by
// side, as if they were one matmul's. A tile of 256 columns then holds 128 of each, and gives 128
// columns of the result. Neither weight is copied, and neither sum is stored.
#pragma once

#include "compiler/kernel/cores/Contraction.h"

namespace tw::kernel {

/// Kernels with one matmul each that together do what `kernel` does, for a planner that cannot take
/// the siblings together.
std::vector<Kernel> separateSiblings(Kernel kernel, Pool &pool, const Contraction &matmul);

/// splitReduction for a matmul and its siblings. The kernel that it returns has them all.
Kernel splitAlongK(Kernel &kernel, Pool &pool, const Gemm &gemm, int64_t parts, int64_t granule);

} // namespace tw::kernel
