// From the PTX ISA's fragment layouts for `mma`, `wgmma` and `ldmatrix`, and the CUDA programming
// guide's limits.
#include "compiler/gpu/nvidia/Nvidia.h"

namespace tw::gpu::nvidia {
namespace {

using enum Dim;

constexpr int64_t warpSize = 32, warpgroupWarps = 4;
/// The bytes along K that any of these instructions takes of each row.
constexpr int64_t instructionBytes = 32;

/// All fragments are made of matrices of 8 rows. Four lanes share a row, each with `items`.
Layout eightRows(int64_t items) {
  return Layout::run(Item, Column, items) * Layout::run(Lane, Column, 4) *
         Layout::run(Lane, Row, 8);
}

MmaAtom mma(llvm::StringLiteral mnemonic, Element type, int64_t rate) {
  Layout word = eightRows(32 / type.bits);
  Layout below = Layout::run(Item, Row, 2), beside = Layout::run(Item, Column, 2);
  return {.mnemonic = mnemonic,
          .intrinsic = "",
          .m = 16,
          .n = 8,
          .k = instructionBytes * 8 / type.bits,
          .a = {type, word * below * beside},
          .b = {type, word * beside},
          .c = {type.name == i8.name ? i32 : f32, eightRows(2) * below},
          .rate = rate};
}

/// Each warp of a warpgroup holds what it would of an `mma`. B is in shared memory, and A may be.
MmaAtom wgmma(llvm::StringLiteral mnemonic, Element type, int64_t rate) {
  MmaAtom atom = mma(mnemonic, type, rate);
  Layout warps = Layout::run(Wave, Row, warpgroupWarps);
  atom.m *= warpgroupWarps;
  atom.a.layout = *atom.a.layout * warps;
  atom.b.layout = std::nullopt;
  atom.c.layout = *atom.c.layout * warps;
  atom.widestN = 256;
  return atom;
}

/// `rate` is that of 16-bit operands.
std::vector<MmaAtom> ampereAtoms(int64_t rate) {
  return {
      mma("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", f16, rate),
      mma("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", bf16, rate),
      mma("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", i8, 2 * rate),
      mma("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", {"tf32", 32}, rate / 2),
  };
}

std::vector<MmaAtom> hopperAtoms() {
  std::vector<MmaAtom> atoms = ampereAtoms(1280);
  atoms.push_back(wgmma("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.f16.f16", f16, 2048));
  atoms.push_back(wgmma("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.bf16.bf16", bf16, 2048));
  atoms.push_back(wgmma("wgmma.mma_async.sync.aligned.m64n{0}k32.s32.s8.s8", i8, 4096));
  return atoms;
}

/// Shared memory serves eight neighbouring lanes' chunks at a time.
Layout eightLanes() { return Layout::run(Lane, Lane, 8); }

/// Lanes 8i to 8i + 7 name the rows of matrix i, and each lane gets a word of each of the four.
CopyAtom ldmatrix() {
  Layout matrix =
      Layout::run(Item, Item, 4) * Layout::run(Lane, Item, 4) * Layout::run(Lane, Lane, 8);
  return {.kind = CopyAtom::Kind::MatrixLoad,
          .mnemonic = "ldmatrix.sync.aligned.m8n8.x4.shared.b16",
          .source = matrix * Layout::run(Item, Lane, 4),
          .phase = eightLanes()};
}

/// Here the two halves of a lane's word come from two rows.
CopyAtom transposingLdmatrix() {
  Layout matrix = Layout::run(Item, Item, 2) * Layout::run(Item, Lane, 2) *
                  Layout::run(Lane, Lane, 4) * Layout::run(Lane, Item, 8);
  return {.kind = CopyAtom::Kind::MatrixLoad,
          .mnemonic = "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16",
          .source = matrix * Layout::run(Item, Lane, 4),
          .phase = eightLanes(),
          .transposedBits = 16};
}

CopyAtoms ampereCopies() {
  return {.globalLoad = {CopyAtom::Kind::Load, "ld.global.v4.b32"},
          .sharedRead = CopyAtom::plainRead("ld.shared.v4.b32", warpSize, eightLanes()),
          .async = CopyAtom{.kind = CopyAtom::Kind::Async,
                            .mnemonic = "cp.async.cg.shared.global",
                            .fillsZeros = true,
                            .groupsInFlight = 3},
          .matrixRead = ldmatrix(),
          .transposingRead = transposingLdmatrix()};
}

CopyAtom tma() {
  return {.kind = CopyAtom::Kind::Tensor,
          .mnemonic = "cp.async.bulk.tensor",
          .addressing = CopyAtom::Addressing::TensorMap,
          .fillsZeros = true,
          .groupsInFlight = 7};
}

constexpr Costs costs{
    .globalBytesPerCycle = 48,
    .sharedBytesPerCycle = 128,
    .fmaRate = 96,
    .matmul = {.tileCycles = 1200,
               .launchCycles = 4000,
               .stepCycles = 60,
               .leastStepCycles = 400,
               .overlap = 2,
               .partialRoundWithMma = 0.1,
               .partialRoundWithFma = 0.5,
               .sharedCacheWeight = 6,
               .idleWeight = 4,
               .fedOuterProduct = 40,
               .splitFactor = 1.1},
    .attention = {.scoresPerCycle = 12, .waitCycles = 500},
};

// The first two chips differ only in their plans, and the code of either runs on every card since
// the A100. So no workgroup takes more than the 99 KiB that the smallest of those allow. An SM has
// 164, 100 or 228 KiB, of which the driver keeps one for each workgroup.

Chip sm80() {
  return {
      .name = "sm_80",
      .aliases = {"a100", "ampere", "sm_87", "sm_100", "sm_101", "sm_103", "sm_110"},
      .waveSize = warpSize,
      .computeUnits = 108,
      .simds = 4,
      .chiplets = 1,
      .sharedBytes = 99 << 10,
      .unitSharedBytes = 162 << 10,
      .sharedBanks = 32,
      .leastStepBytes = 64,
      .threadRegisters = 255,
      .unitRegisters = 64 << 10,
      .generalRegisters = 255,
      .copies = ampereCopies(),
      .mmaAtoms = ampereAtoms(1024),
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
      .costs = costs,
  };
}

Chip sm86() {
  Chip chip = sm80();
  chip.name = "sm_86";
  chip.aliases = {"sm_88", "sm_89", "sm_120", "sm_121"};
  chip.computeUnits = 84;
  chip.unitSharedBytes = 98 << 10;
  chip.mmaAtoms = ampereAtoms(512);
  return chip;
}

Chip sm90() {
  Chip chip = sm80();
  chip.name = "sm_90";
  chip.aliases = {"h100", "h200", "hopper"};
  chip.computeUnits = 132;
  chip.sharedBytes = 227 << 10;
  chip.unitSharedBytes = 226 << 10;
  chip.convertsBf16 = true;
  chip.largestCluster = 8;
  chip.copies.tensor = tma();
  chip.mmaAtoms = hopperAtoms();
  // Fitted to an H200.
  chip.costs.wgmmaMatmul = {.bytesPerCycle = 72,
                            .unalignedRow = 1.5,
                            .threadCopiedRow = 1.5,
                            .operandRowCycles = 1.25,
                            .tileCycles = 300,
                            .launchCycles = 3000,
                            .overlap = 5,
                            .splitFactor = 1.1,
                            .partnerCycles = 36,
                            .deepRing = 4,
                            .shallowRingFactor = 1.02,
                            .idleShareRegained = 0.3};
  chip.costs.wgmmaAttention = {.keyCycles = 4,
                               .columnCycles = 0.5,
                               .stepCycles = 200,
                               .exposedShare = 0.6,
                               .exposedShareAlone = 1.6,
                               .singleStageShare = 0.05,
                               .tileCycles = 4000};
  return chip;
}

} // namespace

llvm::ArrayRef<Chip> chips() {
  static const Chip table[] = {sm80(), sm86(), sm90()};
  return table;
}

} // namespace tw::gpu::nvidia
