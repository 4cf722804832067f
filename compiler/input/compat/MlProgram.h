// The `ml_program` dialect, which has globals and functions of its own.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tw::input {

void registerMlProgram(mlir::DialectRegistry &registry);

/// Turns its ops into `func` and `tw` ops.
void convertMlProgram(mlir::ModuleOp module);

} // namespace tw::input
