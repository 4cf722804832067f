// Plans matmuls with an interleaved schedule (pipeline/Schedule.h), on chips with calibrated costs.
//
// That takes operands of up to 16 bits that are loaded as they are, in whole chunks. Any epilogue
// will do, and so will siblings and a convolution's padding.
#pragma once

#include "compiler/gpu/matmul/MatmulPlan.h"

namespace tw::gpu {

struct InterleavedChoice {
  MatmulPlan plan;
  int64_t split;
};

/// `kernel` is a Gemm, and `plain` its plan without interleaving. Returns nothing if that should
/// stay: if the kernel does not suit, or if forced choices ask for it.
std::optional<InterleavedChoice> chooseInterleaved(const kernel::Kernel &kernel,
                                                   const MatmulPlan &plain, kernel::Pool &pool,
                                                   const GpuTarget &target, bool maySplit);

/// The kernels that shuffle the scales as `plan` wants them. `kernel` reads those from then on.
std::vector<kernel::Kernel> shuffleScales(kernel::Kernel &kernel, const MatmulPlan &plan,
                                          kernel::Pool &pool, const Chip &chip);

/// What stands in for an interleaved plan in a version that needs more registers than it has left.
MatmulPlan withoutInterleaving(const MatmulPlan &plan, const kernel::Gemm &gemm);

} // namespace tw::gpu
