#include "compiler/cpu/matmul/NibbleDots.h"
#include "compiler/cpu/matmul/Operands.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {
namespace {

/// More rows than this repay decoding each block once, into the cache.
constexpr int64_t mostRows = 32, tileRows = 4, tileVectors = 4;
/// A sum takes this many terms in a row, and this many in all.
constexpr int64_t runTerms = 512, mostTerms = 1 << 17;
/// Where memory runs along N, a block is at least this many of its rows.
constexpr int64_t blockSteps = 16;
constexpr int64_t stripTiles = 16, enoughStrips = 8;

std::optional<Contraction> withNibblesRight(const Kernel &kernel) {
  std::optional<Contraction> c = matchContraction(kernel);
  if (!c || !c->accumulator->type.isF32())
    return std::nullopt;
  if (nibblesOf(c->lhs) && (!nibblesOf(c->rhs) || estimate(c->n) < estimate(c->m))) {
    std::swap(c->lhs, c->rhs);
    std::swap(c->m, c->n);
  }
  Expr nibbles = nibblesOf(c->rhs);
  return nibbles && nibbles->guard()->isTrue() && !c->n.empty() ? c : std::nullopt;
}

/// Zero unless it is a constant.
int64_t strideIn(Expr load, const Loop &loop) {
  return load->offset().stride(loop.id).value_or(0).valueOr(0);
}

int64_t largestDivisor(int64_t number, int64_t most) {
  while (number % most != 0)
    --most;
  return most;
}

/// Gives a loop of the matmul an inner loop of that extent, which must divide its own.
void split(Kernel &kernel, Pool &pool, const Contraction &c, const Loop &loop, int64_t extent) {
  bool isSummed = loop.id.role() == LoopRole::Reduction;
  Loops k = c.accumulator->loops, &loops = isSummed ? k : kernel.loops;
  std::optional<LoopId> id = setOf(loops).firstUnused(loop.id.role());
  if (!id || extent == 1 || loop.extent == extent)
    return;
  Loop outer{loop.id, loop.extent.floorDiv(extent)}, inner{*id, extent};
  Loop *place = llvm::find(loops, loop);
  *place = inner;
  loops.insert(place, outer);
  Rewriter rewriter(pool);
  rewriter.set(loop, outer.index() * extent + inner.index());
  if (isSummed) {
    Expr sum = pool.reduce(Combiner::Add, k, rewriter(c.accumulator->operands[0]));
    kernel.stores = Rewriter(pool).replace(c.accumulator, sum)(kernel.stores);
  } else {
    kernel.stores = rewriter(kernel.stores);
  }
}

/// Splits the loop that steps over multiples of `boundary` nibbles and within them, if it can be.
void splitAt(Kernel &kernel, Pool &pool, int64_t boundary) {
  std::optional<Contraction> c = withNibblesRight(kernel);
  if (!c)
    return;
  for (const Loop &loop : llvm::concat<const Loop>(c->n, c->k)) {
    int64_t stride = strideIn(nibblesOf(c->rhs), loop);
    if (stride > 0 && stride < boundary && boundary % stride == 0 &&
        loop.extent.exactDiv(boundary / stride))
      return split(kernel, pool, *c, loop, boundary / stride);
  }
}

/// Stores the rows as f32, in the order in which the weights' vectors meet them.
Kernel storeRows(Kernel &kernel, Pool &pool, const NibbleMatmul &matmul) {
  Loops loops = matmul.batch;
  for (const Loops &more : {matmul.m, matmul.k, matmul.inUnit, matmul.inLanes})
    llvm::append_range(loops, more);
  return storeFirst(kernel, pool, matmul.lhs, filter(loops, matmul.lhs->varies));
}

NibbleDotsPlan planFor(const NibbleMatmul &matmul, int64_t perUnit, int64_t run, const Cpu &cpu) {
  NibbleDotsPlan plan{.perUnit = perUnit, .run = run};
  int64_t rows = tripCount(matmul.m).offset();
  plan.rowTiles = llvm::divideCeil(rows, tileRows);
  plan.m0 = llvm::divideCeil(rows, plan.rowTiles);
  int64_t sumsOfVector = plan.m0 * (matmul.unitIsAlongK ? 1 : perUnit);
  plan.vectors =
      largestDivisor(matmul.n.empty() ? 1 : matmul.n.back().extent.offset(),
                     std::clamp<int64_t>(cpu.vectorRegisters / 2 / sumsOfVector, 1, tileVectors));
  int64_t tiles = tripCount(matmul.n).offset() / plan.vectors;
  plan.strip = std::clamp<int64_t>(tiles / enoughStrips, 1, stripTiles);
  int64_t runs = tripCount(matmul.k).offset() / run;
  plan.block = matmul.liesAlongN(plan.vectors)
                   ? largestDivisor(runs, llvm::divideCeil(blockSteps, run))
                   : runs;
  return plan;
}

} // namespace

std::optional<NibbleMatmul> NibbleMatmul::match(const Kernel &kernel, int64_t perUnit,
                                                int64_t lanes) {
  std::optional<Contraction> c = withNibblesRight(kernel);
  if (!c)
    return std::nullopt;
  NibbleMatmul matmul{*c, nibblesOf(c->rhs)};
  Loops loops = std::exchange(matmul.n, {});
  llvm::append_range(loops, std::exchange(matmul.k, {}));
  llvm::sort(loops, [&](auto &a, auto &b) { return matmul.strideOf(a) < matmul.strideOf(b); });
  int64_t covered = 1;
  Index start = matmul.nibbles->offset();
  for (const Loop &loop : loops) {
    int64_t stride = matmul.strideOf(loop);
    bool isInVector = covered < perUnit * lanes;
    if (!loop.extent.isConstant() || stride <= 0 || (isInVector && stride != covered))
      return std::nullopt;
    Loops &own = covered < perUnit      ? matmul.inUnit
                 : isInVector           ? matmul.inLanes
                 : setOf(c->k)[loop.id] ? matmul.k
                                        : matmul.n;
    own.insert(own.begin(), loop);
    if (isInVector) {
      covered *= loop.extent.offset();
      start = start.substitute(loop.id, 0);
    }
  }
  Loops unitK = filter(matmul.inUnit, setOf(c->k)), lanesK = filter(matmul.inLanes, setOf(c->k));
  matmul.unitIsAlongK = !unitK.empty();
  matmul.lanesAreAlongK = !lanesK.empty();
  if (tripCount(matmul.inUnit) != perUnit || tripCount(matmul.inLanes) != lanes ||
      !start.exactDiv(perUnit) || (matmul.unitIsAlongK && unitK != matmul.inUnit) ||
      (matmul.lanesAreAlongK && lanesK != matmul.inLanes))
    return std::nullopt;
  return matmul;
}

int64_t NibbleMatmul::strideOf(const Loop &loop) const { return strideIn(nibbles, loop); }

bool NibbleMatmul::liesAlongN(int64_t vectors) const {
  return !n.empty() && !k.empty() && strideOf(n.back()) < strideOf(k.back()) &&
         n.back().extent != vectors;
}

LoopSet NibbleMatmul::otherLoops(Expr part) const {
  LoopSet loops;
  for (Expr expr : postOrder(part))
    if (expr != nibbles)
      for (const Index &index : expr->indices)
        loops |= index.loops();
  return loops;
}

std::vector<Kernel> planNibbleDots(Kernel kernel, Pool &pool, const Cpu &cpu) {
  const Kernel given = kernel;
  std::optional<Contraction> c = withNibblesRight(given);
  if (!c || tripCount(given.loops) == 0 || tripCount(c->m).valueOr(mostRows + 1) > mostRows ||
      estimate(c->k) > mostTerms || isConvolutionInput(c->lhs))
    return {};
  int64_t lanes = cpu.vectorBytes / 4;
  for (int64_t perUnit : {8, 2}) {
    kernel = given;
    splitAt(kernel, pool, perUnit);
    splitAt(kernel, pool, perUnit * lanes);
    std::optional<NibbleMatmul> matmul = NibbleMatmul::match(kernel, perUnit, lanes);
    // Eight columns in each lane would need too many accumulators.
    if (!matmul || (perUnit == 8 && !matmul->unitIsAlongK))
      continue;

    int64_t run = 1;
    if (!matmul->k.empty() && !matmul->otherLoops(matmul->rhs)[matmul->k.back().id]) {
      run = largestDivisor(matmul->k.back().extent.offset(),
                           runTerms / (matmul->unitIsAlongK ? perUnit : 1));
      split(kernel, pool, *matmul, matmul->k.back(), run);
      matmul = NibbleMatmul::match(kernel, perUnit, lanes);
    }
    if (!matmul)
      continue;
    std::vector<Kernel> kernels;
    if (matmul->lanesAreAlongK || matmul->lhs->kind != Node::Load)
      addHelper(kernels, storeRows(kernel, pool, *matmul), kernel, "pack_lhs", pool, cpu);
    kernel.plan = Plan(planFor(*matmul, perUnit, run, cpu),
                       "a few rows multiply weights of four bits, which are decoded in registers");
    kernels.push_back(std::move(kernel));
    return kernels;
  }
  return {};
}

} // namespace tw::cpu
