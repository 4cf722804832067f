// How kernels are run and checked.
#pragma once

#include "emulator/base/Checks.h"
#include "emulator/base/Product.h"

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
  /// Whose time is predicted along with the counts; null for a chip that has no model.
  const Product *product = nullptr;
  /// Runs only what the prediction needs, which leaves a kernel's results wrong.
  bool samplesOnly = false;
  /// Whether the user has said whether to sample, which a program then cannot change.
  bool samplingIsFixed = false;
  /// A file for the predicted schedule of each kernel, or empty.
  std::string trace;

  Severity severityOf(Check check) const { return severities[static_cast<size_t>(check)]; }

  /// The same, but with `samplesOnly` and so with no checks.
  Options sampling() const;

  /// Reads the TILEWRIGHT_EMULATOR_* variables; throws tw::Error for a bad value.
  static Options fromEnvironment();
};

} // namespace tw::emulator
