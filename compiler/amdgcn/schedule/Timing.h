// How long things take, as far as one wave can tell. It guides the order of instructions and the
// merging of waits; no result depends on it.
//
// Time is counted in issue slots, which are four cycles. The rates are AMD's, for a compute unit
// whose four SIMDs all run the same code.
#pragma once

#include "compiler/amdgcn/ir/Program.h"

namespace tw::amdgcn {

/// The slots for which an access keeps LDS or the L1 cache from taking the wave's next one.
int transferSlots(const Instr &instr, Chip chip);

/// The slots from when `first` is done until `second` may use its result without wait states.
int forwardingSlots(const Program &program, const Instr &first, const Instr &second);

/// Follows one wave through straight-line code.
class Clock {
public:
  explicit Clock(Chip chip) : chip(chip) {}

  /// The wave issues in order, so an instruction that finds its unit's queue full holds up the
  /// ones behind it. This is the first slot at which that does not happen.
  int earliestStart(const Instr &instr) const;
  /// Returns the slot at which the instruction is done.
  int issue(const Instr &instr, int slot);
  void waitUntil(int slot) { time = std::max(time, slot); }
  int now() const { return time; }

  static constexpr int kLdsLatency = 16, kSmemLatency = 50;
  /// That of a load which misses L2, on a busy chip.
  static constexpr int kVmemLatency = 300;

private:
  Chip chip;
  int time = 0;
  /// When each unit has got through what it was given.
  int matrixFree = 0, ldsFree = 0, cacheFree = 0, m0Free = 0;
  /// When the latest access of each kind is done.
  int ldsDone = 0, loadsToLdsDone = 0;
};

} // namespace tw::amdgcn
