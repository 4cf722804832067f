// Tensors whose bits are read as another type.
#pragma once

#include "compiler/input/build/Tensors.h"

namespace tw::input {

/// The bits of each row of `x` as a row of `element`s, in a tensor of `shape`. Where one element
/// becomes several, the earliest is its low bits. Widths are powers of two up to 64, and a boolean
/// takes a byte.
mlir::Value reinterpret(Tensors &t, mlir::Value x, const Shape &shape, mlir::Type element);

/// The bits that an element of `type` counts as there.
int64_t storedBits(mlir::Type type);

} // namespace tw::input
