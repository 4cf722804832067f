// What each op expands to. Unless it says otherwise, a function takes f32 or f64 and treats NaN,
// infinities, signed zeros and denormals as C does. docs/reference/numerics.md has the error
// bounds.
#pragma once

#include "compiler/codegen/math/Lanes.h"
#include "compiler/codegen/math/Math.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

#include <limits>

namespace tw::codegen::math {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Exponential.cpp
Real exp(const Real &x);
/// Accurate enough that a result which the type can hold comes out exactly.
Real exp(const Pair &x);
Real exp2(const Real &x);
Real expm1(const Real &x);
Real sinh(const Real &x);
Real cosh(const Real &x);
Real tanh(const Real &x);
Real erf(const Real &x);
Real erfc(const Real &x);

// Logarithm.cpp
Real log(const Real &x);
Real log2(const Real &x);
Real log10(const Real &x);
Real log1p(const Real &x);
Real asinh(const Real &x);
Real acosh(const Real &x);
Real atanh(const Real &x);
Real pow(const Real &x, const Real &y);
Real pow(const Real &x, const Int &n);
Real cbrt(const Real &x);

// Trigonometric.cpp
struct SineAndCosine {
  Real sine, cosine;
};
SineAndCosine sincos(const Real &x);
Real sin(const Real &x);
Real cos(const Real &x);
Real tan(const Real &x);
Real asin(const Real &x);
Real acos(const Real &x);
Real atan(const Real &x);
Real atan2(const Real &y, const Real &x);

// Exact.cpp
enum class Rounding { Down, Up, TowardZero, NearestEven };
Real fmod(const Real &x, const Real &y);
/// Halves go away from zero.
Real round(const Real &x);
/// For chips without a rounding instruction.
Real emulateRounding(const Real &x, Rounding rounding);
/// For chips without a fused multiply-add. Exact, unless an f64 product is below 2^-969.
Real emulateFma(const Real &a, const Real &b, const Real &c);
Int pow(const Int &base, const Int &exponent);
/// A divisor that does not trap, and is `b` wherever a / b is defined.
Int safeDivisor(const Int &a, const Int &b, bool isSigned);
Int divideSigned(const Int &a, const Int &b, Rounding rounding);
Int divideUnsignedUp(const Int &a, const Int &b);

// Conversions.cpp: these take f16 and bf16 too, and round once.
Real convert(const Real &x, mlir::Type element, MathSupport support);
Real convert(const Real &x, mlir::Type element, mlir::arith::RoundingMode mode,
             MathSupport support);
/// To f16 or bf16.
Real convert(const Int &n, bool isSigned, mlir::Type element, MathSupport support);
/// The f64 or f32 neighbour of an inexact `rounded` that is odd, so that rounding it again, to at
/// least two bits fewer, gives what one rounding would. `error` has the sign of exact - rounded.
Real roundToOdd(const Real &rounded, const Real &error);
bool needsSoftwareConversion(mlir::Type element, MathSupport support);

// SmallFloats.cpp: floats of 8 bits and fewer.
/// To f32.
Real widenSmallFloat(const Real &x, MathSupport support);
/// From f32 or f64.
Real narrowToSmallFloat(const Real &x, mlir::Type element);

} // namespace tw::codegen::math
