// Turns machine code into Instructions with LLVM's disassembler.
#pragma once

#include "emulator/isa/Instruction.h"
#include "emulator/object/CodeObject.h"

namespace tw::emulator {

/// Not thread-safe; each user makes its own.
class Decoder {
public:
  explicit Decoder(const Chip &chip);
  ~Decoder();

  /// Decodes the start of `bytes`. `dst` and `dst2` are LLVM's results; `src` holds its register
  /// and constant inputs in order, less those tied to a result. Bytes that are no instruction, and
  /// registers that `kernel` does not allocate, set `problem`.
  Instruction decode(std::span<const u8> bytes, const Kernel &kernel) const;

private:
  struct Llvm;
  std::unique_ptr<Llvm> llvm;
};

/// A register as `user` spells it.
std::string registerName(unsigned slot, const Kernel &kernel, const Instruction &user);

} // namespace tw::emulator
