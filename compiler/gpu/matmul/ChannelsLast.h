// Orders of a convolution's operands that let its threads read whole chunks.
#pragma once

#include "compiler/kernel/cores/Contraction.h"

namespace tw::gpu {

/// Makes a convolution read transposed copies of its operands, where that pays or
/// `isForced`. Returns the kernels that write them.
std::vector<kernel::Kernel> putChannelsLast(kernel::Kernel &kernel, kernel::Pool &pool,
                                            bool isForced);
/// Orders `c.n` for reading the right operand rather than for writing, if K is long.
void orderForReading(kernel::Contraction &c);

} // namespace tw::gpu
