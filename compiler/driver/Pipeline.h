// The dialects, targets and passes of the whole compiler, for the driver and tilewright-opt.
#pragma once

#include "compiler/ir/Pass.h"

namespace tw::driver {

void registerDialects(mlir::DialectRegistry &registry);

/// Every pass after tw-set-target, in order.
std::vector<const PassInfo *> pipeline();

/// Registers those passes and tw-set-target by their names.
void registerPasses();

} // namespace tw::driver
