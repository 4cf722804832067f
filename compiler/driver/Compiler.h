// The compiler as its front ends see it. This header needs no LLVM.
#pragma once

#include "format/Module.h"

#include <functional>
#include <string>

namespace tw::driver {

struct Options {
  /// `cpu`, or a chip by its own, its family's or a product's name.
  std::string target = "cpu";
  /// An LLVM CPU name, `host` or `generic`.
  std::string cpu = "host";
  /// Changes to that CPU's features, as `+avx2,-fma`.
  std::string cpuFeatures;
  /// Empty for the host's.
  std::string triple;
  /// For AMD targets, `llvm` or `direct`. Empty means `direct`, or `llvm` for a file of kernels.
  std::string backend;
  /// For the direct backend: caps the vector registers, and the scalar ones. 0 for no cap.
  int maxRegisters = 0;
  int optLevel = 3;
  int codegenOpt = 3;
  /// The f32 contractions that a GPU may round to tf32: `none`, `convolutions` or `all`.
  std::string tf32 = "none";
  bool ukernels = true;
  /// Microkernels from plain C++ and code for this machine, under the plans for `cpu`.
  bool portableUkernels = false;
  /// Choices that planners must take where they fit, as `tile_m=64,stages=2`. Groups are separated
  /// by `;`, and one that starts with `KEY:` is for the kernels of that key.
  std::string plan;
  /// If the plans come from a tuning file: its name, its target, and its part of `plan`.
  std::string tuningFile, tunedTarget, tunedPlan;
  /// Whether to warn of each choice in the rest of `plan` that the kernels do not take.
  bool checksPlan = true;
  std::vector<std::string> disabledWorkarounds;
  /// Threads that compile kernels; 0 for all cores.
  int threads = 0;
  std::string dumpDir;
  bool printIrAfterAll = false;
  /// Receives each remark and warning, as one line.
  std::function<void(const std::string &)> report;
  /// Hears, perhaps on several threads, how many passes or kernels are done, and of how many.
  std::function<void(const std::string &step, size_t done, size_t count)> progress;
};

struct Source {
  /// The name that messages give the file.
  std::string name;
  /// Text or bytecode.
  std::string bytes;
};

/// A source that holds only GPU kernels gives a module with binaries and no functions.
/// Throws tw::Error for a bad program, tw::UsageError for bad options, tw::InternalError for a bug.
format::ModuleT compile(const Source &source, const Options &options);

/// The ways to plan the kernels of one key.
struct KernelPlans {
  struct Candidate {
    /// As `tile_m=64,stages=2`; empty for the default.
    std::string choices;
    std::string description;
  };
  std::string key;
  /// The place of the first of them.
  std::string source;
  /// The default, and then the others, the most like it first.
  std::vector<Candidate> candidates;
};

/// For each key whose kernels can be planned in more than one way. Throws as `compile` does.
std::vector<KernelPlans> listPlans(const Source &source, const Options &options);

/// Kernels do not change each other's plans, so one module can try a candidate of each. In round N
/// each takes its Nth, or its default if it has fewer.
inline size_t roundsOf(const std::vector<KernelPlans> &kernels) {
  size_t rounds = 1;
  for (const KernelPlans &kernel : kernels)
    rounds = std::max(rounds, kernel.candidates.size());
  return rounds;
}

/// As Options::plan.
inline std::string planOfRound(const std::vector<KernelPlans> &kernels, size_t round) {
  std::string plan;
  for (const KernelPlans &kernel : kernels)
    plan += (plan.empty() ? "" : ";") + kernel.key + ":" +
            kernel.candidates[round < kernel.candidates.size() ? round : 0].choices;
  return plan;
}

Options withCandidates(Options options, const std::vector<KernelPlans> &kernels, size_t round);

/// The flags that stand for the options that decide the code and are not at their defaults.
std::vector<std::string> flagsOf(const Options &options);

} // namespace tw::driver
