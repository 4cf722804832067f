// The kernels of a function, seen from outside.
#pragma once

#include "compiler/kernel/dialect/Dialect.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

namespace tw::graph {

/// In their order. The list stays valid while kernels are replaced.
inline llvm::SmallVector<kernel::RunOp> kernelsIn(mlir::Operation *root) {
  llvm::SmallVector<kernel::RunOp> kernels;
  root->walk([&](kernel::RunOp op) { kernels.push_back(op); });
  return kernels;
}

/// Whether the function is given this value, so that it is there from the start of a call.
inline bool isArgument(mlir::Value value) {
  auto argument = mlir::dyn_cast_if_present<mlir::BlockArgument>(value);
  return argument && mlir::isa<mlir::FunctionOpInterface>(argument.getOwner()->getParentOp());
}

/// The kernel that has this use as an input; null if the user is no kernel, or updates the buffer.
inline kernel::RunOp readerOf(mlir::OpOperand &use) {
  auto user = mlir::dyn_cast<kernel::RunOp>(use.getOwner());
  return user && use.getOperandNumber() < user.getInputs().size() ? user : nullptr;
}

} // namespace tw::graph
