// Scalar arithmetic that reads like the formula, for sizes and for the bodies of rules alike.
//
//   Num sigmoid(Num x) { return 1 / (1 + exp(-x)); }
//
// A literal takes the type of the value that it meets, and arithmetic on literals is done at once,
// so static sizes leave no ops behind. Arithmetic on integers is signed: see computeType.
#pragma once

#include "compiler/input/build/Reject.h"

#include "mlir/IR/Builders.h"

#include <variant>

namespace tw::input {

class Num {
public:
  Num(std::integral auto literal) : held(int64_t(literal)) {}
  Num(double literal) : held(literal) {}
  /// Ops are inserted wherever `b` is at the time. A constant i64, f64 or i1 becomes a literal.
  Num(mlir::ImplicitLocOpBuilder &b, mlir::Value value);

  bool isLiteral() const { return !builder; }
  bool isFloat() const;
  /// The literal, if it is an integer.
  std::optional<int64_t> integer() const;
  /// The literal, of either kind.
  std::optional<double> real() const;
  bool is(double literal) const { return real() == literal; }
  /// Null for a literal.
  mlir::Type type() const { return builder ? std::get<mlir::Value>(held).getType() : nullptr; }

  /// Converts as C does: floats are cut toward zero, and whatever is not zero is true.
  mlir::Value as(mlir::Type type, mlir::ImplicitLocOpBuilder &b) const;
  /// The same, but a literal stays one.
  Num to(mlir::Type type) const;
  /// A value's bits, read as an unsigned number, in an integer `type` that is no narrower.
  Num zeroExtended(mlir::Type type) const;
  /// Rounded or wrapped around as `type` would hold it, and then in that type's compute type.
  Num heldIn(mlir::Type type) const;

  /// The op `integerOp` or `floatOp`, on the operands brought to one type.
  static Num apply(llvm::StringRef integerOp, llvm::StringRef floatOp,
                   llvm::ArrayRef<Num> operands);
  friend Num compare(llvm::StringRef relation, const Num &a, const Num &b);
  friend Num select(const Num &condition, const Num &whenTrue, const Num &whenFalse);

private:
  static mlir::ImplicitLocOpBuilder &builderOf(llvm::ArrayRef<Num> operands);

  std::variant<int64_t, double, mlir::Value> held;
  mlir::ImplicitLocOpBuilder *builder = nullptr;
};

using Nums = llvm::SmallVector<Num, 4>;

Num operator+(const Num &a, const Num &b);
Num operator-(const Num &a, const Num &b);
Num operator*(const Num &a, const Num &b);
/// Of two integers, rounds down.
Num operator/(const Num &a, const Num &b);
/// Has the sign of `b`.
Num operator%(const Num &a, const Num &b);
Num operator-(const Num &a);
Num operator&(const Num &a, const Num &b);
Num operator|(const Num &a, const Num &b);
Num operator^(const Num &a, const Num &b);
/// These take distances below the width. `>>` keeps the sign.
Num operator<<(const Num &a, const Num &distance);
Num operator>>(const Num &a, const Num &distance);
Num logicalShiftRight(const Num &a, const Num &distance);
/// These two pass a NaN on.
Num min(const Num &a, const Num &b);
Num max(const Num &a, const Num &b);

/// `relation` is eq, ne, lt, le, gt or ge. Only `ne` holds for a NaN.
Num compare(llvm::StringRef relation, const Num &a, const Num &b);
inline Num equal(const Num &a, const Num &b) { return compare("eq", a, b); }
inline Num differs(const Num &a, const Num &b) { return compare("ne", a, b); }
inline Num operator<(const Num &a, const Num &b) { return compare("lt", a, b); }
inline Num operator<=(const Num &a, const Num &b) { return compare("le", a, b); }
inline Num operator>(const Num &a, const Num &b) { return compare("gt", a, b); }
inline Num operator>=(const Num &a, const Num &b) { return compare("ge", a, b); }
Num select(const Num &condition, const Num &whenTrue, const Num &whenFalse);
inline Num isNan(const Num &x) { return differs(x, x); }

inline Num clamp(const Num &x, const Num &low, const Num &high) { return min(max(x, low), high); }
inline Num ceilDiv(const Num &a, const Num &b) { return (a + (b - 1)) / b; }
/// `a / b`, but of two integers it rounds toward zero.
Num quotient(const Num &a, const Num &b);
inline Num abs(const Num &x) { return Num::apply("math.absi", "math.absf", x); }
/// The function `name` of the math dialect, on floats.
Num math(llvm::StringRef name, llvm::ArrayRef<Num> operands);
inline Num exp(const Num &x) { return math("exp", x); }
/// The literal exponents 1, 2, 3, -1, -2 and +-0.5 become multiplications and square roots.
Num power(const Num &base, const Num &exponent);
Num productOf(llvm::ArrayRef<Num> factors);

/// What to compute in to get a `result`: narrow floats widen to f32, and so that all arithmetic can
/// be signed, booleans and unsigned integers widen too.
mlir::Type computeType(mlir::Type result);
/// An integer type without its signedness. Other types stay as they are.
mlir::Type signlessOf(mlir::Type type);
/// The least and the greatest value of a compute type.
Num lowest(mlir::Type type);
Num highest(mlir::Type type);

} // namespace tw::input
