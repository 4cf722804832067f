// How kernels are run and checked.
#pragma once

#include "emulator/base/Chip.h"

namespace tw::emulator {

struct Options {
  const Chip *chip = findChip("gfx942");
  bool checks = true;
  /// Makes every warning an error.
  bool strict = false;
  unsigned threads = 1;
  /// A workgroup that executes more instructions than this is a runaway.
  u64 instructionLimit = 400'000'000;
  /// Empty for no counts; otherwise `-`, `api` or a file.
  std::string counts;

  /// Reads the TILEWRIGHT_EMULATOR_* variables; throws tw::Error for a bad value.
  static Options fromEnvironment();
};

} // namespace tw::emulator
