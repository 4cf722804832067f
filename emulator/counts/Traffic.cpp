#include "emulator/counts/Traffic.h"

#include <algorithm>

namespace tw::emulator {
namespace {

/// LDS serves the lanes in phases, as many at a time as would fill the banks once. The phases of
/// ds_read_b128 are interleaved, as AMD measured them (the amdgpu kernel optimisation guide).
u64 phaseLanes(unsigned phase, unsigned lanesPerPhase, bool wideRead) {
  constexpr u64 kEights[] = {0x00f0000f, 0x000f00f0, 0xf0000f00, 0x0f00f000};
  constexpr u64 kSixteens[] = {0x0ff0f00f, 0xf00f0ff0};
  if (!wideRead)
    return lowBits(lanesPerPhase) << phase * lanesPerPhase;
  return lanesPerPhase == 8 ? kEights[phase % 4] << phase / 4 * 32
                            : kSixteens[phase % 2] << phase / 2 * 32;
}

} // namespace

Transactions::Transactions(const u64 *addresses, u64 lanes, unsigned offset, unsigned bytes) {
  u64 *end = numbers;
  for (unsigned lane : SetBits{lanes}) {
    u64 address = addresses[lane] + offset;
    for (u64 block : {address / kTransactionBytes, (address + bytes - 1) / kTransactionBytes})
      if (end == numbers || end[-1] != block)
        *end++ = block;
  }
  std::sort(numbers, end);
  count = std::unique(numbers, end) - numbers;
}

void countLdsCycles(const u32 *addresses, u64 lanes, unsigned bytes, const Instruction &inst,
                    const Chip &chip, Profile::Events &events) {
  unsigned dwords = divideUp(bytes, 4), lanesPerPhase = chip.ldsBanks / std::bit_ceil(dwords);
  bool wideRead = dwords > 2 && inst.is(Load) && !inst.is(ToLds);
  for (unsigned phase = 0; phase < kLanes / lanesPerPhase; ++phase) {
    // For each bank, the distinct dwords asked of it. Equal ones are broadcast, except to atomics.
    u32 asked[kLanes][kLanes];
    u8 counts[kLanes] = {};
    unsigned cycles = 0;
    for (unsigned lane : SetBits{lanes & phaseLanes(phase, lanesPerPhase, wideRead)}) {
      for (u32 dword = addresses[lane] / 4, end = dword + dwords; dword != end; ++dword) {
        unsigned bank = dword & (chip.ldsBanks - 1);
        u32 *last = asked[bank] + counts[bank];
        if (inst.is(Atomic) || std::find(asked[bank], last, dword) == last) {
          *last = dword;
          cycles = std::max<unsigned>(cycles, ++counts[bank]);
        }
      }
    }
    events.ldsCycles += std::max(cycles, 1u);
    events.conflictCycles += std::max(cycles, 1u) - 1;
  }
}

} // namespace tw::emulator
