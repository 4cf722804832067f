#include "compiler/gpu/cost/MatmulCost.h"

#include <cmath>

namespace tw::gpu {
namespace {

double tilesAlong(double size, int64_t tile) { return std::ceil(size / double(tile)); }

/// Two things that run side by side, but not perfectly.
double overlapped(double first, double second, double overlap) {
  return std::max(first, second) + std::min(first, second) / overlap;
}

/// Small waves read more of shared memory for each multiply-add than it can deliver.
double outerProductRate(const Costs &costs, const TileShape &tile, double operandBytes) {
  int64_t waveM = tile.m / tile.wavesM, waveN = tile.n / tile.wavesN;
  double starved = costs.matmul.fedOuterProduct / 2 * (1 / double(waveM) + 1 / double(waveN));
  return costs.fmaRate * sizeof(float) / operandBytes / std::max(starved, 1.0);
}

} // namespace

double matmulCycles(const Chip &chip, const MmaAtom *atom, const MatmulSizes &sizes,
                    const TileShape &tile, int64_t tileK, int64_t split) {
  const MatmulCosts &costs = chip.costs.matmul;
  double bandwidth = chip.costs.globalBytesPerCycle;
  double rate = atom ? double(atom->rate) : outerProductRate(chip.costs, tile, sizes.operandBytes);
  double compute = double(tile.m * tile.n * tileK) / rate;
  double traffic = double((tile.m + tile.n) * tileK) * sizes.operandBytes / bandwidth;
  double step = overlapped(compute, traffic, costs.overlap) + costs.stepCycles;
  double steps = tilesAlong(sizes.k, split * tileK);
  double epilogue = double(tile.m * tile.n * sizes.resultBytes) / bandwidth;

  // Workgroups that share a unit hide each other's waits, so a last, partial round costs little.
  // Multiply-adds have fewer waits to hide.
  double tilesM = tilesAlong(sizes.m, tile.m), tilesN = tilesAlong(sizes.n, tile.n);
  double busy = sizes.batch * tilesM * tilesN * double(split) / double(chip.computeUnits);
  double partialRound = atom ? costs.partialRoundWithMma : costs.partialRoundWithFma;
  double rounds = busy <= 1 ? 1 : std::lerp(busy, std::ceil(busy), partialRound);
  double cycles = rounds * (steps * step + epilogue);
  // Idle units are worth another plan, unless the kernel is over as soon as it is launched.
  cycles += costs.idleWeight * std::max(0.0, cycles - costs.launchCycles) * std::max(0.0, 1 - busy);
  cycles = std::max(cycles, steps * costs.leastStepCycles) + costs.tileCycles;

  // All units share one cache and one memory, however few of them are busy. Multiply-adds are slow
  // enough to hide that.
  if (atom) {
    double read = (sizes.m * tilesN + sizes.n * tilesM) * sizes.k * sizes.operandBytes;
    int64_t passesOverResult = split > 1 ? 2 * split + 1 : 1;
    double written = sizes.m * sizes.n * double(sizes.resultBytes * passesOverResult);
    cycles += costs.sharedCacheWeight * sizes.batch * (read + written) / bandwidth /
              double(chip.computeUnits);
  }
  return split > 1 ? costs.splitFactor * cycles + costs.launchCycles : cycles;
}

WgmmaCycles wgmmaMatmulCycles(const Chip &chip, const MmaAtom &atom, const MatmulSizes &sizes,
                              const WgmmaTile &tile) {
  const WgmmaMatmulCosts &costs = chip.costs.wgmmaMatmul;
  // Narrow instructions wait for shared memory: each reads its own rows and all the columns.
  double rowsRead = double(tile.m) * (1 + double(tile.n) / double(atom.m));
  double compute = std::max(double(tile.m * tile.n * tile.k) / double(atom.rate),
                            rowsRead * costs.operandRowCycles);
  double traffic = tile.weightedRows * double(tile.k) * sizes.operandBytes / costs.bytesPerCycle;
  double step =
      overlapped(compute, traffic, costs.overlap) + costs.partnerCycles * double(tile.cluster - 1);
  if (double(tile.stages) < costs.deepRing)
    step *= costs.shallowRingFactor;
  double steps = std::ceil(tilesAlong(sizes.k, tile.k) / double(tile.split));

  double clusters = sizes.batch * tilesAlong(sizes.m, tile.m * tile.cluster) *
                    tilesAlong(sizes.n, tile.n) * double(tile.split);
  double busy = clusters * double(tile.cluster) / double(chip.computeUnits);
  double rounds = std::lerp(std::ceil(busy), busy, costs.idleShareRegained);
  auto resultBytes = double(tile.m * tile.n * sizes.resultBytes);
  double cycles = rounds * (steps * step + resultBytes / costs.bytesPerCycle + costs.tileCycles);
  if (tile.split > 1)
    cycles = costs.splitFactor * cycles + costs.launchCycles +
             rounds * resultBytes / costs.bytesPerCycle;
  return {step, cycles};
}

} // namespace tw::gpu
