// Goes through every opcode that LLVM's disassembler knows for each chip, in each encoding.
#include "emulator/exec/Bind.h"
#include "emulator/isa/Decoder.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

namespace tw::emulator {
namespace {

/// The instructions that docs/reference/emulator.md says are left out, by prefix.
constexpr std::string_view kLeftOut[] = {"image_",
                                         "tbuffer_",
                                         "buffer_load_format",
                                         "buffer_store_format",
                                         "buffer_store_lds",
                                         "v_mfma_ld_scale",
                                         "v_cube",
                                         "v_screen_partition",
                                         "v_mqsad_u32",
                                         "ds_gws_",
                                         "ds_condxchg",
                                         "s_scratch_",
                                         "s_cbranch_g_fork",
                                         "s_cbranch_i_fork",
                                         "s_cbranch_join",
                                         "s_rfe",
                                         "s_endpgm_",
                                         "s_sethalt",
                                         "s_setkill",
                                         "s_sendmsghalt",
                                         "s_setvskip"};

struct Format {
  u32 base;
  unsigned opcodeShift;
  unsigned opcodes;
  /// Values of the other bits, one of which should suit each opcode.
  std::vector<u32> firstWords;
  std::vector<u32> secondWords;
};

std::vector<Format> formats() {
  // A register, SDWA and DPP.
  const std::vector<u32> sources = {0x100, 0, 0xf9, 0xfa};
  const std::vector<u32> extensions = {0x06060600, 0x00060600, 0x06060000, 0x00060000, 0xff015100};
  const std::vector<u32> threeSources = {0x04020100, 0x00020100, 0x100,     0,
                                         0x1c020100, 0x18020100, 0x18000100};
  return {
      {0x00000000, 25, 62, sources, extensions},
      {0x7e000000, 9, 256, sources, extensions},
      {0x7c000000, 17, 256, sources, extensions},
      {0x80000000, 23, 96, {0}, {0}},
      {0xb0000000, 23, 29, {0}, {0}},
      {0xbe800000, 8, 256, {0}, {0}},
      {0xbf000000, 16, 128, {0}, {0}},
      {0xbf800000, 16, 128, {0}, {0}},
      {0xc0000000, 18, 256, {0, 0x10000, 0x20000, 0x24000}, {0}},
      {0xd0000000, 16, 896, {0}, threeSources},
      {0xd3800000, 16, 128, {0, 0x4000, 0x8000}, threeSources},
      {0xd8000000, 17, 256, {0, 0x10000, 0x2000000}, {0}},
      {0xdc000000, 18, 128, {0, 0x4000, 0x6000, 0x8000, 0xa000, 0x10000, 0x18000}, {0, 0x7f0000}},
      {0xe0000000, 18, 128, {0, 0x1000, 0x3000, 0x4000, 0x10000}, {0}},
      {0xe8000000, 15, 16, {0}, {0}},
      {0xf0000000, 18, 128, {0x100}, {0}}};
}

TEST(Coverage, OnlyTheDocumentedInstructionsAreLeftOut) {
  Kernel kernel;
  kernel.scalarRegisters = kSgprCount;
  kernel.vectorRegisters = 512;
  kernel.accumulatorOffset = 256;
  for (const Chip &chip : kChips) {
    CodeObject object;
    object.chip = &chip;
    Decoder decoder(chip);
    std::map<std::pair<std::string, Encoding>, bool> implemented;
    auto visit = [&](u32 first, u32 second) {
      // The last two words make a scale prefix into a whole instruction.
      const u32 words[] = {first, second, 0xd3ad0800, 0x04020100};
      Instruction inst =
          decoder.decode({reinterpret_cast<const u8 *>(words), sizeof words}, kernel);
      if (!inst.problem.empty())
        return;
      bindInstruction(inst, object);
      // LLVM also decodes some forms that no assembler takes, so one good form is enough.
      implemented[{inst.mnemonic, inst.encoding}] |= inst.problem.empty();
      EXPECT_TRUE(inst.problem.empty() || inst.problem.find(inst.mnemonic) != std::string::npos);
    };
    for (const Format &format : formats())
      for (u32 opcode = 0; opcode < format.opcodes; ++opcode)
        for (u32 first : format.firstWords)
          for (u32 second : format.secondWords)
            visit(format.base | opcode << format.opcodeShift | first, second);
    EXPECT_GT(implemented.size(), 1500u) << chip.name;
    for (const auto &[form, works] : implemented) {
      const std::string &name = form.first;
      bool leftOut =
          std::ranges::any_of(kLeftOut, [&](auto prefix) { return name.starts_with(prefix); });
      EXPECT_NE(works, leftOut) << chip.name << ": " << name << " in encoding " << int(form.second);
    }
  }
}

} // namespace
} // namespace tw::emulator
