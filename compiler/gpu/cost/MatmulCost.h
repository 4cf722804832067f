// The cycles that a tiled matmul is expected to take. They serve only to rank a planner's
// candidates.
#pragma once

#include "compiler/gpu/Chip.h"

namespace tw::gpu {

/// Sizes that are known only at run time are the planner's guesses.
struct MatmulSizes {
  double batch, m, n, k;
  /// Of one element; the mean of the two operands'.
  double operandBytes;
  int64_t resultBytes;
};

/// For the shared emitter. `atom` is null for plain multiply-adds.
double matmulCycles(const Chip &chip, const MmaAtom *atom, const MatmulSizes &sizes,
                    const TileShape &tile, int64_t tileK, int64_t split);

struct WgmmaTile {
  int64_t m, n, k, cluster, stages, split;
  /// The rows that a workgroup fetches in a step, each weighted as WgmmaMatmulCosts says.
  double weightedRows;
};
struct WgmmaCycles {
  double step, total;
};
WgmmaCycles wgmmaMatmulCycles(const Chip &chip, const MmaAtom &atom, const MatmulSizes &sizes,
                              const WgmmaTile &tile);

} // namespace tw::gpu
