// Weights of four bits that a program unpacks itself (kernel/cores/Nibbles.h).
#pragma once

#include "compiler/kernel/Kernel.h"

namespace tw::gpu {

/// Where whole chunks of such weights lie along K, has the matmul load them as nibbles, in the
/// order of their memory. If that is not the order of the other operand's, it reads a copy, and
/// this returns the kernel that makes it. Other layouts are best read by words, as they are
/// written.
std::optional<kernel::Kernel> readWeightsInOrder(kernel::Kernel &kernel, kernel::Pool &pool);

} // namespace tw::gpu
