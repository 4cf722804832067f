#include "compiler/amdgcn/emit/Assembler.h"

#include "support/Error.h"

#include "llvm/MC/MCAsmBackend.h"
#include "llvm/MC/MCAsmInfo.h"
#include "llvm/MC/MCCodeEmitter.h"
#include "llvm/MC/MCContext.h"
#include "llvm/MC/MCDisassembler/MCDisassembler.h"
#include "llvm/MC/MCInstPrinter.h"
#include "llvm/MC/MCInstrInfo.h"
#include "llvm/MC/MCObjectFileInfo.h"
#include "llvm/MC/MCObjectWriter.h"
#include "llvm/MC/MCParser/MCAsmParser.h"
#include "llvm/MC/MCParser/MCTargetAsmParser.h"
#include "llvm/MC/MCRegisterInfo.h"
#include "llvm/MC/MCStreamer.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Object/ELF.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

namespace tw::amdgcn {
namespace {

const llvm::Target &amdTarget() {
  static const llvm::Target *target = [] {
    LLVMInitializeAMDGPUTargetInfo();
    LLVMInitializeAMDGPUTargetMC();
    LLVMInitializeAMDGPUAsmParser();
    LLVMInitializeAMDGPUDisassembler();
    std::string error;
    return llvm::TargetRegistry::lookupTarget(llvm::Triple(targetTriple), error);
  }();
  return *target;
}

/// What LLVM knows of a chip.
struct ChipTables {
  explicit ChipTables(Chip chip)
      : registers(amdTarget().createMCRegInfo(triple)),
        syntax(amdTarget().createMCAsmInfo(*registers, triple, options)),
        subtarget(amdTarget().createMCSubtargetInfo(triple, nameOf(chip), "")),
        instructions(amdTarget().createMCInstrInfo()) {}

  llvm::Triple triple{targetTriple};
  llvm::MCTargetOptions options;
  std::unique_ptr<llvm::MCRegisterInfo> registers;
  std::unique_ptr<llvm::MCAsmInfo> syntax;
  std::unique_ptr<llvm::MCSubtargetInfo> subtarget;
  std::unique_ptr<llvm::MCInstrInfo> instructions;
};

ArrayRef<uint8_t> textSectionOf(StringRef object) {
  auto file = llvm::cantFail(llvm::object::ELF64LEFile::create(object));
  for (const auto &section : llvm::cantFail(file.sections()))
    if (section.sh_flags & llvm::ELF::SHF_EXECINSTR)
      return llvm::cantFail(file.getSectionContents(section));
  return {};
}

} // namespace

std::string mnemonicOf(const Instr &instr) {
  std::string name = instr.info().name.str();
  if (instr.format() == Format::Buffer && instr.has(ToLds))
    name.erase(name.find("_lds"), strlen("_lds"));
  return name;
}

SmallVector<Operand, 6> writtenOperands(const Instr &instr) {
  SmallVector<Operand, 6> all(ArrayRef(instr.results));
  ArrayRef<Operand> in = instr.operands;
  in = in.drop_back(instr.has(ToLds | ReadsVcc) || (instr.has(Tied) && !instr.results.empty()));
  if (instr.op == Opcode::v_swap_b32)
    return all;
  if (instr.swapsLanes())
    return {all[0].part(0), all[0].part(1)};
  if (!instr.isVmem()) {
    all.append(in.begin(), in.end());
  } else if (instr.format() == Format::Buffer) {
    all.append(in.begin() + 3, in.end());
    all.append(in.begin(), in.begin() + 3);
  } else {
    all.push_back(in[0]);
    all.append(in.begin() + 2, in.end());
    if (instr.format() != Format::Flat)
      all.push_back(in[1]);
  }
  if (instr.format() == Format::Smem)
    all.push_back(dword(instr.imm));
  return all;
}

std::string spellWithModifiers(const Operand &operand) {
  std::string text = spell(operand);
  if (operand.abs)
    text = "|" + text + "|";
  if (operand.neg)
    text.insert(0, "-");
  return text;
}

std::string tryToAssemble(StringRef assembly, Chip which, std::string &complaint) {
  const llvm::Target &target = amdTarget();
  ChipTables chip(which);
  llvm::SourceMgr sources;
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBufferCopy(assembly), {});
  auto record = [](const llvm::SMDiagnostic &diagnostic, void *first) {
    if (auto &text = *static_cast<std::string *>(first); text.empty())
      text = (diagnostic.getMessage() + " in '" + diagnostic.getLineContents().trim() + "'").str();
  };
  sources.setDiagHandler(record, &complaint);
  llvm::MCContext context(chip.triple, chip.syntax.get(), chip.registers.get(),
                          chip.subtarget.get(), &sources, &chip.options);
  context.setDiagnosticHandler(
      [&](const llvm::SMDiagnostic &diagnostic, auto &&...) { record(diagnostic, &complaint); });
  std::unique_ptr<llvm::MCObjectFileInfo> files(target.createMCObjectFileInfo(context, true));
  context.setObjectFileInfo(files.get());

  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  std::unique_ptr<llvm::MCAsmBackend> backend(
      target.createMCAsmBackend(*chip.subtarget, *chip.registers, chip.options));
  std::unique_ptr<llvm::MCObjectWriter> writer = backend->createObjectWriter(stream);
  std::unique_ptr<llvm::MCStreamer> streamer(target.createMCObjectStreamer(
      chip.triple, context, std::move(backend), std::move(writer),
      std::unique_ptr<llvm::MCCodeEmitter>(target.createMCCodeEmitter(*chip.instructions, context)),
      *chip.subtarget));
  std::unique_ptr<llvm::MCAsmParser> parser(
      llvm::createMCAsmParser(sources, context, *streamer, *chip.syntax));
  std::unique_ptr<llvm::MCTargetAsmParser> amdParser(
      target.createMCAsmParser(*chip.subtarget, *parser, *chip.instructions, chip.options));
  parser->setTargetParser(*amdParser);
  if (parser->Run(false) && complaint.empty())
    complaint = "no reason is given";
  return std::string(bytes);
}

std::string assemble(StringRef assembly, Chip which) {
  std::string complaint, object = tryToAssemble(assembly, which, complaint);
  if (!complaint.empty())
    throw InternalError("the assembler refused a kernel: " + complaint);
  return object;
}

struct Disassembler::Tools {
  explicit Tools(Chip which)
      : chip(which),
        context(chip.triple, chip.syntax.get(), chip.registers.get(), chip.subtarget.get()),
        decoder(amdTarget().createMCDisassembler(*chip.subtarget, context)),
        printer(amdTarget().createMCInstPrinter(chip.triple, 0, *chip.syntax, *chip.instructions,
                                                *chip.registers)) {}

  ChipTables chip;
  llvm::MCContext context;
  std::unique_ptr<llvm::MCDisassembler> decoder;
  std::unique_ptr<llvm::MCInstPrinter> printer;
};

Disassembler::Disassembler(StringRef object, Chip chip)
    : tools(std::make_unique<Tools>(chip)), code(textSectionOf(object)) {}

Disassembler::~Disassembler() = default;

const Disassembler::Decoded &Disassembler::next() {
  uint64_t size = 0;
  decoded.inst.clear();
  if (position >= code.size() ||
      tools->decoder->getInstruction(decoded.inst, size, code.drop_front(position), position,
                                     llvm::nulls()) != llvm::MCDisassembler::Success)
    throw InternalError("the assembled code has no instruction at byte " +
                        std::to_string(position));
  llvm::SmallString<128> text;
  llvm::raw_svector_ostream out(text);
  tools->printer->printInst(&decoded.inst, position, "", *tools->chip.subtarget, out);
  decoded.text = text.str().trim();
  position += size;
  return decoded;
}

void Disassembler::skipToNextKernel() { position = llvm::alignTo(position, kKernelAlignment); }

} // namespace tw::amdgcn
