// The checks whose severity the user may set.
#pragma once

#include "emulator/base/Bits.h"

#include <array>

namespace tw::emulator {

enum class Severity : u8 { Off, Warning, Error };

/// A `Timed` check takes the reports of the one before it where nothing proves the code right, but
/// the emulator's timing leaves it room. A `Disputed` one has the rules on which sources differ.
enum class Check : u8 {
  WaitCount,
  TimedWaitCount,
  DisputedWaitCount,
  WaitStates,
  TimedWaitStates,
  DisputedWaitStates,
  LdsRace,
  TimedLdsRace,
  UnusedLdsRace,
  GlobalRace,
  Uninitialised,
  Overread,
  LdsBounds,
  LdsZeros,
  DisputedBuffer,
  RegisterAlias,
  Restriction,
};

struct CheckInfo {
  const char *name;
  Severity byDefault;
};

/// In the order of Check.
inline constexpr CheckInfo kChecks[] = {
    {"wait-count", Severity::Error},
    {"timed-wait-count", Severity::Warning},
    {"disputed-wait-count", Severity::Warning},
    {"wait-states", Severity::Error},
    {"timed-wait-states", Severity::Warning},
    {"disputed-wait-states", Severity::Warning},
    {"lds-race", Severity::Error},
    {"timed-lds-race", Severity::Warning},
    {"unused-lds-race", Severity::Warning},
    {"global-race", Severity::Warning},
    {"uninitialised", Severity::Error},
    {"overread", Severity::Warning},
    {"lds-bounds", Severity::Error},
    {"lds-zeros", Severity::Warning},
    {"disputed-buffer", Severity::Warning},
    {"register-alias", Severity::Warning},
    {"restriction", Severity::Error},
};

using Severities = std::array<Severity, std::size(kChecks)>;

} // namespace tw::emulator
