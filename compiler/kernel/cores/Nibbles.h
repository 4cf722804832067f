// Weights of four bits, which programs keep in wider integers and take apart with shifts and masks:
//
//   (words[k / 8, n] >> 4 * (k % 8)) & 15            GPTQ
//   stack([bytes & 15, bytes >> 4], -1)              most others
//
// Each of these is a load of an i4, at an offset that holds the whole layout. Planners then need to
// know no more of a format than the stride of each loop.
#pragma once

#include "compiler/kernel/cores/Contraction.h"

namespace tw::kernel {

/// Turns such code in a matmul's operands into loads, and splits loops until each has one stride.
/// The loops that the kernel divides must have been split already.
void readAsNibbles(Kernel &kernel, Pool &pool);

/// The i4 load that has an element for each of the operand's, or null.
Expr nibblesOf(Expr operand);

/// Whether the operand is a float that is computed from 8 bits or fewer for each element, so that
/// it would be larger stored.
bool isDequantised(Expr operand);

} // namespace tw::kernel
