// Attention in one pass over the keys; kernel/cores/Attention.h has its form.
#pragma once

#include "compiler/cpu/Cpu.h"
#include "compiler/kernel/cores/Attention.h"

namespace tw::cpu {

/// The rows of a register tile, each of which is as many vectors as a task has queries.
inline constexpr int64_t attentionTileRows = 4;

/// Returns nothing for any other kernel, and for attention that is better off written out.
std::vector<kernel::Kernel> planAttention(kernel::Kernel kernel, kernel::Pool &pool,
                                          const Cpu &cpu);
void emitAttention(const kernel::Kernel &kernel, const AttentionPlan &plan, Emission &emission);

} // namespace tw::cpu
