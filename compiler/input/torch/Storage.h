// Our tensors are row-major values. PyTorch's are views of a storage, which `as_strided` reads
// directly, so the two agree only where the operand is all of its storage, in order.
#pragma once

#include "mlir/IR/Operation.h"

namespace tw::input::torch {

/// Refuses each `as_strided` among the torch ops, in their order, for which that is not certain.
void checkStorageReads(llvm::ArrayRef<mlir::Operation *> ops);

} // namespace tw::input::torch
