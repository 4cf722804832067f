// Assertions about the elements of tensors. Each becomes a kernel of its own that finds the
// elements at fault, and a `host.assert_zero` of its output. graph/check/Checks.h says what becomes
// of those.
#pragma once

#include "compiler/graph/form/Lowering.h"

namespace tw::graph {

void lowerAssertZero(Lowering &lowering, ir::AssertZeroOp op);

/// Checks a body's assertion at those points of `loops` where the body `runs`.
void lowerAssertion(Lowering &lowering, const Assertion &assertion, const kernel::Loops &loops,
                    kernel::Expr runs);

/// Checks the assertions in the body of `op`. At each point of `loops`, `inputs` are the elements
/// that the body gets, and `places` are where its outputs are.
void lowerAssertions(Lowering &lowering, mlir::linalg::GenericOp op, const kernel::Loops &loops,
                     llvm::ArrayRef<kernel::Expr> inputs, llvm::ArrayRef<kernel::Shape> places);

} // namespace tw::graph
