// Exports in the torch dialect, read without torch-mlir.
#pragma once

#include "compiler/ir/Pass.h"

namespace tw::input::torch {

void registerSyntax(mlir::DialectRegistry &registry);

extern const PassInfo lowerPass;

} // namespace tw::input::torch
