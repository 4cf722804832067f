// Compares a compiled program with the reference; docs/reference/verification.md has the method.
// This header needs no LLVM.
#pragma once

#include "compiler/driver/Compiler.h"
#include "runtime/core/Device.h"
#include "runtime/core/Parameters.h"

namespace tw::verify {

struct Options {
  driver::Options compile;
  runtime::DeviceOptions device;
  runtime::Parameters parameters;
  /// Empty for every exported function, in order; with `inputs`, for the only one or `main`.
  std::string function;
  /// If set, returns the first arguments of a function. The others are random.
  std::function<std::vector<runtime::Tensor>(const format::FunctionT &)> inputs;
  uint64_t seed = 0;
  /// Whether some of `inputs` or `parameters` are random. Random values fail no check of data.
  bool drawsValues = false;
  /// For dynamic sizes that nothing else decides; 0 for a different odd size each.
  int64_t dynamicSize = 0;
  /// After a mismatch, look for the first wrong kernel.
  bool bisect = false;
  /// For the script of bisection's reproducer: the flags that stand for `device` and `parameters`.
  std::vector<std::string> callFlags;
  /// Check every plan that each kernel may get. `progress` hears of each round, if it is set.
  bool sweep = false;
  std::function<void(size_t round, size_t rounds)> progress;
  /// The scalar ops that one run of the reference may take before it turns to sampling.
  double budget = 3e7;
  /// What is being checked.
  std::function<format::ModuleT(const driver::Source &, const driver::Options &)> compiler =
      driver::compile;
};

struct Report {
  bool passed = true;
  /// For standard output: what was compared, on which inputs, and how closely it agreed.
  std::vector<std::string> lines;
  /// Those of `lines` that say how many plans each kernel has.
  std::vector<std::string> sweeps;
  /// For standard error, and empty if `passed`: an error line for each wrong result or plan, and
  /// one for the first wrong kernel, with notes.
  std::vector<std::string> errors;
};

/// Throws what driver::compile and runtime::Program throw.
Report verify(const driver::Source &source, const Options &options);

} // namespace tw::verify
