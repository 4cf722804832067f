// When a workgroup's instructions issue and finish, in cycles, as if it had a compute unit to
// itself. This decides how its waves interleave; it is far too coarse to predict a GPU's time.
//
// With a seed, latencies vary and waves stall at random, as under other work on a busy chip.
#pragma once

#include "emulator/isa/Instruction.h"

#include <optional>
#include <random>

namespace tw::emulator {

using Cycle = u64;

/// A wave issues at most one instruction in this many cycles. A wait state and an MFMA's pass take
/// as long.
constexpr Cycle kIssueCycles = 4;
/// The wait states that pass while a wave fetches from the target of a branch.
constexpr unsigned kTakenBranchStates = 4;

// Published for MI300X: a hit in the last-level cache takes 456 cycles, and LDS 50 to 70.
constexpr Cycle kMemoryLatency = 500;
constexpr Cycle kLdsLatency = 64;
constexpr Cycle kScalarLatency = 100;

class Timing {
public:
  /// The same seed and workgroup always give the same schedule.
  void reset(std::optional<u64> seed, u64 workgroup);

  /// When an MFMA that is ready at `now` gets the matrix unit, which the SIMD's waves share.
  Cycle startMatrix(unsigned wave, const Instruction &inst, Cycle now) {
    Cycle &free = matrixFree[wave % kSimdsPerComputeUnit];
    now = std::max(now, free);
    free = now + kIssueCycles * inst.passes;
    return now;
  }

  /// When a memory instruction that issues at `now` finishes.
  Cycle request(const Instruction &inst, Cycle now);

  /// How long a wave is held up before it goes on; 0 without a seed.
  Cycle stall() { return random ? randomStall() : 0; }

private:
  Cycle randomStall();

  Cycle matrixFree[kSimdsPerComputeUnit];
  Cycle ldsFree = 0;
  Cycle cacheFree = 0;
  std::optional<std::minstd_rand> random;
};

/// Spreads the bits of `value`, so that neighbouring seeds give unrelated schedules.
constexpr u64 scramble(u64 value) {
  value = (value ^ value >> 31) * 0x9e3779b97f4a7c15 + 1;
  return (value ^ value >> 29) * 0x9e3779b97f4a7c15 >> 16;
}

} // namespace tw::emulator
