// TOSA's types say whether an integer is unsigned, and so may its attributes. Rules compute on the
// signless bits, so each asks its op, and passes the answer on.
#pragma once

#include "compiler/input/build/Tensors.h"

namespace tw::input::tosa_rules {

/// Of a scalar or a tensor. Booleans count as unsigned.
bool isUnsigned(mlir::Value value);
unsigned widthOf(mlir::Value value);
/// The type of `value`'s elements, without its signedness.
mlir::Type storedElement(mlir::Value value);

/// The same bits, as a tensor of signless integers. A tensor of floats stays as it is.
mlir::Value signless(Tensors &t, mlir::Value tensor);
/// Gives `tensor` the sizes and the signedness of `op`'s result, and puts it in that place.
void replaceWith(mlir::Operation *op, mlir::Value tensor);

/// Between any two integer types, or any two float types.
Num converted(const Num &x, mlir::Type type, bool isUnsigned);

} // namespace tw::input::tosa_rules
