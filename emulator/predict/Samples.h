// What a few workgroups of a launch did, from which the time of all of them is predicted.
//
// The first, the middle and the last record every instruction. Those that start together on one
// chiplet record the cache lines of their first loads, which tells how much they share in its L2.
#pragma once

#include "emulator/base/Memory.h"
#include "emulator/base/Product.h"
#include "emulator/predict/L1Cache.h"

#include <map>
#include <vector>

namespace tw::emulator {

struct Step {
  const Instruction *inst;
  /// The cycles that LDS is busy, or the 64-byte transactions with the cache.
  u16 cost;
  /// Whether the wave went on elsewhere than at the next instruction.
  bool jumps;
  /// Of a load's transactions, those that L1 serves.
  u16 hits = 0;
};

struct Sample {
  static constexpr u64 kLineBytes = 128;
  static constexpr u64 kMostSteps = 1 << 20;

  void addStep(unsigned wave, Step step);
  /// Comes before the instruction's step.
  void addLoad(const Instruction &inst, const Region &region, std::span<const u64> blocks);
  bool wantsLines() const;

  /// One list for each wave, or none if steps are not recorded.
  std::vector<std::vector<Step>> waves;
  /// How many there were. A very long workgroup keeps only its first kMostSteps.
  u64 steps = 0;
  /// Whether it waited for another workgroup, which says nothing about its time on a GPU.
  bool waited = false;
  /// In transactions. `hits` are the loads that L1 served.
  u64 loaded = 0, hits = 0, stored = 0, updated = 0;
  L1Cache cache;
  /// Those of the instruction that is running.
  u16 pendingHits = 0;
  /// The sizes of the allocations that it read, by their addresses.
  std::map<u64, u64> allocations;

  bool recordsLines = false;
  std::vector<u64> lines;
  u64 transactionsForLines = 0;
};

/// By workgroup number.
using Samples = std::map<u64, Sample>;

/// `resident` workgroups are on a compute unit at once. The chiplets take turns to get one.
Samples chooseSamples(u64 workgroups, unsigned waves, unsigned resident, const Product &product);

} // namespace tw::emulator
