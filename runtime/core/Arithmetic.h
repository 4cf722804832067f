// The host program's integer operations.
#pragma once

#include "format/Module_generated.h"

namespace tw::runtime {

/// Operands and the result are sign-extended from `bits`. Throws tw::Error, without a place, for a
/// division by zero or a size that overflows.
int64_t compute(format::Arithmetic op, int bits, int64_t a, int64_t b, int64_t c);

} // namespace tw::runtime
