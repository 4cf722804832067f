// Brings floats of 8 bits and fewer into the form that compiler/ir/SmallFloats.h describes.
#pragma once

#include "compiler/ir/SmallFloats.h"

namespace tw::input {

/// Makes a scalar arith or math op compute in f32, between conversions that meet its small floats
/// through bitcasts. Other ops, and those that merely pass a value on, are left alone.
void isolateSmallFloats(mlir::Operation *op);

/// Whether `value` is the small float between such a conversion and its bitcast.
bool isBeingConverted(mlir::Value value);

} // namespace tw::input
