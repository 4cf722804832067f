// Plans as users and tuners spell them.
#pragma once

#include "compiler/driver/Compiler.h"
#include "compiler/kernel/plan/Forcing.h"
#include "compiler/kernel/plan/Target.h"

namespace tw::driver {

/// Options::plan as a target's settings. For what is not among `choices` it throws
/// tw::UsageError, or tw::Error if that came from a tuning file.
kernel::ForcedChoices parseChoices(const Options &options, llvm::ArrayRef<kernel::Choice> choices);

/// listPlans, for a module whose kernels are about to be planned.
std::vector<KernelPlans> plansOf(mlir::ModuleOp module, const std::string &fileName);

/// At the same point, reports each plan of the tuning file that will not be followed.
void warnOfUnusedTuning(mlir::ModuleOp module, const Options &options);

/// For a module whose kernels have their code: reports each choice of `--plan` that some kernel
/// makes otherwise, or that none has to make.
void warnOfDeclinedChoices(mlir::ModuleOp module, const Options &options);

} // namespace tw::driver
