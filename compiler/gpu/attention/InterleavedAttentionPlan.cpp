#include "compiler/gpu/attention/InterleavedAttention.h"

#include "compiler/gpu/pipeline/Staging.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// A wave's queries are one fragment of the larger instruction, which reads half as much of LDS for
/// its work, and leaves more issue slots to the softmax.
constexpr int64_t waveQueries = 32, stepKeys = 64;
constexpr int64_t smallHead = 64, largeHead = 128;

// Times are in steps of eight interleaved waves, and come from the emulator's time model.

/// A tile's start and end, if it is alone on its compute unit and if it is not.
constexpr double loneEnds = 4.5, sharedEnds = 3;
/// A step of the plain loop for as many queries, on a chip that could copy and on one that cannot.
constexpr double plainStepBesideCopies = 2, plainStep = 1.45, plainEnds = 1.5;
/// What a step takes more if a SIMD has only one wave.
constexpr double loneWaveFactor = 1.2;

/// The width of a stage for such a head. Nothing if too much of it would be padding.
std::optional<int64_t> stageWidthOf(const Loop &head) {
  int64_t size = head.extent.valueOr(0);
  if (size <= smallHead / 2 || size > largeHead)
    return std::nullopt;
  return size <= smallHead ? smallHead : largeHead;
}

/// Anything computed or gathered would hold up the matmuls while it waits for memory.
bool isLoadedInChunks(Expr operand, const Loop &along, Pool &pool) {
  return operand->kind == Node::Load && isMadeOfChunks(pool, operand, along);
}

/// The tiles that the busiest compute unit takes.
double tilesOnUnit(const Attention &attention, int64_t queries, const Chip &chip) {
  double tiles = estimate(attention.batch) * std::ceil(estimate(attention.m) / double(queries));
  return std::ceil(tiles / double(chip.computeUnits));
}

double timeOf(const AttentionPlan &plan, const Attention &attention, const Chip &chip) {
  double tiles = tilesOnUnit(attention, plan.tiling.queries, chip);
  double together = std::min(tiles, double(plan.tiling.resident));
  double step = tiles * double(plan.tiling.queries) / double(2 * chip.simds * waveQueries);
  if (together * double(plan.waves) < double(2 * chip.simds))
    step *= loneWaveFactor;
  double steps = std::ceil(estimate(attention.key) / stepKeys);
  if (plan.interleaves)
    return step * (steps + (together > 1 ? sharedEnds : loneEnds));
  return step * (steps + plainEnds) * (chip.copies.async ? plainStepBesideCopies : plainStep);
}

} // namespace

std::optional<AttentionPlan> planInterleavedAttention(const Attention &attention,
                                                      const AttentionPlan &plain, Pool &pool,
                                                      const GpuTarget &target) {
  const Chip &chip = target.chip;
  const Forced &forced = target.forced;
  bool isWanted =
      forced.interleave ? forced.interleave == 1 : !forced.mmaM && !forced.tileM && !forced.tileN;
  if (!chip.costs.calibrated || target.optLevel < 3 || !isWanted ||
      storageBits(attention.element) != 16 || plain.tiling.longSum.blockTerms != 0)
    return std::nullopt;
  std::optional<int64_t> depth = stageWidthOf(attention.depth), columns = stageWidthOf(attention.n);
  bool loadsScores = loadsOf(attention.score).size() != loadsOf(attention.qk).size();
  if (!depth || !columns || (loadsScores && !forced.interleave) ||
      !isLoadedInChunks(attention.operand(pool, attention.k), attention.depth, pool) ||
      !isLoadedInChunks(attention.operand(pool, attention.v), attention.n, pool))
    return std::nullopt;

  bool isCausal = scoringOf(attention, pool).keyLimit != attention.key.extent;
  int64_t sharedBytes = stagesOfInterleavedAttention(chip) * stepKeys * (*depth + *columns) * 2;
  bool twoFit = 2 * sharedBytes <= chip.unitSharedBytes;
  Shortlist<std::optional<AttentionPlan>> shortlist;
  if (!forced.interleave)
    shortlist.offer(std::nullopt, timeOf(plain, attention, chip), {});
  for (int64_t waves : {2 * chip.simds, chip.simds}) {
    // Half as many threads would have no registers left to pass large heads through.
    if (waves == chip.simds && !twoFit && !chip.copies.async)
      continue;
    int64_t queries = waves * waveQueries, resident = waves == chip.simds && twoFit ? 2 : 1;
    // With room for all tiles at once, the longest takes no longer than a pair would.
    bool takesRounds = tilesOnUnit(attention, queries, chip) > double(resident);
    AttentionPlan plan{.tiling = {queries, stepKeys, *depth, *columns, resident},
                       .mmaM = waveQueries,
                       .waves = waves,
                       .interleaves = true,
                       .pairsTiles = isCausal && (forced.interleave || takesRounds)};
    shortlist.offer(plan, timeOf(plan, attention, chip), {{forced.tileM, queries}});
  }
  return *shortlist.best();
}

} // namespace tw::gpu
