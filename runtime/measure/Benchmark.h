// Timing a function on a real device, with its arguments already there.
#pragma once

#include "runtime/core/Program.h"

namespace tw::runtime {

struct BenchmarkOptions {
  double warmupSeconds = 0.05;
  /// Sampling goes on until it has lasted this long and has this many samples.
  double seconds = 0.5;
  int samples = 5;
};

struct KernelTime {
  uint32_t kernelIndex;
  /// All for one call of the function.
  int64_t launches;
  double milliseconds;
  Work work;
};

/// One launch, from the start of its call's first.
struct LaunchSpan {
  uint32_t kernelIndex;
  /// It belongs to the program.
  const std::string *place;
  int64_t workgroups;
  double startMs = 0, endMs = 0;
};

/// Times are for one whole call.
struct Timing {
  double medianMs = 0, minMs = 0, maxMs = 0, meanMs = 0;
  int64_t samples = 0;
  /// Short calls are timed several at a time.
  int64_t callsPerSample = 1;
  /// Whether the calls were replayed as a graph.
  bool replayed = false;
  /// Medians from separate calls with a mark around each launch, the slowest first.
  std::vector<KernelTime> kernels;
  /// The launches of the last of those calls, up to a limit.
  std::vector<LaunchSpan> spans;
};

Timing benchmark(Program &program, const format::FunctionT &function,
                 std::span<const Value> arguments, const BenchmarkOptions &options = {});

} // namespace tw::runtime
