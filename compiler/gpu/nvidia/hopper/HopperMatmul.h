// Matrix products on Hopper's warpgroup instructions, fed by its copy engine.
#pragma once

#include "compiler/gpu/Gpu.h"
#include "compiler/gpu/nvidia/hopper/TensorMaps.h"

namespace tw::gpu::nvidia {

/// A `wgmma` plan holds, under this prefix, the plan for sizes that are not aligned enough.
inline constexpr llvm::StringLiteral fallbackPrefix = "otherwise.";

/// Returns nothing for a kernel that is better off with `mma.sync`, or is no product.
std::vector<kernel::Kernel> planWgmma(const kernel::Kernel &kernel, kernel::Pool &pool,
                                      const GpuTarget &target);
/// For a kernel with run-time sizes: the tiles that leave fewer SMs idle at some of them.
std::vector<Alternative> otherTiles(const kernel::Kernel &kernel, const Chip &chip);
/// Returns false, having emitted nothing, if this version's operands are not made of whole chunks.
bool emitWgmma(const kernel::Kernel &kernel, Emission &emission);

/// The bytes of the sum that a stage holds of each row.
inline constexpr int64_t stepBytes = 128;
inline constexpr int64_t warpgroupThreads = 128, consumerGroups = 2,
                         consumerWarps = 4 * consumerGroups;
/// The rows of one instruction, of which each warp holds a quarter.
inline constexpr int64_t instructionRows = 64, warpRows = 16;

/// How one operand's tile gets to a stage.
struct Feed {
  /// Without one, the producer's threads copy the tile a chunk at a time.
  std::optional<Box> box;
  /// Whether the rows of the stage run along the sum. Otherwise they run along the operand's side,
  /// and the tile is several boxes side by side.
  bool rowsAlongSum;
  int64_t rowBytes() const { return box ? box->map.swizzleBytes : stepBytes; }
};
/// Each of `sharers` workgroups fetches its share of the rows for all of them.
std::optional<Feed> feedOf(kernel::Pool &pool, kernel::Expr value, const kernel::Gemm &gemm,
                           const kernel::Loop &side, int64_t size, int64_t sharers);

} // namespace tw::gpu::nvidia
