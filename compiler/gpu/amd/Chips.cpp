// From the matrix chapters of AMD's CDNA2, CDNA3 and CDNA4 instruction set guides.
#include "compiler/gpu/amd/Amd.h"

namespace tw::gpu::amd {
namespace {

using enum Dim;

constexpr int64_t waveSize = 64;
/// It is given as an f32, whose low 13 bits are ignored.
constexpr Element tf32{"tf32", 32};

/// A square MFMA of one block. Lanes count through the rows of an operand first, and then along K.
///
/// The hardware gives a lane several rows of one column of the result. We pass the operands
/// swapped, so that it gets neighbours along N, which it can store as one vector: four at a time,
/// or in f64 single ones.
MmaAtom mfma(llvm::StringLiteral mnemonic, llvm::StringLiteral intrinsic, Element type,
             int64_t side, int64_t k, int64_t rate) {
  int64_t laneGroups = waveSize / side;
  Layout lanes = Layout::run(Lane, Row, side) * Layout::run(Lane, Column, laneGroups);
  Layout operand = Layout::run(Item, Column, k / laneGroups) * lanes;

  bool isF64 = type.name == f64.name;
  int64_t neighbours = isF64 ? 1 : 4;
  Layout result = Layout::run(Item, Column, neighbours) * lanes *
                  Layout::run(Item, Column, side / (neighbours * laneGroups));
  Element accumulator = type.name == i8.name ? i32 : f32;
  return {.mnemonic = mnemonic,
          .intrinsic = intrinsic,
          .m = side,
          .n = side,
          .k = k,
          .a = {type, operand},
          .b = {type, operand},
          .c = {isF64 ? f64 : accumulator, result},
          .rate = rate};
}

/// The operands are swapped, so the name has the type of `rhs` first.
MmaAtom fp8Mfma(llvm::StringLiteral mnemonic, llvm::StringLiteral intrinsic, Element lhs,
                Element rhs, int64_t side, int64_t k) {
  MmaAtom atom = mfma(mnemonic, intrinsic, lhs, side, k, 2048);
  atom.b.type = rhs;
  return atom;
}

/// An operand of an f8f6f4 instruction. It is dealt out to the groups of lanes a chunk at a time,
/// so a lane has two separate runs of fp8. Whatever it holds, group g gives the scale of block g.
MmaOperand scaledOperand(Element type, int64_t side, int64_t k) {
  constexpr int64_t block = 32;
  int64_t laneGroups = waveSize / side, run = chunkElements(type.bits);
  Layout lanes = Layout::run(Lane, Row, side) * Layout::run(Lane, Column, laneGroups);
  return {type,
          Layout::run(Item, Column, run) * lanes * Layout::run(Item, Column, k / laneGroups / run),
          MmaScales{e8m0, block, lanes}};
}

/// One instruction takes every pairing of these types, and is twice as fast if both have 4 bits.
void addScaledMfma(std::vector<MmaAtom> &atoms, llvm::StringLiteral mnemonic,
                   llvm::StringLiteral intrinsic, int64_t side, int64_t k) {
  for (Element lhs : {e4m3, e5m2, e2m1})
    for (Element rhs : {e4m3, e5m2, e2m1}) {
      int64_t rate = std::max(lhs.bits, rhs.bits) == 8 ? 4096 : 8192;
      MmaAtom &atom = atoms.emplace_back(mfma(mnemonic, intrinsic, lhs, side, k, rate));
      atom.a = scaledOperand(lhs, side, k);
      atom.b = scaledOperand(rhs, side, k);
    }
}

std::vector<MmaAtom> cdna2Atoms() {
  return {
      mfma("v_mfma_f32_16x16x16f16", "f32.16x16x16f16", f16, 16, 16, 512),
      mfma("v_mfma_f32_16x16x16bf16_1k", "f32.16x16x16bf16.1k", bf16, 16, 16, 512),
      mfma("v_mfma_i32_16x16x16i8", "i32.16x16x16i8", i8, 16, 16, 512),
      mfma("v_mfma_f32_16x16x4f32", "f32.16x16x4f32", f32, 16, 4, 128),
      mfma("v_mfma_f64_16x16x4f64", "f64.16x16x4f64", f64, 16, 4, 128),
      mfma("v_mfma_f32_32x32x8f16", "f32.32x32x8f16", f16, 32, 8, 512),
      mfma("v_mfma_f32_32x32x8bf16_1k", "f32.32x32x8bf16.1k", bf16, 32, 8, 512),
      mfma("v_mfma_i32_32x32x8i8", "i32.32x32x8i8", i8, 32, 8, 512),
      mfma("v_mfma_f32_32x32x2f32", "f32.32x32x2f32", f32, 32, 2, 128),
  };
}

std::vector<MmaAtom> cdna3Atoms() {
  return {
      mfma("v_mfma_f32_16x16x16_f16", "f32.16x16x16f16", f16, 16, 16, 1024),
      mfma("v_mfma_f32_16x16x16_bf16", "f32.16x16x16bf16.1k", bf16, 16, 16, 1024),
      mfma("v_mfma_i32_16x16x32_i8", "i32.16x16x32.i8", i8, 16, 32, 2048),
      mfma("v_mfma_f32_16x16x4_f32", "f32.16x16x4f32", f32, 16, 4, 128),
      mfma("v_mfma_f64_16x16x4_f64", "f64.16x16x4f64", f64, 16, 4, 128),
      mfma("v_mfma_f32_32x32x8_f16", "f32.32x32x8f16", f16, 32, 8, 1024),
      mfma("v_mfma_f32_32x32x8_bf16", "f32.32x32x8bf16.1k", bf16, 32, 8, 1024),
      mfma("v_mfma_i32_32x32x16_i8", "i32.32x32x16.i8", i8, 32, 16, 2048),
      mfma("v_mfma_f32_32x32x2_f32", "f32.32x32x2f32", f32, 32, 2, 128),
      mfma("v_mfma_f32_16x16x8_xf32", "f32.16x16x8.xf32", tf32, 16, 8, 512),
      mfma("v_mfma_f32_32x32x4_xf32", "f32.32x32x4.xf32", tf32, 32, 4, 512),
      fp8Mfma("v_mfma_f32_16x16x32_fp8_fp8", "f32.16x16x32.fp8.fp8", e4m3fnuz, e4m3fnuz, 16, 32),
      fp8Mfma("v_mfma_f32_16x16x32_fp8_bf8", "f32.16x16x32.fp8.bf8", e5m2fnuz, e4m3fnuz, 16, 32),
      fp8Mfma("v_mfma_f32_16x16x32_bf8_fp8", "f32.16x16x32.bf8.fp8", e4m3fnuz, e5m2fnuz, 16, 32),
      fp8Mfma("v_mfma_f32_16x16x32_bf8_bf8", "f32.16x16x32.bf8.bf8", e5m2fnuz, e5m2fnuz, 16, 32),
      fp8Mfma("v_mfma_f32_32x32x16_fp8_fp8", "f32.32x32x16.fp8.fp8", e4m3fnuz, e4m3fnuz, 32, 16),
      fp8Mfma("v_mfma_f32_32x32x16_fp8_bf8", "f32.32x32x16.fp8.bf8", e5m2fnuz, e4m3fnuz, 32, 16),
      fp8Mfma("v_mfma_f32_32x32x16_bf8_fp8", "f32.32x32x16.bf8.fp8", e4m3fnuz, e5m2fnuz, 32, 16),
      fp8Mfma("v_mfma_f32_32x32x16_bf8_bf8", "f32.32x32x16.bf8.bf8", e5m2fnuz, e5m2fnuz, 32, 16),
  };
}

std::vector<MmaAtom> cdna4Atoms() {
  std::vector<MmaAtom> atoms{
      mfma("v_mfma_f32_16x16x32_f16", "f32.16x16x32.f16", f16, 16, 32, 2048),
      mfma("v_mfma_f32_16x16x32_bf16", "f32.16x16x32.bf16", bf16, 16, 32, 2048),
      mfma("v_mfma_i32_16x16x64_i8", "i32.16x16x64.i8", i8, 16, 64, 4096),
      mfma("v_mfma_f32_16x16x4_f32", "f32.16x16x4f32", f32, 16, 4, 128),
      mfma("v_mfma_f64_16x16x4_f64", "f64.16x16x4f64", f64, 16, 4, 64),
      mfma("v_mfma_f32_32x32x16_f16", "f32.32x32x16.f16", f16, 32, 16, 2048),
      mfma("v_mfma_f32_32x32x16_bf16", "f32.32x32x16.bf16", bf16, 32, 16, 2048),
      mfma("v_mfma_i32_32x32x32_i8", "i32.32x32x32.i8", i8, 32, 32, 4096),
      mfma("v_mfma_f32_32x32x2_f32", "f32.32x32x2f32", f32, 32, 2, 128),
  };
  addScaledMfma(atoms, "v_mfma_scale_f32_16x16x128_f8f6f4", "scale.f32.16x16x128.f8f6f4", 16, 128);
  addScaledMfma(atoms, "v_mfma_scale_f32_32x32x64_f8f6f4", "scale.f32.32x32x64.f8f6f4", 32, 64);
  return atoms;
}

/// LDS serves the lanes whose numbers differ by any XOR of `differences` together.
CopyAtom ldsRead(std::initializer_list<int64_t> differences) {
  std::vector<Point> phase;
  for (int64_t difference : differences)
    phase.push_back({.lane = difference});
  return CopyAtom::plainRead("ds_read_b128", waveSize, Layout::ofBits(Lane, phase));
}

CopyAtom bufferLoad() {
  return {CopyAtom::Kind::Load, "buffer_load_dwordx4", CopyAtom::Addressing::Buffer};
}

/// It is unconfirmed that lanes out of range write zeros. The delay is LLVM's doing, which cannot
/// tell the stages apart.
CopyAtom bufferLoadToLds() {
  return {.kind = CopyAtom::Kind::Async,
          .mnemonic = "buffer_load_dwordx4 lds",
          .addressing = CopyAtom::Addressing::Buffer,
          .fillsZeros = false,
          .hasOneDestination = true,
          .delaysReads = true};
}

/// In each group of 16 lanes, lane 4n + q names elements 4q to 4q + 3 of row n, and lane l gets
/// element l of all four rows.
CopyAtom ldsTransposingRead() {
  Layout source =
      Layout::ofBits(Item, {{.item = 1}, {.lane = 4}, {.lane = 8}}) ^
      Layout::ofBits(
          Lane, {{.item = 2}, {.item = 4}, {.lane = 1}, {.lane = 2}, {.lane = 16}, {.lane = 32}});
  return {.kind = CopyAtom::Kind::MatrixLoad,
          .mnemonic = "ds_read_b64_tr_b16",
          .source = source,
          .phase = Layout::run(Lane, Lane, waveSize / 2),
          .transposedBits = 16};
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

Chip gfx90a() {
  return {
      .name = "gfx90a",
      .aliases = {"cdna2", "mi210", "mi250", "mi250x"},
      .waveSize = waveSize,
      .computeUnits = 104,
      .simds = 4,
      .chiplets = 1,
      .sharedBytes = 64 << 10,
      .unitSharedBytes = 64 << 10,
      .gridThreads = UINT32_MAX,
      .sharedBanks = 32,
      .leastStepBytes = 128,
      .threadRegisters = 512,
      .unitRegisters = 128 << 10,
      .generalRegisters = 256,
      .flushesHalves = true,
      .copies = {.globalLoad = bufferLoad(), .sharedRead = ldsRead({1, 2, 20})},
      .mmaAtoms = cdna2Atoms(),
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
      .costs = costs,
  };
}

Chip gfx942() {
  Chip chip = gfx90a();
  chip.name = "gfx942";
  chip.aliases = {"cdna3", "mi300", "mi300a", "mi300x", "mi325x"};
  chip.computeUnits = 304;
  chip.chiplets = 8;
  chip.flushesHalves = false;
  chip.mmaAtoms = cdna3Atoms();
  // The MI300X, at 2.1 GHz.
  chip.costs.calibrated = {.launchCycles = 5730,
                           .hitCycles = 211,
                           .missCycles = 249,
                           .coldCycles = 398,
                           .slowdown = 0.549,
                           .missBytes = 2080,
                           .coldBytes = 2000,
                           .storeBytes = 2640,
                           .sharedBytes = 128,
                           .bf16Cycles = 18};
  return chip;
}

/// It runs the same code as the other gfx942 cards, but a quarter of the compute units want other
/// tiles and splits.
Chip mi308x() {
  Chip chip = gfx942();
  chip.aliases = {"mi308x"};
  chip.computeUnits = 80;
  chip.chiplets = 4;
  // At 1.42 GHz.
  CalibratedCosts &own = *chip.costs.calibrated;
  own = {.launchCycles = 2810,
         .hitCycles = 161,
         .missCycles = 208,
         .coldCycles = 306,
         .slowdown = 0.228,
         .missBytes = 5040,
         .coldBytes = 3060,
         .storeBytes = 3580,
         .sharedBytes = own.sharedBytes,
         .bf16Cycles = own.bf16Cycles};
  return chip;
}

Chip gfx950() {
  Chip chip = gfx942();
  chip.name = "gfx950";
  chip.aliases = {"cdna4", "mi350x", "mi355x"};
  chip.computeUnits = 256;
  chip.sharedBytes = chip.unitSharedBytes = 160 << 10;
  chip.sharedBanks = 64;
  chip.convertsBf16 = true;
  chip.copies.sharedRead = ldsRead({1, 2, 12, 20});
  chip.copies.async = bufferLoadToLds();
  chip.copies.transposingRead = ldsTransposingRead();
  chip.mmaAtoms = cdna4Atoms();
  // The MI355X, at 2.4 GHz.
  chip.costs.calibrated = {.launchCycles = 4510,
                           .hitCycles = 922,
                           .missCycles = 146,
                           .coldCycles = 281,
                           .slowdown = 0.281,
                           .missBytes = 3670,
                           .coldBytes = 2400,
                           .storeBytes = 2990,
                           .sharedBytes = 256,
                           .bf16Cycles = 2};
  return chip;
}

} // namespace

llvm::ArrayRef<Chip> chips() {
  static const Chip table[] = {gfx90a(), gfx942(), gfx950(), mi308x()};
  return table;
}

} // namespace tw::gpu::amd
