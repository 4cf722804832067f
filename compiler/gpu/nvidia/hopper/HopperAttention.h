// Attention on Hopper's warpgroup instructions, fed by TMA.
#pragma once

#include "compiler/gpu/attention/AttentionPlan.h"
#include "compiler/gpu/nvidia/hopper/Wgmma.h"

namespace tw::gpu::nvidia {

struct WgmmaAttentionPlan {
  AttentionTiling tiling;
  /// Of the keys' ring, and of the values'.
  int64_t stages = 1;
  /// For the versions whose operands TMA cannot move.
  kernel::Plan fallback;

  static constexpr llvm::StringLiteral kind = "wgmma_attention";
  llvm::StringRef path() const { return kernel::attentionPath; }
  static void fields(auto &self, auto &&field) {
    AttentionTiling::fields(self.tiling, field);
    field("stages", self.stages);
    field("fallback", self.fallback);
  }
};

/// How TMA sees each operand, if it can move it. A tile is panels side by side, each a line wide.
struct AttentionAccesses {
  AttentionAccesses(kernel::Pool &pool, const kernel::Attention &attention,
                    const AttentionTiling &tiling, const Wgmma &wgmma);
  bool isComplete() const { return q && k && v; }

  std::optional<TmaAccess> q, k, v;
};

/// Returns nothing for attention that is better off with `mma.sync`.
std::vector<kernel::Kernel> planWgmmaAttention(const kernel::Kernel &kernel, kernel::Pool &pool,
                                               const GpuTarget &target);
/// Whether one version of a kernel can follow the plan.
bool canFollow(const kernel::Kernel &kernel, const WgmmaAttentionPlan &plan, kernel::Pool &pool,
               const Chip &chip, bool narrowIndices);
void emitWgmmaAttention(const kernel::Kernel &kernel, const WgmmaAttentionPlan &plan,
                        Emission &emission);

} // namespace tw::gpu::nvidia
