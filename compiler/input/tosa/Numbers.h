// What the TOSA rules share. Bodies compute on signless integers, so a rule asks its op's own types
// whether a number is unsigned, and passes the answer on.
#pragma once

#include "compiler/input/Rewriting.h"

namespace tw::input::tosa_rules {

using Builder = mlir::ImplicitLocOpBuilder;

/// Of a scalar or a tensor. Booleans count as unsigned.
bool isUnsigned(mlir::Value value);
unsigned widthOf(mlir::Value value);
/// The type of `value`'s elements, without its signedness.
mlir::Type storedElement(mlir::Value value);

/// The same bits, as a tensor of signless integers. A tensor of floats stays as it is.
mlir::Value signless(Builder &builder, mlir::Value tensor);
/// Gives `tensor` the sizes and the signedness of `op`'s result, and puts it in that place.
void replaceWith(mlir::Operation *op, mlir::Value tensor);

/// Applies `body` to each element of `signless(tensor)`.
mlir::Value map(Builder &builder, mlir::Value tensor, mlir::Type resultElement,
                llvm::function_ref<mlir::Value(Builder &, mlir::Value)> body);

/// Between any two integer types, or any two float types.
mlir::Value convert(Builder &builder, mlir::Value value, mlir::Type type, bool isUnsigned = false);
/// f32, or `type` if that is wider.
mlir::Type atLeastF32(mlir::Type type);
mlir::Value floatConstant(Builder &builder, mlir::Type type, double value);

/// The value of a constant tensor whose elements are all one integer.
std::optional<llvm::APInt> splatOf(mlir::Value tensor);

/// `(size * factor + offset) / divisor + 1` for one dimension of `tensor`.
mlir::OpFoldResult derivedSize(Builder &builder, mlir::Value tensor, int64_t dim, int64_t factor,
                               int64_t offset, int64_t divisor);

/// An i64 inside a body, so that the specification's formulas can be written as formulas.
class Int {
public:
  Int(Builder &builder, int64_t constant);
  Int(Builder &builder, mlir::Value integer, bool isUnsigned);
  /// The position in one loop of the enclosing generic.
  static Int loop(Builder &builder, int64_t number);
  /// Element `position` of a vector.
  static Int read(Builder &builder, mlir::Value vector, const Int &position, bool isUnsigned);
  /// The only element of a vector.
  static Int read(Builder &builder, mlir::Value vector, bool isUnsigned);

  /// Keeps the low bits.
  mlir::Value as(mlir::Type type) const;
  /// Takes the nearest value of the type.
  mlir::Value saturated(mlir::Type type, bool isUnsigned) const;
  mlir::Value asIndex() const;

  Int operator+(const auto &other) const { return apply("arith.addi", other); }
  Int operator-(const auto &other) const { return apply("arith.subi", other); }
  Int operator*(const auto &other) const { return apply("arith.muli", other); }
  /// Rounds down.
  Int operator/(const auto &other) const { return apply("arith.floordivsi", other); }
  Int operator&(const auto &other) const { return apply("arith.andi", other); }
  Int operator<<(const auto &other) const { return apply("arith.shli", other); }
  Int operator>>(const auto &other) const { return apply("arith.shrsi", other); }
  Int divideUnsigned(const auto &other) const { return apply("arith.divui", other); }
  Int logicalShiftRight(const auto &other) const { return apply("arith.shrui", other); }
  Int atLeast(const auto &other) const { return apply("arith.maxsi", other); }
  Int atMost(const auto &other) const { return apply("arith.minsi", other); }
  Int leadingZeros() const;
  /// `then` if this is at least `bound`.
  Int ifAtLeast(int64_t bound, const Int &then, const Int &otherwise) const;

private:
  Int apply(llvm::StringRef name, const Int &other) const;
  Int apply(llvm::StringRef name, int64_t other) const { return apply(name, {*builder, other}); }

  Builder *builder;
  mlir::Value value;
};

/// The specification's apply_scale: `value * multiplier / 2^shift`, with halves rounded up.
Int applyScale(Builder &builder, const Int &value, const Int &multiplier, const Int &shift,
               bool roundsTwice = false);

} // namespace tw::input::tosa_rules
