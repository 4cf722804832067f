// What the mmt4d planner and emitter share.
#pragma once

#include "compiler/cpu/Cpu.h"

namespace tw::cpu {

/// Whether a microkernel can read the right operand where it lies.
bool isPlainMatrix(kernel::Expr rhs, const kernel::Gemm &gemm);

/// A factor of the product in the type that it is packed in, which has `bits` bits.
kernel::Expr packedFactor(kernel::Pool &pool, kernel::Expr factor, int64_t bits);

} // namespace tw::cpu
