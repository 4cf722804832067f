// Floats of 8 bits and fewer. After the input stage they are stored, moved and selected as
// integers, and nothing computes on them. Such a type is left only between a bitcast and a
// conversion:
//
//   %f = arith.bitcast %byte : i8 to f8E4M3FN           %f = arith.truncf %x : f32 to f8E4M3FN
//   %x = arith.extf %f : f8E4M3FN to f32                %byte = arith.bitcast %f : f8E4M3FN to i8
//
// So planners can see what an operand is, and targets can convert it with their own instructions.
// Each pair is in effect one op, which no transformation may pull apart.
#pragma once

#include "mlir/IR/TypeUtilities.h"

namespace tw::ir {

/// On an argument or result of integers, the small float that the source declared.
inline constexpr llvm::StringLiteral smallFloatAttrName = "tw.small_float";

/// Of a scalar, or of the elements of a vector or tensor.
inline bool isSmallFloat(mlir::Type type) {
  auto real = mlir::dyn_cast<mlir::FloatType>(mlir::getElementTypeOrSelf(type));
  return real && real.getWidth() <= 8;
}

/// Whether a module can take and return this small float. The others exist only inside one.
inline bool isExchangeable(mlir::Type smallFloat) {
  using namespace mlir;
  return isa<Float8E4M3FNType, Float8E5M2Type, Float8E4M3FNUZType, Float8E5M2FNUZType,
             Float8E8M0FNUType, Float4E2M1FNType>(smallFloat);
}

} // namespace tw::ir
