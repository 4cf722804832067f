#include "compiler/input/normalize/SmallFloats.h"

#include "compiler/input/Rewriting.h"

using namespace mlir;

namespace tw::input {
namespace {

using ir::isSmallFloat;

/// The same value by way of an integer, which is the type that the outer side is about to get.
Value throughBits(ImplicitLocOpBuilder &builder, Value small) {
  Type bits = builder.getIntegerType(small.getType().getIntOrFloatBitWidth());
  return arith::BitcastOp::create(builder, small.getType(),
                                  arith::BitcastOp::create(builder, bits, small));
}

Value widen(ImplicitLocOpBuilder &builder, Value value) {
  return arith::ExtFOp::create(builder, builder.getF32Type(), throughBits(builder, value));
}

/// `value` is an f32 or an f64.
Value narrow(ImplicitLocOpBuilder &builder, Value value, Type type) {
  return throughBits(builder, arith::TruncFOp::create(builder, type, value));
}

/// Between any two float types, with one rounding.
Value convert(ImplicitLocOpBuilder &builder, Value value, Type type) {
  if (value.getType() == type)
    return value;
  if (isSmallFloat(value.getType()))
    return convert(builder, widen(builder, value), type);
  unsigned width = value.getType().getIntOrFloatBitWidth();
  if (width < 32)
    return convert(builder, arith::ExtFOp::create(builder, builder.getF32Type(), value), type);
  if (isSmallFloat(type))
    return narrow(builder, value, type);
  return createNamed(builder, width < type.getIntOrFloatBitWidth() ? "arith.extf" : "arith.truncf",
                     value, type);
}

void lowerScaling(Operation *op) {
  auto builder = before(op);
  Type type = op->getResult(0).getType();
  Value value = op->getOperand(0);
  Type wide = type.isF64() || value.getType().isF64() ? builder.getF64Type() : builder.getF32Type();
  Value scale = convert(builder, op->getOperand(1), builder.getType<Float8E8M0FNUType>());
  scale = convert(builder, scale, wide);
  value = createNamed(builder, isa<arith::ScalingExtFOp>(op) ? "arith.mulf" : "arith.divf",
                      {convert(builder, value, wide), scale}, wide);
  replace(op, convert(builder, value, type));
}

} // namespace

bool isBeingConverted(Value value) {
  return isSmallFloat(value.getType()) &&
         (value.getDefiningOp<arith::TruncFOp>() ||
          llvm::any_of(value.getUsers(), llvm::IsaPred<arith::ExtFOp>));
}

void isolateSmallFloats(Operation *op) {
  auto isAwkward = [](Type type) {
    return !type.isIntOrIndexOrFloat() || type.isTF32() || type.isF80() || type.isF128();
  };
  if (!isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
      isa<arith::ConstantOp, arith::SelectOp, arith::BitcastOp>(op) ||
      llvm::any_of(op->getOperandTypes(), isAwkward) ||
      llvm::any_of(op->getResultTypes(), isAwkward))
    return;
  if (auto mode = op->getAttrOfType<arith::RoundingModeAttr>("roundingmode")) {
    if (mode.getValue() != arith::RoundingMode::to_nearest_even)
      refuse(op, "is supported only with rounding to nearest even");
    op->removeAttr("roundingmode");
  }
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op))
    return lowerScaling(op);
  if (llvm::none_of(op->getOperandTypes(), isSmallFloat) &&
      llvm::none_of(op->getResultTypes(), isSmallFloat))
    return;
  auto builder = before(op);
  if (isa<arith::ExtFOp, arith::TruncFOp>(op))
    return replace(op, convert(builder, op->getOperand(0), op->getResult(0).getType()));
  for (OpOperand &operand : op->getOpOperands())
    if (isSmallFloat(operand.get().getType()))
      operand.set(widen(builder, operand.get()));
  builder.setInsertionPointAfter(op);
  for (Value result : op->getResults()) {
    Type type = result.getType();
    if (!isSmallFloat(type))
      continue;
    auto uses = llvm::to_vector(llvm::make_pointer_range(result.getUses()));
    result.setType(builder.getF32Type());
    Value narrowed = narrow(builder, result, type);
    for (OpOperand *use : uses)
      use->set(narrowed);
  }
}

} // namespace tw::input
