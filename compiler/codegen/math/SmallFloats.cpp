// Conversions to and from floats of 8 bits and fewer. They give the bits that llvm::APFloat gives:
// round to nearest, ties to even, and on overflow infinity, or NaN where there is no infinity, or
// the largest value where there is neither. f8E8M0FNU is a bare exponent; narrowing to it takes the
// exponent's bits, as upstream MLIR does.
#include "compiler/codegen/math/Functions.h"

#include <cmath>

using namespace mlir;

namespace tw::codegen::math {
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
  double smallestNormal() const { return std::ldexp(1.0, 1 - bias); }
  /// The distance between denormals.
  double spacing() const { return std::ldexp(smallestNormal(), -fraction); }

  const llvm::fltSemantics &semantics;
  int width = APFloat::getSizeInBits(semantics);
  int fraction = static_cast<int>(APFloat::semanticsPrecision(semantics)) - 1;
  int exponentBits = width - 1 - fraction;
  int bias = 1 - APFloat::semanticsMinExponent(semantics);
  int64_t sign = static_cast<int64_t>(uint64_t{1} << (width - 1));
  bool hasInfinity = APFloat::semanticsHasInf(semantics);
  bool hasNan = APFloat::semanticsHasNaN(semantics);
  /// The FNUZ types spend the pattern of -0 on their only NaN.
  bool hasNegativeZero = !hasNan || nan() != sign;
};

/// The bits of `small` in the same fields of an f16, for a type whose exponent fits there.
Int asHalf(const Int &bits, const Format &small) {
  constexpr int halfFraction = 10, halfWidth = 16;
  return ((bits & (small.sign - 1)) << (halfFraction - small.fraction)) |
         ((bits & small.sign) << (halfWidth - small.width));
}

/// Right for every finite number. The chip's conversion from f16 sees to the denormals, and a power
/// of two makes up for the other bias.
Real finiteThroughHalf(const Int &bits, const Format &small) {
  constexpr int halfBias = 15;
  Real half = asHalf(bits.resized(16), small).asReal(bits.builder->getF16Type());
  return half.resized(bits.builder->getF32Type()) * std::ldexp(1.0, halfBias - small.bias);
}

Real finiteByFields(const Int &narrowBits, const Format &small) {
  Type f32 = narrowBits.builder->getF32Type();
  Format wide(f32);
  Int bits = narrowBits.resized(wide.width), magnitude = bits & (small.sign - 1);
  Int normal =
      (magnitude << (wide.fraction - small.fraction)) + ((wide.bias - small.bias) << wide.fraction);
  Int denormal = (magnitude.toReal(f32) * small.spacing()).bits();
  Int sign = (bits & small.sign) << (wide.width - small.width);
  return (select(magnitude < 1 << small.fraction, denormal, normal) | sign).asReal(f32);
}

Real widenExponent(const Int &byte) {
  Type f32 = byte.builder->getF32Type();
  Format wide(f32);
  Int bits = byte.resized(wide.width);
  // The fraction's top bit makes 2^-127 of a zero, and NaN of an infinity.
  Mask isExtreme = equal(bits, 0) | equal(bits, 0xFF);
  Int fraction = select(isExtreme, bits.like(1 << (wide.fraction - 1)), 0);
  return ((bits << wide.fraction) | fraction).asReal(f32);
}

} // namespace

Real widenSmallFloat(const Real &x, MathSupport support) {
  Int bits = x.bits();
  if (isa<Float8E8M0FNUType>(x.elementType()))
    return widenExponent(bits);
  if (isa<Float8E5M2Type>(x.elementType()) && support.f16Conversions)
    return (bits.resized(16) << 8).asReal(x.builder->getF16Type()).resized(x.builder->getF32Type());

  Format small(x.elementType());
  Real result = support.f16Conversions && small.exponentBits < 5 ? finiteThroughHalf(bits, small)
                                                                 : finiteByFields(bits, small);
  if (!small.hasNan)
    return result;
  Int word = bits.resized(32), magnitude = word & (small.sign - 1);
  Mask isNan = small.hasNegativeZero ? Int(small.largest()) < magnitude : equal(word, small.sign);
  Real special = result.like(NAN);
  if (small.hasInfinity)
    special = select(equal(magnitude, small.infinity()), kInfinity, special);
  return select(isNan, copySign(special, result), result);
}

Real narrowToSmallFloat(const Real &x, Type element) {
  Format small(element);
  auto finish = [&](const Int &word) { return word.resized(small.width).asReal(element); };
  if (isa<Float8E8M0FNUType>(element)) {
    Real single = x.width() == 32 ? x : x.resized(x.builder->getF32Type());
    return finish(single.bits() >> single.fractionBits());
  }

  Format wide(x.elementType());
  Real a = abs(x);
  Int magnitude = a.bits();
  int dropped = wide.fraction - small.fraction;
  // Just under half of what is dropped, and one more if the result would be odd. A NaN's bits may
  // carry into the sign, and the shift brings zeros in, so it still comes out too large.
  Int half = ((magnitude >> dropped) & 1) + ((int64_t{1} << (dropped - 1)) - 1);
  Int normal =
      ((magnitude + half) >> dropped) - (int64_t{wide.bias - small.bias} << small.fraction);
  // Floats from `anchor` up are as far apart as the denormals, so the addition does the rounding.
  Real anchor = a.like(std::ldexp(small.spacing(), wide.fraction));
  Int denormal = (a + anchor).bits() - anchor.bits();
  Int result = select(a < small.smallestNormal(), denormal, normal);

  result = select(Int(small.largest()) < result, small.overflow(), result);
  if (small.hasInfinity)
    result = select(isNan(x), small.nan(), result);
  Int withSign = result | ((x.bits() >> (wide.width - small.width)) & small.sign);
  return finish(small.hasNegativeZero ? withSign : select(equal(result, 0), result, withSign));
}

} // namespace tw::codegen::math
