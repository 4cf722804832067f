// Finds the loop that a kernel spent most of its issue slots in.
#pragma once

#include "emulator/counts/Profile.h"
#include "emulator/exec/Program.h"

#include <optional>

namespace tw::emulator {

struct Loop {
  /// One iteration along its most frequent path, from the header to the backward branch.
  std::vector<const Instruction *> path;
  /// Summed over all waves.
  u64 iterations = 0;
};

std::optional<Loop> findHottestLoop(const Program &program, const Profile &profile);

} // namespace tw::emulator
