// Conversions to and from f16 and bf16. All pass through f32, and round only once: whatever is
// wider than f32 is first rounded to odd, which keeps the knowledge that it was inexact.
#include "compiler/codegen/math/Functions.h"

using namespace mlir;

namespace tw::codegen::math {
namespace {

/// The difference between f32's and f16's exponent biases, in f32's exponent field.
constexpr int64_t kRebias = (127 - 15) << 23;

Real f16ToF32(const Real &x) {
  Type f32 = x.builder->getF32Type();
  Int bits = x.bits().resized(32);
  Int magnitude = (bits & 0x7fff) << 13;
  Int normal = magnitude + kRebias;
  // With the smallest exponent and a leading one, a denormal is 2^-14 too large.
  Int denormal = ((normal + (1 << 23)).asReal(f32) - 0x1p-14).bits();
  Int finite = select(magnitude < 1 << 23, denormal, normal);
  return (select(magnitude < 31 << 23, finite, normal + kRebias) | ((bits & 0x8000) << 16))
      .asReal(f32);
}

/// Drops `count` low bits, to nearest even.
Int roundOff(const Int &bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count;
}

Int f32ToF16Bits(const Real &x) {
  Real a = abs(x);
  Int magnitude = a.bits();
  // The spacing of floats above 1/2 is that of f16's denormals, so the addition does the rounding.
  Int denormal = (a + 0.5).bits() & 0x7ff;
  Int finite = select(a < 0x1p-14, denormal, roundOff(magnitude - kRebias, 13));
  Int special = select(isNan(x), ((magnitude >> 13) & 0x3ff) | 0x7e00, 0x7c00);
  return select(a < 0x1p16, finite, special) | ((x.bits() >> 16) & 0x8000);
}

Int f32ToBf16Bits(const Real &x) {
  Int bits = x.bits();
  return select(isNan(x), (bits >> 16) | 0x40, roundOff(bits, 16));
}

Real toF32(const Real &x, MathSupport support) {
  Type f32 = x.builder->getF32Type();
  if (x.width() == 64) {
    Real rounded = x.resized(f32);
    Real back = rounded.resized(x.elementType());
    Real error = select(back < x, rounded.like(1), select(back > x, rounded.like(-1), 0.0));
    return roundToOdd(rounded, error);
  }
  if (!needsSoftwareConversion(x.elementType(), support))
    return x.resized(f32);
  return x.elementType().isF16() ? f16ToF32(x) : (x.bits().resized(32) << 16).asReal(f32);
}

Real fromF32(const Real &x, Type element, MathSupport support) {
  if (!needsSoftwareConversion(element, support))
    return x.resized(element);
  return (element.isF16() ? f32ToF16Bits(x) : f32ToBf16Bits(x)).resized(16).asReal(element);
}

Real toReal(const Int &n, bool isSigned, Type element) {
  if (isSigned)
    return n.toReal(element);
  return {*n.builder, arith::UIToFPOp::create(*n.builder, n.typeWith(element), n.value)};
}

} // namespace

bool needsSoftwareConversion(Type element, MathSupport support) {
  return (element.isF16() && !support.f16Conversions) ||
         (element.isBF16() && !support.bf16Conversions);
}

Real roundToOdd(const Real &rounded, const Real &error) {
  Int bits = rounded.bits();
  Int towardZero = bits + shiftRightSigned(bits ^ error.bits(), bits.width() - 1);
  return select(abs(error) > 0.0, rounded.withBits(towardZero | 1), rounded);
}

Real convert(const Real &x, Type element, MathSupport support) {
  if (x.width() >= 32 && element.getIntOrFloatBitWidth() >= 32)
    return x.resized(element);
  return fromF32(toF32(x, support), element, support);
}

Real convert(const Real &x, Type element, arith::RoundingMode mode, MathSupport support) {
  Real nearest = convert(x, element, support);
  auto magnitudeOf = [&](const Int &bits) {
    return abs(convert(bits.asReal(element), x.elementType(), support));
  };
  Real a = abs(x);
  Int bits = nearest.bits();
  Real rounded = magnitudeOf(bits);
  Int inward = select(rounded > a, bits - 1, bits);
  Int outward = select(rounded < a, bits + 1, bits);
  switch (mode) {
  case arith::RoundingMode::toward_zero:
    return inward.asReal(element);
  case arith::RoundingMode::downward:
    return select(x < 0.0, outward, inward).asReal(element);
  case arith::RoundingMode::upward:
    return select(x < 0.0, inward, outward).asReal(element);
  case arith::RoundingMode::to_nearest_away:
    return select(equal(magnitudeOf(outward) - a, a - rounded), outward, bits).asReal(element);
  case arith::RoundingMode::to_nearest_even:
    break;
  }
  return nearest;
}

Real convert(const Int &n, bool isSigned, Type element, MathSupport support) {
  // An integer that f32 must round is beyond f16's range anyway.
  if (element.isF16() || n.width() <= 24)
    return fromF32(toReal(n, isSigned, n.builder->getF32Type()), element, support);
  Int exact = n;
  if (n.width() > 53) {
    Int odd = select(nonzero(n & 2047), (n & ~2047) | 2048, n);
    Int excess = isSigned ? (n + (int64_t{1} << 52)) >> 53 : n >> 53;
    exact = select(nonzero(excess), odd, n);
  }
  return convert(toReal(exact, isSigned, n.builder->getF64Type()), element, support);
}

} // namespace tw::codegen::math
