// What execution records, for each instruction of a program. Everything else that the counts
// report is derived from it.
#pragma once

#include "emulator/base/Bits.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace tw::emulator {

struct Profile {
  struct Events {
    u64 taken = 0;
    /// Cycles that LDS is busy, and the part of them that bank conflicts cause.
    u64 ldsCycles = 0;
    u64 conflictCycles = 0;
    u64 globalBytes = 0;
    u64 transactions = 0;
  };

  explicit Profile(size_t instructions = 0) : executions(instructions), events(instructions) {}

  void add(const Profile &other) {
    waves += other.waves;
    for (size_t index = 0; index < executions.size(); ++index) {
      executions[index] += other.executions[index];
      events[index].taken += other.events[index].taken;
      events[index].ldsCycles += other.events[index].ldsCycles;
      events[index].conflictCycles += other.events[index].conflictCycles;
      events[index].globalBytes += other.events[index].globalBytes;
      events[index].transactions += other.events[index].transactions;
    }
  }

  /// Multiplies every count, and rounds it.
  void scale(double factor) {
    auto apply = [&](u64 &count) { count = std::round(count * factor); };
    apply(waves);
    std::ranges::for_each(executions, apply);
    for (Events &each : events)
      for (u64 *count : {&each.taken, &each.ldsCycles, &each.conflictCycles, &each.globalBytes,
                         &each.transactions})
        apply(*count);
  }

  u64 waves = 0;
  std::vector<u64> executions;
  std::vector<Events> events;
};

} // namespace tw::emulator
