// Where the buffers of a host function end up. A launch whose output goes on, through updates,
// branches and loops, to be an argument's or a global's new value may write that memory at once.
#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tw::graph {

/// As in the module's `Own` instruction. This is only leave to use that memory: the runtime sees
/// whether the buffer lies there, and whether anything else still needs the old contents.
struct Destination {
  int32_t argument = -1, global = -1;
};

/// For the outputs of launches that have one.
llvm::DenseMap<mlir::Value, Destination> findDestinations(mlir::func::FuncOp function);

/// The values that a branch or a loop passes on as `value`. None if no such op defines it.
llvm::SmallVector<mlir::Value> valuesFlowingInto(mlir::Value value);

} // namespace tw::graph
