// The values that a kernel's integers can take, followed back through the kernels that it reads.
//
// It knows that a `topk` of 8 experts gives indices below 8, and that `clamp(x, 0, 99)` is below
// 100.
#pragma once

#include "compiler/kernel/Kernel.h"

#include "mlir/Interfaces/InferIntRangeInterface.h"

namespace tw::graph {

class Ranges {
public:
  explicit Ranges(kernel::Pool &pool) : pool(pool) {}

  /// `expr` is an integer, of a kernel that was read into the pool.
  mlir::ConstantIntRanges of(kernel::Expr expr);

private:
  mlir::ConstantIntRanges infer(kernel::Expr expr);
  mlir::ConstantIntRanges ofOp(kernel::Expr op);
  mlir::ConstantIntRanges ofBuffer(mlir::Value buffer, mlir::Type element);

  kernel::Pool &pool;
  llvm::DenseMap<kernel::Expr, mlir::ConstantIntRanges> known;
  /// How many kernels back the search has gone.
  unsigned depth = 0;
};

} // namespace tw::graph
