// `!torch.tensor`, the mutable kind. Each one is followed through its function, and replaced by the
// value that it holds at each use. An argument that was changed gets a `tw.updates` result.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/BuiltinTypes.h"

namespace tw::input::torch {

/// The type that a `!torch.tensor` parses as.
mlir::RankedTensorType mutableType(mlir::RankedTensorType type);

/// Refuses views of mutable tensors, and writes inside regions.
void removeMutation(mlir::ModuleOp module);

} // namespace tw::input::torch
