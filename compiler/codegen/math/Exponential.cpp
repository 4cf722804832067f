// exp and what is built on it. All reduce x to n ln(2) + r with |r| <= ln(2) / 2.
//
// n is found by adding a number so large that the sum has no fraction. The sum's low bits are then
// n plus a bias of our choice, and a shift turns them into a power of two with no conversion.
#include "compiler/codegen/math/Coefficients.h"
#include "compiler/codegen/math/Functions.h"

#include <cmath>

namespace tw::codegen::math {
namespace {

struct Multiple {
  Real n;
  /// Its low bits are n + bias.
  Int biased;
};

Multiple nearestInteger(const Real &x, double factor, int bias) {
  double shift = std::ldexp(1.5, x.fractionBits()) + bias;
  Real sum = factor == 1 ? x + shift : fma(x, factor, shift);
  return {sum - shift, sum.bits()};
}

Multiple multipleOfLn2(const Real &x, int bias) { return nearestInteger(x, kLog2E.high, bias); }

/// Exact.
Real lessHighLn2(const Real &x, const Real &n) { return fma(n, -x.part(kLn2, 0), x); }
Real lessLowLn2(const Real &x, const Real &n) { return fma(n, -x.part(kLn2, 1), x); }
Real lessLn2(const Real &x, const Real &n) { return lessLowLn2(lessHighLn2(x, n), n); }

Real powerOfTwo(const Real &model, const Int &biased) {
  return model.withBits(biased << model.fractionBits());
}

/// x 2^n, for n biased twice. Two factors reach the denormals and infinity, and round once.
Real scale(const Real &x, const Int &biased) {
  Int half = biased >> 1;
  return x * powerOfTwo(x, half) * powerOfTwo(x, biased - half);
}

Real expNearZero(const Real &r) { return fma(fma(evaluate(kExp, r), r, 1.0), r, 1.0); }
Real expm1NearZero(const Real &r) { return fma(r * r, evaluate(kExp, r), r); }

/// Limits x to where exp(x) is well on its way to zero or infinity. `unit` is the base's log2.
Real clampExponent(const Real &x, double unit) {
  return atLeast(atMost(x, (x.bias() + 4) / unit), -(x.bias() + x.fractionBits() + 8) / unit);
}

/// exp(x) / 2 for x >= 0, which is finite for longer than exp(x).
Real halfExp(const Real &x) {
  Real limited = atMost(x, (x.bias() + 4) * kLn2.high);
  auto [n, biased] = multipleOfLn2(limited, 2 * x.bias() - 1);
  return scale(expNearZero(lessLn2(limited, n)), biased);
}

/// expm1(x) for an x <= 0 whose exp is normal. The result hardly depends on r once n is large, so
/// f32 can do without ln(2)'s low part, which is unusually small there.
Real expm1OfNegative(const Real &x) {
  auto [n, biased] = multipleOfLn2(x, x.bias());
  Real r = x.width() == 32 ? lessHighLn2(x, n) : lessLn2(x, n);
  Real power = powerOfTwo(x, biased);
  return fma(expm1NearZero(r), power, power - 1.0);
}

/// exp(x) = significand 2^n, with n biased twice.
struct Unscaled {
  Pair significand;
  Int biased;
};

Unscaled unscaledExp(const Pair &x) {
  auto [n, biased] = multipleOfLn2(x.high, 2 * x.high.bias());
  Real high = lessHighLn2(x.high, n);
  Real low = lessLowLn2(x.low, n);
  Real r = high + low;
  Pair sum = exactOrderedSum(1.0, high);
  return {{sum.high, fma(r * r, evaluate(kExp, r), sum.low + low)}, biased};
}

} // namespace

Real exp(const Real &x) {
  Real limited = clampExponent(x, kLog2E.high);
  auto [n, biased] = multipleOfLn2(limited, 2 * x.bias());
  return scale(expNearZero(lessLn2(limited, n)), biased);
}

Real exp(const Pair &x) {
  Real limited = clampExponent(x.high, kLog2E.high);
  auto [y, biased] = unscaledExp({limited, select(equal(limited, x.high), x.low, 0.0)});
  return scale(y.high + y.low, biased);
}

Real exp2(const Real &x) {
  Real limited = clampExponent(x, 1);
  auto [n, biased] = nearestInteger(limited, 1, 2 * x.bias());
  return scale(expNearZero((limited - n) * kLn2.high), biased);
}

Real expm1(const Real &x) {
  Real limited =
      atLeast(atMost(x, (x.bias() + 1.25) * kLn2.high), -(x.fractionBits() + 4) * kLn2.high);
  // Half the result is computed, because 2^n itself may overflow.
  auto [n, biased] = multipleOfLn2(limited, x.bias() - 1);
  Real power = powerOfTwo(x, biased);
  Real half = fma(expm1NearZero(lessLn2(limited, n)), power, power - 0.5);
  return select(abs(x) < std::ldexp(1.0, -x.fractionBits() - 2), x, half + half);
}

Real sinh(const Real &x) {
  Real a = abs(x);
  Real square = a * a;
  Real small = fma(a * square, evaluate(kSinh, square), a);
  Real half = halfExp(a);
  return copySign(select(a < 1.0, small, half - 0.25 / half), x);
}

Real cosh(const Real &x) {
  Real half = halfExp(abs(x));
  return half + 0.25 / half;
}

Real tanh(const Real &x) {
  Real e = expm1OfNegative(atMost(abs(x), x.fractionBits() * 0.5) * -2.0);
  return copySign(e / (e + 2.0), x);
}

Real erf(const Real &x) {
  Real a = atMost(abs(x), x.pick(kErfLimit));
  Real negated = -a;
  return copySign(expm1OfNegative(fma(negated, evaluate(kErf, a), negated)), x);
}

Real erfc(const Real &x) {
  Real a = atMost(abs(x), x.pick(kErfcLimit));
  // (a - 3) / (a + 3), in a form that is accurate near -1, where the polynomial is steep.
  Real p = evaluate(kErfc, fma(a / (a + 3.0), 2.0, -1.0));
  auto [y, biased] = unscaledExp(exactProduct(-a, a));
  Real product = y.high + fma(y.high + y.low, p, y.low);
  Real positive = scale(product / fma(a, 2.0, 1.0), biased);
  return select(x < 0.0, 2.0 - positive, positive);
}

} // namespace tw::codegen::math
