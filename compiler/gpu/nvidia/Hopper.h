// Matrix products on Hopper's warpgroup instructions, fed by its copy engine.
#pragma once

#include "compiler/gpu/Gpu.h"
#include "compiler/gpu/nvidia/Boxes.h"

namespace tw::gpu::nvidia {

/// A `wgmma` plan holds, under this prefix, the plan for sizes that the copy engine cannot take.
inline constexpr llvm::StringLiteral fallbackPrefix = "otherwise.";

/// Returns nothing for a kernel that is better off with `mma.sync`, or is no product.
std::vector<kernel::Kernel> planWgmma(const kernel::Kernel &kernel, kernel::Pool &pool,
                                      const GpuTarget &target);
/// Returns false, having emitted nothing, if the copy engine cannot move this version's operands.
bool emitWgmma(const kernel::Kernel &kernel, Emission &emission);

/// The bytes of the sum that a stage holds of each row.
inline constexpr int64_t stepBytes = 128;
inline constexpr int64_t warpgroupThreads = 128, consumerGroups = 2,
                         consumerWarps = 4 * consumerGroups;
/// The rows of one instruction, of which each warp holds a quarter.
inline constexpr int64_t instructionRows = 64, warpRows = 16;

/// How one operand's tile gets to a stage.
struct Feed {
  Box box;
  /// Whether the rows of the stage run along the sum. Otherwise they run along the operand's side,
  /// and the tile is several boxes side by side.
  bool rowsAlongSum;
};
/// Each of `sharers` workgroups fetches its share of the rows for all of them.
std::optional<Feed> feedOf(kernel::Pool &pool, kernel::Expr value, const kernel::Gemm &gemm,
                           const kernel::Loop &side, int64_t size, int64_t sharers);

} // namespace tw::gpu::nvidia
