// What one memory instruction costs, from its lanes' addresses.
#pragma once

#include "emulator/counts/Profile.h"
#include "emulator/isa/Instruction.h"

#include <span>

namespace tw::emulator {

constexpr unsigned kTransactionBytes = 64;

/// The distinct aligned blocks of kTransactionBytes that the lanes touch, by number and in order.
class Transactions {
public:
  /// Each lane in `lanes` accesses `bytes` at `offset` past its address.
  Transactions(const u64 *addresses, u64 lanes, unsigned offset, unsigned bytes);

  std::span<const u64> blocks() const { return {numbers, count}; }

private:
  u64 numbers[2 * kLanes];
  size_t count = 0;
};

/// Adds the cycles that LDS takes, and those of them that are bank conflicts.
void countLdsCycles(const u32 *addresses, u64 lanes, unsigned bytes, const Instruction &inst,
                    const Chip &chip, Profile::Events &events);

} // namespace tw::emulator
