// A matmul is fast only if its operands' rows start on 16-byte boundaries. Otherwise TMA and the
// asynchronous copies cannot move them, and every tile loads its elements one at a time. A copy
// with padded rows does that only once:
//
//   x[777, 515] @ w[515, 3001]   becomes   x'[777, 576] @ w'[576, 3008]
//
// The padding is zeros, in both operands, so it adds nothing to a sum whatever the other values
// are. The result keeps its shape, and the columns past its end are not stored.
#pragma once

#include "compiler/gpu/GpuTarget.h"

namespace tw::gpu {

/// Makes a matmul read padded copies of the operands that need one even at the usual sizes
/// (Versions.h), if that pays or `isForced`. Returns the kernels that write them.
std::vector<kernel::Kernel> padOperands(kernel::Kernel &kernel, kernel::Pool &pool, bool isForced);

/// For a matmul whose alignment depends on run-time sizes: the copies and then the matmul, without
/// plans, for the sizes that are not the usual ones and at which the copies pay.
std::optional<kernel::Detour> padForAnySize(kernel::Kernel kernel, kernel::Pool &pool,
                                            bool isForced);

} // namespace tw::gpu
