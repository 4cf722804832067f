// Conversions give the bits that llvm::APFloat gives: round to nearest, ties to even, and on
// overflow infinity, or NaN where there is no infinity, or the largest value where there is
// neither. f8E8M0FNU is a bare exponent; narrowing to it takes the exponent's bits, as upstream
// MLIR does.
#include "compiler/input/normalize/SmallFloats.h"

#include "compiler/input/Rewriting.h"

using namespace mlir;

namespace tw::input {
namespace {

struct Format {
  explicit Format(Type type) : semantics(cast<FloatType>(type).getFloatSemantics()) {}

  static int64_t bitsOf(const APFloat &value) { return value.bitcastToAPInt().getZExtValue(); }
  int64_t largest() const { return bitsOf(APFloat::getLargest(semantics)); }
  int64_t infinity() const { return bitsOf(APFloat::getInf(semantics)); }
  int64_t nan() const { return bitsOf(APFloat::getNaN(semantics)); }
  /// What a number above the largest becomes.
  int64_t overflow() const {
    if (hasInfinity)
      return infinity();
    return hasNan ? nan() : largest();
  }

  const llvm::fltSemantics &semantics;
  int width = APFloat::getSizeInBits(semantics);
  int fraction = static_cast<int>(APFloat::semanticsPrecision(semantics)) - 1;
  int bias = 1 - APFloat::semanticsMinExponent(semantics);
  int64_t sign = static_cast<int64_t>(uint64_t{1} << (width - 1));
  bool hasInfinity = APFloat::semanticsHasInf(semantics);
  bool hasNan = APFloat::semanticsHasNaN(semantics);
  /// The FNUZ types spend the pattern of -0 on their only NaN.
  bool hasNegativeZero = !hasNan || nan() != sign;
};

/// Arithmetic on the bits of an f32 or an f64.
struct Words {
  Value constant(int64_t value) { return integerConstant(builder, type, value); }
  Value apply(StringRef name, Value a, Value b) { return createNamed(builder, name, {a, b}, type); }
  Value apply(StringRef name, Value a, int64_t b) { return apply(name, a, constant(b)); }
  Value test(arith::CmpIPredicate predicate, Value a, int64_t b) {
    return arith::CmpIOp::create(builder, predicate, a, constant(b));
  }
  Value select(Value condition, Value a, Value b) {
    return arith::SelectOp::create(builder, condition, a, b);
  }
  Value bitcast(Value value, Type to) { return arith::BitcastOp::create(builder, to, value); }
  Value scale(Value value, int exponent) {
    auto factor = builder.getFloatAttr(value.getType(), std::ldexp(1.0, exponent));
    return arith::MulFOp::create(builder, value, arith::ConstantOp::create(builder, factor));
  }

  ImplicitLocOpBuilder &builder;
  Type type;
};

using enum arith::CmpIPredicate;

Value widen(ImplicitLocOpBuilder &builder, Value value) {
  Type f32 = builder.getF32Type();
  Format small(value.getType()), wide(f32);
  Words words{builder, builder.getI32Type()};
  Value bits = arith::ExtUIOp::create(builder, words.type,
                                      words.bitcast(value, builder.getIntegerType(small.width)));
  if (isa<Float8E8M0FNUType>(value.getType())) {
    Value power = words.apply("arith.shli", bits, wide.fraction);
    power = words.select(words.test(eq, bits, 0), words.constant(1 << (wide.fraction - 1)), power);
    return words.bitcast(
        words.select(words.test(eq, bits, 0xFF), words.constant(wide.nan()), power), f32);
  }
  Value magnitude = words.apply("arith.andi", bits, small.sign - 1);
  Value normal = words.apply("arith.shli", magnitude, wide.fraction - small.fraction);
  normal = words.apply("arith.addi", normal, (wide.bias - small.bias) << wide.fraction);
  Value subnormal = words.scale(arith::SIToFPOp::create(builder, f32, magnitude),
                                1 - small.bias - small.fraction);
  Value result = words.select(words.test(ult, magnitude, 1 << small.fraction),
                              words.bitcast(subnormal, words.type), normal);
  if (small.hasNan) {
    Value isNan = small.hasNegativeZero ? words.test(ugt, magnitude, small.largest())
                                        : words.test(eq, bits, small.sign);
    result = words.select(isNan, words.constant(wide.nan()), result);
  }
  if (small.hasInfinity)
    result = words.select(words.test(eq, magnitude, small.infinity()),
                          words.constant(wide.infinity()), result);
  Value sign =
      words.apply("arith.shli", words.apply("arith.andi", bits, small.sign), 32 - small.width);
  return words.bitcast(words.apply("arith.ori", result, sign), f32);
}

/// `value` is an f32 or an f64.
Value narrow(ImplicitLocOpBuilder &builder, Value value, Type type) {
  if (isa<Float8E8M0FNUType>(type) && value.getType().isF64())
    value = arith::TruncFOp::create(builder, builder.getF32Type(), value);
  Format small(type), wide(value.getType());
  Words words{builder, builder.getIntegerType(wide.width)};
  auto finish = [&](Value word) {
    return words.bitcast(
        arith::TruncIOp::create(builder, builder.getIntegerType(small.width), word), type);
  };
  Value bits = words.bitcast(value, words.type);
  if (isa<Float8E8M0FNUType>(type))
    return finish(words.apply("arith.shrui", bits, wide.fraction));

  Value magnitude = words.apply("arith.andi", bits, static_cast<uint64_t>(wide.sign) - 1);
  int dropped = wide.fraction - small.fraction;
  Value odd = words.apply("arith.andi", words.apply("arith.shrui", magnitude, dropped), 1);
  Value normal = words.apply("arith.addi", magnitude, (int64_t{1} << (dropped - 1)) - 1);
  normal = words.apply("arith.shrui", words.apply("arith.addi", normal, odd), dropped);
  normal = words.apply("arith.subi", normal, int64_t{wide.bias - small.bias} << small.fraction);
  int64_t smallestNormal = int64_t{wide.bias + 1 - small.bias} << wide.fraction;
  Value tiny =
      words.bitcast(words.apply("arith.minui", magnitude, smallestNormal), value.getType());
  Value units =
      math::RoundEvenOp::create(builder, words.scale(tiny, small.bias - 1 + small.fraction));
  Value result = words.select(words.test(ult, magnitude, smallestNormal),
                              arith::FPToSIOp::create(builder, words.type, units), normal);

  result = words.select(words.test(ugt, result, small.largest()), words.constant(small.overflow()),
                        result);
  if (small.hasInfinity)
    result = words.select(words.test(ugt, magnitude, wide.infinity()), words.constant(small.nan()),
                          result);
  Value sign = words.apply("arith.shrui", bits, wide.width - small.width);
  Value withSign = words.apply("arith.ori", result, words.apply("arith.andi", sign, small.sign));
  return finish(small.hasNegativeZero ? withSign
                                      : words.select(words.test(eq, result, 0), result, withSign));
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

void emulateSmallFloats(Operation *op) {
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
