#include "compiler/gpu/matmul/InterleavedPlan.h"

#include "compiler/gpu/Versions.h"
#include "compiler/gpu/cost/InterleavedCost.h"
#include "compiler/gpu/matmul/BlockFactors.h"
#include "compiler/gpu/matmul/Preshuffle.h"
#include "compiler/kernel/Weights.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

constexpr int64_t lineBytes = lineChunks * chunkBytes, registerBytes = 4;
constexpr int64_t largestSide = 256, sideStep = 16;
/// Waves along M and N. Each has a SIMD, and may have all of its registers.
constexpr std::pair<int64_t, int64_t> waveGrids[] = {{2, 2}, {1, 4}, {4, 1}};
/// Registers for addresses and counters, and for a block's sums.
constexpr int64_t spareRegisters = 24, blockSumRegisters = 12;
/// Below this many steps a loop is all prologue.
constexpr int64_t leastSteps = 3;
constexpr int64_t mostParts = 64, mostStages = 6;
/// Copies are started this many bytes ahead, which keeps L1's queue of misses full.
constexpr int64_t bytesAhead = 32 << 10;

/// What a side is like, whatever the tile.
struct Side {
  double size, bufferBytes;
  int64_t bits;
  /// For steps that divide K.
  Route route;
  bool isKMajor, hasScales = false, canShuffle = false, scalesAreWeights = false;
  /// Whether each load needs registers for its own bounds.
  bool hasGuards = false;
};

std::optional<Side> sideOf(const TiledMatmul &matmul, const TiledMatmul::Operand &operand,
                           int64_t bits, Pool &pool, const Chip &chip) {
  Expr value = operand.value;
  if (value->kind != Node::Load || !value->data().empty())
    return std::nullopt;
  bool alongK = isMadeOfChunks(pool, value, operand.k);
  if (!alongK && !isMadeOfChunks(pool, value, operand.side))
    return std::nullopt;
  Side side{.size = estimate(operand.side),
            .bufferBytes = double(storageBits(value->type)) / 8,
            .bits = bits,
            .route = alongK == operand.stages.isKMajor ? Route::ThroughRegisters
                                                       : Route::TransposedInRegisters,
            .isKMajor = alongK && operand.stages.isKMajor,
            .hasGuards = !value->guard()->isTrue()};
  for (const Index &extent : value->shape)
    side.bufferBytes *= double(extent.valueOr(assumedExtent));

  constexpr int64_t rows = 64, threads = 256;
  OperandTile tile = matmul.tileOf(operand, Index::loop(LoopId::probe(0), matmul.tiles[0]), 0);
  tile.first = Index::loop(LoopId::probe(1), operand.side.extent.ceilDiv(rows)) * rows;
  Staging staging(pool, chip, tile,
                  operand.read.stages(rows, lineBytes * 8 / storageBits(value->type), 2), threads);
  if ((staging.blockRows > 1) != (side.route == Route::TransposedInRegisters))
    return std::nullopt;
  if (chip.copies.async && !operand.isRecoded && staging.suits(*chip.copies.async, true))
    side.route = Route::Copied;
  if (operand.scale) {
    side.hasScales = true;
    side.canShuffle = WaveScales::canShuffle(operand);
    side.scalesAreWeights = side.canShuffle && isWeight(pool, operand.scale->id);
  }
  return side;
}

class Planner {
public:
  Planner(const Kernel &kernel, const TiledMatmul &matmul, const MatmulPlan &plain, Side lhs,
          Side rhs, const GpuTarget &target)
      : gemm(matmul.gemm), atom(*matmul.fragment.atom), plain(plain), lhs(lhs), rhs(rhs),
        chip(target.chip), forced(target.forced), hasFactors(plain.scalesSums),
        products(gemm.productCount()), terms(gemm.k.extent.valueOr(assumedExtent)),
        batch(estimate(gemm.batch)),
        sumLimit(
            SumLimit::ofMatmul(matmul.quantised ? matmul.quantised->lhs.format : matmul.element)) {
    for (Expr store : kernel.stores) {
      Type type = store->stored()->type;
      resultBytes += double(storageBits(type)) / 8 / double(products);
      storesNarrow &= storageBits(type) <= 16;
      epilogueCycles += type.isBF16() ? chip.costs.calibrated->bf16Cycles : 4;
    }
  }

  std::optional<InterleavedChoice> best(bool maySplit) {
    int64_t lineTerms = lineBytes * 8 / plain.operandBits;
    for (int64_t tileK : {lineTerms, 2 * lineTerms, 4 * lineTerms})
      for (int64_t split : splitsOf(tileK, maySplit))
        for (auto [wavesM, wavesN] : waveGrids)
          if (follows(forced.tileK, tileK) && follows(forced.wavesM, wavesM) &&
              follows(forced.wavesN, wavesN))
            for (int64_t m : sidesOf(lhs, 1, forced.tileM))
              for (int64_t n : sidesOf(rhs, products, forced.tileN))
                consider({m, n, wavesM, wavesN}, tileK, split);
    return winner;
  }

private:
  static bool follows(std::optional<int64_t> choice, int64_t value) {
    return choice.value_or(value) == value;
  }

  /// Only into parts of equal length, which need no masks.
  SmallVector<int64_t> splitsOf(int64_t tileK, bool maySplit) const {
    SmallVector<int64_t> splits;
    int64_t steps = llvm::divideCeil(terms, tileK);
    bool isWhole = maySplit && gemm.k.extent.isConstant() && terms % tileK == 0;
    for (int64_t split = 1; split <= (isWhole ? mostParts : 1); ++split)
      if (steps % split == 0 && (!maySplit || follows(forced.split, split)) &&
          (steps / split >= leastSteps || forced.interleave == 1 || forced.split == split) &&
          !sumLimit.isExceededBy(terms / split))
        splits.push_back(split);
    return splits;
  }

  /// `shares` operands divide a tile's side among them. Only small ones go in single fragments.
  static SmallVector<int64_t> sidesOf(const Side &side, int64_t shares,
                                      std::optional<int64_t> choice) {
    SmallVector<int64_t> sides;
    for (int64_t rows = sideStep; rows * shares <= largestSide; rows += sideStep)
      if ((rows % (2 * sideStep) == 0 || rows < 4 * sideStep) &&
          (choice ? *choice == rows * shares : double(rows - 2 * sideStep) < side.size))
        sides.push_back(rows * shares);
    return sides;
  }

  InterleavedSide staged(const Side &side, int64_t shares, int64_t tile, int64_t waves,
                         int64_t tileK) const {
    bool losesCopy = side.route == Route::Copied && !gemm.k.extent.exactDiv(tileK);
    return {.size = side.size * double(shares),
            .tile = tile,
            .waves = waves,
            .stages = 1,
            .route = losesCopy ? Route::ThroughRegisters : side.route,
            .rowBytes = tileK * side.bits / 8,
            .scaleBytes = side.hasScales ? tileK / atom.a.scales->block : 0,
            .hasShuffledScales = side.scalesAreWeights && forced.relayout != 0,
            .bufferBytes = side.bufferBytes * double(shares)};
  }

  /// Whether all threads move as many blocks, and all waves get whole fragments.
  bool dividesEvenly(const InterleavedSide &side, int64_t shares, int64_t threads) const {
    int64_t rows = side.tile / shares, chunks = rows * side.rowBytes / chunkBytes;
    return rows % (side.waves * atom.m) == 0 && chunks % threads == 0 &&
           (side.route != Route::TransposedInRegisters || llvm::isPowerOf2_64(chunks / threads));
  }

  /// Of one thread.
  int64_t registersOf(const InterleavedSide &side, const Side &kind, int64_t threads) const {
    int64_t rows = side.tile / side.waves,
            blocks = side.tile * side.rowBytes / chunkBytes / threads;
    int64_t fragments = rows * side.rowBytes / registerBytes / chip.waveSize;
    int64_t scales = 2 * rows * side.scaleBytes / chip.waveSize;
    int64_t waiting = side.route == Route::Copied ? 0 : blocks * chunkBytes / registerBytes;
    bool isRagged = std::fmod(side.size, double(side.tile)) != 0;
    int64_t addresses = kind.hasGuards ? 3 * blocks : isRagged || !kind.isKMajor ? blocks : 0;
    // Where the stage runs along the side, the swizzle gives each fragment an address of its own.
    if (!kind.isKMajor && side.route != Route::TransposedInRegisters)
      addresses += rows / atom.m;
    return fragments + waiting + addresses +
           (side.hasShuffledScales ? llvm::divideCeil(scales, registerBytes) : scales);
  }

  /// As many as help, within `room` bytes. False if too few fit.
  static bool giveStages(InterleavedSide &left, InterleavedSide &right, int64_t room) {
    int64_t leftBytes = left.tile * left.rowBytes, rightBytes = right.tile * right.rowBytes;
    auto tryStages = [&](int64_t ofLeft, int64_t ofRight) {
      left.stages = ofLeft;
      right.stages = ofRight;
      return ofLeft * leftBytes + ofRight * rightBytes <= room;
    };
    bool copiesLeft = left.route == Route::Copied, copiesRight = right.route == Route::Copied;
    if (!copiesLeft && !copiesRight)
      return tryStages(2, 2) || tryStages(1, 1);
    if (copiesLeft != copiesRight)
      return tryStages(2 + copiesLeft, 2 + copiesRight);
    int64_t wanted = 2 + llvm::divideCeil(bytesAhead, leftBytes + rightBytes);
    for (int64_t stages = std::min(wanted, mostStages); stages > 2; --stages)
      if (tryStages(stages, stages))
        return true;
    return leftBytes >= rightBytes ? tryStages(3, 2) || tryStages(2, 3)
                                   : tryStages(2, 3) || tryStages(3, 2);
  }

  void consider(const TileShape &tile, int64_t tileK, int64_t split) {
    int64_t threads = tile.wavesM * tile.wavesN * chip.waveSize;
    bool pairs = storesNarrow && split == 1 && rhs.isKMajor &&
                 tile.n % (products * tile.wavesN * 2 * atom.n) == 0;
    InterleavedMatmul matmul{.batch = batch,
                             .steps = double(llvm::divideCeil(terms, tileK * split)),
                             .tileK = tileK,
                             .split = split,
                             .hasFactors = hasFactors,
                             .lhs = staged(lhs, 1, tile.m, tile.wavesM, tileK),
                             .rhs = staged(rhs, products, tile.n, tile.wavesN, tileK),
                             .resultBytes = resultBytes,
                             .storedRun = atom.n * (pairs ? 2 : 1),
                             .epilogueCycles = 4 + (split == 1 ? epilogueCycles : 0)};
    if (!dividesEvenly(matmul.lhs, 1, threads) || !dividesEvenly(matmul.rhs, products, threads))
      return;
    // Columns share their factors only in tiles that line up with the factors' own.
    if (hasFactors && !llvm::isPowerOf2_64(tile.n))
      return;
    offer(matmul, threads, pairs, 0);

    // Scales that are no weights would have to be shuffled in every call.
    double shuffles = 0;
    for (auto [side, kind] : {std::pair(&matmul.lhs, &lhs), std::pair(&matmul.rhs, &rhs)}) {
      if (!kind->canShuffle || side->hasShuffledScales || forced.relayout == 0)
        continue;
      double bytes = batch * side->size * double(terms) / double(atom.a.scales->block);
      shuffles += streamingCycles(chip, bytes, bytes);
      side->hasShuffledScales = true;
      offer(matmul, threads, pairs, forced.relayout == 1 ? -shuffles : shuffles);
    }
  }

  void offer(InterleavedMatmul matmul, int64_t threads, bool pairs, double extraCycles) {
    InterleavedSide &left = matmul.lhs, &right = matmul.rhs;
    int64_t others =
        spareRegisters + registersOf(left, lhs, threads) + registersOf(right, rhs, threads);
    int64_t registers = others + left.tile * right.tile / threads;
    // Vector instructions cannot reach AGPRs. A row's factor is held for two steps and as a
    // product.
    if (hasFactors) {
      registers +=
          blockSumRegisters + 4 * left.tile / left.waves / atom.m * matmul.tileK / factorBlock;
      others = registers;
    }
    for (int64_t resident : {1, 2}) {
      matmul.resident = resident;
      if (others > chip.generalRegisters || registers * threads * resident > chip.unitRegisters ||
          !giveStages(left, right, chip.unitSharedBytes / resident))
        return;
      double cycles = interleavedCycles(chip, atom, matmul) + extraCycles;
      if ((winner && cycles >= leastCycles) ||
          !follows(forced.stages, std::min(left.stages, right.stages)))
        continue;
      leastCycles = cycles;
      winner = {planOf(matmul, pairs), matmul.split};
    }
  }

  MatmulPlan planOf(const InterleavedMatmul &matmul, bool pairs) const {
    const InterleavedSide &left = matmul.lhs, &right = matmul.rhs;
    Feed ofLeft{left.stages, left.route == Route::Copied};
    Feed ofRight{right.stages, right.route == Route::Copied};
    int64_t stages = std::min(left.stages, right.stages);
    return {.mmaM = plain.mmaM,
            .operandBits = plain.operandBits,
            .scalesSums = hasFactors,
            .tile = {left.tile, right.tile, left.waves, right.waves},
            .tileK = matmul.tileK,
            .stages = stages,
            .extraLhsStages = left.stages - stages,
            .extraRhsStages = right.stages - stages,
            .resident = matmul.resident,
            .interleaves = true,
            .schedule = Schedule::interleaved(ofLeft, ofRight,
                                              hasFactors || lhs.hasScales || rhs.hasScales),
            .copiesLhs = ofLeft.isCopied,
            .copiesRhs = ofRight.isCopied,
            .pairsFragments = pairs,
            .shuffledLhsScales = left.hasShuffledScales,
            .shuffledRhsScales = right.hasShuffledScales};
  }

  const Gemm &gemm;
  const MmaAtom &atom;
  const MatmulPlan &plain;
  const Side lhs, rhs;
  const Chip &chip;
  const Forced &forced;
  const bool hasFactors;
  const int64_t products, terms;
  const double batch;
  const SumLimit sumLimit;
  double resultBytes = 0, epilogueCycles = 0;
  bool storesNarrow = true;
  std::optional<InterleavedChoice> winner;
  double leastCycles = 0;
};

/// Choices about tiles are about the plain loop's unless they come with `interleave=1`, so that a
/// tuning file means what it did when it was measured.
bool isWanted(const Forced &forced) {
  if (forced.interleave)
    return forced.interleave == 1;
  return !forced.mmaM && !forced.tileM && !forced.tileN && !forced.wavesN && !forced.stages;
}

} // namespace

std::optional<InterleavedChoice> chooseInterleaved(const Kernel &kernel, const MatmulPlan &plain,
                                                   Pool &pool, const GpuTarget &target,
                                                   bool maySplit) {
  const Chip &chip = target.chip;
  if (!chip.costs.calibrated || target.optLevel < 3 || !isWanted(target.forced) ||
      plain.mmaM != chip.mmaAtoms.front().m || plain.operandBits > (plain.scalesSums ? 8 : 16))
    return std::nullopt;
  if (std::optional<Index> excess = excessOverNarrow(kernel); !excess || excess->offset() != 0)
    return std::nullopt;
  Kernel usual = usualVersion(kernel).apply(kernel, pool);
  TiledMatmul matmul(usual, plain, pool, chip);
  const std::optional<QuantisedMma> &formats = matmul.quantised;
  std::optional<Side> lhs =
      sideOf(matmul, matmul.lhs, formats ? formats->lhs.bits() : plain.operandBits, pool, chip);
  std::optional<Side> rhs;
  for (const TiledMatmul::Operand &operand : matmul.rights) {
    std::optional<Side> own =
        sideOf(matmul, operand, formats ? formats->rhs.bits() : plain.operandBits, pool, chip);
    if (!lhs || !own || (rhs && (own->route != rhs->route || own->isKMajor != rhs->isKMajor)))
      return std::nullopt;
    rhs = own;
  }
  return Planner(usual, matmul, plain, *lhs, *rhs, target).best(maySplit);
}

std::vector<Kernel> shuffleScales(Kernel &kernel, const MatmulPlan &plan, Pool &pool,
                                  const Chip &chip) {
  std::vector<Kernel> copies;
  for (bool isLhs : {true, false})
    if (isLhs ? plan.shuffledLhsScales : plan.shuffledRhsScales) {
      TiledMatmul matmul(kernel, plan, pool, chip);
      copies.push_back(WaveScales(matmul, plan, isLhs).shuffle(kernel, pool));
    }
  return copies;
}

MatmulPlan withoutInterleaving(const MatmulPlan &plan, const Gemm &gemm) {
  constexpr int64_t side = 128;
  int64_t products = gemm.productCount();
  return {.mmaM = plan.mmaM,
          .operandBits = plan.operandBits,
          .scalesSums = plan.scalesSums,
          .tile = {side, side / int64_t(llvm::bit_ceil(uint64_t(products))) * products, 2, 2},
          .tileK = lineBytes * 8 / plan.operandBits,
          .schedule = Schedule::prefetching(1, /*peelsLastStep=*/false)};
}

} // namespace tw::gpu
