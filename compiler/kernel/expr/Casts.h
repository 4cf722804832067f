// Looking under the casts that widen a matmul's operands, and moving them.
#pragma once

#include "compiler/kernel/expr/Expr.h"

namespace tw::kernel {

/// A value before it was widened.
struct Narrow {
  Expr value;
  bool isUnsigned;
};
Narrow narrowed(Expr value);

/// An operand with the same value in a type of `bits` bits, which must be able to hold it.
Expr narrowedTo(Pool &pool, Expr factor, int64_t bits);

/// `value` where `valid`, and otherwise zero. A widening cast stays outermost, since planners look
/// for it to choose an instruction.
Expr zeroUnless(Pool &pool, Expr value, Expr valid);

/// `value` as a `wide`. What it computes from converted integers is not rounded to 16 bits on the
/// way, as docs/reference/numerics.md allows.
Expr dequantisedIn(Pool &pool, Expr value, mlir::Type wide);

} // namespace tw::kernel
