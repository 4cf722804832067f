// Chooses a product's instruction, tile, pipeline depth and split, within the chip's budgets.
#include "compiler/gpu/matmul/Matmul.h"
#include "compiler/gpu/pipeline/LongSums.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

// The cost model's figures, for one compute unit.
constexpr double tileCycles = 1200, launchCycles = 4000;
constexpr double leastStepCycles = 400, sharedPathCost = 6, idleCost = 4;
/// The results of a wave that has no matrix instruction. More gain nothing, and compile slowly.
constexpr int64_t largestOuterProduct = 64 * 64;
/// Without one, shared memory keeps up with a square wave of this side or more.
constexpr double fedOuterProduct = 40;
/// Registers for addresses, guards and counters.
constexpr int64_t spareRegisters = 36;

/// The type that both factors are staged in, which is as narrow as an instruction allows.
Type operandType(const Contraction &c, Pool &pool, const Chip &chip) {
  Type sum = c.accumulator->type;
  Narrow lhs = narrowed(c.lhs), rhs = narrowed(c.rhs);
  auto fitsI8 = [](Narrow n) { return n.value->type.getIntOrFloatBitWidth() + n.isUnsigned <= 8; };
  if (sum.isInteger(32) && fitsI8(lhs) && fitsI8(rhs))
    return pool.intType(8);
  Type narrow = lhs.value->type;
  return sum.isF32() && narrow == rhs.value->type && chip.instructionFor(narrow) ? narrow : sum;
}

struct Choice {
  TileShape tile;
  int64_t k, stages, split, resident;
  bool hasBlocks;
  double cycles;
};

class Planner {
public:
  /// `isLong`: whether to take a sum of unknown length for a long one.
  Planner(const Contraction &c, Type element, const GpuTarget &target, bool isLong)
      : c(c), target(target), chip(target.chip), instruction(chip.instructionFor(element)),
        bytes(storageBits(element) / 8), sumBytes(storageBits(c.accumulator->type) / 8),
        sumLimit(SumLimit::ofMatmul(element)), isLong(isLong) {}

  std::optional<Choice> best(bool maySplit) const {
    std::optional<Choice> best;
    for (const TileShape &tile : chip.tiles)
      for (int64_t split :
           ArrayRef(splitCounts).take_front(maySplit ? std::size(splitCounts) : 1)) {
        std::optional<Choice> choice = fit(tile, split);
        if (!choice || (split > 1 && estimate(c.k) < double(split * choice->k)))
          break;
        choice->cycles *= target.handicap(
            {{"tile_m", tile.m}, {"tile_n", tile.n}, {"waves_n", tile.wavesN}, {"split", split}});
        if (!best || choice->cycles < best->cycles)
          best = choice;
      }
    return best;
  }

private:
  /// The bytes of registers that each element of a factor will most likely take on its way to
  /// shared memory: none if it is copied there, and most if it needs a load and an address each.
  int64_t stagingBytes(Expr factor, ArrayRef<Loop> side) const {
    Expr value = narrowed(factor).value;
    Exprs loads = loadsOf(value);
    if (loads.empty())
      return bytes;
    Loops loops(side);
    llvm::append_range(loops, c.k);
    Expr load = largestLoad(loads, loops);
    auto runsAlong = [&](const Loop &loop) {
      return isContiguous(load, loop) && !load->guard()->varies[loop.id] &&
             loop.extent.valueOr(0) * bytes % chunkBytes == 0;
    };
    bool alongSum = runsAlong(c.k.back()), alongSide = runsAlong(side.back());
    if (!alongSum && !alongSide)
      return bytes + 6;
    bool mayCopy = chip.copiesToShared && instruction && target.optLevel >= 3 && load == value &&
                   storageBits(load->type) == bytes * 8 &&
                   (chip.loadsMatrices || load->guard()->isTrue());
    return mayCopy && (alongSum || (chip.loadsMatrices && bytes == 2)) ? 0 : bytes;
  }

  std::optional<Choice> fit(const TileShape &tile, int64_t split) const {
    Fragment fragment = fragmentOf(chip, instruction, bytes);
    int64_t waveM = tile.m / tile.wavesM, waveN = tile.n / tile.wavesN;
    if (waveM % fragment.m != 0 || waveN % fragment.n != 0 ||
        (!instruction && waveM * waveN > largestOuterProduct))
      return std::nullopt;
    // Rows of 128 bytes use whole cache lines, and the swizzle spreads them over all banks.
    int64_t k = 128 / bytes;
    if (instruction && chip.loadsMatrices && estimate(c.k) <= double(k) / 2)
      k /= 2;
    int64_t threads = tile.wavesM * tile.wavesN * chip.waveSize;
    int64_t stageBytes = (tile.m + tile.n) * k * bytes;
    int64_t staged = (tile.m * stagingBytes(c.lhs, c.m) + tile.n * stagingBytes(c.rhs, c.n)) * k;
    bool hasBlocks = isLong || sumLimit.isExceededBy(tripCount(c.k).ceilDiv(split));
    int64_t registers =
        spareRegisters + (hasBlocks ? 2 : 1) * tile.m * tile.n * sumBytes / 4 / threads +
        (waveM / fragment.m + waveN / fragment.n) * chunkBytes / 4 + staged / 4 / threads;
    int64_t limit = std::min(chip.threadRegisters, chip.unitRegisters / threads);
    if (registers > limit || stageBytes > chip.sharedBytes)
      return std::nullopt;

    double steps = std::ceil(estimate(c.k) / double(split * k));
    int64_t stages = staged == 0 && chip.loadsMatrices ? 4 : 2;
    // Two resident workgroups hide each other's waits better than a deeper pipeline does, but
    // copies need two stages to run in the background at all.
    int64_t leastBytes = stageBytes * (stages > 2 ? 2 : 1);
    bool twoFit =
        registers * threads * 2 <= chip.unitRegisters && leastBytes * 2 <= chip.unitSharedBytes;
    int64_t resident = twoFit ? 2 : 1;
    int64_t room = std::min(chip.sharedBytes, chip.unitSharedBytes / resident);
    stages = std::clamp<int64_t>(std::min(room / stageBytes, int64_t(steps)), 1, stages);
    if (target.optLevel < 3)
      stages = 1;
    stages = std::clamp<int64_t>(target.forced("stages").value_or(stages), 1,
                                 chip.sharedBytes / stageBytes);

    double tiles = estimate(c.batch) * std::ceil(estimate(c.m) / double(tile.m)) *
                   std::ceil(estimate(c.n) / double(tile.n)) * double(split);
    double starved = fedOuterProduct / 2 * (1 / double(waveM) + 1 / double(waveN));
    double rate = instruction ? double(instruction->rate)
                              : fmaRate * 4 / double(bytes) / std::max(starved, 1.0);
    double compute = double(tile.m * tile.n * k) / rate,
           traffic = double(stageBytes) / globalBytesPerCycle;
    double step = std::max(compute, traffic) + std::min(compute, traffic) / 2 + 60;
    double results = double(tile.m * tile.n * sumBytes) / globalBytesPerCycle;
    // Workgroups that share a unit hide each other's waits, so a last, partial round costs little.
    // Multiply-adds have fewer waits to hide.
    double busy = tiles / double(chip.computeUnits);
    double cycles = (busy <= 1 ? 1 : std::lerp(busy, std::ceil(busy), instruction ? 0.1 : 0.5)) *
                    (steps * step + results);
    // Idle units are worth another plan, unless the kernel is over as soon as it is launched.
    cycles += idleCost * std::max(0.0, cycles - launchCycles) * std::max(0.0, 1 - busy);
    cycles = std::max(cycles, steps * leastStepCycles) + tileCycles;
    // All units share one cache and one memory, however few of them are busy. Multiply-adds are
    // slow enough to hide that.
    double m = estimate(c.m), n = estimate(c.n);
    double read = (m * std::ceil(n / double(tile.n)) + n * std::ceil(m / double(tile.m))) *
                  estimate(c.k) * double(bytes);
    double written = m * n * double(sumBytes * (split > 1 ? 2 * split + 1 : 1));
    cycles += (instruction ? sharedPathCost : 0) * estimate(c.batch) * (read + written) /
              globalBytesPerCycle / double(chip.computeUnits);
    if (split > 1)
      cycles = 1.1 * cycles + launchCycles;
    return Choice{tile, k, stages, split, resident, hasBlocks, cycles};
  }

  const Contraction &c;
  const GpuTarget &target;
  const Chip &chip;
  const MatrixInstruction *instruction;
  int64_t bytes, sumBytes;
  SumLimit sumLimit;
  bool isLong;
};

Plan planOf(const Choice &choice, Type element, const GpuTarget &target) {
  const MatrixInstruction *instruction = target.chip.instructionFor(element);
  Plan plan = instruction
                  ? Plan("matrix", "a matrix instruction takes its types")
                  : Plan("fma", llvm::formatv("{0} has no matrix instruction that is exact for {1}",
                                              target.chip.name, element));
  if (instruction)
    plan.set("instruction", instruction->mnemonic);
  plan.set("tile_m", choice.tile.m).set("tile_n", choice.tile.n).set("tile_k", choice.k);
  plan.set("waves_m", choice.tile.wavesM).set("waves_n", choice.tile.wavesN);
  plan.set("stages", choice.stages).set("operand_bits", storageBits(element));
  plan.set("prefetch", target.optLevel >= 3).set("resident", choice.resident);
  if (choice.hasBlocks)
    SumLimit::ofMatmul(element).cutIntoBlocks(plan);
  return plan;
}

/// Stores a factor first if every tile would otherwise compute it again at some cost.
std::optional<Kernel> storeCostlyFactor(Kernel &kernel, Pool &pool, const Contraction &c) {
  for (const auto &[factor, other] : {std::pair(c.lhs, c.n), std::pair(c.rhs, c.m)}) {
    Expr value = narrowed(factor).value;
    Exprs loads = loadsOf(value);
    int64_t masks = llvm::count_if(postOrder(value), [](Expr e) {
      return e->type && e->type.isInteger(1) && e->kind != Node::Constant;
    });
    if (costOf(value) - masks <= cheapOperand || estimate(other) <= 256 || loads.empty() ||
        !llvm::all_of(loads, visitsOnce) || storageBits(value->type) < 8 ||
        !llvm::isPowerOf2_32(storageBits(value->type)))
      continue;
    Loops loops = filter(kernel.loops, value->varies);
    llvm::append_range(loops, filter(c.k, value->varies));
    return storeFirst(kernel, pool, value, loops);
  }
  return std::nullopt;
}

} // namespace

std::vector<Kernel> planMatmul(Kernel kernel, Pool &pool, const GpuTarget &target,
                               bool mayAddKernels) {
  std::optional<Contraction> c = matchContraction(kernel);
  if (!c || !c->isMatmul() || tripCount(kernel.loops) == 0 ||
      !llvm::is_contained({32U, 64U}, storageBits(c->accumulator->type)))
    return {};
  orderForReading(*c);
  auto joined = [](std::vector<Kernel> first, const std::vector<Kernel> &second) {
    llvm::append_range(first, second);
    return first;
  };
  if (mayAddKernels)
    if (std::optional<Kernel> first = storeCostlyFactor(kernel, pool, *c))
      return target.planEach({*first, kernel}, pool);

  Type element = operandType(*c, pool, target.chip);
  std::optional<Choice> choice =
      Planner(*c, element, target, false).best(mayAddKernels && target.optLevel >= 3);
  if (!choice)
    return {};
  Gemm gemm = toGemm(kernel, pool, *c);
  if (choice->split > 1) {
    Kernel partial =
        splitReduction(kernel, pool, gemm.accumulator, choice->split, choice->k, false);
    std::vector<Kernel> parts = planMatmul(partial, pool, target, false);
    if (parts.empty())
      parts = target.plan(partial, pool);
    parts.back().plan.set("split", choice->split);
    return joined(parts, target.plan(kernel, pool));
  }

  kernel.plan = planOf(*choice, element, target);
  if (SumLimit limit = SumLimit::ofMatmul(element); limit.mayBeExceededBy(gemm.k.extent)) {
    std::optional<Choice> withBlocks = Planner(*c, element, target, true).best(false);
    if (!withBlocks)
      return {};
    limit.provide(kernel.plan, planOf(*withBlocks, element, target));
  }
  return {kernel};
}

} // namespace tw::gpu
