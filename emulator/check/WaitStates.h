// The wait states that software must put between two dependent instructions.
#pragma once

#include "emulator/base/Checks.h"
#include "emulator/isa/Instruction.h"
#include "emulator/object/CodeObject.h"

#include <optional>

namespace tw::emulator {

/// No rule asks for more wait states than this.
constexpr unsigned kMaxWaitStates = 20;

struct Hazard {
  const Instruction *first;
  const char *rule;
  unsigned needed;
  unsigned present;
  Check check;
};

/// The worst hazard between `second` and the instructions executed before it, the latest first.
std::optional<Hazard> findHazard(std::span<const Instruction *const> before,
                                 const Instruction &second, const CodeObject &object);

/// Sets `mayLackWaitStates` wherever some path might have a hazard, so that waves need to look at
/// their history only there.
void markWaitStateSuspects(std::vector<Instruction> &code, const CodeObject &object);

} // namespace tw::emulator
