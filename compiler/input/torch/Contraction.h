// What matmuls and convolutions share. The accumulator of narrow floats stays in f32 until the
// bias has been added.
#pragma once

#include "compiler/input/torch/Rules.h"

namespace tw::input::torch {

/// The accumulator of a contraction, in the result's compute type.
/// The first loops are those of `shape`, and the others are K.
inline mlir::Value contract(Call &c, int64_t loopCount, const Access &lhs, const Access &rhs,
                            const Shape &shape) {
  mlir::Type type = computeType(c.element());
  Access accumulator{c.full(shape, type, 0), c.loops(0, int64_t(shape.size()))};
  return c.generic(loopCount, {lhs, rhs}, accumulator,
                   [&](const Nums &v) { return v[2] + v[0].to(type) * v[1].to(type); });
}

/// The accumulator in the result's type, after adding `bias` unless it is null.
inline mlir::Value withBias(Call &c, mlir::Value accumulator, mlir::Value bias) {
  Values inputs{accumulator};
  if (bias)
    inputs.push_back(bias);
  return c.map(inputs, c.shapeOf(accumulator), c.element(),
               [&](const Nums &v) { return bias ? v[0] + v[1].to(elementOf(accumulator)) : v[0]; });
}

} // namespace tw::input::torch
