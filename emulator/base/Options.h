// How kernels are run and checked.
#pragma once

#include "emulator/base/Checks.h"
#include "emulator/base/Chip.h"

#include <optional>

namespace tw::emulator {

struct Options {
  const Chip *chip = findChip("gfx942");
  bool checks = true;
  /// All off without `checks`.
  Severities severities = {};
  /// Chooses a random schedule.
  std::optional<u64> seed;
  unsigned threads = 1;
  /// A host thread that executes more than this without finishing a workgroup is in a runaway loop.
  u64 instructionLimit = 200'000'000;
  /// Empty for no counts; otherwise `-`, `api` or a file.
  std::string counts;

  Severity severityOf(Check check) const { return severities[static_cast<size_t>(check)]; }

  /// Reads the TILEWRIGHT_EMULATOR_* variables; throws tw::Error for a bad value.
  static Options fromEnvironment();
};

} // namespace tw::emulator
