// Attention in one pass over the keys; kernel/Attention.h has its form.
#pragma once

#include "compiler/cpu/Cpu.h"
#include "compiler/kernel/cores/Attention.h"

namespace tw::cpu {

/// Returns nothing for any other kernel.
std::vector<kernel::Kernel> planAttention(kernel::Kernel kernel, kernel::Pool &pool,
                                          const Cpu &cpu);
void emitAttention(const kernel::Kernel &kernel, const AttentionPlan &plan, Emission &emission);

} // namespace tw::cpu
