// Which buffers hold the same values in every call. Kernels that read only those run once, at load.
#pragma once

#include "compiler/kernel/expr/Expr.h"

namespace tw::kernel {

/// Whether the buffer is a parameter, a constant, or what kernels in the IR make of those alone.
bool isWeight(const Pool &pool, BufferId buffer);

} // namespace tw::kernel
