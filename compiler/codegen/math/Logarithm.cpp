// log and what is built on it, and the roots and powers. All start by writing x as m 2^k.
#include "compiler/codegen/math/Coefficients.h"
#include "compiler/codegen/math/Functions.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace tw::codegen::math {
namespace {

struct Decomposed {
  Real m;
  /// An i32: vector units often cannot convert an i64.
  Int k;
};

/// For a finite x > 0, the m in [lowest, 2 lowest), where 1/2 < lowest <= 1.
Decomposed decompose(const Real &x, double lowest) {
  int fraction = x.fractionBits();
  Mask denormal = x < x.smallestNormal();
  Int bits = select(denormal, x * std::ldexp(1.0, fraction), x).bits();
  int64_t lowestBits = (int64_t{x.bias() - 1} << fraction) +
                       static_cast<int64_t>(std::ldexp(2 * lowest - 1, fraction));
  Int offset = bits - lowestBits;
  Int k = shiftRightSigned(offset, fraction).resized(32);
  Real m = x.withBits((offset & ((int64_t{1} << fraction) - 1)) + lowestBits);
  return {m, select(denormal, k - fraction, k)};
}

/// x = (1 + f) 2^k, with 1 + f within a factor of sqrt(2) of 1.
struct NearOne {
  Real f, k;
};

NearOne nearOne(const Real &x) {
  auto [m, k] = decompose(x, std::numbers::sqrt2 / 2);
  return {m - 1.0, k.toReal(x.elementType())};
}

/// `result`, or any logarithm's value at an x that is not finite and positive.
Real withSpecialCases(const Real &x, const Real &result) {
  Real special = select(equal(x, 0.0), -kInfinity, select(x < 0.0, kNan, x));
  return select((x > 0.0) & (x < kInfinity), result, special);
}

/// log(x) for a finite x > 0, with about 12 bits more than its type has.
Pair preciseLog(const Real &x) {
  auto [f, k] = nearOne(x);
  Pair divisor = exactOrderedSum(2.0, f);
  Real inverse = 1.0 / divisor.high;
  Real quotient = f * inverse;
  Real negated = -quotient;
  Pair s{quotient, fma(negated, divisor.low, fma(negated, divisor.high, f)) * inverse};
  Pair square = s * s;
  Real series = fma(square.high, evaluate(kLogTail, square.high), x.part(kTwoThirds, 1));
  Pair tail = square * s * exactOrderedSum(x.part(kTwoThirds, 0), series);
  Pair octaves = exactProduct(k, x.part(kLn2, 0));
  octaves.low = fma(k, x.part(kLn2, 1), octaves.low);
  Pair sum = orderedSum(octaves, orderedSum({s.high + s.high, s.low + s.low}, tail));
  return exactOrderedSum(sum.high, sum.low);
}

/// |x|^y with x's sign where `odd`. Right for every x and y, but for a NaN y or a negative x and a
/// fractional y.
Real power(const Real &x, const Pair &y, const Mask &odd) {
  Real a = abs(x);
  Real result = exp(preciseLog(a) * y);
  Mask infinite = equal(a, kInfinity);
  Real limit = select(select(infinite, y.high, -y.high) > 0.0, x.like(kInfinity), 0.0);
  result = select(infinite | equal(a, 0.0), limit, select(isNan(x), x, result));
  return select(equal(y.high, 0.0), 1.0, select(odd, copySign(result, x), result));
}

/// The number that all of `value`'s lanes hold, if it is a constant.
std::optional<double> constantOf(Value value) {
  while (isa_and_nonnull<vector::BroadcastOp, arith::ExtFOp>(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  APFloat real(0.0);
  if (matchPattern(value, m_ConstantFloat(&real)))
    return real.convertToDouble();
  APInt integer;
  if (matchPattern(value, m_ConstantInt(&integer)))
    return integer.signedRoundToDouble();
  return std::nullopt;
}

/// Norms and GELU square and cube through pow, and a product is as accurate.
std::optional<Real> smallPower(const Real &x, Value exponent) {
  std::optional<double> y = constantOf(exponent);
  if (y == 1)
    return x;
  if (y == 2)
    return x * x;
  if (y == 3)
    return x * x * x;
  if (y == -1)
    return 1.0 / x;
  return std::nullopt;
}

/// log1p(small), or log(2 x) for an x so large that its square may overflow.
Real logOfSum(const Real &x, const Real &small) {
  Mask huge = x > std::ldexp(1.0, x.fractionBits() + 2);
  Real result = log1p(select(huge, x, small));
  return select(huge, result + kLn2.high, result);
}

} // namespace

Real log(const Real &x) {
  auto [f, k] = nearOne(x);
  return withSpecialCases(x, fma(k, kLn2.high, fma(f * f, evaluate(kLog, f), f)));
}

Real log2(const Real &x) {
  auto [f, k] = nearOne(x);
  Real tail = f * fma(f * evaluate(kLog, f), x.part(kLog2E, 0), x.part(kLog2E, 1));
  return withSpecialCases(x, k + fma(f, x.part(kLog2E, 0), tail));
}

Real log10(const Real &x) {
  // The precise logarithm makes powers of ten give integers.
  Pair result = preciseLog(x) * pairLike(x, kLog10E);
  return withSpecialCases(x, result.high + result.low);
}

Real log1p(const Real &x) {
  Real sum = x + 1.0;
  Real lost = (x - (sum - 1.0)) / sum;
  auto [f, k] = nearOne(sum);
  Real tail = fma(f * f, evaluate(kLog, f), fma(k, x.part(kLn2, 1), lost));
  return select(equal(x, 0.0), x, withSpecialCases(sum, fma(k, x.part(kLn2, 0), f + tail)));
}

Real asinh(const Real &x) {
  Real a = abs(x);
  return copySign(logOfSum(a, fma(a, a / (1.0 + sqrt(fma(a, a, 1.0))), a)), x);
}

Real acosh(const Real &x) {
  Real t = x - 1.0;
  return select(x < 1.0, kNan, logOfSum(x, t + sqrt(fma(t, t, t + t))));
}

Real atanh(const Real &x) {
  Real a = abs(x);
  Real twice = a + a;
  // 2 a / (1 - a), with its leading term exact.
  Real ratio = fma(twice, a / (1.0 - a), twice);
  return select(a > 1.0, kNan, copySign(log1p(ratio) * 0.5, x));
}

Real pow(const Real &x, const Real &y) {
  if (std::optional<Real> product = smallPower(x, y.value))
    return *product;
  // From here on every y is an even integer that takes any |x| but 1 to zero or infinity.
  double huge = std::ldexp(1.0, x.fractionBits() + 16);
  Real limited = atLeast(atMost(y, huge), -huge);
  Mask integer = equal(trunc(limited), limited);
  Real half = limited * 0.5;
  Real result = power(x, {limited, 0.0}, integer & !equal(trunc(half), half));
  Mask invalid = isNan(y) | ((x < 0.0) & (x > -kInfinity) & !integer);
  return select(equal(x, 1.0), x, select(invalid, kNan, result));
}

Real pow(const Real &x, const Int &n) {
  if (std::optional<Real> product = smallPower(x, n.value))
    return *product;
  // Two floats hold any exponent that does not saturate the result.
  Int wide = n.signExtended(std::max(32, n.width()));
  Int low = wide & 2047;
  Type type = x.elementType();
  return power(x, exactOrderedSum((wide - low).toReal(type), low.resized(32).toReal(type)),
               nonzero(wide & 1));
}

Real cbrt(const Real &x) {
  Real a = abs(x);
  auto [m, k] = decompose(a, 1);
  // k = 3 third + rest. The offset makes k positive, and the product divides it by 3.
  constexpr int kOffset = 400;
  Int shifted = k + 3 * kOffset;
  Int third = (shifted * 21846) >> 16;
  Int rest = shifted - third * 3;
  auto powerOfTwo = [&](const Int &biased) {
    return x.withBits(biased.resized(x.width()) << x.fractionBits());
  };
  Real cube = m * powerOfTwo(rest + x.bias());
  Real y = evaluate(kCbrt, m) *
           select(equal(rest, 0), 1.0, select(equal(rest, 1), x.like(std::cbrt(2)), std::cbrt(4)));
  // Each of Newton's steps doubles the 16 bits.
  for (int bits = 16; bits < x.fractionBits(); bits *= 2) {
    Pair square = exactProduct(y, y);
    y = y - fma(square.low, y, fma(square.high, y, -cube)) / (square.high * 3.0);
  }
  Real result = copySign(y * powerOfTwo(third + (x.bias() - kOffset)), x);
  return select((a > 0.0) & (a < kInfinity), result, x);
}

} // namespace tw::codegen::math
