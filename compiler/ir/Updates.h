// How a function on immutable tensors says that it writes an argument:
//
//   func.func @step(%cache: tensor<8xf32>) -> (f32, tensor<8xf32> {tw.updates = 0})
//
// The second result is not returned. It is what argument 0 holds after the call.
#pragma once

#include "llvm/ADT/StringRef.h"

namespace tw::ir {

/// On a result, with an argument's position. Such results come last, in the arguments' order.
inline constexpr llvm::StringLiteral updatesAttrName = "tw.updates";

} // namespace tw::ir
