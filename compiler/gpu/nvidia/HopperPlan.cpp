// Chooses the tile, cluster, pipeline depth and split of a `wgmma` product.
#include "compiler/gpu/Versions.h"
#include "compiler/gpu/nvidia/Hopper.h"
#include "compiler/kernel/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu::nvidia {
namespace {

/// Smaller products are over before the pipeline has filled.
constexpr double leastWork = 1 << 22;
/// An operand that the engine cannot move is first stored so that it can, if it has this many uses.
constexpr double reuseWorthStoring = 384;
/// Each consumer takes half the rows, in at most 160 accumulator registers a thread.
constexpr std::pair<int64_t, int64_t> tiles[] = {{128, 256}, {256, 160}, {256, 128}, {128, 192},
                                                 {128, 160}, {128, 128}, {128, 96},  {128, 64}};
// The cost model's figures, for one SM and 16-bit operands.
constexpr double multiplyAddsPerCycle = 2048, bytesPerCycle = 44, launchCycles = 4000;
/// Room for the barriers, and the least for results on their way out: two boxes for each warp.
constexpr int64_t barrierBytes = 256, leastResultBytes = consumerWarps * 2 * warpRows * stepBytes;

struct Choice {
  int64_t m, n, cluster, stages, split;
  double cycles;
};

class Planner {
public:
  /// `kernel` has the shared path's plan.
  Planner(const Kernel &kernel, Pool &pool, const GpuTarget &target)
      : pool(pool), target(target), usual(usualVersion(kernel).apply(kernel, pool)),
        gemm(gemmOf(usual)), bits(kernel.plan.number("operand_bits")) {}

  bool canFeed(bool left, int64_t size, int64_t sharers) const {
    Expr value = narrowedTo(pool, left ? gemm.lhs : gemm.rhs, bits);
    return feedOf(pool, value, gemm, left ? gemm.m : gemm.n, size, sharers).has_value();
  }

  std::optional<Choice> best(bool maySplit) const {
    std::optional<Choice> best;
    for (auto [m, n] : tiles)
      for (int64_t cluster : {1, 2}) {
        if (!canFeed(true, m, 1) || !canFeed(false, n, cluster) ||
            count(gemm.m, m) < double(cluster))
          continue;
        for (int64_t split = 1; split == 1 || (maySplit && splits(split)); ++split) {
          Choice choice = estimateCost(m, n, cluster, split);
          for (auto [name, value] :
               {std::pair("tile_m", m), {"tile_n", n}, {"cluster", cluster}, {"split", split}})
            choice.cycles *= target.forced(name).value_or(value) == value ? 1 : 1e6;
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

  Choice estimateCost(int64_t m, int64_t n, int64_t cluster, int64_t split) const {
    double steps = std::ceil(count(gemm.k, depth()) / double(split));
    int64_t stageBytes = (m + n) * stepBytes, room = target.chip.sharedBytes - barrierBytes;
    int64_t resultBytes = m * n * (split > 1 ? 4 : storageBits(usual.stores[0]->type) / 8);
    int64_t stages = std::min<int64_t>((room - leastResultBytes) / stageBytes, 8);
    stages = std::clamp<int64_t>(target.forced("stages").value_or(stages), 2, stages);

    double compute = double(m * n) * stepBytes / 2 / multiplyAddsPerCycle;
    double traffic = double(m + n / cluster) * stepBytes / bytesPerCycle;
    double step = std::max(compute, traffic) + std::min(compute, traffic) / 8 + 8 * double(cluster);
    double work =
        estimate(gemm.batch) * count(gemm.m, m * cluster) * count(gemm.n, n) * double(split);
    double rounds = std::ceil(work * double(cluster) / double(target.chip.computeUnits));
    double cycles = rounds * (steps * step + double(resultBytes) / bytesPerCycle + 300);
    if (split > 1)
      cycles = 1.1 * cycles + launchCycles + rounds * double(resultBytes) / bytesPerCycle;
    return {m, n, cluster, stages, split, cycles};
  }

  Pool &pool;
  const GpuTarget &target;
  Kernel usual;
  Gemm gemm;
  int64_t bits;
};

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
  std::vector<Kernel> shared = planMatrix(source, pool, target, false), before;
  if (shared.empty() || shared[0].plan.path() != "matrix")
    return {};
  Kernel kernel = shared[0];
  for (bool left : {true, false}) {
    if (Planner(kernel, pool, target).canFeed(left, 128, 1))
      continue;
    bool isWindow = !llvm::all_of(loadsOf(left ? c->lhs : c->rhs), visitsOnce);
    std::optional<Kernel> first =
        mayAddKernels ? storeFactor(kernel, pool, left, isWindow) : std::nullopt;
    if (!first)
      return {};
    before.push_back(*first);
  }
  std::optional<Choice> choice = Planner(kernel, pool, target).best(mayAddKernels);
  if (!choice)
    return {};

  std::vector<Kernel> kernels;
  for (const Kernel &first : before)
    llvm::append_range(kernels, target.plan(first, pool));
  int64_t bits = kernel.plan.number("operand_bits");
  if (choice->split > 1) {
    Kernel rest = kernel;
    Kernel partial =
        splitReduction(rest, pool, gemmOf(kernel).sum, choice->split, stepBytes * 8 / bits, false);
    if (std::vector<Kernel> parts = plan(partial, pool, target, false); !parts.empty()) {
      parts[0].plan.set("split", choice->split);
      llvm::append_range(kernels, parts);
      llvm::append_range(kernels, target.plan(rest, pool));
      return kernels;
    }
    choice = Planner(kernel, pool, target).best(false);
  }

  Type element = narrowedTo(pool, gemmOf(kernel).lhs, bits)->type;
  std::string types = bits == 8 ? "k32.s32.s8.s8" : llvm::formatv("k16.f32.{0}.{0}", element).str();
  Plan own("wgmma", "the copy engine can move its operands");
  own.set("instruction", "wgmma.mma_async.sync.aligned.m64n" + Twine(choice->n) + types);
  own.set("tile_m", choice->m).set("tile_n", choice->n).set("cluster", choice->cluster);
  own.set("stages", choice->stages).set("operand_bits", bits).set("resident", 1);
  kernel.plan = own.include(fallbackPrefix, kernel.plan);
  kernels.push_back(kernel);
  return kernels;
}

} // namespace

std::optional<Feed> feedOf(Pool &pool, Expr value, const Gemm &gemm, const Loop &side, int64_t size,
                           int64_t sharers) {
  int64_t bytes = storageBits(value->type) / 8, depth = stepBytes / bytes;
  if (auto box = boxOf(pool, value, {side, size / sharers}, {gemm.k, depth, depth}))
    return Feed{*box, true};
  // Only 16-bit operands can be transposed by the instruction.
  if (auto box =
          boxOf(pool, value, {gemm.k, depth / sharers, depth}, {side, std::gcd(size, depth)});
      box && bytes == 2)
    return Feed{*box, false};
  return std::nullopt;
}

std::vector<Kernel> planWgmma(const Kernel &kernel, Pool &pool, const GpuTarget &target) {
  return plan(kernel, pool, target, true);
}

} // namespace tw::gpu::nvidia
