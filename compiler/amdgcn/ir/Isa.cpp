#include "compiler/amdgcn/ir/Isa.h"

#include "llvm/ADT/StringMap.h"

#include <bit>

namespace tw::amdgcn {

static constexpr llvm::StringLiteral chipNames[] = {"gfx90a", "gfx942", "gfx950"};

std::optional<Chip> chipNamed(llvm::StringRef name) {
  const auto *found = llvm::find(chipNames, name);
  return found == std::end(chipNames) ? std::nullopt : std::optional(Chip(found - chipNames));
}

llvm::StringRef nameOf(Chip chip) { return chipNames[unsigned(chip)]; }

unsigned wavesWith(unsigned registers) {
  return std::clamp<unsigned>(kVectorRegisters / llvm::alignTo(std::max(registers, 1u), 8), 1, 8);
}

unsigned registersFor(unsigned waves) {
  return kVectorRegisters / std::clamp(waves, 1u, 8u) / 8 * 8;
}

const OpcodeInfo opcodeTable[] = {
#define OP(name, format, results, operands, traits)                                                \
  {#name, Format::format, results, operands, traits, {}},
#define MFMA(name, gfx90a, gfx942, gfx950, traits)                                                 \
  {#name, Format::Mfma, "v", "aaz", Varies | Wave | (traits), {gfx90a, gfx942, gfx950}},
#include "compiler/amdgcn/ir/Opcodes.def"
};

Opcode opcodeNamed(llvm::StringRef name) {
  static const llvm::StringMap<Opcode> rows = [] {
    llvm::StringMap<Opcode> all;
    for (unsigned row = 0; row < unsigned(Opcode::count); ++row)
      all[opcodeTable[row].name] = Opcode(row);
    return all;
  }();
  return rows.lookup(name);
}

bool existsOn(Opcode op, Chip chip) {
  const OpcodeInfo &info = infoOf(op);
  if (info.traits & Since950)
    return chip == Chip::Gfx950;
  if (info.format == Format::Mfma)
    return info.passes[unsigned(chip)];
  return op != Opcode::none && (chip != Chip::Gfx90a || !(info.traits & Since942));
}

bool isInlineConstant(uint64_t bits, unsigned dwords) {
  bool wide = dwords == 2;
  int64_t integer = wide ? int64_t(bits) : int32_t(bits);
  if (integer >= -16 && integer <= 64)
    return true;
  double real = std::abs(wide ? std::bit_cast<double>(bits) : std::bit_cast<float>(uint32_t(bits)));
  return real == 0.5 || real == 1 || real == 2 || real == 4;
}

} // namespace tw::amdgcn
