// The cycles that tiled attention is expected to take. They serve only to rank a planner's
// candidates.
#pragma once

#include "compiler/gpu/Chip.h"

namespace tw::gpu {

/// Sizes that are known only at run time are the planner's guesses.
struct AttentionSizes {
  double batch, queries, keys;
  /// The head size of the queries and keys, and of the values.
  int64_t depth, columns;
  int64_t operandBytes;
};

/// A workgroup's share of each of those sizes.
struct AttentionShare {
  int64_t queries, keys, depth, columns;
  /// The workgroups that a compute unit holds at once.
  int64_t resident;
};

/// For the shared emitter. `atom` is null for plain multiply-adds. `queryReads` is what reading the
/// queries again in each step costs, in loads of whole chunks; 0 if they stay in registers.
double attentionCycles(const Chip &chip, const MmaAtom *atom, const AttentionSizes &sizes,
                       const AttentionShare &tile, int64_t waves, int64_t queryReads);

double wgmmaAttentionCycles(const Chip &chip, const MmaAtom &atom, const AttentionSizes &sizes,
                            const AttentionShare &tile, int64_t stages);

} // namespace tw::gpu
