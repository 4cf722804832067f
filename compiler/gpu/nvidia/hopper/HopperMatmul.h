// Matmuls and convolutions on Hopper's warpgroup instructions, fed by TMA.
#pragma once

#include "compiler/gpu/nvidia/hopper/Wgmma.h"
#include "compiler/gpu/pipeline/LongSums.h"

namespace tw::gpu::nvidia {

/// The warpgroups that multiply, each its share of a tile's rows.
inline constexpr int64_t consumerGroups = 2;

struct WgmmaPlan {
  int64_t operandBits = 16;
  /// Siblings (kernel/cores/Siblings.h) share `tileN` equally.
  int64_t tileM = 1, tileN = 1;
  /// The workgroups that share their right operand.
  int64_t cluster = 1;
  /// Each holds a line along K of every row.
  int64_t stages = 1;
  /// The workgroups that an SM holds. One takes nearly all its registers.
  int64_t resident = 1;
  LongSumPlan longSum;
  /// For the versions whose operands are not made of whole chunks.
  kernel::Plan fallback;
  /// For a result with run-time sizes: WgmmaPlans that leave fewer SMs idle at some of them.
  std::vector<kernel::Plan> smallerTiles;
  /// The cost model's time for a step, by which the host compares those.
  int64_t stepCycles = 0;

  static constexpr llvm::StringLiteral kind = "wgmma";
  llvm::StringRef path() const { return kind; }
  static void fields(auto &self, auto &&field) {
    field("operand_bits", self.operandBits);
    field("tile_m", self.tileM);
    field("tile_n", self.tileN);
    field("cluster", self.cluster);
    field("stages", self.stages);
    field("resident", self.resident);
    LongSumPlan::fields(self.longSum, field);
    field("fallback", self.fallback);
    field("smaller", self.smallerTiles);
    field("model.step_cycles", self.stepCycles);
  }
};

/// How one operand's tile gets to a stage.
struct Feed {
  /// Without it, the producer warps copy the tile a chunk at a time.
  std::optional<TmaAccess> tma;
  /// Otherwise the rows of a stage run along the operand's side, and the tile is several panels.
  bool isKMajor;
  int64_t rowBytes() const { return tma ? tma->map.swizzleBytes : lineBytes; }
};
/// Each of `sharers` workgroups fetches its share of the rows for all of them.
std::optional<Feed> feedOf(kernel::Pool &pool, kernel::Expr value, const kernel::Gemm &gemm,
                           const kernel::Loop &side, int64_t size, int64_t sharers);
/// The one feed that suits all right operands, for a tile with that many columns of them together.
std::optional<Feed> rightFeedOf(kernel::Pool &pool, const kernel::Gemm &gemm, int64_t operandBits,
                                int64_t tileN, int64_t sharers);

/// Returns nothing for a kernel that is better off with `mma.sync`, or is no matmul.
std::vector<kernel::Kernel> planWgmma(const kernel::Kernel &kernel, kernel::Pool &pool,
                                      const GpuTarget &target);
Alternatives wgmmaAlternatives(const kernel::Kernel &kernel, const WgmmaPlan &plan,
                               const Chip &chip);
/// Whether one version of a kernel can follow the plan.
bool canFollow(const kernel::Kernel &kernel, const WgmmaPlan &plan, kernel::Pool &pool,
               bool narrowIndices);
void emitWgmma(const kernel::Kernel &kernel, const WgmmaPlan &plan, Emission &emission);

} // namespace tw::gpu::nvidia
