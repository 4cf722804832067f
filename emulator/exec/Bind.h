// Gives a decoded instruction its meaning: a handler, a plan for it, implicit operands and traits.
#pragma once

#include "emulator/isa/Instruction.h"
#include "emulator/object/CodeObject.h"

namespace tw::emulator {

/// An instruction that is invalid or not emulated gets a handler that reports it by name.
void bindInstruction(Instruction &inst, const CodeObject &object);

// One for each family. Each returns false if the instruction is not one that it knows. Their tables
// are never destroyed, because a program may first launch a kernel while it exits.
bool bindControl(Instruction &inst);
bool bindScalarAlu(Instruction &inst);
bool bindScalarMemory(Instruction &inst);
bool bindVectorAlu(Instruction &inst, const Chip &chip);
bool bindLaneOperation(Instruction &inst);
bool bindConversion(Instruction &inst, const Chip &chip);
bool bindMatrix(Instruction &inst, const Chip &chip);
bool bindLds(Instruction &inst, const CodeObject &object);
bool bindFlat(Instruction &inst, const CodeObject &object);
bool bindBuffer(Instruction &inst, const CodeObject &object);

/// Removes `prefix` from the front of `name` if it is there.
inline bool consume(std::string_view &name, std::string_view prefix) {
  if (!name.starts_with(prefix))
    return false;
  name.remove_prefix(prefix.size());
  return true;
}

inline bool consumeBack(std::string_view &name, std::string_view suffix) {
  if (!name.ends_with(suffix))
    return false;
  name.remove_suffix(suffix.size());
  return true;
}

/// Removes the decimal number at the front of `name`; 0 if there is none.
inline unsigned consumeNumber(std::string_view &name) {
  unsigned value = 0;
  for (; !name.empty() && name[0] >= '0' && name[0] <= '9'; name.remove_prefix(1))
    value = value * 10 + (name[0] - '0');
  return value;
}

} // namespace tw::emulator
