// Chooses the tile and the stages of `wgmma` attention.
#include "compiler/gpu/Versions.h"
#include "compiler/gpu/cost/AttentionCost.h"
#include "compiler/gpu/nvidia/hopper/HopperAttention.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu::nvidia {
namespace {

/// Registers for addresses and the softmax's own values.
constexpr int64_t spareRegisters = 32;
/// The shared memory that the driver keeps for each workgroup, and room for the barriers.
constexpr int64_t driverBytes = 1024, barrierBytes = 512;
/// Storing an operand first pays only if each of its rows meets this many of the other side's.
constexpr double reuseWorthStoring = 256;

/// How many workgroups with this tile fit an SM.
int64_t residentOf(const Attention &attention, const Chip &chip, const Wgmma &wgmma,
                   const AttentionShare &tile, int64_t stages, bool hasBlocks) {
  bool hasCostlyScores = costOf(attention.score) > costOf(attention.qk) + 4;
  int64_t registers = spareRegisters + wgmma.items(tile.keys) +
                      wgmma.items(tile.columns) * (hasBlocks ? 2 : 1) +
                      (hasCostlyScores ? wgmma.items(tile.keys) / 2 : 0);
  if (registers > chip.threadRegisters)
    return 0;
  int64_t threads = tile.queries / wgmma.atom.m * wgmma.threads;
  int64_t elements = tile.queries * tile.depth + stages * tile.keys * (tile.depth + tile.columns);
  return std::min(chip.unitRegisters / (registers * threads),
                  (chip.sharedBytes + driverBytes) /
                      (elements * wgmma.elementBytes + barrierBytes + driverBytes));
}

/// Nothing if no tile fits. The plan has no fallback yet.
std::optional<WgmmaAttentionPlan> planTiles(const Attention &attention, const GpuTarget &target,
                                            const Wgmma &wgmma, bool hasBlocks) {
  AttentionSizes sizes{estimate(attention.batch),   estimate(attention.m),
                       estimate(attention.key),     attention.depth.extent.offset(),
                       attention.n.extent.offset(), wgmma.elementBytes};
  int64_t depth = llvm::alignTo(sizes.depth, wgmma.lineElements);
  int64_t parts = llvm::divideCeil(sizes.columns, wgmma.atom.widestN / (hasBlocks ? 2 : 1));
  int64_t columns = llvm::alignTo(llvm::divideCeil(sizes.columns, parts), wgmma.lineElements);
  LongSumPlan longSum = SumLimit::ofAttention(attention.element).plan(hasBlocks);

  const Forced &forced = target.forced;
  Shortlist<WgmmaAttentionPlan> shortlist;
  for (int64_t warpgroups : {2, 3, 1})
    for (int64_t keys : {128, 96, 64, 32})
      for (int64_t stages : {1, 2}) {
        AttentionShare tile{warpgroups * wgmma.atom.m, keys, depth, columns};
        tile.resident = residentOf(attention, target.chip, wgmma, tile, stages, hasBlocks);
        if (tile.resident == 0)
          continue;
        shortlist.offer(
            {{tile.queries, keys, depth, columns, tile.resident, longSum}, stages},
            wgmmaAttentionCycles(target.chip, wgmma.atom, sizes, tile, stages),
            {{forced.tileM, tile.queries}, {forced.tileN, keys}, {forced.stages, stages}});
      }
  return shortlist.best();
}

Plan explained(WgmmaAttentionPlan plan, const Plan &fallback, const Wgmma &wgmma) {
  plan.fallback = fallback;
  return {plan, "it is a softmax between two matmuls that TMA can feed",
          wgmma.mnemonic(plan.tiling.keys)};
}

} // namespace

AttentionAccesses::AttentionAccesses(Pool &pool, const Attention &attention,
                                     const AttentionTiling &tiling, const Wgmma &wgmma) {
  // Whatever would add to a matmul from past the end of its K must be zeros.
  TileSide depth{attention.depth, wgmma.lineElements, wgmma.atom.k};
  q = tmaAccessOf(pool, attention.operand(pool, attention.q), {attention.m, tiling.queries}, depth);
  k = tmaAccessOf(pool, attention.operand(pool, attention.k), {attention.key, tiling.keys}, depth);
  v = tmaAccessOf(pool, attention.operand(pool, attention.v),
                  {attention.key, tiling.keys, tiling.keys}, {attention.n, wgmma.lineElements});
}

std::vector<Kernel> planWgmmaAttention(const Kernel &source, Pool &pool, const GpuTarget &target) {
  std::vector<Kernel> kernels = planAttention(source, pool, target);
  // Split keys keep the path that all chips share.
  if (kernels.empty() || !matchAttention(kernels.back()))
    return {};
  Kernel kernel = kernels.back();
  Attention attention = attentionOf(kernel);
  if (!target.chip.warpgroupMmaFor(attention.element) || !attention.depth.extent.isConstant() ||
      !attention.n.extent.isConstant())
    return {};
  Wgmma wgmma(target.chip, attention.element);
  if (2 * estimate(attention.m) <= double(wgmma.atom.m) && target.forced.wgmma != 1)
    return {};
  SumLimit limit = SumLimit::ofAttention(attention.element);
  std::optional<WgmmaAttentionPlan> plan =
      planTiles(attention, target, wgmma, limit.isExceededBy(attention.key.extent));
  if (!plan)
    return {};

  auto canMove = [&](std::optional<TmaAccess> AttentionAccesses::*access) {
    Attention usual = attentionOf(usualVersion(kernel).apply(kernel, pool));
    return (AttentionAccesses(pool, usual, plan->tiling, wgmma).*access).has_value();
  };
  std::vector<Kernel> before;
  for (auto [operand, access] : {std::pair(&Attention::q, &AttentionAccesses::q),
                                 {&Attention::k, &AttentionAccesses::k},
                                 {&Attention::v, &AttentionAccesses::v}}) {
    if (canMove(access))
      continue;
    if (estimate(operand == &Attention::q ? attention.key : attention.m) < reuseWorthStoring)
      return {};
    before.push_back(storeOperand(kernel, pool, operand));
    if (!canMove(access))
      return {};
  }

  if (std::optional<Plan> shared = kernel.plan.getIf<AttentionPlan>()->tiling.longSum.replacement) {
    std::optional<WgmmaAttentionPlan> withBlocks = planTiles(attention, target, wgmma, true);
    limit.provide(plan->tiling.longSum,
                  withBlocks ? explained(*withBlocks, *shared, wgmma) : *shared);
  }
  kernel.plan = explained(*plan, kernel.plan, wgmma);
  kernels.pop_back();
  llvm::append_range(kernels, target.planEach(before, pool));
  kernels.push_back(kernel);
  return kernels;
}

bool canFollow(const Kernel &kernel, const WgmmaAttentionPlan &plan, Pool &pool, const Chip &chip,
               bool narrowIndices) {
  Attention attention = attentionOf(kernel);
  return fitsCoordinates(kernel, attention.key, narrowIndices) &&
         AttentionAccesses(pool, attention, plan.tiling, Wgmma(chip, attention.element))
             .isComplete();
}

} // namespace tw::gpu::nvidia
