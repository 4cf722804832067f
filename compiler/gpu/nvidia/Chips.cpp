// From the PTX ISA's fragment layouts for mma.m16n8k16, and the CUDA programming guide's limits.
#include "compiler/gpu/nvidia/Nvidia.h"

using tw::kernel::Index;

namespace tw::gpu::nvidia {
namespace {

/// Two m16n8 results side by side. A lane holds two columns of two rows of each.
std::pair<Index, Index> mmaResult(const Index &lane, const Index &item) {
  return {lane.floorDiv(4) + item.floorDiv(2).mod(2) * 8,
          item.floorDiv(4) * 8 + lane.mod(4) * 2 + item.mod(2)};
}

Chip chip(llvm::StringLiteral name, std::vector<llvm::StringLiteral> aliases, int64_t units,
          int64_t sharedKiB, int64_t unitSharedKiB, int64_t rate, int64_t cluster,
          bool convertsBf16) {
  return {
      .name = name,
      .aliases = std::move(aliases),
      .waveSize = 32,
      .computeUnits = units,
      .chiplets = 1,
      .sharedBytes = sharedKiB << 10,
      .unitSharedBytes = unitSharedKiB << 10,
      .threadRegisters = 255,
      .unitRegisters = 64 << 10,
      .loadsMatrices = true,
      .hasBufferAccess = false,
      .copiesToShared = true,
      .convertsBf16 = convertsBf16,
      .largestCluster = cluster,
      .instructions =
          {{"f16", "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "", 16, mmaResult, rate},
           {"bf16", "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "", 16, mmaResult, rate},
           {"i8", "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", "", 32, mmaResult, 2 * rate}},
      .tiles = {{128, 128, 2, 2},
                {128, 128, 2, 4},
                {128, 64, 2, 2},
                {64, 128, 2, 2},
                {64, 64, 2, 2},
                {32, 64, 1, 4},
                {64, 32, 2, 2},
                {32, 32, 1, 2},
                {16, 128, 1, 4},
                {16, 64, 1, 4},
                {64, 16, 2, 1},
                {16, 16, 1, 1}},
  };
}

} // namespace

llvm::ArrayRef<Chip> chips() {
  // The first two differ only in their plans, and the code of either runs on every card since the
  // A100. So no workgroup takes more than the 99 KiB that the smallest of those allow. An SM has
  // 164, 100 or 228 KiB, of which the driver keeps one for each workgroup.
  static const Chip table[] = {
      chip("sm_80", {"a100", "ampere", "sm_87", "sm_100", "sm_101", "sm_103", "sm_110"}, 108, 99,
           162, 1024, 1, false),
      chip("sm_86", {"sm_88", "sm_89", "sm_120", "sm_121"}, 84, 99, 98, 512, 1, false),
      chip("sm_90", {"h100", "h200", "hopper"}, 132, 227, 226, 1280, 8, true),
  };
  return table;
}

} // namespace tw::gpu::nvidia
