// A simple model of one SIMD running a loop. Its figures are modelled, never measured; they are
// for ranking versions of a kernel. docs/reference/emulator-counts.md gives the rules and the
// constants.
#pragma once

#include "emulator/counts/Loops.h"

namespace tw::emulator {

struct Sharing {
  /// The waves on the SIMD, and how many of them belong to each workgroup.
  unsigned waves = 1;
  unsigned wavesPerWorkgroup = 1;
  /// The SIMDs of the compute unit that run the same loop, and share its LDS and its L1 cache.
  unsigned simds = 1;
};

enum class Stall : u8 { Vmem, Lds, Smem, Barrier, Mfma, Valu };
constexpr unsigned kStallCount = 6;

/// Per iteration of one wave, in the steady state. `cycles` is `issue` plus the stalls.
struct ModelledIteration {
  double cycles = 0;
  double issue = 0;
  double stalls[kStallCount] = {};
};

ModelledIteration modelLoop(const Loop &loop, const Profile &profile, const Sharing &sharing);

} // namespace tw::emulator
