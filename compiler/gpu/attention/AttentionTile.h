// The queries and the columns of the result that a workgroup takes, for all attention emitters.
#pragma once

#include "compiler/gpu/attention/AttentionPlan.h"

namespace tw::gpu {

class OnlineSoftmax;

struct AttentionTile {
  /// Launches a workgroup for each tile, or for each two if they go `inPairs`.
  AttentionTile(const kernel::Kernel &kernel, const AttentionTiling &tiling, Emission &emission,
                int64_t threads, bool inPairs = false);

  /// For tiles in pairs: runs `body` with `firstQuery` and `steps` set for each of the two.
  void forBothTiles(llvm::function_ref<void()> body);

  /// Whether some queries see only the first keys, as under a causal mask.
  bool hasKeyLimit() const { return scoring.keyLimit != attention.key.extent; }
  /// The first key that `query` does not see.
  kernel::Index keyLimitOf(const kernel::Index &query) const;
  /// Runs `body` on each step of keys that any of the queries sees. The loop carries the states of
  /// `softmaxes`, each with accumulators for that many fragments, and then `others`.
  codegen::Values forEachStep(llvm::ArrayRef<OnlineSoftmax> softmaxes, int64_t fragments,
                              mlir::ValueRange others, codegen::Evaluator::LoopBody body) const;

  const kernel::Kernel &kernel;
  Emission &emission;
  const kernel::Attention attention;
  const kernel::Scoring scoring;
  const int64_t queries, keys, depth, columns, blockSteps;
  const kernel::Index allSteps;
  kernel::Index batch, firstQuery, firstColumn, lane, wave;
  /// How many of `allSteps` the tile takes.
  mlir::Value steps;

private:
  void countSteps();
};

} // namespace tw::gpu
