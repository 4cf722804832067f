#include "compiler/input/tosa/Numbers.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

Value withElement(Builder &builder, Value tensor, Type element) {
  Type type = cast<RankedTensorType>(tensor.getType()).clone(element);
  if (type == tensor.getType())
    return tensor;
  if (auto earlier = tensor.getDefiningOp<UnrealizedConversionCastOp>();
      earlier && earlier->getNumOperands() == 1 && earlier->getOperand(0).getType() == type)
    return earlier->getOperand(0);
  return UnrealizedConversionCastOp::create(builder, type, tensor).getResult(0);
}

} // namespace

bool isUnsigned(Value value) {
  Type element = getElementTypeOrSelf(value);
  return element.isUnsignedInteger() || element.isInteger(1);
}

unsigned widthOf(Value value) { return getElementTypeOrSelf(value).getIntOrFloatBitWidth(); }

Type storedElement(Value value) {
  Type element = getElementTypeOrSelf(value);
  return isa<IntegerType>(element) ? IntegerType::get(value.getContext(), widthOf(value)) : element;
}

Value signless(Builder &builder, Value tensor) {
  return withElement(builder, tensor, storedElement(tensor));
}

void replaceWith(Operation *op, Value tensor) {
  auto builder = before(op);
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  Type stored = type.clone(storedElement(op->getResult(0)));
  if (!tensor::CastOp::areCastCompatible(tensor.getType(), stored))
    refuse(op, "gives a " + describe(tensor.getType()) + ", not a " + describe(type));
  if (tensor.getType() != stored)
    tensor = tensor::CastOp::create(builder, stored, tensor);
  replace(op, withElement(builder, tensor, type.getElementType()));
}

Value map(Builder &builder, Value tensor, Type resultElement,
          function_ref<Value(Builder &, Value)> body) {
  tensor = signless(builder, tensor);
  auto type = cast<RankedTensorType>(tensor.getType());
  return createGeneric(builder, type.getRank(), tensor,
                       emptyLike(builder, type.clone(resultElement), tensor),
                       [&](Builder &b, ValueRange x) { return SmallVector<Value>{body(b, x[0])}; })
      .getResult(0);
}

Value convert(Builder &builder, Value value, Type type, bool isUnsigned) {
  if (value.getType() == type)
    return value;
  if (isa<FloatType>(type) && widthOf(value) == type.getIntOrFloatBitWidth())
    value = arith::ExtFOp::create(builder, builder.getF32Type(), value);
  return convertScalarToDtype(builder, builder.getLoc(), value, type, isUnsigned);
}

Type atLeastF32(Type type) {
  return type.getIntOrFloatBitWidth() < 32 ? Float32Type::get(type.getContext()) : type;
}

Value floatConstant(Builder &builder, Type type, double value) {
  return arith::ConstantOp::create(builder, builder.getFloatAttr(type, value));
}

std::optional<APInt> splatOf(Value tensor) {
  DenseIntElementsAttr values;
  if (matchPattern(tensor, m_Constant(&values)) && values.isSplat())
    return values.getSplatValue<APInt>();
  return std::nullopt;
}

OpFoldResult derivedSize(Builder &builder, Value tensor, int64_t dim, int64_t factor,
                         int64_t offset, int64_t divisor) {
  AffineExpr size = (builder.getAffineSymbolExpr(0) * factor + offset).floorDiv(divisor) + 1;
  return affine::makeComposedFoldedAffineApply(
      builder, builder.getLoc(), size,
      {tensor::getMixedSize(builder, builder.getLoc(), tensor, dim)});
}

Int::Int(Builder &builder, int64_t constant)
    : builder(&builder), value(integerConstant(builder, builder.getI64Type(), constant)) {}

Int::Int(Builder &builder, Value integer, bool isUnsigned)
    : builder(&builder),
      value(integer.getType().isIndex()
                ? arith::IndexCastOp::create(builder, builder.getI64Type(), integer)
                : convert(builder, integer, builder.getI64Type(), isUnsigned)) {}

Int Int::loop(Builder &builder, int64_t number) {
  return {builder, linalg::IndexOp::create(builder, number), false};
}

Int Int::read(Builder &builder, Value vector, const Int &position, bool isUnsigned) {
  if (std::optional<APInt> splat = splatOf(vector))
    return {builder,
            isUnsigned ? static_cast<int64_t>(splat->getZExtValue()) : splat->getSExtValue()};
  Value element = tensor::ExtractOp::create(builder, vector, position.asIndex());
  if (element.getType() != storedElement(element))
    element =
        UnrealizedConversionCastOp::create(builder, storedElement(element), element).getResult(0);
  return {builder, element, isUnsigned};
}

Int Int::read(Builder &builder, Value vector, bool isUnsigned) {
  return read(builder, vector, {builder, 0}, isUnsigned);
}

Value Int::as(Type type) const { return convert(*builder, value, type); }

Value Int::saturated(Type type, bool isUnsigned) const {
  unsigned width = type.getIntOrFloatBitWidth();
  if (width == 64)
    return isUnsigned ? atLeast(0).value : value;
  return atLeast(isUnsigned ? 0 : llvm::minIntN(width))
      .atMost(llvm::maxIntN(isUnsigned ? width + 1 : width))
      .as(type);
}

Value Int::asIndex() const {
  return builder->createOrFold<arith::IndexCastOp>(builder->getIndexType(), value);
}

Int Int::leadingZeros() const {
  return {*builder, math::CountLeadingZerosOp::create(*builder, value), false};
}

Int Int::ifAtLeast(int64_t bound, const Int &then, const Int &otherwise) const {
  Value holds = builder->createOrFold<arith::CmpIOp>(arith::CmpIPredicate::sge, value,
                                                     Int(*builder, bound).value);
  return {*builder, builder->createOrFold<arith::SelectOp>(holds, then.value, otherwise.value),
          false};
}

Int Int::apply(StringRef name, const Int &other) const {
  return {*builder, createNamed(*builder, name, {value, other.value}, value.getType()), false};
}

Int applyScale(Builder &builder, const Int &value, const Int &multiplier, const Int &shift,
               bool roundsTwice) {
  Int half = (Int(builder, 1) << shift).logicalShiftRight(1);
  if (roundsTwice) {
    Int away = value.ifAtLeast(0, {builder, 1 << 30}, {builder, -(1 << 30)});
    half = shift.ifAtLeast(32, half + away, half);
  }
  return (value * multiplier + half) >> shift;
}

} // namespace tw::input::tosa_rules
