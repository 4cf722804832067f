// IREE's `iree_linalg_ext` ops, which become the builder's sorts, scans, scatters and attention.
#pragma once

#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/Operation.h"

namespace tw::input::linalg_ext {

void registerSyntax(mlir::DialectRegistry &registry);

/// Replaces `op` if it is one of the dialect's, and says so.
bool expand(mlir::Operation *op);

} // namespace tw::input::linalg_ext
