// Arithmetic notation that emits IR. `fma(x, x, 1.0)` creates a math.fma and its constant, in x's
// type, so one function serves f32 and f64, scalars and vectors.
//
// A Real or Int made from a C++ number is a literal: it takes the type of the value that it is
// combined with. Every operation needs one operand that is not a literal.
#pragma once

#include "mlir/IR/Builders.h"

#include <cstdint>
#include <span>

namespace tw::codegen::math {

template <typename T>
struct PerFormat {
  T f32, f64;
};
using Polynomial = PerFormat<std::span<const double>>;

/// A number as the sum of three doubles, the largest first.
struct Precise {
  double high, middle, low;
};

/// A scalar or vector value, and the builder that emits what is computed from it.
class Lanes {
public:
  Lanes() = default;
  Lanes(mlir::ImplicitLocOpBuilder &builder, mlir::Value value) : builder(&builder), value(value) {}

  mlir::Type elementType() const;
  /// The type that has these lanes and another element type.
  mlir::Type typeWith(mlir::Type element) const;
  /// An element's bits.
  int width() const;

  mlir::ImplicitLocOpBuilder *builder = nullptr;
  mlir::Value value;
};

class Mask : public Lanes {
public:
  using Lanes::Lanes;
  /// A scalar i1 that is set if any lane is.
  mlir::Value any() const;
};

class Real;

class Int : public Lanes {
public:
  using Lanes::Lanes;
  Int(int64_t literal) : literal(literal) {}

  /// A constant of this type, from the low bits of `number`.
  Int like(int64_t number) const;
  /// Truncates or zero-extends.
  Int resized(int bits) const;
  Int signExtended(int bits) const;
  /// The signed value as a float.
  Real toReal(mlir::Type element) const;
  /// The same bits as a float.
  Real asReal(mlir::Type element) const;

  int64_t literal = 0;
};

class Real : public Lanes {
public:
  using Lanes::Lanes;
  Real(double literal) : literal(literal) {}

  /// A constant of this type.
  Real like(double number) const;
  Int bits() const;
  /// The float of this type that has these bits.
  Real withBits(const Int &bits) const { return bits.asReal(elementType()); }
  /// A plain arith.extf or arith.truncf.
  Real resized(mlir::Type element) const;

  /// The stored bits of the significand: 23 in f32.
  int fractionBits() const;
  /// The exponent's bias, which is also the largest exponent: 127 in f32.
  int bias() const;
  double smallestNormal() const;
  template <typename T>
  T pick(const PerFormat<T> &choice) const {
    return width() == 32 ? choice.f32 : choice.f64;
  }
  /// Term 0, 1 or 2 of `number` written as a sum of floats of this type.
  double part(const Precise &number, int index) const;

  double literal = 0;
};

Real operator+(const Real &a, const Real &b);
Real operator-(const Real &a, const Real &b);
Real operator*(const Real &a, const Real &b);
Real operator/(const Real &a, const Real &b);
Real operator-(const Real &a);
Real fma(const Real &a, const Real &b, const Real &c);
Real abs(const Real &a);
Real sqrt(const Real &a);
Real trunc(const Real &a);
Real copySign(const Real &magnitude, const Real &sign);
/// Horner's rule.
Real evaluate(const Polynomial &polynomial, const Real &x);

/// Comparisons are false for NaN.
Mask operator<(const Real &a, const Real &b);
Mask operator>(const Real &a, const Real &b);
Mask operator>=(const Real &a, const Real &b);
Mask equal(const Real &a, const Real &b);
Mask isNan(const Real &a);
Real select(const Mask &condition, const Real &a, const Real &b);
/// These keep a NaN `a`, and are one instruction on x86.
inline Real atMost(const Real &a, const Real &limit) { return select(a > limit, limit, a); }
inline Real atLeast(const Real &a, const Real &limit) { return select(a < limit, limit, a); }

Int operator+(const Int &a, const Int &b);
Int operator-(const Int &a, const Int &b);
Int operator*(const Int &a, const Int &b);
Int operator&(const Int &a, const Int &b);
Int operator|(const Int &a, const Int &b);
Int operator^(const Int &a, const Int &b);
Int operator<<(const Int &a, const Int &b);
/// Shifts zeros in.
Int operator>>(const Int &a, const Int &b);
Int shiftRightSigned(const Int &a, const Int &b);
/// Signed.
Mask operator<(const Int &a, const Int &b);
Mask equal(const Int &a, const Int &b);
Mask nonzero(const Int &a);
Int select(const Mask &condition, const Int &a, const Int &b);

Mask operator&(const Mask &a, const Mask &b);
Mask operator|(const Mask &a, const Mask &b);
Mask operator!(const Mask &a);

/// An unevaluated sum with about twice the precision of its type. `low` is the far smaller term.
struct Pair {
  Real high, low;
};

Pair exactSum(const Real &a, const Real &b);
/// Cheaper, for an `a` that is zero or has at least b's exponent.
Pair exactOrderedSum(const Real &a, const Real &b);
Pair exactProduct(const Real &a, const Real &b);
Pair operator*(const Pair &a, const Pair &b);
/// For an `a` that is zero or the larger.
Pair orderedSum(const Pair &a, const Pair &b);
inline Pair pairLike(const Real &model, const Precise &number) {
  return {model.part(number, 0), model.part(number, 1)};
}

} // namespace tw::codegen::math
