// Replays recorded workgroups on one compute unit, cycle by cycle, with a fixed latency of memory.
#pragma once

#include "emulator/predict/Samples.h"

#include <functional>
#include <span>

namespace tw::emulator {

struct Replay {
  u64 cycles = 0;
  /// How long each was busy; the first two for the average SIMD.
  double matrix = 0, vector = 0, lds = 0, cache = 0;
};

/// Called when a wave of the first SIMD has spent cycles `begin` to `end` issuing or stalled.
using Observer = std::function<void(unsigned wave, const char *activity, u64 begin, u64 end)>;

/// Runs `total` workgroups, `resident` at a time, which take turns at being each of `samples`.
Replay replay(const Chip &chip, std::span<const Sample *const> samples, unsigned resident,
              unsigned total, u64 memoryLatency, const Observer &observer = {});

} // namespace tw::emulator
