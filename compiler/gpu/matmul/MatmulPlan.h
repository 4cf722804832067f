// Matmuls and convolutions through shared memory, for any vendor and any fused reads and writes.
#pragma once

#include "compiler/gpu/pipeline/LongSums.h"
#include "compiler/gpu/pipeline/Schedule.h"

namespace tw::gpu {

/// Operands that cost more than this for each element are computed once, by a kernel of their own.
inline constexpr int64_t cheapOperand = 6;

struct MatmulPlan {
  /// The M of the matrix instruction, which tells it from the chip's others for the same type.
  /// Without one, lanes form outer products.
  std::optional<int64_t> mmaM;
  int64_t operandBits = 32;
  /// Whether the instruction rounds f32 operands to tf32.
  bool isTf32 = false;
  /// Whether the operands' scales are applied to each step's sums (SumScales.h).
  bool scalesSums = false;
  TileShape tile{1, 1, 1, 1};
  /// The elements of K in one step.
  int64_t tileK = 1;
  /// The steps that shared memory has room for.
  int64_t stages = 1;
  /// In an interleaved schedule, one side may have a stage more than that.
  int64_t extraLhsStages = 0, extraRhsStages = 0;
  /// The workgroups that must fit a compute unit at once.
  int64_t resident = 1;
  /// Whether the schedule is an interleaved one.
  bool interleaves = false;
  Schedule schedule;
  LongSumPlan longSum;
  /// Whether an operand goes straight to shared memory. That depends on alignment, so it is settled
  /// for each version.
  bool copiesLhs = false, copiesRhs = false;
  /// Whether the right operand's rows are staged in the order that gives a lane neighbouring
  /// columns in two fragments, which it then stores as one vector.
  bool pairsFragments = false;
  /// Whether a side's block scales lie in memory as its waves take them (Preshuffle.h).
  bool shuffledLhsScales = false, shuffledRhsScales = false;

  static constexpr llvm::StringLiteral kind = "matmul";
  llvm::StringRef path() const { return mmaM ? "matrix" : "fma"; }
  static void fields(auto &self, auto &&field) {
    field("interleave", self.interleaves, false);
    field("mma_m", self.mmaM);
    field("operand_bits", self.operandBits);
    field("tf32", self.isTf32, false);
    field("scales_sums", self.scalesSums, false);
    field("tile_m", self.tile.m);
    field("tile_n", self.tile.n);
    field("tile_k", self.tileK);
    field("waves_m", self.tile.wavesM);
    field("waves_n", self.tile.wavesN);
    field("stages", self.stages);
    field("extra_stages.lhs", self.extraLhsStages, 0);
    field("extra_stages.rhs", self.extraRhsStages, 0);
    field("resident", self.resident);
    field("schedule", self.schedule);
    field("copies.lhs", self.copiesLhs, false);
    field("copies.rhs", self.copiesRhs, false);
    field("pairs_fragments", self.pairsFragments, false);
    field("shuffled.lhs_scales", self.shuffledLhsScales, false);
    field("shuffled.rhs_scales", self.shuffledRhsScales, false);
    LongSumPlan::fields(self.longSum, field);
  }
};

/// Returns nothing for any other kernel, and just one kernel unless it `mayAddKernels`.
std::vector<kernel::Kernel> planMatmul(kernel::Kernel kernel, kernel::Pool &pool,
                                       const GpuTarget &target, bool mayAddKernels);
/// `plan` as it must be for one version of its kernel.
MatmulPlan planMatmulVersion(const kernel::Kernel &kernel, MatmulPlan plan, kernel::Pool &pool,
                             const Chip &chip, bool narrowIndices);
void emitMatmul(const kernel::Kernel &kernel, const MatmulPlan &plan, Emission &emission);

} // namespace tw::gpu
