// Floats of 8 bits and fewer. They are stored as integers and computed on in f32.
#pragma once

#include "mlir/IR/Builders.h"

namespace tw::input {

inline bool isSmallFloat(mlir::Type type) {
  return mlir::isa<mlir::FloatType>(type) && type.getIntOrFloatBitWidth() <= 8;
}

/// Rewrites a scalar arith or math op so that its small floats meet only bitcasts. Other ops, and
/// those that merely pass a value on, are left alone.
void emulateSmallFloats(mlir::Operation *op);

} // namespace tw::input
