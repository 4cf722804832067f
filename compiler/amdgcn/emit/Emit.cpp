// Flat programs as assembly, with their descriptors and metadata.
#include "compiler/amdgcn/Stages.h"
#include "compiler/amdgcn/emit/Assembler.h"

#include "llvm/Support/YAMLParser.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

/// A branch reaches 128 KiB. No instruction is longer than 16 bytes, and a long branch takes 28.
constexpr size_t kBranchReach = 128 << 10;

class Printer {
public:
  Printer(const Program &program, unsigned number, llvm::raw_ostream &out)
      : program(program), facts(program.facts), out(out),
        prefix(".L" + std::to_string(number) + "_"), symbol("\"" + program.name + "\"") {}

  void printCode() {
    out << "\t.text\n\t.globl " << symbol << "\n\t.protected " << symbol << "\n\t.balign "
        << kKernelAlignment << "\n\t.type " << symbol << ",@function\n"
        << symbol << ":\n";
    std::vector<size_t> offsets{0};
    llvm::DenseMap<int32_t, size_t> labels;
    for (const Instr *instr : program.top.body) {
      if (instr->op == Op::label)
        labels[instr->imm] = offsets.back();
      offsets.push_back(offsets.back() + (instr->isBranch() || instr->op == Op::constants ? 28
                                          : instr->operands.size() > 4                    ? 16
                                                                                          : 8));
    }
    for (auto [instr, offset] : llvm::zip(program.top.body, offsets)) {
      if (instr->op == Op::label)
        out << prefix << instr->imm << ":\n";
      else if (instr->op == Op::constants)
        printConstantsAddress(instr->results[0]);
      else if (!instr->isBranch())
        print(*instr);
      else if (llvm::AbsoluteDifference(labels.lookup(instr->imm), offset) < kBranchReach - 32)
        out << '\t' << instr->info().name << ' ' << prefix << instr->imm << '\n';
      else
        printLongBranch(*instr, offset);
    }
    out << prefix << "end:\n\t.size " << symbol << ", " << prefix << "end-" << symbol << '\n';
  }

  void printDescriptor() {
    auto set = [&](StringRef name, unsigned value) {
      out << "\t\t.amdhsa_" << name << ' ' << value << '\n';
    };
    out << "\t.section .rodata,\"a\",@progbits\n\t.p2align 6\n\t.amdhsa_kernel " << symbol << '\n';
    set("group_segment_fixed_size", facts.ldsBytes);
    set("private_segment_fixed_size", facts.scratchBytes);
    set("kernarg_size", facts.kernargBytes);
    set("user_sgpr_kernarg_segment_ptr", 1);
    if (program.chip == Chip::Gfx90a) {
      set("user_sgpr_flat_scratch_init", facts.scratchBytes > 0);
      set("system_sgpr_private_segment_wavefront_offset", facts.scratchBytes > 0);
    } else {
      set("enable_private_segment", facts.scratchBytes > 0);
    }
    for (unsigned i = 0; i < 3; ++i)
      set(std::string("system_sgpr_workgroup_id_") + "xyz"[i], facts.workgroupIds >> i & 1);
    set("system_vgpr_workitem_id", facts.workitemIds);
    set("next_free_vgpr", std::max(facts.vectorRegisters(), 1u));
    set("next_free_sgpr", facts.sgprs);
    set("accum_offset", llvm::alignTo(std::max(facts.vgprs, 1u), 4));
    set("float_denorm_mode_32", 3);
    out << "\t.end_amdhsa_kernel\n";
  }

  void printConstants() {
    out << "\t.p2align 8\n" << prefix << "constants:";
    for (auto [i, byte] : llvm::enumerate(program.constants))
      out << (i % 32 ? ", " : "\n\t.byte ") << unsigned(uint8_t(byte));
    out << '\n';
  }

  void printMetadata() {
    // VCC, the flat scratch base and the XNACK mask.
    constexpr unsigned kSpecialSgprs = 6;
    std::string name = llvm::yaml::escape(program.name);
    out << "  - .name: !str \"" << name << "\"\n    .symbol: \"" << name << ".kd\"\n";
    for (auto [key, value] : {std::pair("kernarg_segment_size", facts.kernargBytes),
                              {"kernarg_segment_align", 16u},
                              {"group_segment_fixed_size", facts.ldsBytes},
                              {"private_segment_fixed_size", facts.scratchBytes},
                              {"wavefront_size", kWaveSize},
                              {"max_flat_workgroup_size", facts.workgroupSize},
                              {"sgpr_count", facts.sgprs + kSpecialSgprs},
                              {"vgpr_count", facts.vectorRegisters()},
                              {"agpr_count", facts.agprs},
                              {"sgpr_spill_count", facts.spilledSgprs},
                              {"vgpr_spill_count", facts.spilledVgprs}})
      out << "    ." << key << ": " << value << '\n';
    out << "    .args:" << (program.arguments.empty() ? " []\n" : "\n");
    for (const Argument &argument : program.arguments)
      out << "      - {.offset: " << argument.offset << ", .size: " << argument.size
          << ", .value_kind: " << argument.kind
          << (argument.kind == "global_buffer" ? ", .address_space: global}\n" : "}\n");
  }

private:
  /// Each offset counts from its own literal, and s_getpc gives the address of its successor.
  void printConstantsAddress(const Operand &pair) {
    std::string low = spell(pair.part(0)), high = spell(pair.part(1));
    out << "\ts_getpc_b64 " << spell(pair) << "\n\ts_add_u32 " << low << ", " << low << ", "
        << prefix << "constants@rel32@lo+4\n\ts_addc_u32 " << high << ", " << high << ", " << prefix
        << "constants@rel32@hi+12\n";
  }

  void printLongBranch(const Instr &branch, size_t unique) {
    std::string here = prefix + "from" + std::to_string(unique),
                distance = "(" + prefix + std::to_string(branch.imm) + "-" + here + ")";
    if (branch.op != Op::s_branch) {
      unsigned condition = unsigned(branch.op) - unsigned(Op::s_cbranch_scc0);
      out << '\t' << infoOf(Op::s_cbranch_scc0 + (condition ^ 1)).name << ' ' << here << "_past\n";
    }
    out << "\ts_getpc_b64 vcc\n"
        << here << ":\n\ts_add_u32 vcc_lo, vcc_lo, " << distance
        << "&4294967295\n\ts_addc_u32 vcc_hi, vcc_hi, " << distance << ">>32\n\ts_setpc_b64 vcc\n"
        << here << "_past:\n";
  }

  void print(const Instr &instr) {
    bool isBuffer = instr.format() == Format::Buffer;
    out << '\t' << mnemonicOf(instr);
    if (instr.op == Op::s_waitcnt) {
      uint64_t vm = instr.operands[0].bits, lgkm = instr.operands[1].bits;
      if (vm < kMaxVmCount || lgkm >= kMaxLgkmCount)
        out << " vmcnt(" << vm << ')';
      if (lgkm < kMaxLgkmCount)
        out << " lgkmcnt(" << lgkm << ')';
      out << '\n';
      return;
    }
    for (auto [i, operand] : llvm::enumerate(writtenOperands(instr)))
      out << (i ? ", " : " ") << spellWithModifiers(operand);
    if (isBuffer && instr.operands[0].isReg())
      out << " offen";
    if (instr.imm && instr.format() != Format::Smem)
      out << " offset:" << instr.imm;
    if (!instr.modifiers.empty())
      out << ' ' << instr.modifiers;
    out << (isBuffer && instr.has(ToLds) ? " lds\n" : "\n");
  }

  const Program &program;
  const KernelFacts &facts;
  llvm::raw_ostream &out;
  std::string prefix, symbol;
};

} // namespace

std::string printAssembly(ArrayRef<const Program *> programs) {
  std::string text;
  llvm::raw_string_ostream out(text);
  // Version 5 is the newest that every ROCm 6 loads.
  out << "\t.amdgcn_target \"" << targetTriple << "--" << nameOf(programs.front()->chip)
      << "\"\n\t.amdhsa_code_object_version 5\n";
  for (auto [i, program] : llvm::enumerate(programs)) {
    Printer printer(*program, i, out);
    printer.printCode();
    printer.printDescriptor();
    if (!program->constants.empty())
      printer.printConstants();
  }
  // The instruction prefetcher reads 16 lines past the end, and finds s_nop there.
  out << "\t.text\n\t.p2alignl 6, 0xbf800000\n\t.fill 256, 4, 0xbf800000\n";
  out << "\t.amdgpu_metadata\n---\namdhsa.version: [1, 2]\namdhsa.target: " << targetTriple << "--"
      << nameOf(programs.front()->chip) << "\namdhsa.kernels:\n";
  for (auto [i, program] : llvm::enumerate(programs))
    Printer(*program, i, out).printMetadata();
  out << "...\n\t.end_amdgpu_metadata\n";
  return text;
}

} // namespace tw::amdgcn
