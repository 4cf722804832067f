// Reads of LDS that raced with a write, and whose verdict waits for what becomes of their values.
//
// A pipelined loop reads the next iteration's tile early, and so in its last iteration reads one
// that it never uses. Some of AMD's kernels reuse that LDS for their epilogue with no barrier:
//
//   wave 3:  ds_read_b128 a[8:11], v2    ; the loop then ends, and nothing reads a[8:11]
//   wave 0:  ds_write_b64 v16, v[36:37]  ; the same bytes
//
// Such a race is `unused-lds-race`. If the wave does use the value, it is `lds-race` at that point.
#pragma once

#include "emulator/check/Report.h"

#include <vector>

namespace tw::emulator {

class RacedReads {
public:
  static constexpr const char *kRule = "LDS race";

  /// Whether a race on `read` may wait: it is a plain read of LDS within a loop.
  static bool canHold(const Instruction &read, const std::vector<Instruction> &code);

  /// `finder` is the wave that made the later of the two accesses.
  void add(const Instruction &read, const Wave &finder, Report report);
  /// Call before the wave that made the reads executes `inst`.
  void follow(const Instruction &inst, u64 exec);

  bool empty() const { return races.empty(); }
  void clear() { races.clear(); }

private:
  struct Race {
    /// Those that still hold what was read.
    RegisterSet registers;
    const Wave *finder;
    Report report;
  };
  std::vector<Race> races;
};

} // namespace tw::emulator
