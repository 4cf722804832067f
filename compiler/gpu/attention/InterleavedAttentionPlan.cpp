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
/// What the plain loop's step takes where this one's takes 1, and a tile's ends in this one's
/// steps.
constexpr double plainStep = 1.35, endSteps = 3, plainEndSteps = 1.5;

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

/// The queries that the busiest compute unit takes.
double queriesOnUnit(const Attention &attention, int64_t tile, const Chip &chip) {
  double tiles = estimate(attention.batch) * std::ceil(estimate(attention.m) / double(tile));
  return std::ceil(tiles / double(chip.computeUnits)) * double(tile);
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

  int64_t waves = 2 * chip.simds, queries = waves * waveQueries;
  double steps = std::ceil(estimate(attention.key) / stepKeys);
  double own = queriesOnUnit(attention, queries, chip) * (steps + endSteps);
  double other =
      queriesOnUnit(attention, plain.tiling.queries, chip) * (steps + plainEndSteps) * plainStep;
  if (!forced.interleave && other < own)
    return std::nullopt;
  return AttentionPlan{.tiling = {queries, stepKeys, *depth, *columns},
                       .mmaM = waveQueries,
                       .waves = waves,
                       .interleaves = true};
}

} // namespace tw::gpu
