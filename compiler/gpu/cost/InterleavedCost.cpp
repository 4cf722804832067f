#include "compiler/gpu/cost/InterleavedCost.h"

#include "compiler/gpu/matmul/BlockFactors.h"
#include "compiler/gpu/matmul/TileOrder.h"

#include <cmath>

namespace tw::gpu {
namespace {

/// L1 serves one transaction in a cycle, and has this many bytes of misses on their way at most.
constexpr double transactionBytes = 64, bytesInFlight = 32 << 10;
constexpr double lastLevelBytes = 256 << 20;
/// A wave's instruction, a barrier with the wait before it, and a loop's own scalar work.
constexpr double issueCycles = 4, barrierCycles = 40, loopCycles = 60;
/// Each half of a step waits for a read of LDS, and a tile starts by working out its addresses.
constexpr double leastStepCycles = 260, setupCycles = 700;
/// What a split must gain to be worth a second kernel and a buffer.
constexpr double splitMargin = 1.03;

/// The larger, or somewhat more where the two are alike.
double overlapped(double first, double second, double sharpness) {
  return std::pow(std::pow(first, sharpness) + std::pow(second, sharpness), 1 / sharpness);
}

double tilesOf(const InterleavedSide &side) { return std::ceil(side.size / double(side.tile)); }

/// Rows past the edge are masked, but the first tile has none unless it is the only one.
double bytesInStep(const InterleavedSide &side) {
  double scales = double(side.scaleBytes);
  if (scales != 0 && !side.hasShuffledScales)
    scales = transactionBytes;
  return std::min(side.size, double(side.tile)) * (double(side.rowBytes) + scales);
}

/// The share of what the workgroups on a chiplet load at once that no neighbour loads too.
double missShare(const InterleavedMatmul &matmul, double neighbours) {
  double tilesM = tilesOf(matmul.lhs), tilesN = tilesOf(matmul.rhs);
  neighbours = std::min(neighbours, tilesM * tilesN);
  double columns = std::min(std::ceil(neighbours / std::min(tilesM, double(groupRows))), tilesN);
  double rows = std::max(std::min({tilesM, double(groupRows), neighbours}), neighbours / columns);
  double lhs = bytesInStep(matmul.lhs), rhs = bytesInStep(matmul.rhs);
  return (rows * lhs + columns * rhs) / (neighbours * (lhs + rhs));
}

/// For how many steps a load may be on its way before a wave has to wait for it.
double stepsAhead(const InterleavedMatmul &matmul) {
  const InterleavedSide &lhs = matmul.lhs, &rhs = matmul.rhs;
  if (matmul.hasFactors || lhs.scaleBytes + rhs.scaleBytes != 0 || lhs.route != Route::Copied ||
      rhs.route != Route::Copied)
    return lhs.stages == 1 ? 0.9 : 1;
  return double(lhs.stages + rhs.stages) / 2 - 1;
}

} // namespace

double streamingCycles(const Chip &chip, double read, double written) {
  const CalibratedCosts &costs = *chip.costs.calibrated;
  double latency = costs.hitCycles + costs.missCycles + costs.coldCycles;
  return costs.launchCycles + overlapped(2 * latency + setupCycles, read / costs.coldBytes, 3) +
         written / costs.storeBytes;
}

double interleavedCycles(const Chip &chip, const MmaAtom &atom, const InterleavedMatmul &matmul) {
  const CalibratedCosts &costs = *chip.costs.calibrated;
  const InterleavedSide &lhs = matmul.lhs, &rhs = matmul.rhs;
  auto units = double(chip.computeUnits), waves = double(lhs.waves * rhs.waves);
  double tiles = matmul.batch * double(matmul.split) * tilesOf(lhs) * tilesOf(rhs);
  double onUnit = std::ceil(tiles / units), together = std::min(onUnit, double(matmul.resident));

  double stepBytes = bytesInStep(lhs) + bytesInStep(rhs), loaded = tiles * matmul.steps * stepBytes;
  double neighbours = std::ceil(std::min(tiles, units * together) / double(chip.chiplets));
  double missed = loaded * missShare(matmul, neighbours);
  double footprint = lhs.bufferBytes + rhs.bufferBytes, once = std::min(missed, footprint);
  double cold = once + (missed - once) * (1 - lastLevelBytes / std::max(footprint, lastLevelBytes));
  double latency = costs.hitCycles + costs.missCycles * std::sqrt(missed / loaded) +
                   costs.coldCycles * std::sqrt(cold / loaded);

  // What one workgroup's step takes of each resource.
  auto elements = double(lhs.tile * rhs.tile);
  double matrix = elements * double(matmul.tileK) / double(atom.rate);
  double loads = stepBytes * std::max(latency / bytesInFlight, 1 / transactionBytes);
  double read = 0, written = 0, moves = 0;
  for (auto [side, other] : {std::pair(&lhs, &rhs), std::pair(&rhs, &lhs)}) {
    auto bytes = double(side->tile * side->rowBytes);
    read += bytes * double(other->waves);
    written += side->route == Route::Copied ? 0 : bytes;
    // A copy sets M0 first, and transposing takes an instruction for each register.
    moves += bytes * (side->route == Route::TransposedInRegisters ? 6 : 3);
    // Each wave loads its own scales. Unshuffled, they take a transaction for each row.
    if (side->scaleBytes != 0)
      loads += double(side->tile * other->waves) *
               (side->hasShuffledScales ? double(side->scaleBytes) / transactionBytes : 1);
  }
  double shared = read / costs.sharedBytes + written / 128;
  double instructions = elements * double(matmul.tileK) / double(atom.m * atom.n * atom.k) +
                        (read + moves) / double(chip.waveSize * chunkBytes);
  if (matmul.hasFactors)
    instructions += elements / double(chip.waveSize) * double(matmul.tileK) / factorBlock;
  double pauses = barrierCycles * (lhs.stages == 1 ? 2 : 1) + loopCycles;
  double work = overlapped(overlapped(matrix, instructions * issueCycles / waves, 4), shared, 3);
  double alone =
      overlapped(std::max(work + pauses, leastStepCycles), latency / stepsAhead(matmul), 3);

  double resultBytes = matmul.split > 1 ? sizeof(float) : matmul.resultBytes;
  double storedBytes = std::max(resultBytes, transactionBytes / double(matmul.storedRun));
  double stores = std::min(lhs.size, double(lhs.tile)) * double(rhs.tile) * storedBytes;
  double epilogue = std::max(stores / transactionBytes,
                             elements * matmul.epilogueCycles / double(chip.simds * chip.waveSize));
  auto roundOf = [&](double workgroups) {
    double busiest = overlapped(overlapped(matrix, shared, 6), loads, 12);
    double step = overlapped(workgroups * busiest, alone, 24);
    // Another workgroup's steps hide some of this one's ends.
    double ends = setupCycles + 2 * latency + loads + epilogue;
    return matmul.steps * step + ends;
  };
  double cycles = std::floor(onUnit / together) * roundOf(together);
  if (double rest = std::fmod(onUnit, together); rest != 0)
    cycles += roundOf(rest);
  cycles += costs.slowdown * matrix * matmul.steps * tiles / units;

  double results = matmul.batch * lhs.size * rhs.size;
  double parts = results * double(matmul.split) * storedBytes;
  cycles = overlapped(cycles, overlapped(missed / costs.missBytes, cold / costs.coldBytes, 3), 3) +
           costs.launchCycles + parts / costs.storeBytes;
  if (matmul.split == 1)
    return cycles;
  return splitMargin * (cycles + streamingCycles(chip, parts, results * matmul.resultBytes));
}

} // namespace tw::gpu
