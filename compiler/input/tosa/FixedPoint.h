// The specification's integer arithmetic, which is all done in i64.
#pragma once

#include "compiler/input/tosa/Signedness.h"

namespace tw::input::tosa_rules {

/// An integer of any width as an i64.
Num widened(Tensors &t, const Num &integer, bool isUnsigned);
/// The nearest value of the integer `type`.
Num saturated(const Num &wide, mlir::Type type, bool isUnsigned);

/// The value of a constant tensor whose elements are all one integer.
std::optional<llvm::APInt> splatOf(mlir::Value tensor);
/// In a body: an element of a vector, as an i64. Zero points and scales are vectors of one.
Num readInteger(Tensors &t, mlir::Value vector, bool isUnsigned, const Num &position = 0);

/// The specification's apply_scale: `value * multiplier / 2^shift`, with halves rounded up.
Num applyScale(const Num &value, const Num &multiplier, const Num &shift, bool roundsTwice = false);

struct Scale {
  Num multiplier, shift;
};
/// The specification's reciprocal_scale: the scale that divides by a positive `count`.
Scale reciprocalScale(const Num &count);

} // namespace tw::input::tosa_rules
