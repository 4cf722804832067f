// A maximum or a minimum of one tensor's elements, by its signedness and its op's `nan_mode`.
#pragma once

#include "compiler/input/tosa/Signedness.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"

namespace tw::input::tosa_rules {

class Extremum {
public:
  Extremum(mlir::Value tensor, bool isMaximum, mlir::tosa::NanPropagationMode mode);

  /// The value that every element replaces. Where NaNs are ignored that is a NaN, which is then
  /// the result if all elements are.
  Num identity() const;
  Num combine(const Num &a, const Num &b) const;
  /// Whether `next` takes the place of the maximum so far. Of equals and of NaNs the first stays.
  mlir::Value exceeds(mlir::ImplicitLocOpBuilder &builder, mlir::Value next,
                      mlir::Value best) const;

private:
  mlir::Type element;
  bool noSign, isMaximum, ignoresNan;
};

} // namespace tw::input::tosa_rules
