// Chooses the tile, cluster, stages and split of a `wgmma` matmul.
#include "compiler/gpu/Versions.h"
#include "compiler/gpu/cost/MatmulCost.h"
#include "compiler/gpu/matmul/ChannelsLast.h"
#include "compiler/gpu/matmul/MatmulPlan.h"
#include "compiler/gpu/nvidia/hopper/HopperMatmul.h"
#include "compiler/gpu/pipeline/Staging.h"
#include "compiler/kernel/cores/Quantised.h"
#include "compiler/kernel/cores/Siblings.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu::nvidia {
namespace {

struct Tile {
  int64_t m, n;
};

/// Smaller matmuls are over before the ring has filled.
constexpr double leastWork = 1 << 22;
/// An operand that cannot be copied as it is gets stored first, if it has this many uses.
constexpr double reuseWorthStoring = 384;
/// Each consumer takes half the rows, in at most 160 accumulator registers a thread.
constexpr Tile tiles[] = {{128, 256}, {256, 160}, {256, 128}, {128, 192},
                          {128, 160}, {128, 128}, {128, 96},  {128, 64}};
/// Producers that compute addresses leave the consumers registers for no more results than this.
constexpr int64_t largestTileOfThreads = 128 * 256;
/// The same where each result also has a total, as in a long sum.
constexpr int64_t largestTileWithBlocks = 128 * 128;
/// Where the result's sizes are not known, the host may pick one of these.
constexpr Tile smallerTiles[] = {{128, 64}, {128, 128}, {128, 160}};
/// Each sibling has a multiple of this many columns in a tile, so that its rows span 64 bytes.
constexpr int64_t siblingColumns = 32;
constexpr int64_t barrierBytes = 256;
/// K is split into at most this many parts, each of at least that many steps.
constexpr int64_t mostParts = 32, leastStepsInPart = 4;

struct Candidate {
  Tile tile;
  int64_t cluster, stages, split;
  bool hasBlocks, isAllTma;
  double stepCycles;
};

/// Matmuls that are worth this path are usually larger than other tensors.
double sizeOf(const Loop &loop) { return double(loop.extent.valueOr(4 * assumedExtent)); }

class Planner {
public:
  /// `isLong`: whether to take a K of unknown length for a long one.
  Planner(const Kernel &kernel, Pool &pool, const GpuTarget &target, const Wgmma &wgmma,
          bool isLong = false)
      : pool(pool), target(target), wgmma(wgmma), usual(usualVersion(kernel).apply(kernel, pool)),
        gemm(gemmOf(usual)), sumLimit(SumLimit::ofMatmul(operand(true)->type)), isLong(isLong) {}

  std::optional<Feed> feed(bool isLhs, int64_t size, int64_t sharers) const {
    return isLhs ? feedOf(pool, operand(true), gemm, gemm.m, size, sharers)
                 : rightFeedOf(pool, gemm, wgmma.atom.a.type.bits, size, sharers);
  }

  std::optional<Candidate> best(bool maySplit, ArrayRef<Tile> among = tiles) const {
    Shortlist<Candidate> shortlist;
    for (const Tile &tile : among)
      for (int64_t cluster : {1, 2})
        consider(tile, cluster, maySplit, shortlist);
    return shortlist.best();
  }

private:
  Expr operand(bool isLhs) const {
    return narrowedTo(pool, isLhs ? gemm.lhs : gemm.rhs, wgmma.atom.a.type.bits);
  }

  double rowWeight(const Feed &feed) const {
    const WgmmaMatmulCosts &costs = target.chip.costs.wgmmaMatmul;
    if (!feed.tma)
      return costs.threadCopiedRow;
    return feed.tma->rowStride().alignment() % lineBytes == 0 ? 1 : costs.unalignedRow;
  }

  int64_t stagesOf(const Tile &tile) const {
    // Results on their way out need at least two pieces for each warp, each a line wide.
    int64_t resultBytes = 2 * consumerGroups * wgmma.atom.m * lineBytes;
    int64_t room = target.chip.sharedBytes - barrierBytes - resultBytes;
    int64_t most = std::min(room / ((tile.m + tile.n) * lineBytes),
                            target.chip.copies.tensor->groupsInFlight + 1);
    return std::clamp<int64_t>(target.forced.stages.value_or(most), 2, most);
  }

  void consider(const Tile &tile, int64_t cluster, bool maySplit,
                Shortlist<Candidate> &shortlist) const {
    std::optional<Feed> lhs = feed(true, tile.m, 1), rhs = feed(false, tile.n, cluster);
    if (!lhs || !rhs || std::ceil(sizeOf(gemm.m) / double(tile.m)) < double(cluster))
      return;
    bool isAllTma = lhs->tma && rhs->tma;
    if (!isAllTma && tile.m * tile.n > largestTileOfThreads)
      return;
    double weightedRows =
        double(tile.m) * rowWeight(*lhs) + double(tile.n) / double(cluster) * rowWeight(*rhs);
    int64_t stages = stagesOf(tile);
    int64_t possibleParts = gemm.k.extent.valueOr(0) / (leastStepsInPart * wgmma.lineElements);
    int64_t parts = maySplit ? std::clamp<int64_t>(possibleParts, 1, mostParts) : 1;

    const Forced &forced = target.forced;
    for (int64_t split = 1; split <= parts; ++split) {
      bool hasBlocks = isLong || sumLimit.isExceededBy(gemm.k.extent.ceilDiv(split));
      if (hasBlocks && tile.m * tile.n > largestTileWithBlocks)
        continue;
      int64_t resultBits = split > 1 ? wgmma.atom.c.type.bits : storageBits(usual.stores[0]->type);
      double columns = sizeOf(gemm.n) * double(gemm.productCount());
      MatmulSizes sizes{estimate(gemm.batch),       sizeOf(gemm.m), columns, sizeOf(gemm.k),
                        double(wgmma.elementBytes), resultBits / 8};
      WgmmaCycles cycles = wgmmaMatmulCycles(
          target.chip, wgmma.atom, sizes,
          {tile.m, tile.n, wgmma.lineElements, cluster, stages, split, weightedRows});
      shortlist.offer({tile, cluster, stages, split, hasBlocks, isAllTma, cycles.step},
                      cycles.total,
                      {{forced.tileM, tile.m},
                       {forced.tileN, tile.n},
                       {forced.cluster, cluster},
                       {forced.split, split}});
    }
  }

  Pool &pool;
  const GpuTarget &target;
  const Wgmma &wgmma;
  Kernel usual;
  Gemm gemm;
  SumLimit sumLimit;
  bool isLong;
};

/// Stores an operand with K contiguous, if that is possible and worth it.
std::optional<Kernel> storeOperandFirst(Kernel &kernel, Pool &pool, bool isLhs, int64_t bits) {
  Gemm gemm = gemmOf(kernel);
  if (gemm.k.extent.valueOr(0) % chunkElements(bits) != 0 ||
      estimate(isLhs ? gemm.n : gemm.m) < reuseWorthStoring)
    return std::nullopt;
  Expr operand = isLhs ? gemm.lhs : gemm.rhs, value = narrowedTo(pool, operand, bits);
  Expr widened = pool.resize(value, operand->type);
  replaceFactors(kernel, pool, gemm, isLhs ? widened : gemm.lhs, isLhs ? gemm.rhs : widened);
  Loops loops = filter({gemm.batch}, value->varies);
  loops.append({isLhs ? gemm.m : gemm.n, gemm.k});
  return storeFirst(kernel, pool, value, loops);
}

/// Gives both operands a feed. Returns the kernels that store some of them first for that, or
/// nothing if one has none.
std::optional<std::vector<Kernel>> arrangeFeeds(Kernel &kernel, const Contraction &c, Pool &pool,
                                                const GpuTarget &target, const Wgmma &wgmma,
                                                bool mayAddKernels) {
  std::vector<Kernel> before;
  for (bool isLhs : {true, false}) {
    // A sibling's weight is read where it lies.
    if (!isLhs && !c.siblings.empty())
      break;
    std::optional<Feed> feed =
        Planner(kernel, pool, target, wgmma).feed(isLhs, consumerGroups * wgmma.atom.m, 1);
    if (feed) {
      // Threads copy at half the speed if a row of the stage is scattered over memory.
      const Loops &side = isLhs ? c.m : c.n;
      const Loop &alongRow = feed->isKMajor ? c.k.back() : side.back();
      if (feed->tma || estimate(alongRow) >= double(wgmma.lineElements))
        continue;
    }
    // Stored as a matrix, a convolution's image would be several times its size.
    bool mayStore = mayAddKernels && llvm::all_of(loadsOf(isLhs ? c.lhs : c.rhs), visitsOnce);
    std::optional<Kernel> first =
        mayStore ? storeOperandFirst(kernel, pool, isLhs, wgmma.atom.a.type.bits) : std::nullopt;
    if (first)
      before.push_back(*first);
    else if (!feed)
      return std::nullopt;
  }
  return before;
}

/// `kernel` has the shared path's plan, which becomes the fallback.
Plan planOf(const Candidate &chosen, const Kernel &kernel, Pool &pool, const GpuTarget &target,
            const Wgmma &wgmma, SumLimit limit) {
  auto filledIn = [&](const Candidate &candidate, const Plan &fallback) {
    return WgmmaPlan{.operandBits = wgmma.atom.a.type.bits,
                     .tileM = candidate.tile.m,
                     .tileN = candidate.tile.n,
                     .cluster = candidate.cluster,
                     .stages = candidate.stages,
                     .longSum = limit.plan(candidate.hasBlocks),
                     .fallback = fallback,
                     .stepCycles = int64_t(candidate.stepCycles)};
  };
  auto explained = [&](const WgmmaPlan &plan, const Candidate &candidate) {
    return Plan(plan,
                candidate.isAllTma ? "TMA can move its operands"
                                   : "threads can copy its operands in whole chunks",
                wgmma.mnemonic(plan.tileN));
  };

  WgmmaPlan plan = filledIn(chosen, kernel.plan);
  if (std::optional<Plan> shared = kernel.plan.getIf<MatmulPlan>()->longSum.replacement) {
    std::optional<Candidate> withBlocks = Planner(kernel, pool, target, wgmma, true).best(false);
    limit.provide(plan.longSum,
                  withBlocks ? explained(filledIn(*withBlocks, *shared), *withBlocks) : *shared);
  }
  if (!tripCount(kernel.loops).isConstant() && !target.forced.tileM && !target.forced.tileN) {
    Planner planner(kernel, pool, target, wgmma);
    for (const Tile &tile : smallerTiles)
      if (tile.m * tile.n < plan.tileM * plan.tileN)
        if (std::optional<Candidate> smaller = planner.best(false, tile))
          plan.smallerTiles.push_back(explained(filledIn(*smaller, kernel.plan), *smaller));
  }
  return explained(plan, chosen);
}

std::vector<Kernel> plan(const Kernel &source, Pool &pool, const GpuTarget &target,
                         bool mayAddKernels) {
  std::optional<Contraction> c = matchContractionOrSiblings(source);
  if (!c)
    return {};
  // `wgmma` reads shared memory that TMA fills, so small floats would be widened in memory.
  if (hasSmallFloats(*c))
    return {};
  bool isSmall = c->multiplyAdds() < leastWork || estimate(c->m) < 64 || estimate(c->n) < 32;
  if (isSmall && target.forced.wgmma != 1)
    return {};
  std::vector<Kernel> shared = planMatmul(source, pool, target, false);
  if (shared.empty())
    return {};
  Kernel kernel = shared[0];
  Type element =
      narrowedTo(pool, gemmOf(kernel).lhs, kernel.plan.getIf<MatmulPlan>()->operandBits)->type;
  if (!target.chip.warpgroupMmaFor(element))
    return {};
  Wgmma wgmma(target.chip, element);

  orderForReading(*c);
  std::optional<std::vector<Kernel>> before =
      arrangeFeeds(kernel, *c, pool, target, wgmma, mayAddKernels);
  if (!before)
    return {};
  std::optional<Candidate> chosen = Planner(kernel, pool, target, wgmma).best(mayAddKernels);
  // Siblings that TMA cannot feed are faster one after the other than together on `mma.sync`.
  if (!chosen && mayAddKernels && !c->siblings.empty())
    return target.planEach(separateSiblings(source, pool, *c), pool);
  if (!chosen)
    return {};

  std::vector<Kernel> kernels = target.planEach(*before, pool);
  if (chosen->split > 1) {
    Kernel rest = kernel;
    Kernel partial = splitAlongK(rest, pool, gemmOf(kernel), chosen->split, wgmma.lineElements);
    if (std::vector<Kernel> parts = plan(partial, pool, target, false); !parts.empty()) {
      parts[0].plan.split = chosen->split;
      llvm::append_range(kernels, parts);
      llvm::append_range(kernels, target.plan(rest, pool));
      return kernels;
    }
    chosen = Planner(kernel, pool, target, wgmma).best(false);
    if (!chosen)
      return {};
  }
  kernel.plan = planOf(*chosen, kernel, pool, target, wgmma, SumLimit::ofMatmul(element));
  kernels.push_back(kernel);
  return kernels;
}

} // namespace

std::optional<Feed> feedOf(Pool &pool, Expr value, const Gemm &gemm, const Loop &side, int64_t size,
                           int64_t sharers) {
  int64_t bytes = storageBits(value->type) / 8, tileK = lineBytes / bytes;
  if (auto tma = tmaAccessOf(pool, value, {side, size / sharers}, {gemm.k, tileK, tileK}))
    return Feed{tma, true};
  // The instruction transposes only 16-bit operands.
  bool mayTranspose = bytes == 2;
  if (mayTranspose)
    if (auto tma = tmaAccessOf(pool, value, {gemm.k, tileK / sharers, tileK},
                               {side, std::gcd(size, tileK)}))
      return Feed{tma, false};
  if (sharers > 1)
    return std::nullopt;
  if (isMadeOfChunks(pool, value, gemm.k))
    return Feed{std::nullopt, true};
  if (mayTranspose && size % tileK == 0 && isMadeOfChunks(pool, value, side))
    return Feed{std::nullopt, false};
  return std::nullopt;
}

std::optional<Feed> rightFeedOf(Pool &pool, const Gemm &gemm, int64_t operandBits, int64_t tileN,
                                int64_t sharers) {
  int64_t count = gemm.productCount();
  auto feedFor = [&](Expr rhs) {
    return feedOf(pool, narrowedTo(pool, rhs, operandBits), gemm, gemm.n, tileN / count, sharers);
  };
  if (count == 1)
    return feedFor(gemm.rhs);
  if (tileN % (count * siblingColumns) != 0)
    return std::nullopt;
  // One instruction reads them all, so they must lie in a stage as the parts of one tile would.
  std::optional<Feed> first = feedFor(gemm.rhs);
  auto isAlike = [&](const Product &sibling) {
    std::optional<Feed> own = feedFor(sibling.rhs);
    return own && own->tma && own->isKMajor == first->isKMajor;
  };
  return first && first->tma && llvm::all_of(gemm.siblings, isAlike) ? first : std::nullopt;
}

std::vector<Kernel> planWgmma(const Kernel &kernel, Pool &pool, const GpuTarget &target) {
  return plan(kernel, pool, target, true);
}

Alternatives wgmmaAlternatives(const Kernel &kernel, const WgmmaPlan &plan, const Chip &chip) {
  Gemm gemm = gemmOf(kernel);
  auto cyclesOf = [&](const WgmmaPlan &any) {
    Index clusters = gemm.batch.extent * gemm.m.extent.ceilDiv(any.tileM * any.cluster) *
                     gemm.n.extent.ceilDiv(any.tileN / gemm.productCount());
    return clusters.ceilDiv(chip.computeUnits / any.cluster) * any.stepCycles;
  };
  auto unlessFaster = [](const Index &own, const Index &other) { return own.floorDiv(other + 1); };

  // Each is taken if none after it is faster.
  Alternatives alternatives = plan.longSum.alternativesFor(gemm.k.extent);
  Shape earlierCycles;
  for (const Plan &held : plan.smallerTiles) {
    WgmmaPlan smaller = held.get<WgmmaPlan>();
    Index cycles = cyclesOf(smaller);
    for (auto [earlier, itsCycles] : llvm::zip_equal(alternatives.tiles, earlierCycles))
      earlier.mismatch = earlier.mismatch + unlessFaster(itsCycles, cycles);
    alternatives.tiles.push_back(
        {"_n" + std::to_string(smaller.tileN), held, unlessFaster(cycles, cyclesOf(plan))});
    earlierCycles.push_back(cycles);
  }
  return alternatives;
}

bool canFollow(const Kernel &kernel, const WgmmaPlan &plan, Pool &pool, bool narrowIndices) {
  Gemm gemm = gemmOf(kernel);
  return fitsCoordinates(kernel, gemm.k, narrowIndices) &&
         feedOf(pool, narrowedTo(pool, gemm.lhs, plan.operandBits), gemm, gemm.m, plan.tileM, 1) &&
         rightFeedOf(pool, gemm, plan.operandBits, plan.tileN, plan.cluster);
}

} // namespace tw::gpu::nvidia
