// Disassembles what was assembled, and compares each instruction with the one that was meant.
//
// The assembler takes some operands that it cannot encode, and says nothing. It cuts
// `v_pk_mul_f32 v[0:1], 0x4000000000000000, v[0:1]` down to a multiplication by 0, for one.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/emit/Assembler.h"
#include "support/Error.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;
using Words = SmallVector<StringRef, 12>;

Words wordsOf(StringRef text) {
  Words words;
  text.split(words, ' ', -1, false);
  for (StringRef &word : words)
    word.consume_back(",");
  return words;
}

bool isMnemonic(StringRef found, const Instr &meant) {
  // Each chip has its own names for the types of a matrix instruction, which follow its shape.
  if (meant.format() == Format::Mfma) {
    StringRef name = meant.info().name;
    return found.starts_with(
        name.take_front(name.find_first_not_of("x0123456789", name.find('x'))));
  }
  return found.consume_front(mnemonicOf(meant)) &&
         (found.empty() || found == "_e32" || found == "_e64");
}

bool isConstant(StringRef found, const llvm::MCInst &inst, const Operand &meant) {
  auto isMeant = [&](int64_t value) {
    return value == meant.signedBits() || uint64_t(value) == meant.bits;
  };
  if (int64_t value = 0; !found.getAsInteger(0, value))
    return isMeant(value);
  // The bits of `2.0` depend on the operand's type, which the decoder has applied.
  return found.contains('.') && llvm::any_of(inst, [&](const llvm::MCOperand &operand) {
           return operand.isImm() && isMeant(operand.getImm());
         });
}

/// The value of a modifier such as `op_sel:[1,0]`, without the zeros that end it.
std::string normalized(StringRef value) {
  std::string text;
  for (StringRef item : llvm::split(value.trim("[]"), ',')) {
    int64_t number = 0;
    text += (item.getAsInteger(0, number) ? item.str() : std::to_string(number)) + ",";
  }
  while (text == "0," || StringRef(text).ends_with(",0,"))
    text.resize(text.size() - 2);
  return text;
}

/// A modifier whose value is zero may be left out.
bool hasModifier(ArrayRef<StringRef> found, StringRef meant) {
  if (llvm::is_contained(found, meant))
    return true;
  auto [key, value] = meant.split(':');
  const auto *same =
      llvm::find_if(found, [&](StringRef word) { return word.split(':').first == key; });
  return !value.empty() &&
         normalized(value) == (same == found.end() ? "" : normalized(same->split(':').second));
}

bool waitsFor(ArrayRef<StringRef> found, StringRef counter, uint64_t count, uint64_t noWait) {
  for (StringRef word : found)
    if (word.consume_front(counter))
      return word.trim("()") == std::to_string(count);
  return count >= noWait;
}

bool isSame(const Disassembler::Decoded &decoded, const Instr &meant) {
  Words words = wordsOf(decoded.text);
  if (words.empty() || !isMnemonic(words[0], meant))
    return false;
  ArrayRef<StringRef> found = ArrayRef(words).drop_front();
  if (meant.op == Op::s_waitcnt)
    return waitsFor(found, "vmcnt", meant.operands[0].bits, kMaxVmCount) &&
           waitsFor(found, "lgkmcnt", meant.operands[1].bits, kMaxLgkmCount);
  SmallVector<Operand, 6> operands = writtenOperands(meant);
  if (found.size() < operands.size())
    return false;
  for (auto [word, operand] : llvm::zip(found, operands))
    if (operand.isConst() ? !isConstant(word, decoded.inst, operand)
                          : word != spellWithModifiers(operand))
      return false;
  found = found.drop_front(operands.size());
  // A swizzle's pattern is printed by name, and is the last field before `gds`.
  if (meant.op == Op::ds_swizzle_b32)
    return decoded.inst.getOperand(2).getImm() == meant.imm;
  bool hasOffset = meant.imm && meant.format() != Format::Smem;
  return (!hasOffset || hasModifier(found, "offset:" + std::to_string(meant.imm))) &&
         llvm::all_of(wordsOf(meant.modifiers),
                      [&](StringRef modifier) { return hasModifier(found, modifier); });
}

void checkKernel(const Program &program, Disassembler &code) {
  for (const Instr *instr : program.top.body) {
    if (instr->op == Op::label)
      continue;
    const Disassembler::Decoded &decoded = code.next();
    // Addresses are the assembler's to work out: the three instructions that find the constants,
    // and a branch, which if it is long ends in s_setpc.
    if (instr->op == Op::constants) {
      code.next();
      code.next();
    } else if (instr->isBranch()) {
      if (!isMnemonic(wordsOf(decoded.text).front(), *instr))
        while (!code.next().text.starts_with("s_setpc")) {
        }
    } else if (!isSame(decoded, *instr)) {
      std::string meant = mnemonicOf(*instr);
      for (auto [i, operand] : llvm::enumerate(writtenOperands(*instr)))
        meant += (i ? ", " : " ") + spellWithModifiers(operand);
      throw InternalError("in the kernel " + program.name + ", '" + meant + "' was assembled as '" +
                          decoded.text + "'");
    }
  }
}

} // namespace

void checkEncoding(ArrayRef<const Program *> programs, StringRef object) {
  Disassembler code(object, programs.front()->chip);
  for (const Program *program : programs) {
    checkKernel(*program, code);
    code.skipToNextKernel();
  }
}

} // namespace tw::amdgcn
