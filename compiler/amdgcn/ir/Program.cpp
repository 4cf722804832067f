#include "compiler/amdgcn/ir/Program.h"

#include "llvm/ADT/StringExtras.h"

namespace tw::amdgcn {

Operand Operand::part(unsigned first, unsigned count) const {
  if (isConst())
    return constant(size == 2 ? bits >> 32 * first : count == 2 ? bits << 32 | bits : bits, count);
  Operand result = *this;
  result.size = count;
  if (isTemp())
    result.offset += first;
  else if (isReg())
    result.bits += first;
  return result;
}

Operand Operand::negated() const {
  Operand result = *this;
  if (isConst())
    result.bits ^= 1ull << (32 * size - 1);
  else if (!isUndef())
    result.neg = !neg;
  return result;
}

bool Instr::isMasked() const {
  return !regions.empty() &&
         (op == Opcode::when ? test : regions[0].terminator().test) == Opcode::none;
}

unsigned Instr::carriedCount() const {
  return op == Opcode::loop ? operands.size() : regions[0].terminator().operands.size();
}

unsigned Instr::conditionSize() const {
  if (test != Opcode::none)
    return infoOf(test).operands.size();
  return op == Opcode::when || op == Opcode::repeat;
}

char Instr::constraintOf(unsigned operand) const {
  if (operand + conditionSize() >= operands.size())
    return test == Opcode::none ? 'm' : 'k';
  return info().operands == "*" ? '*' : info().operands[operand];
}

int Instr::tiedOperand() const {
  if (format() == Format::Mfma)
    return 2;
  return has(Tied) && !results.empty() ? int(operands.size()) - 1 : -1;
}

unsigned Instr::kinds() const {
  if (isVmem())
    return AnyVmem | (has(Reads) ? VmemRead : 0) | (has(Writes) && !has(ToLds) ? VmemWrite : 0);
  switch (format()) {
  case Format::Lds:
    return AnyLds | (has(Reads) ? LdsRead : 0) | (has(Writes) ? LdsWrite : 0);
  case Format::Salu:
    return AnyAlu | ScalarAlu;
  case Format::Valu:
    return AnyAlu | (has(Transcendental) ? TranscendentalAlu : VectorAlu);
  case Format::Mfma:
    return AnyAlu | MatrixAlu;
  default:
    return 0;
  }
}

unsigned Instr::passes(Chip chip) const {
  if (unsigned listed = info().passes[unsigned(chip)])
    return listed;
  bool bytes = operands[0].size == 8 || operands[1].size == 8;
  return (results[0].size == 16 ? 8 : 4) << bytes;
}

Operand Program::newValue(Bank bank, unsigned size) {
  values.push_back({bank, uint8_t(size)});
  return {.kind = Operand::Temp, .size = uint8_t(size), .bits = values.size() - 1};
}

Instr *Program::add(Instr instr) {
  Instr *owned = &instrs.emplace_back(std::move(instr));
  for (const Operand &result : owned->results)
    if (result.isTemp())
      (*this)[result].definition = owned;
  return owned;
}

Instr *Program::add(Opcode op, ArrayRef<Operand> results, ArrayRef<Operand> operands, int32_t imm) {
  return add({.op = op,
              .imm = imm,
              .results = SmallVector<Operand, 1>(results),
              .operands = Operands(operands)});
}

Instr *Program::addCopy(Operand result, Operand source) {
  Instr *copy = add(Opcode::pack, result, {});
  for (unsigned i = 0; i < source.size; ++i)
    copy->operands.push_back(source.plain().part(i));
  return copy;
}

Instr *Program::definedBy(const Operand &operand, Opcode op) const {
  Instr *instr = operand.isTemp() ? (*this)[operand].definition : nullptr;
  return instr && instr->op == op && instr->results[0] == operand ? instr : nullptr;
}

Operand Program::placeOf(const Operand &operand) const {
  if (!operand.isTemp())
    return operand;
  const ValueInfo &value = (*this)[operand];
  Operand place = Operand::reg(value.bank, value.reg + operand.offset, operand.size);
  place.neg = operand.neg;
  place.abs = operand.abs;
  return place;
}

unsigned Program::vectorLimit() const {
  unsigned fitting = registersFor(llvm::divideCeil(facts.workgroupSize, 4 * kWaveSize));
  return facts.maxRegisters ? std::min(facts.maxRegisters, fitting) : fitting;
}

unsigned Program::scalarLimit() const {
  return facts.maxRegisters ? std::min(facts.maxRegisters, kSgprs) : kSgprs;
}

unsigned Program::vectorBudget(unsigned needed) const {
  // A compute unit has four SIMDs, and takes only whole workgroups.
  unsigned waves = llvm::divideCeil(facts.workgroupSize, kWaveSize);
  unsigned workgroups =
      std::min(ldsBytesOf(chip) / std::max(facts.ldsBytes, 1u), 4 * wavesWith(needed) / waves);
  return std::min(registersFor(llvm::divideCeil(workgroups * waves, 4u)), vectorLimit());
}

DwordIndex::DwordIndex(const Program &program) : first(1) {
  for (const ValueInfo &value : program.values)
    first.push_back(first.back() + value.size);
}

std::vector<unsigned> countUses(const Program &program) {
  std::vector<unsigned> uses(program.values.size());
  walk(program.top, [&](const Instr &instr) {
    for (const Operand &operand : instr.operands)
      if (operand.isTemp())
        ++uses[operand.id()];
  });
  return uses;
}

std::string spell(const Operand &operand) {
  if (operand.isUndef())
    return "off";
  if (operand.isConst()) {
    int64_t value = operand.signedBits();
    return value >= -16 && value <= 64 ? std::to_string(value)
                                       : "0x" + llvm::utohexstr(operand.bits, true);
  }
  unsigned first = operand.bits;
  if (operand.bank == Bank::Sgpr && first >= kSgprs) {
    if (first == M0)
      return "m0";
    if (first >= SharedBase)
      return first == SharedBase ? "src_shared_base" : "src_private_base";
    std::string pair = first >= Exec ? "exec" : first >= Vcc ? "vcc" : "flat_scratch";
    return operand.size == 2 ? pair : pair + (first % 2 ? "_hi" : "_lo");
  }
  static constexpr const char *prefixes[] = {"", "", "s", "v", "a", "lane", "slot"};
  std::string text = prefixes[unsigned(operand.bank)];
  if (operand.size == 1)
    return text + std::to_string(first);
  return text + "[" + std::to_string(first) + ":" + std::to_string(first + operand.size - 1) + "]";
}

std::optional<Operand> registerNamed(StringRef text) {
  for (unsigned first : {FlatScratch + 0, FlatScratch + 1, Vcc + 0, Vcc + 1, M0 + 0, Exec + 0,
                         SharedBase + 0, PrivateBase + 0})
    for (unsigned size : {1 + (first >= SharedBase), 2})
      if (Operand special = Operand::reg(Bank::Sgpr, first, size); spell(special) == text)
        return special;
  StringRef numbers = text.drop_while(llvm::isAlpha);
  auto [from, to] = numbers.trim("[]").split(':');
  unsigned first = 0, last = 0;
  if (from.getAsInteger(10, first) || (to.empty() ? from : to).getAsInteger(10, last) ||
      last < first || last - first >= 32)
    return std::nullopt;
  for (Bank bank : {Bank::Sgpr, Bank::Vgpr, Bank::Agpr, Bank::Lane, Bank::Scratch})
    if (Operand named = Operand::reg(bank, first, last - first + 1);
        spell(named) == text && (bank >= Bank::Lane || last < kVgprs))
      return named;
  return std::nullopt;
}

} // namespace tw::amdgcn
