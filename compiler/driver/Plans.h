// Plans as users and tuners spell them.
#pragma once

#include "compiler/driver/Compiler.h"
#include "compiler/kernel/Target.h"

namespace tw::driver {

/// Options::plan as a target's settings. Throws tw::UsageError for what is not among `choices`.
kernel::Plan parseChoices(llvm::StringRef text, llvm::ArrayRef<kernel::Choice> choices);

/// listPlans, for a module whose kernels are about to be planned.
std::vector<KernelPlans> plansOf(mlir::ModuleOp module, const std::string &fileName);

void warnOfUnusedTuning(const format::ModuleT &module, const Options &options);

} // namespace tw::driver
