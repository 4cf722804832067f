#include "compiler/codegen/math/Lanes.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

#include <cmath>

using namespace mlir;

namespace tw::codegen::math {
namespace {

template <typename T>
T typedOf(const T &a, const T &b) {
  return a.value ? a : b;
}

template <typename T>
Value valueOf(const T &operand, const T &model) {
  return operand.value ? operand.value : model.like(operand.literal).value;
}

template <typename Result, typename Op, typename... Arguments>
Result emit(const Lanes &at, Arguments... arguments) {
  return Result(*at.builder, Op::create(*at.builder, arguments...).getResult());
}

/// `leading` is a predicate or a condition.
template <typename Result, typename Op, typename T, typename... Leading>
Result binary(const T &a, const T &b, Leading... leading) {
  T model = typedOf(a, b);
  Value left = valueOf(a, model);
  Value right = valueOf(b, model);
  return emit<Result, Op>(model, leading..., left, right);
}

template <typename T>
T constant(const T &model, TypedAttr element) {
  if (auto vector = dyn_cast<VectorType>(model.value.getType()))
    element = DenseElementsAttr::get(vector, Attribute(element));
  return emit<T, arith::ConstantOp>(model, element);
}

Mask compare(arith::CmpFPredicate predicate, const Real &a, const Real &b) {
  return binary<Mask, arith::CmpFOp>(a, b, predicate);
}

Mask compare(arith::CmpIPredicate predicate, const Int &a, const Int &b) {
  return binary<Mask, arith::CmpIOp>(a, b, predicate);
}

} // namespace

Type Lanes::elementType() const { return getElementTypeOrSelf(value); }

Type Lanes::typeWith(Type element) const {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.clone(element) : element;
}

int Lanes::width() const {
  return elementType().isIndex() ? IndexType::kInternalStorageBitWidth
                                 : elementType().getIntOrFloatBitWidth();
}

Value Mask::any() const {
  auto type = dyn_cast<VectorType>(value.getType());
  if (!type)
    return value;
  Value result = vector::ExtractOp::create(*builder, value, int64_t{0});
  for (int64_t lane = 1; lane < type.getNumElements(); ++lane)
    result =
        arith::OrIOp::create(*builder, result, vector::ExtractOp::create(*builder, value, lane));
  return result;
}

Int Int::like(int64_t number) const {
  return constant(*this, IntegerAttr::get(elementType(), APInt(64, number).sextOrTrunc(width())));
}

Int Int::resized(int bits) const {
  Type type = typeWith(builder->getIntegerType(bits));
  if (elementType().isIndex())
    return emit<Int, arith::IndexCastUIOp>(*this, type, value);
  if (bits == width())
    return *this;
  return bits < width() ? emit<Int, arith::TruncIOp>(*this, type, value)
                        : emit<Int, arith::ExtUIOp>(*this, type, value);
}

Int Int::signExtended(int bits) const {
  if (bits <= width())
    return resized(bits);
  return emit<Int, arith::ExtSIOp>(*this, typeWith(builder->getIntegerType(bits)), value);
}

Real Int::toReal(Type element) const {
  return emit<Real, arith::SIToFPOp>(*this, typeWith(element), value);
}

Real Int::asReal(Type element) const {
  return emit<Real, arith::BitcastOp>(*this, typeWith(element), value);
}

Real Real::like(double number) const {
  return constant(*this, FloatAttr::get(elementType(), number));
}

Int Real::bits() const {
  return emit<Int, arith::BitcastOp>(*this, typeWith(builder->getIntegerType(width())), value);
}

Real Real::resized(Type element) const {
  if (element == elementType())
    return *this;
  return element.getIntOrFloatBitWidth() < width()
             ? emit<Real, arith::TruncFOp>(*this, typeWith(element), value)
             : emit<Real, arith::ExtFOp>(*this, typeWith(element), value);
}

int Real::fractionBits() const { return cast<FloatType>(elementType()).getFPMantissaWidth() - 1; }
int Real::bias() const { return (1 << (width() - fractionBits() - 2)) - 1; }
double Real::smallestNormal() const { return std::ldexp(1.0, 1 - bias()); }

double Real::part(const Precise &number, int index) const {
  if (width() == 64)
    return std::array{number.high, number.middle, number.low}[index];
  double rest = number.high;
  for (int i = 0; i < index; ++i)
    rest -= static_cast<float>(rest);
  return static_cast<float>(rest + number.middle);
}

Real operator+(const Real &a, const Real &b) { return binary<Real, arith::AddFOp>(a, b); }
Real operator-(const Real &a, const Real &b) { return binary<Real, arith::SubFOp>(a, b); }
Real operator*(const Real &a, const Real &b) { return binary<Real, arith::MulFOp>(a, b); }
Real operator/(const Real &a, const Real &b) { return binary<Real, arith::DivFOp>(a, b); }
Real operator-(const Real &a) { return emit<Real, arith::NegFOp>(a, a.value); }
Real abs(const Real &a) { return emit<Real, mlir::math::AbsFOp>(a, a.value); }
Real sqrt(const Real &a) { return emit<Real, mlir::math::SqrtOp>(a, a.value); }
Real trunc(const Real &a) { return emit<Real, mlir::math::TruncOp>(a, a.value); }

Real fma(const Real &a, const Real &b, const Real &c) {
  Real model = typedOf(typedOf(a, b), c);
  std::array operands{valueOf(a, model), valueOf(b, model), valueOf(c, model)};
  return emit<Real, mlir::math::FmaOp>(model, operands[0], operands[1], operands[2]);
}

Real copySign(const Real &magnitude, const Real &sign) {
  return binary<Real, mlir::math::CopySignOp>(magnitude, sign);
}

Real evaluate(const Polynomial &polynomial, const Real &x) {
  std::span<const double> coefficients = x.pick(polynomial);
  Real sum = coefficients.back();
  for (size_t i = coefficients.size() - 1; i-- > 0;)
    sum = fma(sum, x, coefficients[i]);
  return sum;
}

Mask operator<(const Real &a, const Real &b) { return compare(arith::CmpFPredicate::OLT, a, b); }
Mask operator>(const Real &a, const Real &b) { return compare(arith::CmpFPredicate::OGT, a, b); }
Mask operator>=(const Real &a, const Real &b) { return compare(arith::CmpFPredicate::OGE, a, b); }
Mask equal(const Real &a, const Real &b) { return compare(arith::CmpFPredicate::OEQ, a, b); }
Mask isNan(const Real &a) { return compare(arith::CmpFPredicate::UNO, a, a); }

Real select(const Mask &condition, const Real &a, const Real &b) {
  return binary<Real, arith::SelectOp>(a, b, condition.value);
}

Int operator+(const Int &a, const Int &b) { return binary<Int, arith::AddIOp>(a, b); }
Int operator-(const Int &a, const Int &b) { return binary<Int, arith::SubIOp>(a, b); }
Int operator*(const Int &a, const Int &b) { return binary<Int, arith::MulIOp>(a, b); }
Int operator&(const Int &a, const Int &b) { return binary<Int, arith::AndIOp>(a, b); }
Int operator|(const Int &a, const Int &b) { return binary<Int, arith::OrIOp>(a, b); }
Int operator^(const Int &a, const Int &b) { return binary<Int, arith::XOrIOp>(a, b); }
Int operator<<(const Int &a, const Int &b) { return binary<Int, arith::ShLIOp>(a, b); }
Int operator>>(const Int &a, const Int &b) { return binary<Int, arith::ShRUIOp>(a, b); }
Int shiftRightSigned(const Int &a, const Int &b) { return binary<Int, arith::ShRSIOp>(a, b); }
Mask operator<(const Int &a, const Int &b) { return compare(arith::CmpIPredicate::slt, a, b); }
Mask equal(const Int &a, const Int &b) { return compare(arith::CmpIPredicate::eq, a, b); }
Mask nonzero(const Int &a) { return compare(arith::CmpIPredicate::ne, a, 0); }

Int select(const Mask &condition, const Int &a, const Int &b) {
  return binary<Int, arith::SelectOp>(a, b, condition.value);
}

Mask operator&(const Mask &a, const Mask &b) {
  return emit<Mask, arith::AndIOp>(a, a.value, b.value);
}

Mask operator|(const Mask &a, const Mask &b) {
  return emit<Mask, arith::OrIOp>(a, a.value, b.value);
}

Mask operator!(const Mask &a) { return {*a.builder, (Int(*a.builder, a.value) ^ 1).value}; }

Pair exactSum(const Real &a, const Real &b) {
  Real sum = a + b;
  Real fromB = sum - a;
  return {sum, (a - (sum - fromB)) + (b - fromB)};
}

Pair exactOrderedSum(const Real &a, const Real &b) {
  Real sum = a + b;
  return {sum, b - (sum - a)};
}

Pair exactProduct(const Real &a, const Real &b) {
  Real product = a * b;
  return {product, fma(a, b, -product)};
}

Pair operator*(const Pair &a, const Pair &b) {
  Pair product = exactProduct(a.high, b.high);
  return {product.high, fma(a.low, b.high, fma(a.high, b.low, product.low))};
}

Pair orderedSum(const Pair &a, const Pair &b) {
  Pair sum = exactOrderedSum(a.high, b.high);
  return {sum.high, sum.low + (a.low + b.low)};
}

} // namespace tw::codegen::math
