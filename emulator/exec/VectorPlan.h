// How one lane-wise vector instruction gets its inputs and stores its result. Every encoding's
// modifiers are reduced to this when the instruction is bound.
#pragma once

#include "emulator/exec/VectorOperations.h"

#include <array>
#include <optional>

namespace tw::emulator {

/// Where each lane of a DPP instruction finds its first source.
struct Dpp {
  std::array<u8, kLanes> source;
  /// The lanes whose source exists, and those that the row and bank masks enable.
  u64 valid = 0;
  u64 enabled = 0;
  /// Whether a lane without a source reads zero; otherwise it is not written.
  bool readsZero = false;
};

struct VectorPlan {
  struct Input {
    /// The position in the instruction's sources, and the first dword.
    u8 source = 0;
    u8 dword = 0;
    char type = 'u';
    /// The field of the dword that holds the value.
    u8 shift = 0;
    u8 width = 32;
    bool signExtends = false;
    /// Applied to the top dword, for abs and neg.
    u32 keep = ~0u;
    u32 flip = 0;

    bool wide() const { return type == 'd' || type == 'q'; }
  };

  /// One run of the kernel; a packed instruction has two.
  struct Step {
    Input inputs[kMaxLaneInputs];
    /// The dword and the field that get the result.
    u8 dword = 0;
    u8 shift = 0;
    u8 width = 32;
  };

  /// What becomes of the rest of a dword that gets a narrower result.
  enum Rest : u8 { Zeroed, SignExtended, Kept };

  LaneKernel kernel = nullptr;
  u32 options = 0;
  u32 parameter = 0;
  u8 inputCount = 0;
  u8 stepCount = 1;
  /// 'm' if there is only a lane mask.
  char resultType = 'u';
  bool hasFlags = false;
  bool clamps = false;
  Rest rest = Zeroed;
  /// Whether the inputs need no preparing, and the result no finishing, in the usual mode.
  bool plain = false;
  float outputScale = 1;
  Step steps[2];
  std::optional<Dpp> dpp;
};

void executeVector(Wave &wave, const Instruction &inst);

} // namespace tw::emulator
