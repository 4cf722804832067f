// Attention that overlaps the softmax with the matmuls, on chips with calibrated costs.
//
// A matrix instruction leaves the vector unit free for most of its time. So a step's exponentials
// are dealt out between the instructions that find the next step's scores, and between those that
// use the weights which are ready:
//
//   matrix unit                          |  scores of step j + 1   result += weights j * values j
//   vector unit    masks and maxima of j |  weights of step j . . . . . . . . . . . . .
//                                     barrier
//
// Reads of LDS and the loads for later steps go between them too. Each SIMD has two waves, which
// fill each other's gaps.
#pragma once

#include "compiler/gpu/attention/AttentionPlan.h"

namespace tw::gpu {

/// Of the keys, and of the values. A copy fills its stage for longer than a deposit does.
inline int64_t stagesOfInterleavedAttention(const Chip &chip) { return chip.copies.async ? 3 : 2; }

/// Nothing if the attention does not suit it, or if `plain` is expected to be faster.
std::optional<AttentionPlan> planInterleavedAttention(const kernel::Attention &attention,
                                                      const AttentionPlan &plain,
                                                      kernel::Pool &pool, const GpuTarget &target);
void emitInterleavedAttention(const kernel::Kernel &kernel, const AttentionPlan &plan,
                              Emission &emission);

} // namespace tw::gpu
