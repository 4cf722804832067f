// Chooses attention's tile within the chip's budgets. A head that does not fit is taken in parts:
// its depth one after another, and its columns by workgroups that each compute all the scores.
#include "compiler/gpu/attention/AttentionPlan.h"

#include "compiler/gpu/attention/InterleavedAttention.h"
#include "compiler/gpu/cost/AttentionCost.h"
#include "compiler/gpu/layout/StageLayout.h"
#include "compiler/gpu/matmul/MatmulPlan.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// Registers for addresses, guards and the softmax's own values.
constexpr int64_t spareRegisters = 46;
/// More waves than this in each SIMD gain nothing.
constexpr int64_t wavesPerSimd = 2;
/// The keys of the longest step. Each part of a split has a multiple of this many.
constexpr int64_t mostKeys = 64;
/// What a head's size is taken to be when it is known only at run time.
constexpr int64_t assumedHead = 128;

class Planner {
public:
  Planner(const Attention &attention, const GpuTarget &target, bool hasBlocks)
      : attention(attention), target(target), chip(target.chip),
        bytes(storageBits(attention.element) / 8), hasBlocks(hasBlocks),
        depth(attention.depth.extent.valueOr(assumedHead)),
        width(attention.n.extent.valueOr(assumedHead)) {}

  std::optional<AttentionPlan> best() {
    for (const MmaAtom *atom : target.mmaCandidates(attention.element)) {
      Fragment fragment = attentionFragment(chip, atom, attention.element);
      for (int64_t waves : {4, 2})
        for (int64_t waveQueries : {32, 16})
          for (int64_t keys : {mostKeys, mostKeys / 2, mostKeys / 4})
            for (int64_t stageDepth : stageWidths(depth, fragment))
              for (int64_t columns : stageWidths(width, fragment))
                consider(fragment, waves, {waves * waveQueries, keys, stageDepth, columns});
    }
    return shortlist.best();
  }

private:
  /// The whole of a head and its halves, as widths that a stage can swizzle.
  SmallVector<int64_t> stageWidths(int64_t head, const Fragment &fragment) const {
    int64_t line = lineChunks * chunkBytes / bytes;
    int64_t whole = head > line ? llvm::alignTo(head, line) : llvm::PowerOf2Ceil(head);
    SmallVector<int64_t> widths{std::max({whole, fragment.k, fragment.n})};
    for (int64_t part = 512; part >= line; part /= 2)
      if (part < widths[0])
        widths.push_back(part);
    return widths;
  }

  bool suits(const Fragment &fragment, int64_t waveQueries, const AttentionShare &tile) const {
    if (waveQueries % fragment.m != 0 || tile.keys % fragment.n != 0)
      return false;
    if (fragment.atom)
      return tile.keys >= fragment.k;
    // Multiply-adds are all unrolled, so their tile must be small.
    return waveQueries == fragment.m && tile.depth <= 32 && tile.keys <= 32 && tile.columns <= 128;
  }

  /// Whether keys and values will most likely go to shared memory without passing registers.
  bool expectsCopies() const {
    const std::optional<CopyAtom> &copy = chip.copies.async;
    auto isWholeChunks = [&](const Loop &loop) {
      return loop.extent.valueOr(0) * bytes % chunkBytes == 0;
    };
    return copy && !copy->delaysReads && isWholeChunks(attention.depth) &&
           isWholeChunks(attention.n) && costOf(narrowed(attention.k).value) == 1;
  }

  void consider(const Fragment &fragment, int64_t waves, AttentionShare tile) {
    int64_t threads = waves * chip.waveSize, waveQueries = tile.queries / waves;
    if (!suits(fragment, waveQueries, tile))
      return;
    // Queries stay in registers unless the head is taken in parts.
    bool rereadsQueries = depth > tile.depth || !attention.depth.extent.isConstant();
    int64_t queryBytes = std::min(tile.depth, depth) * bytes * (rereadsQueries ? 2 : 1) *
                         (fragment.atom ? 1 : lanesOfQuery);
    int64_t scoresAndWeights = tile.keys * 3 / 2;
    int64_t accumulators = std::min(tile.columns, width) * (hasBlocks ? 2 : 1);
    int64_t stagedBytes = isCopied ? 0 : tile.keys * std::max(tile.depth, tile.columns) * bytes;
    int64_t general = spareRegisters + stagedBytes / 4 / threads +
                      waveQueries * (queryBytes / 4 + scoresAndWeights) / chip.waveSize;
    int64_t registers = general + waveQueries * accumulators / chip.waveSize;
    int64_t stageBytes = tile.keys * (tile.depth + tile.columns) * bytes;
    if (registers > std::min(chip.threadRegisters, chip.unitRegisters / threads) ||
        general > chip.generalRegisters || stageBytes > chip.sharedBytes)
      return;
    tile.resident =
        std::min({chip.unitRegisters / (registers * threads), chip.unitSharedBytes / stageBytes,
                  wavesPerSimd * chip.simds / waves});

    // A lane that holds less than a chunk of a query in one piece needs more loads.
    int64_t queryLoads = fragment.atom
                             ? chunkBytes / bytes / fragment.lhs.runLength(Dim::Item, Dim::Column)
                             : lanesOfQuery;
    AttentionSizes sizes{estimate(attention.batch),
                         estimate(attention.m),
                         estimate(attention.key),
                         depth,
                         width,
                         bytes};
    double cycles =
        attentionCycles(chip, fragment.atom, sizes, tile, waves, rereadsQueries ? queryLoads : 0);
    AttentionPlan plan{.tiling = {tile.queries, tile.keys, tile.depth, tile.columns, tile.resident,
                                  SumLimit::ofAttention(attention.element).plan(hasBlocks)},
                       .mmaM = fragment.atom ? std::optional(fragment.atom->m) : std::nullopt,
                       .waves = waves};
    const Forced &forced = target.forced;
    shortlist.offer(
        plan, cycles,
        {{forced.mmaM, fragment.m}, {forced.tileM, tile.queries}, {forced.tileN, tile.keys}});
  }

  const Attention &attention;
  const GpuTarget &target;
  const Chip &chip;
  int64_t bytes;
  bool hasBlocks;
  int64_t depth, width;
  bool isCopied = expectsCopies();
  Shortlist<AttentionPlan> shortlist;
};

Plan explained(const AttentionPlan &plan, Type element, const Chip &chip) {
  return {plan, "it is a softmax between two matmuls",
          plan.mmaM ? StringRef(chip.plannedMma(element, *plan.mmaM).mnemonic) : ""};
}

/// An empty plan if no tile fits.
Plan planTiles(const Attention &attention, Pool &pool, const GpuTarget &target) {
  SumLimit limit = SumLimit::ofAttention(attention.element);
  std::optional<AttentionPlan> plan =
      Planner(attention, target, limit.isExceededBy(attention.key.extent)).best();
  if (!plan)
    return {};
  plan = planInterleavedAttention(attention, *plan, pool, target).value_or(*plan);
  if (limit.mayBeExceededBy(attention.key.extent)) {
    std::optional<AttentionPlan> withBlocks = Planner(attention, target, true).best();
    if (!withBlocks)
      return {};
    limit.provide(plan->tiling.longSum, explained(*withBlocks, attention.element, target.chip));
  }
  return explained(*plan, attention.element, target.chip);
}

/// So few queries that their tiles would leave the chip idle for all of a long row of keys. Written
/// out, the keys are shared among the workgroups.
bool isTooNarrow(const Attention &attention, const Chip &chip) {
  constexpr int64_t longRow = 4096;
  Index queries = attention.batch.extent * attention.m.extent;
  return queries.valueOr(Interval::unbounded) < chip.computeUnits * 4 &&
         attention.key.extent.valueOr(Interval::unbounded) > longRow;
}

} // namespace

Fragment attentionFragment(const Chip &chip, const MmaAtom *atom, Type element) {
  if (atom)
    return Fragment::of(*atom);
  // A lane has as many keys of a query as a chunk has elements, in pairs.
  using enum Dim;
  int64_t chunk = chunkElements(storageBits(element)), side = lanesOfQuery * chunk;
  int64_t lanesDown = chip.waveSize / lanesOfQuery;
  Layout scores = Layout::run(Item, Column, 2) * Layout::run(Lane, Column, lanesOfQuery) *
                  Layout::run(Lane, Row, lanesDown) * Layout::run(Item, Row, side / lanesDown) *
                  Layout::run(Item, Column, chunk / 2);
  return {.atom = nullptr, .m = side, .n = side, .k = chunk, .accumulator = scores};
}

std::vector<Kernel> planAttention(Kernel kernel, Pool &pool, const GpuTarget &target) {
  std::optional<Attention> found = matchAttention(kernel);
  if (!found || !found->qk->type.isF32())
    return {};
  std::vector<Kernel> before;
  for (auto which : {&Attention::k, &Attention::v})
    if (costOf(narrowed((*found).*which).value) > cheapOperand && estimate(found->m) > 128)
      before.push_back(storeOperand(kernel, pool, which));

  int64_t parts = target.forced.split.value_or(1);
  std::optional<Kernel> partial = splitKeys(kernel, pool, parts, mostKeys);
  if (!partial && (found->hasFewQueries() || isTooNarrow(*found, target.chip)))
    return {};
  Kernel tiled = partial.value_or(kernel);
  tiled.plan = planTiles(attentionOf(tiled), pool, target);
  if (tiled.plan.empty())
    return {};
  tiled.plan.split = partial ? parts : 1;

  std::vector<Kernel> kernels = target.planEach(before, pool);
  kernels.push_back(tiled);
  if (partial)
    llvm::append_range(kernels, target.plan(kernel, pool));
  return kernels;
}

} // namespace tw::gpu
