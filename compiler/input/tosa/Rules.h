// Our own rules for TOSA ops, written from the specification. They take the ops for which
// upstream's patterns give wrong values: those read unsigned types as signed, start maxima at the
// lowest finite number, and build invalid IR for types that they do not expect.
#pragma once

#include "compiler/input/Rewriting.h"

#include "mlir/Dialect/Tosa/IR/TosaOps.h"

namespace tw::input::tosa_rules {

// Each replaces `op` and returns true, or returns false if `op` is not of its kind. They are
// written with the builder, and so run under runRule.

/// `cast`, `clamp`, `negate`, `rescale`, `sigmoid` and `table`.
bool lowerElementwise(mlir::Operation *op);
/// `reduce_max`, `reduce_min`, `argmax` and the pools.
bool lowerReduction(mlir::Operation *op);
bool lowerResize(mlir::Operation *op);
bool lowerTransposedConvolution(mlir::Operation *op);

/// Rewrites an op that is left to upstream so that it computes the same on signless integers.
void removeUnsigned(mlir::Operation *op);

} // namespace tw::input::tosa_rules
