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
  std::string backend = "llvm";
  /// For the direct backend: caps the vector registers, and the scalar ones. 0 for no cap.
  int maxRegisters = 0;
  int optLevel = 3;
  int codegenOpt = 3;
  bool ukernels = true;
  /// Choices that GPU planners must take where they fit, as `tile_m=64,stages=2`.
  std::string plan;
  /// Threads that compile kernels; 0 for all cores.
  int threads = 0;
  std::string dumpDir;
  bool printIrAfterAll = false;
  /// Receives each remark and warning, as one line.
  std::function<void(const std::string &)> report;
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

} // namespace tw::driver
