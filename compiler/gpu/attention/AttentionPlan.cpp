// Chooses attention's tile within the chip's budgets. A head that does not fit is taken in parts:
// its depth one after another, and its columns by workgroups that each compute all the scores.
#include "compiler/gpu/attention/TiledAttention.h"
#include "compiler/gpu/matmul/Matmul.h"
#include "compiler/gpu/pipeline/LongSums.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// Registers for addresses, guards and the softmax's own values.
constexpr int64_t spareRegisters = 46;
// The cost model's figures, for one compute unit.
constexpr double sharedBytesPerCycle = 128;
constexpr double scoresPerCycle = 12, waitCycles = 500;
/// What a head's size is taken to be when it is known only at run time.
constexpr int64_t assumedHead = 128;

struct Tiling {
  int64_t waves, waveQueries, keys, depth, columns, resident;
  double cycles;
};

class Planner {
public:
  Planner(const Attention &a, const GpuTarget &target, bool hasBlocks)
      : a(a), target(target), chip(target.chip), instruction(chip.instructionFor(a.element)),
        bytes(storageBits(a.element) / 8), hasBlocks(hasBlocks) {}

  std::optional<Tiling> best() const {
    std::optional<Tiling> best;
    for (int64_t waves : {4, 2})
      for (int64_t waveQueries : {32, 16})
        for (int64_t keys : {64, 32, 16})
          for (int64_t terms : stageWidths(depth))
            for (int64_t columns : stageWidths(width)) {
              Tiling tiling{waves, waveQueries, keys, terms, columns};
              if (fit(tiling) && (!best || tiling.cycles < best->cycles))
                best = tiling;
            }
    return best;
  }

private:
  /// The whole of a head and its halves, as widths that a stage can swizzle.
  SmallVector<int64_t> stageWidths(int64_t head) const {
    int64_t least = chip.waveSize / matrixSide * chunkBytes / bytes, line = 8 * chunkBytes / bytes;
    least = std::max(least, matrixSide);
    SmallVector<int64_t> widths{head > line ? int64_t(llvm::alignTo(head, line))
                                            : std::max<int64_t>(llvm::PowerOf2Ceil(head), least)};
    for (int64_t part = 512; part >= line; part /= 2)
      if (part < widths[0])
        widths.push_back(part);
    return widths;
  }

  bool fit(Tiling &t) const {
    int64_t threads = t.waves * chip.waveSize, queries = t.waves * t.waveQueries;
    int64_t parts = llvm::divideCeil(depth, t.depth);
    int64_t usedDepth = std::min(t.depth, depth), usedColumns = std::min(t.columns, width);
    bool streams = parts > 1 || !a.depth.extent.isConstant();
    // Without an instruction the products are unrolled, and every lane of a row holds all its
    // query.
    if (instruction ? t.keys * bytes < chip.waveSize / matrixSide * chunkBytes
                    : t.waveQueries > matrixSide || t.depth > 32 || t.keys > 32 || t.columns > 128)
      return false;
    int64_t queryBytes = usedDepth * bytes * (streams ? 2 : 1) * (instruction ? 1 : 4);
    int64_t stageBytes = t.keys * (t.depth + t.columns) * bytes;
    bool copies = chip.loadsMatrices && a.depth.extent.valueOr(0) * bytes % chunkBytes == 0 &&
                  a.n.extent.valueOr(0) * bytes % chunkBytes == 0 &&
                  costOf(narrowed(a.k).value) == 1;
    int64_t staged = copies ? 0 : t.keys * std::max(t.depth, t.columns) * bytes / 4 / threads;
    int64_t sums = usedColumns * (hasBlocks ? 2 : 1);
    int64_t registers = spareRegisters + staged +
                        t.waveQueries * (queryBytes / 4 + t.keys * 3 / 2 + sums) / chip.waveSize;
    if (registers > std::min(chip.threadRegisters, chip.unitRegisters / threads) ||
        stageBytes > chip.sharedBytes)
      return false;
    t.resident = std::min({chip.unitRegisters / (registers * threads),
                           chip.unitSharedBytes / stageBytes, 8 / t.waves});

    double tiles = estimate(a.batch) * std::ceil(estimate(a.m) / double(queries)) *
                   double(llvm::divideCeil(width, t.columns));
    double rounds = std::ceil(tiles / double(chip.computeUnits));
    auto terms = double(t.keys * (parts * usedDepth + usedColumns));
    // NVIDIA's lanes read their queries four bytes at a time.
    double fetched = terms + (streams ? double(queries * depth * (chip.loadsMatrices ? 4 : 1)) : 0);
    double step = terms * double(queries) / (instruction ? double(instruction->rate) : fmaRate) +
                  terms * double(bytes * t.waves) / sharedBytesPerCycle +
                  fetched * double(bytes) / globalBytesPerCycle +
                  double(queries) * (double(t.keys) + double(usedColumns) / 8) / scoresPerCycle;
    // Too few waves leave some of a unit's four SIMDs idle, and have nothing to hide waits behind.
    double together = std::min(rounds, double(t.resident));
    step *= std::max(1.0, 4 / (together * double(t.waves)));
    step += waitCycles * double(parts + 1) / together;
    t.cycles = rounds * std::ceil(estimate(a.key) / double(t.keys)) * step;
    t.cycles *= target.handicap({{"tile_m", queries}, {"tile_n", t.keys}});
    return true;
  }

  const Attention &a;
  const GpuTarget &target;
  const Chip &chip;
  const MatrixInstruction *instruction;
  int64_t bytes;
  bool hasBlocks;
  int64_t depth = a.depth.extent.valueOr(assumedHead), width = a.n.extent.valueOr(assumedHead);
};

/// An empty plan if no tile fits.
Plan planTiles(const Attention &a, const GpuTarget &target, bool hasBlocks) {
  std::optional<Tiling> tiling = Planner(a, target, hasBlocks).best();
  if (!tiling)
    return {};
  Plan plan(attentionPath, "it is a softmax between two products");
  if (const MatrixInstruction *instruction = target.chip.instructionFor(a.element))
    plan.set("instruction", instruction->mnemonic);
  plan.set("tile_m", tiling->waves * tiling->waveQueries).set("tile_n", tiling->keys);
  plan.set("tile_k", tiling->depth).set("tile_v", tiling->columns);
  plan.set("waves_m", tiling->waves).set("resident", tiling->resident);
  if (hasBlocks)
    SumLimit::ofAttention(a.element).cutIntoBlocks(plan);
  return plan;
}

/// So few queries that their tiles would leave the chip idle for all of a long row of keys. Written
/// out, the keys are shared among the workgroups.
bool isTooNarrow(const Attention &a, const Chip &chip) {
  constexpr int64_t longRow = 4096;
  Index queries = a.batch.extent * a.m.extent;
  return queries.valueOr(Interval::unbounded) < chip.computeUnits * 4 &&
         a.key.extent.valueOr(Interval::unbounded) > longRow;
}

} // namespace

std::vector<Kernel> planAttention(Kernel kernel, Pool &pool, const GpuTarget &target) {
  std::optional<Attention> a = matchAttention(kernel);
  if (!a || !a->qk->type.isF32() || isTooNarrow(*a, target.chip))
    return {};
  std::vector<Kernel> kernels;
  for (auto which : {&Attention::k, &Attention::v})
    if (costOf(narrowed((*a).*which).value) > cheapOperand && estimate(a->m) > 128)
      llvm::append_range(kernels, target.plan(storeOperand(kernel, pool, which), pool));
  a = attentionOf(kernel);
  SumLimit limit = SumLimit::ofAttention(a->element);
  kernel.plan = planTiles(*a, target, limit.isExceededBy(a->key.extent));
  if (kernel.plan.empty())
    return {};
  if (limit.mayBeExceededBy(a->key.extent)) {
    Plan withBlocks = planTiles(*a, target, true);
    if (withBlocks.empty())
      return {};
    limit.provide(kernel.plan, withBlocks);
  }
  kernels.push_back(kernel);
  return kernels;
}

} // namespace tw::gpu
