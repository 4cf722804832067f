// The emulated chips. Each is modelled on one product.
#pragma once

#include "emulator/base/Bits.h"

#include <string_view>

namespace tw::emulator {

enum class Arch : u8 { Gfx90a, Gfx942, Gfx950 };

struct Chip {
  Arch arch;
  const char *name;
  const char *product;
  unsigned elfMachine;
  unsigned computeUnits;
  unsigned ldsBytes;
  unsigned ldsGranule;
  unsigned ldsBanks;
  unsigned clockKilohertz;
  unsigned l2Bytes;
  unsigned memoryGibibytes;
};

inline constexpr Chip kChips[] = {
    {Arch::Gfx90a, "gfx90a", "MI210", 0x3f, 104, 64 << 10, 512, 32, 1700000, 8 << 20, 64},
    {Arch::Gfx942, "gfx942", "MI300X", 0x4c, 304, 64 << 10, 512, 32, 2100000, 4 << 20, 192},
    {Arch::Gfx950, "gfx950", "MI355X", 0x4f, 256, 160 << 10, 1280, 64, 2400000, 4 << 20, 288},
};

constexpr unsigned kSimdsPerComputeUnit = 4;
constexpr unsigned kWavesPerSimd = 8;
constexpr unsigned kVectorRegistersPerSimd = 512;
constexpr unsigned kMaxWorkgroupSize = 1024;
constexpr unsigned kMaxScratchBytes = 256 << 10;

/// A flat address with these upper 32 bits is an offset into LDS or into the lane's scratch.
constexpr u64 kSharedAperture = u64{1} << 48;
constexpr u64 kPrivateAperture = u64{2} << 48;
/// Where gfx90a's scratch descriptor points. It fits 48 bits, and no host allocation lies there.
constexpr u64 kScratchBase = u64{0xc000} << 32;

inline const Chip *findChip(std::string_view name) {
  for (const Chip &chip : kChips)
    if (name == chip.name)
      return &chip;
  return nullptr;
}

} // namespace tw::emulator
