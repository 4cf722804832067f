// LLVM's assembler and disassembler, and how they spell our instructions.
#pragma once

#include "compiler/amdgcn/ir/Program.h"

#include "llvm/MC/MCInst.h"

namespace tw::amdgcn {

constexpr llvm::StringLiteral targetTriple = "amdgcn-amd-amdhsa";
constexpr unsigned kKernelAlignment = 256;

std::string mnemonicOf(const Instr &instr);
/// The results and the operands, in the assembler's order.
SmallVector<Operand, 6> writtenOperands(const Instr &instr);
/// With its negation and absolute value.
std::string spellWithModifiers(const Operand &operand);

/// A relocatable ELF object.
std::string assemble(StringRef assembly, Chip which);
/// The same, for text that may be wrong. Sets `complaint` if it is.
std::string tryToAssemble(StringRef assembly, Chip which, std::string &complaint);

/// Reads the instructions of an object's text section in turn.
class Disassembler {
public:
  Disassembler(StringRef object, Chip chip);
  ~Disassembler();

  struct Decoded {
    llvm::MCInst inst;
    std::string text;
  };
  /// Lasts until the next call.
  const Decoded &next();
  bool isAtEnd() const { return position >= code.size(); }
  void skipToNextKernel();

private:
  struct Tools;
  std::unique_ptr<Tools> tools;
  ArrayRef<uint8_t> code;
  uint64_t position = 0;
  Decoded decoded;
};

} // namespace tw::amdgcn
