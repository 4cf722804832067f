// Upstream's patterns take every integer for signed. Most ops do not mind, since they move or wrap
// the same bits. The others get operands that mean the same when they are read so: either widened,
// or with the top bit flipped, which subtracts half the range and keeps the order.
#include "compiler/input/tosa/FixedPoint.h"
#include "compiler/input/tosa/Rules.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

Value flipped(Tensors &t, Value tensor) {
  Type type = storedElement(tensor);
  return t.mapStored(signless(t, tensor), type, [&](const Num &x) { return x ^ lowest(type); });
}

Value withElements(Tensors &t, Value tensor, Type element) {
  Value bits = signless(t, tensor);
  if (elementOf(bits) == element)
    return bits;
  return t.mapStored(bits, element,
                     [&](const Num &x) { return converted(x, element, isUnsigned(tensor)); });
}

Value vectorOf(Tensors &t, const APInt &value) {
  auto type = RankedTensorType::get({1}, t.b.getIntegerType(value.getBitWidth()));
  return tosa::ConstOp::create(t.b, type, DenseElementsAttr::get(type, value));
}

/// A copy of `op` on signless operands, whose result has elements of type `element`.
Value repeated(Tensors &t, Operation *op, ArrayRef<Value> operands, Type element) {
  SmallVector<Value> stored;
  for (Value operand : operands)
    stored.push_back(isa<TensorType>(operand.getType()) ? signless(t, operand) : operand);
  Operation *copy = t.b.clone(*op);
  copy->setOperands(stored);
  Value result = copy->getResult(0);
  result.setType(typeOf(result).clone(element));
  return result;
}

/// An unsigned byte less its zero point equals the flipped byte less the flipped zero point, so
/// the matmul or convolution stays one of i8. Other widths have no zero point.
void adaptFactor(Tensors &t, Operation *op, Value &factor, Value &zeroPoint) {
  if (!isUnsigned(factor))
    return;
  std::optional<APInt> zero = splatOf(zeroPoint);
  if (!zero)
    refuse(op, "needs constant zero points");
  if (widthOf(factor) == 8) {
    factor = flipped(t, factor);
    zeroPoint = vectorOf(t, *zero ^ APInt::getSignMask(8));
  } else {
    factor = withElements(t, factor, storedElement(op->getResult(0)));
    zeroPoint = vectorOf(t, zero->zextOrTrunc(widthOf(factor)));
  }
}

/// With a shift, the whole 64-bit product is rounded.
Value multiply(Tensors &t, tosa::MulOp op) {
  Type element = storedElement(op.getOutput()), i64 = t.b.getI64Type();
  auto productIn = [&](Type type) {
    return repeated(t, op,
                    {withElements(t, op.getInput1(), type), withElements(t, op.getInput2(), type),
                     vectorOf(t, APInt(8, 0))},
                    type);
  };
  if (std::optional<APInt> shift = splatOf(op.getShift()); shift && shift->isZero())
    return productIn(element);
  if (widthOf(op.getInput1()) > 32)
    refuse(op, "can shift only a product of integers of up to 32 bits");
  return t.mapStored(productIn(i64), element, [&](const Num &product) {
    Num shift = readInteger(t, op.getShift(), false);
    Num whole = isUnsigned(op.getInput1()) ? logicalShiftRight(product, shift) : product >> shift;
    Num half = logicalShiftRight(product << 1, shift) & 1;
    return whole + half;
  });
}

Value shiftRight(Tensors &t, tosa::ArithmeticRightShiftOp op) {
  Type element = storedElement(op.getOutput()), i64 = t.b.getI64Type();
  Value values = withElements(t, op.getInput1(), i64);
  Value counts = withElements(t, op.getInput2(), i64);
  if (element != i64)
    return withElements(t, repeated(t, op, {values, counts}, i64), element);
  if (op.getRound())
    refuse(op, "cannot round a " + describe(op.getType()));
  return tosa::LogicalRightShiftOp::create(t.b, op.getType().clone(i64), values, counts);
}

} // namespace

void removeUnsigned(Operation *op) {
  if (op->getNumResults() != 1 || op->getNumOperands() == 0 || op->getNumRegions() != 0 ||
      !isa<TensorType>(op->getResult(0).getType()) || isa<tosa::CustomOp>(op))
    return;
  Tensors t(op);
  Value result = op->getResult(0);
  Type element = storedElement(result);
  SmallVector<Value> operands(op->getOperands());
  if (auto product = dyn_cast<tosa::MulOp>(op);
      product && isa<IntegerType>(element) && isa<IntegerType>(storedElement(operands[0])))
    return replaceWith(op, multiply(t, product));
  if (isa<tosa::MaximumOp, tosa::MinimumOp, tosa::GreaterOp, tosa::GreaterEqualOp>(op) &&
      isUnsigned(operands[0])) {
    Value ordered = repeated(t, op, {flipped(t, operands[0]), flipped(t, operands[1])}, element);
    return replaceWith(op,
                       isa<tosa::MaximumOp, tosa::MinimumOp>(op) ? flipped(t, ordered) : ordered);
  }

  auto isMarked = [](Value value) { return getElementTypeOrSelf(value).isUnsignedInteger(); };
  if (!isMarked(result) && llvm::none_of(operands, isMarked))
    return;
  if (isa<tosa::ApplyScaleOp>(op))
    refuse(op, "takes no unsigned integers; tosa.rescale does");
  if (isa<tosa::AbsOp>(op))
    return replaceWith(op, signless(t, operands[0]));
  if (auto shift = dyn_cast<tosa::ArithmeticRightShiftOp>(op))
    return replaceWith(op, shiftRight(t, shift));
  if (isa<tosa::MatMulOp, tosa::Conv2DOp, tosa::Conv3DOp, tosa::DepthwiseConv2DOp,
          tosa::TransposeConv2DOp>(op)) {
    if (!isa<IntegerType>(element))
      refuse(op, "cannot turn integers into floats");
    // The two factors come first, their zero points last, and any bias between.
    for (size_t factor : {0, 1})
      adaptFactor(t, op, operands[factor], operands[operands.size() - 2 + factor]);
    if (!isa<tosa::MatMulOp>(op))
      operands[2] = withElements(t, operands[2], element);
  }
  replaceWith(op, repeated(t, op, operands, element));
}

} // namespace tw::input::tosa_rules
