// tw-lower-to-rocdl: from a `gpu.module` as MLIR's front ends write it, to the LLVM dialect.
#pragma once

#include "mlir/Pass/Pass.h"

namespace tw::driver {

/// A pass on a `gpu.module`. MLIR's own conversion passes must be registered.
std::unique_ptr<mlir::Pass> createLowerToRocdlPass(llvm::StringRef chip, bool barePointers);

} // namespace tw::driver
