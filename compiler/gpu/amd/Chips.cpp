// From the matrix chapters of AMD's CDNA2, CDNA3 and CDNA4 instruction set guides.
#include "compiler/gpu/amd/Amd.h"

using tw::kernel::Index;

namespace tw::gpu::amd {
namespace {

// An MFMA gives a lane several rows of one column. We pass the operands swapped, so that it gets
// neighbours along n, which it can store as one vector.
std::pair<Index, Index> adjacent(const Index &lane, const Index &item) {
  return {lane.mod(16), lane.floorDiv(16) * 4 + item};
}

std::pair<Index, Index> interleaved(const Index &lane, const Index &item) {
  return {lane.mod(16), lane.floorDiv(16) + item * 4};
}

struct Traits {
  bool copiesToShared = false, flushesHalves = false, convertsBf16 = false;
};

Chip chip(llvm::StringLiteral name, std::vector<llvm::StringLiteral> aliases, int64_t units,
          int64_t chiplets, int64_t sharedKiB, int64_t banks, Traits traits,
          std::vector<MatrixInstruction> instructions) {
  return {
      .name = name,
      .aliases = std::move(aliases),
      .waveSize = 64,
      .computeUnits = units,
      .chiplets = chiplets,
      .sharedBytes = sharedKiB << 10,
      .unitSharedBytes = sharedKiB << 10,
      .gridThreads = UINT32_MAX,
      .sharedBanks = banks,
      .threadRegisters = 512,
      .unitRegisters = 128 << 10,
      .loadsMatrices = false,
      .hasBufferAccess = true,
      .copiesToShared = traits.copiesToShared,
      .flushesHalves = traits.flushesHalves,
      .convertsBf16 = traits.convertsBf16,
      .instructions = std::move(instructions),
      .tiles = {{256, 128, 2, 2},
                {128, 256, 2, 2},
                {128, 128, 2, 2},
                {128, 64, 2, 2},
                {64, 128, 2, 2},
                {64, 64, 2, 2},
                {32, 64, 1, 2},
                {64, 32, 2, 1},
                {32, 32, 1, 1},
                {16, 128, 1, 4},
                {16, 64, 1, 2},
                {64, 16, 2, 1},
                {16, 16, 1, 1}},
  };
}

} // namespace

llvm::ArrayRef<Chip> chips() {
  static const Chip table[] = {
      chip("gfx90a", {"cdna2", "mi210", "mi250", "mi250x"}, 104, 1, 64, 32, {.flushesHalves = true},
           {{"f16", "v_mfma_f32_16x16x16f16", "f32.16x16x16f16", 16, adjacent, 512},
            {"bf16", "v_mfma_f32_16x16x16bf16_1k", "f32.16x16x16bf16.1k", 16, adjacent, 512},
            {"i8", "v_mfma_i32_16x16x16i8", "i32.16x16x16i8", 16, adjacent, 512},
            {"f32", "v_mfma_f32_16x16x4f32", "f32.16x16x4f32", 4, adjacent, 128},
            {"f64", "v_mfma_f64_16x16x4f64", "f64.16x16x4f64", 4, interleaved, 128}}),
      chip("gfx942", {"cdna3", "mi300", "mi300a", "mi300x", "mi308x", "mi325x"}, 304, 8, 64, 32, {},
           {{"f16", "v_mfma_f32_16x16x16_f16", "f32.16x16x16f16", 16, adjacent, 1024},
            {"bf16", "v_mfma_f32_16x16x16_bf16", "f32.16x16x16bf16.1k", 16, adjacent, 1024},
            {"i8", "v_mfma_i32_16x16x32_i8", "i32.16x16x32.i8", 32, adjacent, 2048},
            {"f32", "v_mfma_f32_16x16x4_f32", "f32.16x16x4f32", 4, adjacent, 128},
            {"f64", "v_mfma_f64_16x16x4_f64", "f64.16x16x4f64", 4, interleaved, 128}}),
      chip("gfx950", {"cdna4", "mi350x", "mi355x"}, 256, 8, 160, 64,
           {.copiesToShared = true, .convertsBf16 = true},
           {{"f16", "v_mfma_f32_16x16x32_f16", "f32.16x16x32.f16", 32, adjacent, 2048},
            {"bf16", "v_mfma_f32_16x16x32_bf16", "f32.16x16x32.bf16", 32, adjacent, 2048},
            {"i8", "v_mfma_i32_16x16x64_i8", "i32.16x16x64.i8", 64, adjacent, 4096},
            {"f32", "v_mfma_f32_16x16x4_f32", "f32.16x16x4f32", 4, adjacent, 128},
            {"f64", "v_mfma_f64_16x16x4_f64", "f64.16x16x4f64", 4, interleaved, 64}}),
  };
  return table;
}

} // namespace tw::gpu::amd
