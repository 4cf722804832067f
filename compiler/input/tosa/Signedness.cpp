#include "compiler/input/tosa/Signedness.h"

#include "compiler/input/Rewriting.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

Value withElement(Tensors &t, Value tensor, Type element) {
  Type type = typeOf(tensor).clone(element);
  if (type == tensor.getType())
    return tensor;
  if (auto earlier = tensor.getDefiningOp<UnrealizedConversionCastOp>();
      earlier && earlier->getNumOperands() == 1 && earlier->getOperand(0).getType() == type)
    return earlier->getOperand(0);
  return UnrealizedConversionCastOp::create(t.b, type, tensor).getResult(0);
}

} // namespace

bool isUnsigned(Value value) {
  Type element = getElementTypeOrSelf(value);
  return element.isUnsignedInteger() || element.isInteger(1);
}

unsigned widthOf(Value value) { return getElementTypeOrSelf(value).getIntOrFloatBitWidth(); }

Type storedElement(Value value) { return signlessOf(getElementTypeOrSelf(value)); }

Value signless(Tensors &t, Value tensor) { return withElement(t, tensor, storedElement(tensor)); }

void replaceWith(Operation *op, Value tensor) {
  Tensors t(op);
  RankedTensorType type = typeOf(op->getResult(0));
  RankedTensorType stored = type.clone(signlessOf(type.getElementType()));
  if (!tensor::CastOp::areCastCompatible(tensor.getType(), stored))
    refuse(op, "gives a " + describe(tensor.getType()) + ", not a " + describe(type));
  replace(op, withElement(t, t.cast(tensor, stored), type.getElementType()));
}

Num converted(const Num &x, Type type, bool isUnsigned) {
  bool widens = !x.isLiteral() && x.type().getIntOrFloatBitWidth() < type.getIntOrFloatBitWidth();
  return isUnsigned && widens ? x.zeroExtended(type) : x.to(type);
}

} // namespace tw::input::tosa_rules
