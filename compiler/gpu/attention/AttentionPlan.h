// Attention in one pass over the keys; kernel/cores/Attention.h has its form. A workgroup takes a
// tile of queries, and each of its waves keeps the scores and accumulators of whole rows in
// registers.
#pragma once

#include "compiler/gpu/pipeline/LongSums.h"
#include "compiler/kernel/cores/Attention.h"

namespace tw::gpu {

/// What the plans of all attention emitters have.
struct AttentionTiling {
  /// A workgroup's queries, and the keys of one step.
  int64_t queries = 1, keys = 1;
  /// The elements of each key, and of each value, that a stage holds.
  int64_t depth = 1, columns = 1;
  /// The workgroups that must fit a compute unit at once.
  int64_t resident = 1;
  LongSumPlan longSum;

  static void fields(auto &self, auto &&field) {
    field("tile_m", self.queries);
    field("tile_n", self.keys);
    field("tile_k", self.depth);
    field("tile_v", self.columns);
    field("resident", self.resident);
    LongSumPlan::fields(self.longSum, field);
  }
};

struct AttentionPlan {
  AttentionTiling tiling;
  /// As in MatmulPlan. Without it, lanes multiply and add on their own.
  std::optional<int64_t> mmaM;
  int64_t waves = 1;
  /// Whether the softmax is dealt out between the matrix instructions (InterleavedAttention.h).
  bool interleaves = false;
  /// Whether a workgroup takes a tile from each end of the queries, which under a causal mask gives
  /// all workgroups as many steps. Only for an interleaved plan.
  bool pairsTiles = false;

  static constexpr llvm::StringLiteral kind = "attention";
  llvm::StringRef path() const { return kernel::attentionPath; }
  static void fields(auto &self, auto &&field) {
    AttentionTiling::fields(self.tiling, field);
    field("mma_m", self.mmaM);
    field("waves_m", self.waves);
    field("interleave", self.interleaves, false);
    field("pairs_tiles", self.pairsTiles, false);
  }
};

/// Without a matrix instruction: the lanes that share a query.
inline constexpr int64_t lanesOfQuery = 4;
/// The fragment of both matmuls. If `atom` is null, it has no operand layouts, and K is one chunk.
Fragment attentionFragment(const Chip &chip, const MmaAtom *atom, mlir::Type element);

/// Returns nothing for any other kernel, and for attention that is better off written out. If
/// the keys are split, the kernel that combines their parts comes last.
std::vector<kernel::Kernel> planAttention(kernel::Kernel kernel, kernel::Pool &pool,
                                          const GpuTarget &target);
void emitAttention(const kernel::Kernel &kernel, const AttentionPlan &plan, Emission &emission);

} // namespace tw::gpu
