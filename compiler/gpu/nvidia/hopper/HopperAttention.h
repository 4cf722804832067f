// Attention on Hopper's warpgroup instructions, fed by its copy engine.
#pragma once

#include "compiler/gpu/attention/TiledAttention.h"

namespace tw::gpu::nvidia {

/// Returns nothing for attention that is better off with `mma.sync`.
std::vector<kernel::Kernel> planWgmmaAttention(const kernel::Kernel &kernel, kernel::Pool &pool,
                                               const GpuTarget &target);
/// Returns false, having emitted nothing, if the copy engine cannot move this version's operands.
bool emitWgmmaAttention(const kernel::Kernel &kernel, Emission &emission);

} // namespace tw::gpu::nvidia
