// Chooses the tile, cluster, pipeline depth and split of a `wgmma` product.
#include "compiler/gpu/Versions.h"
#include "compiler/gpu/matmul/Matmul.h"
#include "compiler/gpu/nvidia/hopper/HopperMatmul.h"
#include "compiler/gpu/pipeline/LongSums.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu::nvidia {
namespace {

/// Smaller products are over before the pipeline has filled.
constexpr double leastWork = 1 << 22;
/// An operand that cannot be copied as it is gets stored first, if it has this many uses.
constexpr double reuseWorthStoring = 384;
/// Each consumer takes half the rows, in at most 160 accumulator registers a thread.
constexpr std::pair<int64_t, int64_t> tiles[] = {{128, 256}, {256, 160}, {256, 128}, {128, 192},
                                                 {128, 160}, {128, 128}, {128, 96},  {128, 64}};
/// A producer that computes addresses leaves the consumers registers for no more results than this.
constexpr int64_t largestTileOfThreads = 128 * 256;
/// The same where each result also has a total, as in a long sum.
constexpr int64_t largestTileWithBlocks = 128 * 128;
/// Where the results' sizes are not known, the host may pick one of these tiles of 128 rows.
constexpr int64_t otherWidths[] = {64, 128, 160};
// The cost model's figures, for one SM and 16-bit operands.
constexpr double multiplyAddsPerCycle = 2048, bytesPerCycle = 72, launchCycles = 3000;
/// What a row costs if it straddles cache lines, and if threads copy it.
constexpr double unalignedCost = 1.5, threadCopyCost = 1.5;
/// Room for the barriers, and the least for results on their way out: two boxes for each warp.
constexpr int64_t barrierBytes = 256, leastResultBytes = consumerWarps * 2 * warpRows * stepBytes;

struct Choice {
  int64_t m, n, cluster, stages, split;
  double stepCycles, cycles;
  bool hasBlocks = false;
};

class Planner {
public:
  /// `kernel` has the shared path's plan. `isLong`: whether to take a sum of unknown length for a
  /// long one.
  Planner(const Kernel &kernel, Pool &pool, const GpuTarget &target, bool isLong = false)
      : pool(pool), target(target), usual(usualVersion(kernel).apply(kernel, pool)),
        gemm(gemmOf(usual)), bits(kernel.plan.number("operand_bits")),
        sumLimit(SumLimit::ofMatmul(narrowedTo(pool, gemm.lhs, bits)->type)), isLong(isLong) {}

  std::optional<Feed> feed(bool left, int64_t size, int64_t sharers) const {
    Expr value = narrowedTo(pool, left ? gemm.lhs : gemm.rhs, bits);
    return feedOf(pool, value, gemm, left ? gemm.m : gemm.n, size, sharers);
  }

  std::optional<Choice> best(bool maySplit,
                             ArrayRef<std::pair<int64_t, int64_t>> among = tiles) const {
    std::optional<Choice> best;
    for (auto [m, n] : among)
      for (int64_t cluster : {1, 2}) {
        std::optional<Feed> left = feed(true, m, 1), right = feed(false, n, cluster);
        if (!left || !right || count(gemm.m, m) < double(cluster) ||
            (!(left->box && right->box) && m * n > largestTileOfThreads))
          continue;
        double rows = double(m) * rowCost(*left) + double(n) / double(cluster) * rowCost(*right);
        for (int64_t split = 1; split == 1 || (maySplit && splits(split)); ++split) {
          Choice choice = estimateCost(m, n, cluster, split, rows);
          choice.hasBlocks = isLong || sumLimit.isExceededBy(gemm.k.extent.ceilDiv(split));
          if (choice.hasBlocks && m * n > largestTileWithBlocks)
            continue;
          choice.cycles *= target.handicap(
              {{"tile_m", m}, {"tile_n", n}, {"cluster", cluster}, {"split", split}});
          if (!best || choice.cycles < best->cycles)
            best = choice;
        }
      }
    return best;
  }

private:
  int64_t depth() const { return stepBytes * 8 / bits; }
  static double count(const Loop &loop, int64_t size) {
    // Products that are worth this path are usually larger than other tensors.
    return std::ceil(double(loop.extent.valueOr(4 * assumedExtent)) / double(size));
  }
  bool splits(int64_t split) const {
    return split <= 32 && gemm.k.extent.valueOr(0) >= 4 * split * depth();
  }

  static double rowCost(const Feed &feed) {
    if (!feed.box)
      return threadCopyCost;
    return feed.box->layout[feed.box->indices.size()].alignment() % stepBytes == 0 ? 1
                                                                                   : unalignedCost;
  }

  /// `rows` are those that a workgroup fetches in a step, weighted by their cost.
  Choice estimateCost(int64_t m, int64_t n, int64_t cluster, int64_t split, double rows) const {
    double steps = std::ceil(count(gemm.k, depth()) / double(split));
    int64_t stageBytes = (m + n) * stepBytes, room = target.chip.sharedBytes - barrierBytes;
    int64_t resultBytes = m * n * (split > 1 ? 4 : storageBits(usual.stores[0]->type) / 8);
    int64_t stages = std::min<int64_t>((room - leastResultBytes) / stageBytes, 8);
    stages = std::clamp<int64_t>(target.forced("stages").value_or(stages), 2, stages);

    // Narrow instructions wait for shared memory: each reads its 64 rows and all the columns.
    double compute = std::max(double(m * n) * stepBytes / 2 / multiplyAddsPerCycle,
                              double(m) * (1 + double(n) / instructionRows) * 1.25);
    double traffic = rows * stepBytes / bytesPerCycle;
    double step =
        std::max(compute, traffic) + std::min(compute, traffic) / 5 + 36 * double(cluster - 1);
    step *= stages < 4 ? 1.02 : 1;
    double work =
        estimate(gemm.batch) * count(gemm.m, m * cluster) * count(gemm.n, n) * double(split);
    // The card runs at its power limit, so idle SMs give some of their time to the others.
    double share = work * double(cluster) / double(target.chip.computeUnits);
    double rounds = std::lerp(std::ceil(share), share, 0.3);
    double cycles = rounds * (steps * step + double(resultBytes) / bytesPerCycle + 300);
    if (split > 1)
      cycles = 1.1 * cycles + launchCycles + rounds * double(resultBytes) / bytesPerCycle;
    return {m, n, cluster, stages, split, step, cycles};
  }

  Pool &pool;
  const GpuTarget &target;
  Kernel usual;
  Gemm gemm;
  int64_t bits;
  SumLimit sumLimit;
  bool isLong;
};

std::string prefixOf(int64_t width) { return "n" + std::to_string(width) + "."; }

/// Stores a factor with the sum contiguous, if that is possible and worth it.
std::optional<Kernel> storeFactor(Kernel &kernel, Pool &pool, bool left, bool isWindow) {
  Gemm gemm = gemmOf(kernel);
  int64_t bits = kernel.plan.number("operand_bits");
  Expr factor = left ? gemm.lhs : gemm.rhs, value = narrowedTo(pool, factor, bits);
  if (isWindow || gemm.k.extent.valueOr(0) * bits % (8 * chunkBytes) != 0 ||
      estimate(left ? gemm.n : gemm.m) < reuseWorthStoring)
    return std::nullopt;
  Expr widened = pool.resize(value, factor->type);
  replaceFactors(kernel, pool, gemm, left ? widened : gemm.lhs, left ? gemm.rhs : widened);
  Loops loops = filter({gemm.batch}, value->varies);
  loops.append({left ? gemm.m : gemm.n, gemm.k});
  return storeFirst(kernel, pool, value, loops);
}

std::vector<Kernel> plan(const Kernel &source, Pool &pool, const GpuTarget &target,
                         bool mayAddKernels) {
  std::optional<Contraction> c = matchContraction(source);
  if (!c || (target.forced("wgmma") != 1 &&
             (c->multiplyAdds() < leastWork || estimate(c->m) < 64 || estimate(c->n) < 32)))
    return {};
  std::vector<Kernel> shared = planMatmul(source, pool, target, false), before;
  if (shared.empty() || shared[0].plan.path() != "matrix")
    return {};
  Kernel kernel = shared[0];
  int64_t bits = kernel.plan.number("operand_bits");
  orderForReading(*c);
  for (bool left : {true, false}) {
    std::optional<Feed> feed = Planner(kernel, pool, target).feed(left, 128, 1);
    // Threads copy at half the speed if a row of the stage is scattered over memory.
    if (feed &&
        (feed->box ||
         estimate(feed->rowsAlongSum ? c->k.back() : (left ? c->m : c->n).back()) * double(bits) >=
             8 * stepBytes))
      continue;
    bool isWindow = !llvm::all_of(loadsOf(left ? c->lhs : c->rhs), visitsOnce);
    if (auto first = mayAddKernels ? storeFactor(kernel, pool, left, isWindow) : std::nullopt)
      before.push_back(*first);
    else if (!feed)
      return {};
  }
  std::optional<Choice> choice = Planner(kernel, pool, target).best(mayAddKernels);
  if (!choice)
    return {};

  std::vector<Kernel> kernels = target.planEach(before, pool);
  if (choice->split > 1) {
    Kernel rest = kernel;
    Kernel partial = splitReduction(rest, pool, gemmOf(kernel).accumulator, choice->split,
                                    stepBytes * 8 / bits, false);
    if (std::vector<Kernel> parts = plan(partial, pool, target, false); !parts.empty()) {
      parts[0].plan.set("split", choice->split);
      llvm::append_range(kernels, parts);
      llvm::append_range(kernels, target.plan(rest, pool));
      return kernels;
    }
    choice = Planner(kernel, pool, target).best(false);
    if (!choice)
      return {};
  }

  Type element = narrowedTo(pool, gemmOf(kernel).lhs, bits)->type;
  std::string types = bits == 8 ? "k32.s32.s8.s8" : llvm::formatv("k16.f32.{0}.{0}", element).str();
  Planner planner(kernel, pool, target);
  SumLimit limit = SumLimit::ofMatmul(element);
  auto planOf = [&](const Choice &c, const Plan &fallback) {
    bool byEngine = planner.feed(true, c.m, 1)->box && planner.feed(false, c.n, c.cluster)->box;
    Plan own("wgmma", byEngine ? "the copy engine can move its operands"
                               : "threads can copy its operands in whole chunks");
    own.set("instruction", "wgmma.mma_async.sync.aligned.m64n" + Twine(c.n) + types);
    own.set("tile_m", c.m).set("tile_n", c.n).set("cluster", c.cluster);
    own.set("stages", c.stages).set("operand_bits", bits).set("resident", 1);
    if (c.hasBlocks)
      limit.cutIntoBlocks(own);
    return own.set("model.step_cycles", int64_t(c.stepCycles)).include(fallbackPrefix, fallback);
  };
  Plan own = planOf(*choice, kernel.plan);
  if (Plan general = planForLongSums(kernel.plan); !general.empty()) {
    std::optional<Choice> withBlocks = Planner(kernel, pool, target, true).best(false);
    limit.provide(own, withBlocks ? planOf(*withBlocks, general) : general);
  }
  if (!tripCount(kernel.loops).isConstant() && !target.forced("tile_m") && !target.forced("tile_n"))
    for (int64_t width : otherWidths)
      if (auto other = planner.best(false, {{128, width}});
          other && 128 * width < choice->m * choice->n)
        own.include(prefixOf(width), planOf(*other, kernel.plan));
  kernel.plan = own;
  kernels.push_back(kernel);
  return kernels;
}

} // namespace

std::optional<Feed> feedOf(Pool &pool, Expr value, const Gemm &gemm, const Loop &side, int64_t size,
                           int64_t sharers) {
  int64_t bytes = storageBits(value->type) / 8, depth = stepBytes / bytes;
  if (auto box = boxOf(pool, value, {side, size / sharers}, {gemm.k, depth, depth}))
    return Feed{box, true};
  // Only 16-bit operands can be transposed by the instruction.
  if (auto box =
          boxOf(pool, value, {gemm.k, depth / sharers, depth}, {side, std::gcd(size, depth)});
      box && bytes == 2)
    return Feed{box, false};
  if (sharers > 1)
    return std::nullopt;
  if (isCopyable(pool, value, gemm.k))
    return Feed{std::nullopt, true};
  if (bytes == 2 && size % depth == 0 && isCopyable(pool, value, side))
    return Feed{std::nullopt, false};
  return std::nullopt;
}

std::vector<Alternative> otherTiles(const Kernel &kernel, const Chip &chip) {
  auto cycles = [&](const Plan &plan) {
    Gemm gemm = gemmOf(kernel);
    int64_t cluster = plan.number("cluster");
    Index count = gemm.batch.extent * gemm.m.extent.ceilDiv(plan.number("tile_m") * cluster) *
                  gemm.n.extent.ceilDiv(plan.number("tile_n"));
    return count.ceilDiv(chip.computeUnits / cluster) * plan.number("model.step_cycles");
  };
  std::vector<Alternative> others;
  for (int64_t width : otherWidths) {
    Plan plan = innerPlan(kernel.plan, prefixOf(width));
    if (plan.empty())
      continue;
    // Each is taken if none after it is faster.
    for (Alternative &earlier : others)
      earlier.mismatch = earlier.mismatch + cycles(earlier.plan).floorDiv(cycles(plan) + 1);
    others.push_back(
        {"_n" + std::to_string(width), plan, cycles(plan).floorDiv(cycles(kernel.plan) + 1)});
  }
  return others;
}

std::vector<Kernel> planWgmma(const Kernel &kernel, Pool &pool, const GpuTarget &target) {
  return plan(kernel, pool, target, true);
}

} // namespace tw::gpu::nvidia
