// The plans that a target may give a kernel, for sweeps and tuning.
//
// No planner lists its plans. A target names its choices, and the candidates are what its planners
// make of each combination, so a plan that fits no budget is never among them.
#pragma once

#include "compiler/kernel/plan/Target.h"

namespace tw::kernel {

/// The kernels that do the work of `whole`, which was read from `op`. If choices are forced for its
/// key, their plans carry that as `key`.
std::vector<Kernel> planKernel(RunOp op, const Kernel &whole, Pool &pool, const Target &target);

/// Whether the planners take all of `choices` for `op`, but for those forced for all kernels.
bool takes(RunOp op, const Fields &choices);

struct Candidate {
  /// What forces it; nothing for the default.
  Fields choices;
  /// The plans of its kernels.
  std::string description;
};

/// Every distinct way to plan `op`: the default, and then the others, the most like it first.
std::vector<Candidate> candidatesOf(RunOp op);

} // namespace tw::kernel
