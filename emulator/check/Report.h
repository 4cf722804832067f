// What a check found. The wave adds the kernel, the workgroup and the instruction at fault.
#pragma once

#include "emulator/isa/Instruction.h"

#include <stdexcept>

namespace tw::emulator {

enum class FaultKind : u8 { Check, Address, Runaway, Trap };

struct Report {
  std::string cause;
  /// The earlier of the two instructions involved, if there are two.
  const Instruction *first = nullptr;
  std::string fix;
  FaultKind kind = FaultKind::Check;
  /// The wave that executed `first`, if another did.
  int firstWave = -1;
  /// The instruction at fault, if the wave has gone on from it.
  const Instruction *second = nullptr;
};

/// Ends a launch. Its text is the whole report.
struct Fault : std::runtime_error {
  Fault(const std::string &text, FaultKind kind) : std::runtime_error(text), kind(kind) {}
  FaultKind kind;
};

} // namespace tw::emulator
