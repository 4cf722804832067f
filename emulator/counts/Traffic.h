// What one memory instruction costs, from its lanes' addresses.
#pragma once

#include "emulator/counts/Profile.h"
#include "emulator/isa/Instruction.h"

namespace tw::emulator {

constexpr unsigned kTransactionBytes = 64;

/// The distinct aligned blocks of kTransactionBytes that the lanes touch.
unsigned countTransactions(const u64 *addresses, u64 lanes, unsigned offset, unsigned bytes);

/// Adds the cycles that LDS takes, and those of them that are bank conflicts.
void countLdsCycles(const u32 *addresses, u64 lanes, unsigned bytes, const Instruction &inst,
                    const Chip &chip, Profile::Events &events);

} // namespace tw::emulator
