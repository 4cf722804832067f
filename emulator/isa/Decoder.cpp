// LLVM gives the opcode, the operands and the text. Its tables of named operands are not public, so
// the format comes from the leading bits, and binding reads modifiers from their fixed fields.
#include "emulator/isa/Decoder.h"

#include "llvm/MC/MCAsmInfoELF.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCInst.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"

#include <algorithm>
#include <optional>

namespace tw::emulator {
namespace {

/// LLVM 22 crashes when an operand asks for a literal past the longest instruction. With room to
/// spare it reads one instead, and the instruction is then refused for its length.
constexpr unsigned kWindow = 24;
struct RoomyAsmInfo : llvm::MCAsmInfoELF {
  RoomyAsmInfo() { MaxInstLength = kWindow; }
};

const llvm::Target &amdgpuTarget(const llvm::Triple &triple) {
  static const llvm::Target *target = [&] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUDisassembler();
    std::string ignored;
    return llvm::TargetRegistry::lookupTarget(triple, ignored);
  }();
  return *target;
}

/// "Microcode Formats" in the ISA guides.
Encoding encodingOf(u32 word) {
  if (!bit(word, 31)) {
    u32 source = field(word, 8, 0);
    return source == 0xf9 ? Encoding::Sdwa : source == 0xfa ? Encoding::Dpp : Encoding::Vop;
  }
  switch (word >> 23) {
  case 0x17d:
    return Encoding::Sop1;
  case 0x17e:
    return Encoding::Sopc;
  case 0x17f:
    return Encoding::Sopp;
  case 0x1a7:
    return Encoding::Vop3p;
  default:
    break;
  }
  if (!bit(word, 30))
    return word >> 28 == 0xb ? Encoding::Sopk : Encoding::Sop2;
  switch (word >> 26) {
  case 0x30:
    return Encoding::Smem;
  case 0x34:
    return Encoding::Vop3;
  case 0x36:
    return Encoding::Ds;
  case 0x37:
    return Encoding::Flat;
  case 0x38:
  case 0x3a:
    return Encoding::Buffer;
  default:
    return Encoding::Other;
  }
}

/// LLVM's printer has no case for these reserved values.
bool hasReservedSelector(const Instruction &inst) {
  if (inst.encoding != Encoding::Sdwa)
    return false;
  u32 word = inst.words[1];
  bool compare = inst.words[0] >> 25 == 0x3e;
  return field(word, 18, 16) == 7 || field(word, 26, 24) == 7 ||
         (!compare && (field(word, 10, 8) == 7 || field(word, 12, 11) == 3));
}

std::string mnemonicOf(const std::string &text) {
  std::string name = text.substr(0, text.find(' '));
  for (std::string_view suffix : {"_e32", "_e64", "_sdwa", "_dpp"})
    if (name.ends_with(suffix))
      name.resize(name.size() - suffix.size());
  return name;
}

std::optional<Operand> specialRegister(std::string_view name, u8 dwords) {
  if (name.starts_with("SRC_SHARED") || name.starts_with("SRC_PRIVATE")) {
    u64 base = name.starts_with("SRC_SHARED") ? kSharedAperture : kPrivateAperture;
    return Operand::constant(name.find("LIMIT") == name.npos ? base : base + 0xffffffff, dwords);
  }
  if (name == "SRC_VCCZ" || name == "SRC_EXECZ")
    return Operand{name == "SRC_VCCZ" ? Operand::VccZero : Operand::ExecZero, dwords};
  if (name == "SRC_SCC")
    return Operand::scalar(kScc, 1);
  return std::nullopt;
}

} // namespace

struct Decoder::Llvm {
  explicit Llvm(const Chip &chip)
      : target(amdgpuTarget(triple)), registers(target.createMCRegInfo(triple)),
        opcodes(target.createMCInstrInfo()),
        subtarget(target.createMCSubtargetInfo(triple, chip.name, "")),
        context(triple, &asmInfo, registers.get(), subtarget.get()),
        disassembler(target.createMCDisassembler(*subtarget, context)),
        printer(target.createMCInstPrinter(triple, 0, asmInfo, *opcodes, *registers)) {}

  Operand registerOperand(llvm::MCRegister reg, u8 dwords, const Kernel &kernel,
                          Instruction &inst) const;
  void readOperands(const llvm::MCInst &decoded, const Kernel &kernel, Instruction &inst) const;

  llvm::Triple triple{"amdgcn-amd-amdhsa"};
  const llvm::Target &target;
  RoomyAsmInfo asmInfo;
  std::unique_ptr<llvm::MCRegisterInfo> registers;
  std::unique_ptr<llvm::MCInstrInfo> opcodes;
  std::unique_ptr<llvm::MCSubtargetInfo> subtarget;
  llvm::MCContext context;
  std::unique_ptr<llvm::MCDisassembler> disassembler;
  std::unique_ptr<llvm::MCInstPrinter> printer;
};

Operand Decoder::Llvm::registerOperand(llvm::MCRegister reg, u8 dwords, const Kernel &kernel,
                                       Instruction &inst) const {
  std::string_view name = registers->getName(reg);
  if (auto special = specialRegister(name, dwords))
    return *special;
  unsigned first = registers->getEncodingValue(reg) & 0xff;
  auto limit = [&](const char *file, unsigned allocated, const char *directive) {
    if (first + dwords <= allocated)
      return;
    inst.problem = file + std::to_string(first + dwords - 1) + " is past the " +
                   std::to_string(allocated) + " such registers that the kernel declares";
    inst.fix = std::string("raise ") + directive + " in the kernel descriptor";
  };
  unsigned vgprs = std::min(kernel.accumulatorOffset, kernel.vectorRegisters);
  if (name.starts_with("VGPR")) {
    limit("v", kernel.vectorRegisters, ".amdhsa_next_free_vgpr and .amdhsa_accum_offset");
    inst.aliasesAgprs |= first + dwords > vgprs;
    return {Operand::Vector, dwords, u16(kFirstVector + first)};
  }
  if (name.starts_with("AGPR")) {
    limit("a", kernel.vectorRegisters - vgprs, ".amdhsa_next_free_vgpr");
    return {Operand::Vector, dwords, u16(kFirstVector + vgprs + first)};
  }
  if (name.starts_with("SGPR"))
    limit("s", std::min(kernel.scalarRegisters, kSgprCount), ".amdhsa_next_free_sgpr");
  else if (first + dwords > kFirstVector || first == kScc)
    inst.problem = "the operand " + std::string(name) + " is not emulated";
  return Operand::scalar(first, dwords);
}

void Decoder::Llvm::readOperands(const llvm::MCInst &decoded, const Kernel &kernel,
                                 Instruction &inst) const {
  const llvm::MCInstrDesc &description = opcodes->get(decoded.getOpcode());
  unsigned mode = subtarget->getHwMode(llvm::MCSubtargetInfo::HwMode_RegInfo);
  unsigned count = std::min<unsigned>(decoded.getNumOperands(), description.getNumOperands());
  for (unsigned position = 0; position < count; ++position) {
    int registerClass = opcodes->getOpRegClassID(description.operands()[position], mode);
    if (registerClass < 0 || description.getOperandConstraint(position, llvm::MCOI::TIED_TO) >= 0)
      continue;
    u8 dwords = divideUp(registers->getRegClass(registerClass).getSizeInBits(), 32);
    const llvm::MCOperand &given = decoded.getOperand(position);
    // An expression is a literal that could have been an inline constant.
    Operand operand = given.isReg()   ? registerOperand(given.getReg(), dwords, kernel, inst)
                      : given.isImm() ? Operand::constant(given.getImm(), dwords)
                                      : Operand::constant(inst.words[1], dwords);
    if (position >= description.getNumDefs())
      inst.addSource(operand);
    else if (!operand.isRegister())
      inst.problem = "the result is not a register";
    else if (position == 0)
      inst.dst = operand;
    else
      inst.dst2 = operand;
  }
}

Decoder::Decoder(const Chip &chip) : llvm(std::make_unique<Llvm>(chip)) {}
Decoder::~Decoder() = default;

Instruction Decoder::decode(std::span<const u8> bytes, const Kernel &kernel) const {
  u8 window[kWindow] = {};
  std::copy_n(bytes.begin(), std::min<size_t>(bytes.size(), kWindow), window);
  Instruction inst;
  std::memcpy(inst.words, window, sizeof inst.words);
  inst.encoding = encodingOf(inst.words[0]);

  llvm::MCInst decoded;
  u64 size = 0;
  // Not llvm::nulls(), which is gone by the time that some exit handlers launch a kernel.
  llvm::raw_null_ostream comments;
  bool valid = !hasReservedSelector(inst) &&
               llvm->disassembler->getInstruction(decoded, size, window, 0, comments) ==
                   llvm::MCDisassembler::Success &&
               size <= bytes.size() &&
               std::ranges::all_of(decoded, [](const auto &operand) { return operand.isValid(); });
  if (valid) {
    llvm::raw_string_ostream stream(inst.text);
    llvm->printer->printInst(&decoded, 0, "", *llvm->subtarget, stream);
    inst.text = llvm::StringRef(inst.text).trim().str();
    inst.mnemonic = mnemonicOf(inst.text);
    // The printer marks an operand that the opcode cannot take with a comment.
    valid = inst.text.find("/*") == std::string::npos &&
            (size <= 8 || (size == 16 && inst.mnemonic.starts_with("v_mfma_scale")));
  }
  if (!valid) {
    if (inst.text.empty())
      inst.text = ".long " + hex(inst.words[0]);
    inst.encoding = Encoding::Invalid;
    inst.problem = "these bytes are not a " + llvm->subtarget->getCPU().str() + " instruction";
    inst.fix = "check the branch or the code that leads here, and that the kernel ends in s_endpgm";
    return inst;
  }
  inst.size = size;
  llvm->readOperands(decoded, kernel, inst);
  return inst;
}

std::string registerName(unsigned slot, const Kernel &kernel, const Instruction &user) {
  if (slot >= kFirstVector + kernel.accumulatorOffset && !user.aliasesAgprs)
    return "a" + std::to_string(slot - kFirstVector - kernel.accumulatorOffset);
  if (slot >= kFirstVector)
    return "v" + std::to_string(slot - kFirstVector);
  if (slot < kSgprCount)
    return "s" + std::to_string(slot);
  if (slot == kM0 || slot == kScc)
    return slot == kM0 ? "m0" : "scc";
  if (slot >= kVcc + 2 && slot < kM0)
    return "ttmp" + std::to_string(slot - kVcc - 2);
  std::string pair = slot >= kExec              ? "exec"
                     : slot >= kVcc             ? "vcc"
                     : slot >= kFlatScratch + 2 ? "xnack_mask"
                                                : "flat_scratch";
  return pair + (slot % 2 ? "_hi" : "_lo");
}

} // namespace tw::emulator
