// tw-set-target: from the options to the attributes by which a module names its target.
#pragma once

#include "compiler/driver/Compiler.h"

#include "mlir/IR/BuiltinOps.h"

namespace tw::driver {

/// Throws tw::UsageError for options that name no target.
void setTarget(mlir::ModuleOp module, const Options &options);

void registerSetTargetPass();

} // namespace tw::driver
