// The dialects, targets and passes of the whole compiler, for the driver and tilewright-opt.
#pragma once

#include "compiler/driver/Compiler.h"
#include "compiler/ir/Pass.h"

namespace tw::driver {

void registerDialects(mlir::DialectRegistry &registry);

/// Every pass after tw-set-target, in order.
std::vector<const PassInfo *> pipeline();

/// Records the target in the module. Throws tw::UsageError for options that name none.
void setTarget(mlir::ModuleOp module, const Options &options);

/// Registers those passes and tw-set-target by their names.
void registerPasses();

} // namespace tw::driver
