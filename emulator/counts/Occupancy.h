// How many workgroups of a kernel fit on one compute unit.
#pragma once

#include "emulator/object/CodeObject.h"

#include <algorithm>

namespace tw::emulator {

struct Occupancy {
  unsigned workgroups;
  /// On the fullest SIMD.
  unsigned wavesPerSimd;
  const char *limit;
};

inline Occupancy occupancyOf(const Kernel &kernel, const Chip &chip, unsigned workgroupSize,
                             u64 dynamicLdsBytes) {
  constexpr unsigned kSgprsForFullOccupancy = 100;
  unsigned waves = divideUp(workgroupSize, kLanes);
  auto groupsOf = [&](unsigned perSimd) { return perSimd * kSimdsPerComputeUnit / waves; };
  u64 lds = roundUp(kernel.ldsBytes + dynamicLdsBytes, chip.ldsGranule);
  const std::pair<unsigned, const char *> limits[] = {
      {groupsOf(kWavesPerSimd), "wave slots"},
      {lds ? chip.ldsBytes / lds : ~0u, "LDS"},
      {groupsOf(kVectorRegistersPerSimd / kernel.vectorRegisters), "vector registers"},
      {groupsOf(kWavesPerSimd - (kernel.usedSgprs > kSgprsForFullOccupancy)), "scalar registers"}};
  auto [groups, limit] =
      *std::ranges::min_element(limits, {}, [](auto pair) { return pair.first; });
  return {groups, static_cast<unsigned>(divideUp(groups * waves, kSimdsPerComputeUnit)), limit};
}

} // namespace tw::emulator
