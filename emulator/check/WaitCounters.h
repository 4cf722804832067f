// Tracks what s_waitcnt has proved. A load reaches its registers at once in the emulator, so a
// missing wait never changes their value; instead, each operation stays listed here until a wait
// proves that the hardware would have finished it, and touching its registers before then is
// reported. Each also has the cycle at which it finishes, which is how long a wait takes.
#pragma once

#include "emulator/exec/Timing.h"

#include <vector>

namespace tw::emulator {

struct WaitFields {
  static constexpr unsigned kMaxVm = 63;
  static constexpr unsigned kMaxLgkm = 15;
  unsigned vm;
  unsigned lgkm;

  WaitFields(unsigned vm, unsigned lgkm) : vm(vm), lgkm(lgkm) {}
  explicit WaitFields(const Instruction &wait)
      : vm(field(wait.words[0], 3, 0) | field(wait.words[0], 15, 14) << 4),
        lgkm(field(wait.words[0], 11, 8)) {}
};

/// When an operation was issued, and when it finishes.
struct Flight {
  Cycle start = 0;
  Cycle finish = 0;
};

class WaitCounters {
public:
  /// Operations that retire in order, numbered from 1. The counter cannot pass its maximum, so
  /// issuing one more than that proves the oldest done.
  struct Queue {
    struct Entry {
      const Instruction *inst;
      u64 lanes;
      /// The value of `countedByLlvm` once it was issued.
      u64 counted;
      Flight flight;
    };
    u64 issued = 0;
    u64 done = 0;
    Entry entries[64];

    /// For an operation that has left `entries`, those of a later one.
    const Flight &flightOf(u64 number) const {
      return entries[std::max(number, issued - std::min<u64>(issued, 63)) % 64].flight;
    }
  };

  void reset();
  /// Call before executing a memory instruction. Returns the cycle until which a full counter
  /// holds the wave up.
  Cycle issue(const Instruction &inst, u64 lanes, Flight flight);
  /// Call when a flat instruction turns out to reach LDS, where it queues with the others.
  void issueToLds(const Instruction &inst, Cycle now);
  /// Returns the cycle at which the last of the awaited operations finishes.
  Cycle wait(WaitFields fields);
  /// Narrows `pending` to the operations that are still unfinished.
  void updatePending();
  /// Reports a register that `inst` touches too early. Call if it touches `pending`.
  void check(Wave &wave, const Instruction &inst) const;

  /// At least the registers that unfinished operations write.
  RegisterSet pending;
  Queue vm;
  Queue lds;

private:
  /// Scalar and flat operations, which only a count of zero proves done.
  struct Unordered {
    const Instruction *inst;
    u64 lanes;
    bool needsVm;
    bool needsLgkm;
    Cycle finish;
  };
  std::vector<Unordered> unordered;
  /// LLVM 22 counts global_load_lds in lgkmcnt as well, and AMD's guides do not. These are the LDS
  /// operations issued and proved done by its reckoning; a wait that only it accepts gets a
  /// warning.
  u64 countedByLlvm = 0;
  u64 provedByLlvm = 0;
};

} // namespace tw::emulator
