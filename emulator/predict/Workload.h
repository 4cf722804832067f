// What a launch asks of a chip. It follows from the samples alone, with no fitted constant.
#pragma once

#include "emulator/exec/Dispatch.h"
#include "emulator/predict/ComputeUnit.h"

namespace tw::emulator {

/// The latencies of memory, in cycles, at which the compute unit is replayed.
inline constexpr double kReplayedLatencies[] = {200, 600, 1400, 3000};

/// Only doubles, so that the script that fits the model can pass one as an array.
struct Workload {
  /// For the compute unit with the most workgroups, at each of kReplayedLatencies.
  double cycles[std::size(kReplayedLatencies)] = {};
  /// Of those, how many each of its parts is busy.
  double matrix = 0, vector = 0, lds = 0, cache = 0;
  /// The average compute unit's work, as a share of that one's.
  double balance = 0;
  /// Bytes over the whole launch: loaded from beyond L1, from beyond L2, and in the allocations
  /// read.
  double loaded = 0, missed = 0, footprint = 0;
  double stored = 0, updated = 0;
};

Samples samplesFor(const Dispatch &dispatch);
/// The samples must have run.
Workload workloadOf(const Dispatch &dispatch);
/// Replays the launch's first workgroups for `observer`.
void observe(const Dispatch &dispatch, u64 memoryLatency, const Observer &observer);

} // namespace tw::emulator
