// What a few workgroups of a launch did, from which the time of all of them is predicted.
//
// The first, the middle and the last record every instruction. Those that start together on one
// chiplet record the cache lines of their first loads, which tells how much they share in its L2.
#pragma once

#include "emulator/base/Memory.h"
#include "emulator/isa/Instruction.h"

#include <map>
#include <vector>

namespace tw::emulator {

struct Step {
  const Instruction *inst;
  /// The cycles that LDS is busy, or the 64-byte transactions with the cache.
  u16 cost;
  /// Whether the wave went on elsewhere than at the next instruction.
  bool jumps;
};

struct Sample {
  static constexpr u64 kLineBytes = 128;

  void addStep(unsigned wave, const Step &step);
  /// Each lane in `lanes` reads `bytes` at `offset` past its address.
  void addLoad(const Region &region, const u64 *addresses, u64 lanes, unsigned offset,
               unsigned bytes, unsigned transactions);
  bool wantsLines() const;

  /// One list for each wave, or none if steps are not recorded.
  std::vector<std::vector<Step>> waves;
  /// How many there were. A very long workgroup keeps only its first.
  u64 steps = 0;
  /// Whether it waited for another workgroup, which says nothing about its time on a GPU.
  bool waited = false;
  /// In transactions.
  u64 loaded = 0, stored = 0, updated = 0;
  /// The sizes of the allocations that it read, by their addresses.
  std::map<u64, u64> allocations;

  bool recordsLines = false;
  std::vector<u64> lines;
  u64 transactionsForLines = 0;
};

/// By workgroup number.
using Samples = std::map<u64, Sample>;

/// `resident` workgroups fit the chip at once, and its `chiplets` take turns to get one.
Samples chooseSamples(u64 workgroups, unsigned waves, u64 resident, unsigned chiplets);

} // namespace tw::emulator
