// The products whose time can be predicted.
#pragma once

#include "emulator/base/Chip.h"

namespace tw::emulator {

struct Product {
  const char *name;
  Arch arch;
  unsigned computeUnits;
  unsigned chiplets;
  double gigahertz;
};

/// A chip's first is its default.
inline constexpr Product kProducts[] = {
    {"MI300X", Arch::Gfx942, 304, 8, 2.1},
    {"MI308X", Arch::Gfx942, 80, 4, 1.42},
    {"MI355X", Arch::Gfx950, 256, 8, 2.4},
};

} // namespace tw::emulator
