// The operations whose results are exact or correctly rounded.
#include "compiler/codegen/math/Functions.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

#include <cmath>

using namespace mlir;

namespace tw::codegen::math {
namespace {

template <typename Op>
Int apply(const Int &a, const Int &b) {
  return {*a.builder, Op::create(*a.builder, a.value, b.value).getResult()};
}

/// An f64 as two halves of 26 bits, whose products are exact.
Pair halves(const Real &x) {
  Real high = x.withBits((x.bits() + (1 << 26)) & -(1 << 27));
  return {high, x - high};
}

Real sumRoundedToOdd(const Real &a, const Real &b) {
  Pair sum = exactSum(a, b);
  return roundToOdd(sum.high, sum.low);
}

} // namespace

Real fmod(const Real &x, const Real &y) {
  ImplicitLocOpBuilder &builder = *x.builder;
  int fraction = x.fractionBits();
  int64_t fractionMask = (int64_t{1} << fraction) - 1;
  Real divisor = abs(y);
  Real magnitude = abs(x);
  // The loop leaves a NaN alone.
  Real start = select((magnitude < kInfinity) & (divisor > 0.0), magnitude, kNan);
  // The divisor's significand, times 2^(2 - fraction).
  Real normal = select(divisor < x.smallestNormal(), divisor * std::ldexp(1.0, fraction), divisor);
  Real significand =
      x.withBits((normal.bits() & fractionMask) | (int64_t{x.bias() + 2 - fraction} << fraction));

  // Each round takes off a multiple of the divisor times a power of two, chosen so that the
  // quotient is an integer that the type holds. Every remainder is then exact.
  Type type = x.value.getType();
  auto loop = scf::WhileOp::create(builder, TypeRange{type}, ValueRange{start.value});
  {
    OpBuilder::InsertionGuard guard(builder);
    Real rest(builder,
              builder.createBlock(&loop.getBefore(), {}, type, builder.getLoc())->getArgument(0));
    scf::ConditionOp::create(builder, (rest >= divisor).any(), ValueRange{rest.value});
    rest.value = builder.createBlock(&loop.getAfter(), {}, type, builder.getLoc())->getArgument(0);
    Real step = atLeast(significand * x.withBits(rest.bits() & ~fractionMask), divisor);
    Real next = fma(-trunc(rest / step), step, rest);
    next = select(next < 0.0, next + step, next);
    scf::YieldOp::create(builder, select(rest >= divisor, next, rest).value);
  }
  return copySign(Real(builder, loop.getResult(0)), x);
}

Real round(const Real &x) {
  // Just under a half, or the largest number below a half would round up.
  return trunc(x + copySign(0.5 - std::ldexp(1.0, -x.fractionBits() - 2), x));
}

Real emulateRounding(const Real &x, Rounding rounding) {
  double integral = std::ldexp(1.0, x.fractionBits());
  Real a = abs(x);
  Real y = select(a < integral, (a + integral) - integral, a);
  if (rounding == Rounding::TowardZero) {
    y = select(y > a, y - 1.0, y);
  } else if (rounding != Rounding::NearestEven) {
    y = copySign(y, x);
    y = rounding == Rounding::Down ? select(y > x, y - 1.0, y) : select(y < x, y + 1.0, y);
  }
  return copySign(y, x);
}

Real emulateFma(const Real &a, const Real &b, const Real &c) {
  Type f64 = a.builder->getF64Type();
  if (a.width() == 32)
    return sumRoundedToOdd(a.resized(f64) * b.resized(f64), c.resized(f64))
        .resized(a.elementType());

  // Boldo and Melquiond's method. First one factor is scaled so that it can be split, and then
  // everything, if the product alone might overflow.
  Mask swapped = abs(b) > abs(a);
  Real larger = select(swapped, b, a);
  Real shift = select(abs(larger) > 0x1p1000, a.like(0x1p-64), 1.0);
  Real smaller = select(swapped, a, b) / shift;
  Mask large = abs(a * b) > 0x1p1000;
  Real down = select(large, a.like(0x1p-64), 1.0);
  larger = larger * shift * down;
  Real product = larger * smaller;
  Pair x = halves(larger);
  Pair y = halves(smaller);
  Real error = x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low;
  Pair sum = exactSum(product, c * down);
  Real tail = sumRoundedToOdd(sum.low, error);
  // An infinite term makes the tail NaN, and a zero tail could change a zero's sign.
  Real result = select(abs(tail) > 0.0, sum.high + tail, sum.high);
  Mask onlyCIsInfinite = equal(abs(c), kInfinity) & (abs(a) < kInfinity) & (abs(b) < kInfinity);
  return select(onlyCIsInfinite, c, select(large, result * 0x1p64, result));
}

Int pow(const Int &base, const Int &exponent) {
  Int result = base.like(1);
  Int square = base;
  for (int bit = 0; bit < exponent.width() - 1; ++bit) {
    if (bit > 0)
      square = square * square;
    result = select(nonzero(exponent & (int64_t{1} << bit)), result * square, result);
  }
  // A negative power truncates to zero, but for 1 and -1, where only its parity counts.
  return select((exponent < 0) & !(equal(base, 1) | equal(base, -1)), 0, result);
}

Int safeDivisor(const Int &a, const Int &b, bool isSigned) {
  Mask traps = equal(b, 0);
  if (isSigned)
    traps = traps | (equal(b, -1) & equal(a, int64_t{-1} << (a.width() - 1)));
  return select(traps, 1, b);
}

Int divideSigned(const Int &a, const Int &b, Rounding rounding) {
  Int divisor = safeDivisor(a, b, /*isSigned=*/true);
  Int quotient = apply<arith::DivSIOp>(a, divisor);
  Mask inexact = nonzero(a - quotient * divisor);
  Mask negative = (a ^ divisor) < 0;
  return rounding == Rounding::Down ? select(inexact & negative, quotient - 1, quotient)
                                    : select(inexact & !negative, quotient + 1, quotient);
}

Int divideUnsignedUp(const Int &a, const Int &b) {
  Int quotient = apply<arith::DivUIOp>(a - 1, safeDivisor(a, b, /*isSigned=*/false));
  return select(nonzero(a), quotient + 1, a);
}

} // namespace tw::codegen::math
