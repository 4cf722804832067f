// Chooses a matmul's instruction, tile, schedule and split, within the chip's budgets.
#include "compiler/gpu/matmul/MatmulPlan.h"

#include "compiler/gpu/cost/MatmulCost.h"
#include "compiler/gpu/matmul/ChannelsLast.h"
#include "compiler/gpu/matmul/InterleavedPlan.h"
#include "compiler/gpu/matmul/TiledMatmul.h"
#include "compiler/kernel/cores/Nibbles.h"
#include "compiler/kernel/cores/Siblings.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// The results of a wave that has no matrix instruction. More gain nothing, and compile slowly.
constexpr int64_t largestOuterProduct = 64 * 64;
/// Registers for addresses, guards and counters.
constexpr int64_t spareRegisters = 36;
constexpr int64_t registerBytes = 4;
/// What an element that is loaded on its own takes besides, for its address and its guard.
constexpr int64_t gatherBytes = 6;

/// The type that both operands are staged in, which is as narrow as an instruction allows.
Type operandType(const Contraction &c, Pool &pool, const Chip &chip) {
  Type accumulator = c.accumulator->type;
  Narrow lhs = narrowed(c.lhs), rhs = narrowed(c.rhs);
  auto fitsI8 = [](Narrow n) { return n.value->type.getIntOrFloatBitWidth() + n.isUnsigned <= 8; };
  if (accumulator.isInteger(32) && fitsI8(lhs) && fitsI8(rhs))
    return pool.intType(8);
  Type narrow = lhs.value->type;
  bool staysNarrow = accumulator.isF32() && narrow == rhs.value->type && chip.mmaFor(narrow);
  return staysNarrow ? narrow : accumulator;
}

bool mayUseTf32(const Contraction &c, Pool &pool, const GpuTarget &target) {
  bool isConvolution = !llvm::all_of(loadsOf({c.lhs, c.rhs}), visitsOnce);
  return (target.tf32 == Tf32::Always || (target.tf32 == Tf32::Convolutions && isConvolution)) &&
         target.chip.mmaFor(FloatTF32Type::get(pool.context));
}

/// What a matmul's operands become on their way to shared memory.
struct Staged {
  /// The type of both, or of the wider one.
  Type element;
  /// Set where an instruction takes small floats as they are.
  std::optional<QuantisedMma> quantised;
  /// Whether there are small floats that it does not take.
  bool isWidened = false;
  std::optional<BlockScaled> blockScaled = std::nullopt;
  bool isTf32 = false;

  /// What the instruction takes the operands for.
  Type multiplied() const { return isTf32 ? FloatTF32Type::get(element.getContext()) : element; }

  const MmaAtom *atom(const Chip &chip, std::optional<int64_t> m = std::nullopt) const {
    return quantised ? quantised->atom(chip, m) : chip.mmaFor(multiplied(), m);
  }
};

/// This may rewrite the kernel, and then updates `c`.
Staged chooseStaged(Kernel &kernel, Pool &pool, Contraction &c, const GpuTarget &target) {
  const Chip &chip = target.chip;
  bool isSmall = hasSmallFloats(c) && c.siblings.empty();
  auto [own, apart] = isSmall ? prepareSmallFloats(kernel, pool, c, chip) : SmallFloats();
  if (own)
    return {own->lhs.bits() >= own->rhs.bits() ? own->lhs.format : own->rhs.format, own, false,
            apart};
  Type element = apart ? narrowed(apart->lhs).value->type : operandType(c, pool, chip);
  return {element, std::nullopt, isSmall, apart, element.isF32() && mayUseTf32(c, pool, target)};
}

/// The bytes that each element of an operand takes in a stage, and in registers on its way there.
struct ElementBytes {
  double shared = 0, staging = 0;
};

struct Candidate {
  const MmaAtom *atom;
  TileShape tile;
  int64_t tileK, stages, split, resident;
  bool hasBlocks;
};

class Planner {
public:
  /// `isLong`: whether to take a K of unknown length for a long one.
  Planner(const Contraction &c, const Staged &staged, const GpuTarget &target, bool isLong)
      : c(c), target(target), chip(target.chip), operands(staged), element(staged.element),
        hasMma(staged.atom(chip) != nullptr), bytes(llvm::divideCeil(storageBits(element), 8)),
        accumulatorBytes(storageBits(c.accumulator->type) / 8),
        sumLimit(SumLimit::ofMatmul(staged.multiplied())), isLong(isLong),
        products(std::ssize(c.products())) {
    if (staged.quantised) {
      lhs = bytesOf(staged.quantised->lhs, staged.atom(chip)->a, c.m);
      rhs = bytesOf(staged.quantised->rhs, staged.atom(chip)->b, c.n);
      return;
    }
    lhs = {double(bytes), double(stagingBytes(c.lhs, c.m, c.k))};
    rhs = {double(bytes)};
    for (const Product &product : c.products())
      rhs.staging = std::max(rhs.staging, double(stagingBytes(product.rhs, c.n, c.k)));
  }

  std::optional<Candidate> best(bool maySplit) const {
    const Forced &forced = target.forced;
    MatmulSizes sizes{estimate(c.batch),
                      estimate(c.m),
                      estimate(c.n) * double(products),
                      estimate(c.k),
                      (lhs.shared + rhs.shared) / 2,
                      accumulatorBytes};
    // A part's end would mask its scales within a block, which then is no block.
    maySplit &= !operands.blockScaled || tripCount(c.k).exactDiv(stepAlongK());
    ArrayRef<int64_t> splits = ArrayRef(splitCounts).take_front(maySplit ? SIZE_MAX : 1);
    Shortlist<Candidate> shortlist;
    for (const MmaAtom *atom : atoms()) {
      Fragment fragment = matmulFragment(chip, atom, element);
      for (TileShape tile : chip.tiles) {
        // Each product gets a half or a quarter of the columns.
        tile.n = tile.n / int64_t(llvm::bit_ceil(uint64_t(products))) * products;
        for (int64_t split : splits) {
          std::optional<Candidate> candidate = fit(fragment, tile, split);
          if (!candidate || (split > 1 && sizes.k < double(split * candidate->tileK)))
            break;
          shortlist.offer(*candidate,
                          matmulCycles(chip, atom, sizes, tile, candidate->tileK, split),
                          {{forced.mmaM, fragment.m},
                           {forced.tileM, tile.m},
                           {forced.tileN, tile.n},
                           {forced.wavesN, tile.wavesN},
                           {forced.split, split}});
        }
      }
    }
    return shortlist.best();
  }

private:
  /// The chip's first for these operands, which may be null, and the one that is forced.
  SmallVector<const MmaAtom *, 2> atoms() const {
    SmallVector<const MmaAtom *, 2> found{operands.atom(chip)};
    if (const MmaAtom *wanted = operands.atom(chip, target.forced.mmaM);
        wanted && wanted != found[0])
      found.push_back(wanted);
    return found;
  }

  ElementBytes bytesOf(const QuantisedMma::Operand &operand, const MmaOperand &taken,
                       ArrayRef<Loop> side) const {
    return {operand.stagedBytes(taken),
            double(stagingBytes(operand.bytes, side, operand.k) * operand.bits()) / 8};
  }

  /// The bytes of registers that each element of an operand will most likely take on its way to
  /// shared memory: none if it is copied there, and most if it needs a load and an address each.
  int64_t stagingBytes(Expr operand, ArrayRef<Loop> side, ArrayRef<Loop> k) const {
    Expr value = narrowed(operand).value;
    Exprs loads = loadsOf(value);
    if (loads.empty())
      return bytes;
    Loops loops(side);
    llvm::append_range(loops, k);
    Expr load = largestLoad(loads, loops);
    auto runsAlong = [&](const Loop &loop) {
      return isContiguous(load, loop) && !load->guard()->varies[loop.id] &&
             loop.extent.valueOr(0) * bytes % chunkBytes == 0;
    };
    bool alongK = runsAlong(k.back()), alongSide = runsAlong(side.back());
    if (!alongK && !alongSide)
      return bytes + gatherBytes;
    const std::optional<CopyAtom> &copy = chip.copies.async;
    bool mayCopy = copy && hasMma && target.optLevel >= 3 && load == value &&
                   storageBits(load->type) == bytes * 8 &&
                   (copy->fillsZeros || load->guard()->isTrue());
    return mayCopy && (alongK || chip.copies.transposing(bytes * 8)) ? 0 : bytes;
  }

  /// Rows of 128 bytes use whole cache lines, and the swizzle spreads them over all banks.
  int64_t stepAlongK() const {
    bool isShort = hasMma && estimate(c.k) * double(bytes) <= double(chip.leastStepBytes);
    return (isShort ? chip.leastStepBytes : lineChunks * chunkBytes) * 8 / storageBits(element);
  }

  std::optional<Candidate> fit(const Fragment &fragment, const TileShape &tile,
                               int64_t split) const {
    int64_t waveM = tile.m / tile.wavesM, waveN = tile.n / tile.wavesN;
    if (waveM % fragment.m != 0 || waveN % (products * fragment.n) != 0 ||
        (!hasMma && waveM * waveN > largestOuterProduct))
      return std::nullopt;
    int64_t tileK = stepAlongK(), threads = tile.wavesM * tile.wavesN * chip.waveSize;
    auto inStep = [&](double ofLhs, double ofRhs) {
      return int64_t((double(tile.m) * ofLhs + double(tile.n) * ofRhs) * double(tileK));
    };
    int64_t scaleBytes = operands.blockScaled ? (tile.m + tile.n) * accumulatorBytes : 0;
    int64_t stageBytes = inStep(lhs.shared, rhs.shared) + scaleBytes;
    bool hasBlocks = isLong || sumLimit.isExceededBy(tripCount(c.k).ceilDiv(split));

    int64_t accumulated = (1 + hasBlocks + (scaleBytes > 0)) * tile.m * tile.n * accumulatorBytes;
    int64_t staged = inStep(lhs.staging, rhs.staging);
    int64_t fragments = waveM / fragment.m + waveN / fragment.n;
    int64_t registers = spareRegisters + accumulated / registerBytes / threads +
                        fragments * chunkBytes / registerBytes + staged / registerBytes / threads;
    if (registers > std::min(chip.threadRegisters, chip.unitRegisters / threads) ||
        stageBytes > chip.sharedBytes)
      return std::nullopt;

    // Two resident workgroups hide each other's waits better than a deeper pipeline does, but
    // copies need two stages to run in the background at all.
    int64_t wantedStages = 1 + (staged == 0 ? chip.copies.async->groupsInFlight : 1);
    // With one stage nothing is copied, and beside scales the registers have no room for that.
    bool mustCopy = staged == 0 && fragment.atom && fragment.atom->a.scales;
    int64_t leastBytes = stageBytes * (wantedStages > 2 || mustCopy ? 2 : 1);
    bool twoFit =
        registers * threads * 2 <= chip.unitRegisters && leastBytes * 2 <= chip.unitSharedBytes;
    int64_t resident = twoFit ? 2 : 1;
    int64_t room = std::min(chip.sharedBytes, chip.unitSharedBytes / resident);
    auto steps = int64_t(std::ceil(estimate(c.k) / double(split * tileK)));
    int64_t stages = std::clamp<int64_t>(std::min(room / stageBytes, steps), 1, wantedStages);
    if (target.optLevel < 3)
      stages = 1;
    stages = std::clamp<int64_t>(target.forced.stages.value_or(stages), 1,
                                 chip.sharedBytes / stageBytes);
    return Candidate{fragment.atom, tile, tileK, stages, split, resident, hasBlocks};
  }

  const Contraction &c;
  const GpuTarget &target;
  const Chip &chip;
  const Staged &operands;
  Type element;
  bool hasMma;
  int64_t bytes, accumulatorBytes;
  SumLimit sumLimit;
  bool isLong;
  int64_t products;
  ElementBytes lhs, rhs;
};

Schedule scheduleOf(const Candidate &chosen, const Index &k, const GpuTarget &target) {
  const CopyAtoms &copies = target.chip.copies;
  // Fetches past the end of K are masked. Where nothing else needs that mask and it is not free,
  // the last step gets code of its own.
  Index steps = k.ceilDiv(chosen.tileK);
  bool savesMask =
      copies.globalLoad.addressing == CopyAtom::Addressing::Buffer && k.exactDiv(chosen.tileK);
  bool peels =
      chosen.stages <= 2 && !chosen.hasBlocks && steps.isConstant() && (steps == 1 || savesMask);
  Schedule schedule =
      target.optLevel >= 3 ? Schedule::prefetching(chosen.stages, peels) : Schedule::serial();
  if (chosen.atom && copies.async && copies.async->delaysReads)
    schedule.readFirst();
  return schedule;
}

MatmulPlan planOf(const Candidate &chosen, const Gemm &gemm, const Staged &staged,
                  const GpuTarget &target) {
  return {.mmaM = chosen.atom ? std::optional(chosen.atom->m) : std::nullopt,
          .operandBits = storageBits(staged.element),
          .isTf32 = staged.isTf32,
          .scalesSums = staged.blockScaled.has_value(),
          .tile = chosen.tile,
          .tileK = chosen.tileK,
          .stages = chosen.stages,
          .resident = chosen.resident,
          .schedule = scheduleOf(chosen, gemm.k.extent, target),
          .longSum = SumLimit::ofMatmul(staged.multiplied()).plan(chosen.hasBlocks)};
}

Plan explained(const MatmulPlan &plan, const Staged &staged, const Chip &chip) {
  Type element = staged.element;
  if (plan.mmaM) {
    std::string reason = "a matrix instruction takes its types";
    if (staged.isWidened)
      reason = llvm::formatv("its small floats are widened to {0} in registers", element);
    else if (staged.quantised && staged.quantised->exponent() != 0)
      reason = "a matrix instruction takes its f8E4M3FN, recoded exactly as f8E4M3FNUZ";
    if (staged.blockScaled)
      reason += ", and the blocks' scales multiply each step's sums";
    if (staged.isTf32)
      reason = "a matrix instruction rounds its operands to tf32, as was asked";
    return {plan, reason, staged.atom(chip, plan.mmaM)->mnemonic};
  }
  return {plan,
          llvm::formatv("{0} has no matrix instruction that is exact for {1}", chip.name, element)};
}

/// Stores an operand first if every tile would otherwise compute it again at some cost.
std::optional<Kernel> storeCostlyOperand(Kernel &kernel, Pool &pool, const Contraction &c) {
  for (const auto &[operand, otherSide] : {std::pair(c.lhs, c.n), std::pair(c.rhs, c.m)}) {
    // What is quantised stays as small as it is.
    std::optional<Quantised> quantised = matchQuantised(pool, operand, c.k);
    bool isSmall = quantised && quantised->isFloat();
    if (isDequantised(narrowed(operand).value))
      continue;
    Expr value = isSmall ? quantised->storage : narrowed(operand).value;
    Exprs loads = loadsOf(value);
    int64_t masks = llvm::count_if(postOrder(value), [](Expr part) {
      return part->type && part->type.isInteger(1) && part->kind != Node::Constant;
    });
    if (costOf(value) - masks <= cheapOperand || estimate(otherSide) <= 256 || loads.empty() ||
        !llvm::all_of(loads, visitsOnce) || storageBits(value->type) < 8 ||
        !llvm::isPowerOf2_32(storageBits(value->type)))
      continue;
    Loops loops = filter(kernel.loops, value->varies);
    llvm::append_range(loops, filter(c.k, value->varies));
    return storeFirst(kernel, pool, value, loops);
  }
  return std::nullopt;
}

bool canCopy(const TiledMatmul &matmul, const TiledMatmul::Operand &operand, Pool &pool,
             const Chip &chip, bool narrowIndices) {
  Index anyBatch = Index::loop(LoopId::probe(0), matmul.tiles[0]);
  Index anyTile = Index::loop(LoopId::probe(1), operand.side.extent.ceilDiv(operand.stages.side));
  return chip.copies.async && !operand.isRecoded &&
         Staging(pool, chip, matmul.tileOf(operand, anyBatch, anyTile), operand.stages,
                 matmul.threads)
             .suits(*chip.copies.async, narrowIndices);
}

bool copiesLhs(const TiledMatmul &matmul, Pool &pool, const Chip &chip, bool narrowIndices) {
  return canCopy(matmul, matmul.lhs, pool, chip, narrowIndices);
}

bool copiesRhs(const TiledMatmul &matmul, Pool &pool, const Chip &chip, bool narrowIndices) {
  return llvm::all_of(matmul.rights, [&](const TiledMatmul::Operand &rhs) {
    return canCopy(matmul, rhs, pool, chip, narrowIndices);
  });
}

} // namespace

std::vector<Kernel> planMatmul(Kernel kernel, Pool &pool, const GpuTarget &target,
                               bool mayAddKernels) {
  std::optional<Contraction> c = matchContractionOrSiblings(kernel);
  if (!c || !c->isMatmul() || tripCount(kernel.loops) == 0 ||
      !llvm::is_contained({32U, 64U}, storageBits(c->accumulator->type)))
    return {};
  orderForReading(*c);
  if (mayAddKernels)
    if (std::optional<Kernel> first = storeCostlyOperand(kernel, pool, *c))
      return target.planEach({*first, kernel}, pool);

  Staged staged = chooseStaged(kernel, pool, *c, target);
  std::optional<Candidate> chosen =
      Planner(*c, staged, target, false).best(mayAddKernels && target.optLevel >= 3);
  if (!chosen)
    return {};
  Gemm gemm = toGemm(kernel, pool, *c);
  MatmulPlan plan = planOf(*chosen, gemm, staged, target);
  int64_t split = chosen->split;
  if (auto interleaved = chooseInterleaved(kernel, plan, pool, target, mayAddKernels)) {
    plan = interleaved->plan;
    split = interleaved->split;
  }
  if (split > 1) {
    Kernel partial = splitAlongK(kernel, pool, gemm, split, plan.tileK);
    std::vector<Kernel> parts = planMatmul(partial, pool, target, false);
    if (parts.empty())
      parts = target.plan(partial, pool);
    parts.back().plan.split = split;
    llvm::append_range(parts, target.plan(kernel, pool));
    return parts;
  }

  if (SumLimit limit = SumLimit::ofMatmul(staged.multiplied());
      limit.mayBeExceededBy(gemm.k.extent)) {
    std::optional<Candidate> withBlocks = Planner(*c, staged, target, true).best(false);
    if (!withBlocks)
      return {};
    limit.provide(plan.longSum,
                  explained(planOf(*withBlocks, gemm, staged, target), staged, target.chip));
  }
  std::vector<Kernel> kernels =
      target.planEach(shuffleScales(kernel, plan, pool, target.chip), pool);
  for (Kernel &copy : kernels)
    copy.plan.isRelayout = true;
  kernel.plan = explained(plan, staged, target.chip);
  kernels.push_back(kernel);
  return kernels;
}

MatmulPlan planMatmulVersion(const Kernel &kernel, MatmulPlan plan, Pool &pool, const Chip &chip,
                             bool narrowIndices) {
  if (plan.interleaves) {
    plan.schedule.verifyInterleaved();
    TiledMatmul matmul(kernel, plan, pool, chip);
    if (narrowIndices && (!plan.copiesLhs || copiesLhs(matmul, pool, chip, narrowIndices)) &&
        (!plan.copiesRhs || copiesRhs(matmul, pool, chip, narrowIndices)))
      return plan;
    plan = withoutInterleaving(plan, matmul.gemm);
  }
  plan.schedule.verify(plan.stages);
  plan.copiesLhs = plan.copiesRhs = false;
  const std::optional<CopyAtom> &copy = chip.copies.async;
  if (!copy)
    return plan;
  TiledMatmul matmul(kernel, plan, pool, chip);
  // A copy would write a single stage while it is being read.
  plan.copiesLhs = plan.stages > 1 && copiesLhs(matmul, pool, chip, narrowIndices);
  plan.copiesRhs = plan.stages > 1 && copiesRhs(matmul, pool, chip, narrowIndices);
  if (copy->delaysReads && !plan.copiesLhs && !plan.copiesRhs)
    plan.schedule.drop(Action::Kind::Read);
  // The version for any sizes needs more registers than the planner counted on.
  if (!narrowIndices && !(plan.copiesLhs && plan.copiesRhs))
    plan.resident = 1;
  return plan;
}

} // namespace tw::gpu
