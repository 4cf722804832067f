// The two JSON files of tuning, which docs/reference/plans.md describes. Readers throw tw::Error.
#pragma once

#include "compiler/driver/Compiler.h"

namespace tw::tools {

struct TunedKernel {
  std::string key, source;
  /// As `tile_m=64,stages=2`; empty if the default is as fast as any.
  std::string choices;
  double milliseconds = 0, defaultMilliseconds = 0;
  /// The choices were timed on the emulator, and their results compared with nothing.
  bool isUnchecked = false;
};

void writeTuning(const std::string &path, const std::string &target, const std::string &device,
                 const std::vector<TunedKernel> &kernels);
/// Adds the plans of `options.tuningFile` to the options, before those that they have.
void readTuning(driver::Options &options);

/// A folder of candidates holds this list, and a module for each round.
void writeCandidateList(const std::string &folder, const std::vector<driver::KernelPlans> &kernels);
std::vector<driver::KernelPlans> readCandidateList(const std::string &folder);
std::string candidateModulePath(const std::string &folder, size_t round);

} // namespace tw::tools
