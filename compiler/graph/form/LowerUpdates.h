// The results that are new values for a function's arguments; see compiler/ir/Updates.h.
#pragma once

#include "compiler/graph/form/Lowering.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tw::graph {

/// The argument that each of the function's last results updates. Refuses marks that make no sense.
llvm::SmallVector<unsigned> updatedArguments(mlir::func::FuncOp function);

/// Stores those results in their arguments, which must keep their sizes.
void lowerUpdates(Lowering &lowering, mlir::func::FuncOp function,
                  llvm::ArrayRef<unsigned> updated);

} // namespace tw::graph
