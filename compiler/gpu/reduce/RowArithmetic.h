// At the speed of its memory a GPU has only a few instructions for each byte. These are the savings
// that the numerical rules allow in softmax and in matrix-vector products with quantised weights.
#pragma once

#include "compiler/gpu/Emission.h"

namespace tw::gpu {

/// A softmax multiplies by its sum's reciprocal, and weights are dequantised in the type of the
/// accumulator.
void simplifyRowArithmetic(kernel::Kernel &kernel, kernel::Pool &pool);

class ProductAdder {
public:
  /// For products among `roots`, at the start of their kernel.
  ProductAdder(codegen::Evaluator &e, llvm::ArrayRef<kernel::Expr> roots);
  /// `total` plus all the lanes of a product of floats. A scale that they share is applied once,
  /// if the types show that their sum cannot overflow without it.
  mlir::Value operator()(mlir::Value total, kernel::Expr product, int64_t lanes);

private:
  codegen::Evaluator &e;
  /// A logic instruction takes only one constant. This hides another from ptxas, in a register.
  kernel::Expr unknownZero = nullptr;
};

} // namespace tw::gpu
