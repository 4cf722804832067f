// What the reductions and the norms share. Narrow floats are reduced in f32 and rounded once.
#pragma once

#include "compiler/input/torch/Rules.h"

namespace tw::input::torch {

/// The term of a reduction of one tensor's own elements.
inline Num firstInput(const Nums &inputs) { return inputs[0]; }

/// The compute type of the op's result, which must be a float.
mlir::Type floatType(Call &c);

/// What a reduction runs over. The reduced axes stay, with size 1, until `result`.
struct Reduction {
  /// From operands as in `sum(x, dim, keepdim)`. Ops without these arguments pass -1.
  Reduction(Call &c, int dimAt, int keepAt);
  Reduction(Call &c, mlir::Value x, Axes axes) : c(c), x(x), axes(std::move(axes)), keep(true) {}

  /// The elements that go into each result.
  Num count() const;
  mlir::Value sum(llvm::ArrayRef<mlir::Value> inputs, mlir::Type type,
                  Formula term = firstInput) const;
  mlir::Value divided(mlir::Value total, const Num &by) const;
  mlir::Value mean(mlir::Type type) const { return divided(sum(x, type), count()); }
  mlir::Value extremum(bool greatest) const;
  /// Like `extremum`, for the ops that have no result for an empty row.
  mlir::Value element(bool greatest) const;
  /// The first place, counted through `axes`, that holds `value` or a NaN.
  mlir::Value placeOf(mlir::Value value) const;
  /// `reduced` in the shape and the type of the op's result `number`.
  mlir::Value result(mlir::Value reduced, unsigned number = 0) const;

  Call &c;
  mlir::Value x;
  Axes axes;
  bool keep;
};

struct Moments {
  mlir::Value mean;
  /// The sum of the squared differences to the mean. Plain squares would lose its digits.
  mlir::Value squares;
};

Moments momentsOf(const Reduction &reduction, mlir::Type type);

} // namespace tw::input::torch
