// Tracks what s_waitcnt has proved. Memory operations take effect at once in the emulator, so a
// missing wait never changes a value; instead, each stays listed here until a wait proves that the
// hardware would have finished it, and touching its registers before then is reported.
#pragma once

#include "emulator/isa/Instruction.h"

#include <vector>

namespace tw::emulator {

struct WaitFields {
  static constexpr unsigned kMaxVm = 63;
  static constexpr unsigned kMaxLgkm = 15;
  unsigned vm;
  unsigned lgkm;

  explicit WaitFields(const Instruction &wait)
      : vm(field(wait.words[0], 3, 0) | field(wait.words[0], 15, 14) << 4),
        lgkm(field(wait.words[0], 11, 8)) {}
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
    };
    u64 issued = 0;
    u64 done = 0;
    Entry entries[64];
  };

  void reset();
  /// Call before executing a memory instruction.
  void issue(const Instruction &inst, u64 lanes);
  /// Call when a flat instruction turns out to reach LDS, where it queues with the others.
  void issueToLds(const Instruction &inst);
  void wait(WaitFields fields);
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
  };
  std::vector<Unordered> unordered;
  /// LLVM 22 counts global_load_lds in lgkmcnt as well, and AMD's guides do not. These are the LDS
  /// operations issued and proved done by its reckoning; a wait that only it accepts gets a
  /// warning.
  u64 countedByLlvm = 0;
  u64 provedByLlvm = 0;
};

} // namespace tw::emulator
