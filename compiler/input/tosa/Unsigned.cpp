// Upstream's patterns take every integer for signed. Most ops do not mind, since they move or wrap
// the same bits. The others get operands that mean the same when they are read so: either widened,
// or with the top bit flipped, which subtracts half the range and keeps the order.
#include "compiler/input/tosa/Numbers.h"
#include "compiler/input/tosa/Rules.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

Value flipped(Builder &builder, Value tensor) {
  Type type = storedElement(tensor);
  return map(builder, tensor, type, [&](Builder &b, Value x) -> Value {
    auto top = b.getIntegerAttr(type, APInt::getSignMask(widthOf(x)));
    return arith::XOrIOp::create(b, x, arith::ConstantOp::create(b, top));
  });
}

Value converted(Builder &builder, Value tensor, Type element) {
  if (storedElement(tensor) == element)
    return signless(builder, tensor);
  return map(builder, tensor, element,
             [&](Builder &b, Value x) { return convert(b, x, element, isUnsigned(tensor)); });
}

Value vectorOf(Builder &builder, const APInt &value) {
  auto type = RankedTensorType::get({1}, builder.getIntegerType(value.getBitWidth()));
  return tosa::ConstOp::create(builder, type, DenseElementsAttr::get(type, value));
}

/// A copy of `op` on signless operands, whose result has elements of type `element`.
Value repeated(Builder &builder, Operation *op, ArrayRef<Value> operands, Type element) {
  SmallVector<Value> stored;
  for (Value operand : operands)
    stored.push_back(isa<TensorType>(operand.getType()) ? signless(builder, operand) : operand);
  Operation *copy = builder.clone(*op);
  copy->setOperands(stored);
  Value result = copy->getResult(0);
  result.setType(cast<RankedTensorType>(result.getType()).clone(element));
  return result;
}

/// An unsigned byte less its zero point equals the flipped byte less the flipped zero point, so
/// the product stays one of i8. Other widths have no zero point.
void adaptFactor(Builder &builder, Operation *op, Value &factor, Value &zeroPoint) {
  if (!isUnsigned(factor))
    return;
  std::optional<APInt> zero = splatOf(zeroPoint);
  if (!zero)
    refuse(op, "needs constant zero points");
  if (widthOf(factor) == 8) {
    factor = flipped(builder, factor);
    zeroPoint = vectorOf(builder, *zero ^ APInt::getSignMask(8));
  } else {
    factor = converted(builder, factor, storedElement(op->getResult(0)));
    zeroPoint = vectorOf(builder, zero->zextOrTrunc(widthOf(factor)));
  }
}

/// With a shift, the whole 64-bit product is rounded.
Value multiply(Builder &builder, tosa::MulOp op) {
  Type element = storedElement(op.getOutput()), i64 = builder.getI64Type();
  auto productIn = [&](Type type) {
    return repeated(builder, op,
                    {converted(builder, op.getInput1(), type),
                     converted(builder, op.getInput2(), type), vectorOf(builder, APInt(8, 0))},
                    type);
  };
  if (std::optional<APInt> shift = splatOf(op.getShift()); shift && shift->isZero())
    return productIn(element);
  if (widthOf(op.getInput1()) > 32)
    refuse(op, "can shift only a product of integers of up to 32 bits");
  return map(builder, productIn(i64), element, [&](Builder &b, Value x) {
    Int product(b, x, false), shift = Int::read(b, op.getShift(), false);
    Int whole = isUnsigned(op.getInput1()) ? product.logicalShiftRight(shift) : product >> shift;
    Int half = (product << 1).logicalShiftRight(shift) & 1;
    return (whole + half).as(element);
  });
}

Value shiftRight(Builder &builder, tosa::ArithmeticRightShiftOp op) {
  Type element = storedElement(op.getOutput()), i64 = builder.getI64Type();
  Value values = converted(builder, op.getInput1(), i64);
  Value counts = converted(builder, op.getInput2(), i64);
  if (element != i64)
    return converted(builder, repeated(builder, op, {values, counts}, i64), element);
  if (op.getRound())
    refuse(op, "cannot round a " + describe(op.getType()));
  return tosa::LogicalRightShiftOp::create(builder, op.getType().clone(i64), values, counts);
}

} // namespace

void removeUnsigned(Operation *op) {
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 || op->getNumRegions() != 0 ||
      !isa<TensorType>(op->getResult(0).getType()) || isa<tosa::CustomOp>(op))
    return;
  auto builder = before(op);
  Value result = op->getResult(0);
  Type element = storedElement(result);
  SmallVector<Value> operands(op->getOperands());
  if (auto product = dyn_cast<tosa::MulOp>(op);
      product && isa<IntegerType>(element) && isa<IntegerType>(storedElement(operands[0])))
    return replaceWith(op, multiply(builder, product));
  if (isa<tosa::MaximumOp, tosa::MinimumOp, tosa::GreaterOp, tosa::GreaterEqualOp>(op) &&
      isUnsigned(operands[0])) {
    Value ordered = repeated(
        builder, op, {flipped(builder, operands[0]), flipped(builder, operands[1])}, element);
    return replaceWith(op, isa<tosa::MaximumOp, tosa::MinimumOp>(op) ? flipped(builder, ordered)
                                                                     : ordered);
  }

  auto isMarked = [](Value value) { return getElementTypeOrSelf(value).isUnsignedInteger(); };
  if (!isMarked(result) && llvm::none_of(operands, isMarked))
    return;
  if (isa<tosa::ApplyScaleOp>(op))
    refuse(op, "takes no unsigned integers; tosa.rescale does");
  if (isa<tosa::AbsOp>(op))
    return replaceWith(op, signless(builder, operands[0]));
  if (auto shift = dyn_cast<tosa::ArithmeticRightShiftOp>(op))
    return replaceWith(op, shiftRight(builder, shift));
  if (isa<tosa::MatMulOp, tosa::Conv2DOp, tosa::Conv3DOp, tosa::DepthwiseConv2DOp,
          tosa::TransposeConv2DOp>(op)) {
    if (!isa<IntegerType>(element))
      refuse(op, "cannot turn integers into floats");
    // The two factors come first, their zero points last, and any bias between.
    for (size_t factor : {0, 1})
      adaptFactor(builder, op, operands[factor], operands[operands.size() - 2 + factor]);
    if (!isa<tosa::MatMulOp>(op))
      operands[2] = converted(builder, operands[2], element);
  }
  replaceWith(op, repeated(builder, op, operands, element));
}

} // namespace tw::input::tosa_rules
