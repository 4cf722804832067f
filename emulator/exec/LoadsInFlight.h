// Loads to LDS that have been issued and have not landed. AMD's kernels start such a load while
// other waves still read what it will replace, so its data must arrive late, as on hardware.
#pragma once

#include "emulator/exec/Wave.h"

namespace tw::emulator {

class LoadsInFlight {
public:
  /// Lane l's `dwords` go to `base` + l * `stride`.
  struct Load {
    Cycle arrival;
    u64 lanes;
    u32 base;
    u32 stride;
    u32 dwords;
    u32 data[4 * kLanes];
  };

  void clear();
  /// Each lane in `lanes` must be within LDS.
  void add(Cycle arrival, u32 base, u64 lanes, const Row *rows, unsigned dwords);

  /// Writes to `lds` what has arrived by `now`.
  void land(Cycle now, u8 *lds) {
    if (!order.empty() && loads[order.back()].arrival <= now)
      landArrived(now, lds);
  }

  /// What a byte of `lds` will hold once every load has landed.
  u8 eventual(const u8 *lds, u32 address) const;

private:
  void landArrived(Cycle now, u8 *lds);

  std::vector<Load> loads;
  /// Positions in `loads`: those in flight, the last to arrive first, and the unused ones.
  std::vector<u32> order;
  std::vector<u32> unused;
};

} // namespace tw::emulator
