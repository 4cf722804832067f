// The plans that a target may give a kernel, for sweeps and tuning, and how one of them is forced.
//
// No planner lists its plans. A target names its choices, and the candidates are what its planners
// make of each combination, so a plan that fits no budget is never among them.
#pragma once

#include "compiler/kernel/Target.h"

namespace tw::kernel {

/// Adds to a target's settings the choices for the kernels of one key (Key.h).
void forceForKey(Plan &settings, llvm::StringRef key, const Plan &choices);

/// The kernels that do the work of `whole`, which was read from `op`. If choices are forced for its
/// key, their plans carry that as `key`.
std::vector<Kernel> planKernel(RunOp op, const Kernel &whole, Pool &pool, const Target &target);

/// Whether the planners take all of `choices` for `op`, but for those that the settings force.
bool takes(RunOp op, const Plan &choices);

struct Candidate {
  /// What forces it; nothing for the default.
  Plan choices;
  /// The plans of its kernels.
  std::string description;
};

/// Every distinct way to plan `op`: the default, and then the others, the most like it first.
std::vector<Candidate> candidatesOf(RunOp op);

} // namespace tw::kernel
