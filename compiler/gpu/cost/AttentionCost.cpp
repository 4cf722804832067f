#include "compiler/gpu/cost/AttentionCost.h"

#include "llvm/Support/MathExtras.h"

#include <cmath>

namespace tw::gpu {
namespace {

/// Rescaling this many columns of a query's accumulator takes as long as one of its scores.
constexpr double columnsPerScore = 8;

double stepsOf(const AttentionSizes &sizes, const AttentionShare &tile) {
  return std::ceil(sizes.keys / double(tile.keys));
}

/// The tiles that the busiest compute unit takes.
double roundsOf(const Chip &chip, const AttentionSizes &sizes, const AttentionShare &tile) {
  double tiles = sizes.batch * std::ceil(sizes.queries / double(tile.queries)) *
                 double(llvm::divideCeil(sizes.columns, tile.columns));
  return std::ceil(tiles / double(chip.computeUnits));
}

} // namespace

double attentionCycles(const Chip &chip, const MmaAtom *atom, const AttentionSizes &sizes,
                       const AttentionShare &tile, int64_t waves, int64_t queryReads) {
  const Costs &costs = chip.costs;
  int64_t parts = llvm::divideCeil(sizes.depth, tile.depth);
  int64_t depth = std::min(tile.depth, sizes.depth),
          columns = std::min(tile.columns, sizes.columns);
  // The elements of keys and values that one step takes.
  auto staged = double(tile.keys * (parts * depth + columns));
  double fetched = staged + double(tile.queries * sizes.depth * queryReads);

  double matmuls = staged * double(tile.queries) / (atom ? double(atom->rate) : costs.fmaRate);
  double reads = staged * double(sizes.operandBytes * waves) / costs.sharedBytesPerCycle;
  double loads = fetched * double(sizes.operandBytes) / costs.globalBytesPerCycle;
  double softmax = double(tile.queries) * (double(tile.keys) + double(columns) / columnsPerScore) /
                   costs.attention.scoresPerCycle;
  double step = matmuls + reads + loads + softmax;

  // Too few waves leave some of a unit's SIMDs idle, and have nothing to hide waits behind.
  double rounds = roundsOf(chip, sizes, tile), together = std::min(rounds, double(tile.resident));
  step *= std::max(1.0, double(chip.simds) / (together * double(waves)));
  step += costs.attention.waitCycles * double(parts + 1) / together;
  return rounds * stepsOf(sizes, tile) * step;
}

double wgmmaAttentionCycles(const Chip &chip, const MmaAtom &atom, const AttentionSizes &sizes,
                            const AttentionShare &tile, int64_t stages) {
  const WgmmaAttentionCosts &costs = chip.costs.wgmmaAttention;
  int64_t groups = tile.queries / atom.m;
  double rounds = roundsOf(chip, sizes, tile), workgroups = std::min(rounds, double(tile.resident));

  // One warpgroup's step. The more of them an SM has, the less of the softmax shows.
  double together = double(groups) * workgroups;
  double matmuls = double(atom.m * tile.keys * (tile.depth + tile.columns)) / double(atom.rate);
  double softmax = double(tile.keys) * costs.keyCycles + double(tile.columns) * costs.columnCycles +
                   costs.stepCycles;
  double step =
      matmuls + softmax * (costs.exposedShare + costs.exposedShareAlone / (together * together));
  if (stages == 1)
    step *= 1 + costs.singleStageShare / workgroups;
  return rounds * (double(groups) * stepsOf(sizes, tile) * step + costs.tileCycles / workgroups);
}

} // namespace tw::gpu
