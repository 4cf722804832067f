// The commands that need no compiler. Each returns its exit code.
#pragma once

#include "tools/cli/Session.h"

namespace tw::tools {

int runCommand(Session &session);
/// `run --compare-with`.
int compareCommand(Session &session);
int benchCommand(Session &session);
int testCommand(Session &session);
/// `tune`, on a folder of candidates.
int tuneFolderCommand(Session &session);

using ModuleOfRound = std::function<format::ModuleT(size_t round)>;
/// Checks and times the rounds' modules, and writes the tuning file.
int tune(Session &session, const std::vector<driver::KernelPlans> &kernels,
         const ModuleOfRound &moduleOf);

/// Calls the function once, and prints, writes or checks its results as the flags say. Returns
/// whether every check and expectation held.
bool callAndDeliver(const Settings &settings, runtime::Program &program,
                    const format::FunctionT &function, std::span<const runtime::Tensor> inputs);

/// Prints `N passed, N failed`, and returns the exit code.
int finishTally(int passed, int failed);

} // namespace tw::tools
