#include "compiler/gpu/matmul/Padding.h"

#include "compiler/gpu/Versions.h"
#include "compiler/gpu/pipeline/Staging.h"
#include "compiler/kernel/Weights.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// A smaller matmul is over in the time that launching the copies takes.
constexpr int64_t leastWork = 1 << 27;
/// With fewer uses of each element, a single tile has them all, and loads it only once anyway.
constexpr int64_t leastUses = 128;
/// Wider operands keep the arithmetic busy for longer than their loads take.
constexpr unsigned widestBits = 16;

/// The left operand, or one of the right ones.
struct Operand {
  Expr factor;
  /// Its loop besides the batch and K, and the loop along which it is used again.
  Loop side, otherSide;

  Expr value() const { return narrowed(factor).value; }
};

SmallVector<Operand, 3> operandsOf(const Gemm &gemm) {
  SmallVector<Operand, 3> operands{{gemm.lhs, gemm.m, gemm.n}};
  for (const Product &product : gemm.products())
    operands.push_back({product.rhs, gemm.n, gemm.m});
  return operands;
}

/// Whether a copy would be no larger than what the operand is read from. A convolution's image, a
/// gather and a dequantised weight would all grow.
bool isMatrix(Expr factor) {
  Expr value = narrowed(factor).value;
  unsigned bits = storageBits(value->type);
  Exprs loads = loadsOf(value);
  return bits >= 8 && bits <= widestBits && !loads.empty() && llvm::all_of(loads, [&](Expr load) {
           return visitsOnce(load) && load->data().empty() && storageBits(load->type) >= bits;
         });
}

std::optional<Gemm> toGemmOfMatrices(Kernel &kernel, Pool &pool) {
  std::optional<Contraction> c = matchContractionOrSiblings(kernel);
  if (!c || !c->isMatmul() || tripCount(kernel.loops) == 0 || !isMatrix(c->lhs) ||
      !llvm::all_of(c->products(), [](const Product &product) { return isMatrix(product.rhs); }))
    return std::nullopt;
  return toGemm(kernel, pool, *c);
}

/// The positions in operandsOf of those that cannot be read in chunks.
SmallVector<size_t> unalignedOperands(const Gemm &gemm, Pool &pool) {
  SmallVector<size_t> positions;
  for (auto [position, operand] : llvm::enumerate(operandsOf(gemm))) {
    Expr load = largestLoad(loadsOf(operand.factor), {operand.side, gemm.k});
    if (!isMadeOfChunks(pool, load, gemm.k) && !isMadeOfChunks(pool, load, operand.side))
      positions.push_back(position);
  }
  return positions;
}

/// A copy's rows run as the operand's do, but only 16-bit elements can be transposed on their way
/// from shared memory.
const Loop &alongRows(const Operand &operand, const Gemm &gemm) {
  Expr value = operand.value();
  bool liesAlongSide = !readsAlong(value, gemm, gemm.k) && readsAlong(value, gemm, operand.side);
  return liesAlongSide && storageBits(value->type) == 16 ? operand.side : gemm.k;
}

/// Makes `loop` run on to `extent`. Nothing is read or stored there, and the operands are zero.
void extend(Kernel &kernel, Pool &pool, const Loop &loop, const Index &extent) {
  Gemm gemm = gemmOf(kernel);
  Loop longer{loop.id, extent};
  Rewriter rewriter(pool);
  rewriter.setGuarded(loop, longer.index());
  if (loop != gemm.k) {
    kernel.stores = rewriter(kernel.stores);
    llvm::replace(kernel.loops, loop, longer);
    return;
  }
  auto padded = [&](Expr factor) { return zeroUnless(pool, rewriter(factor), rewriter.valid()); };
  Rewriter sums(pool);
  for (auto [accumulator, rhs] : gemm.products()) {
    Expr term = pool.combine(Combiner::Mul, padded(gemm.lhs), padded(rhs));
    sums.replace(accumulator, pool.reduce(Combiner::Add, {longer}, term));
  }
  kernel.stores = sums(kernel.stores);
}

std::vector<Kernel> copyOperands(Kernel &kernel, Pool &pool, ArrayRef<size_t> positions) {
  Gemm gemm = gemmOf(kernel);
  SmallVector<Operand, 3> operands = operandsOf(gemm);
  SmallVector<LoopId> rowLoops;
  for (size_t position : positions) {
    const Loop &loop = alongRows(operands[position], gemm);
    int64_t chunk = chunkElements(storageBits(operands[position].value()->type));
    int64_t line = lineChunks * chunk;
    // Whole lines are fetched faster than whole chunks, and leave no partial step along K.
    if (!loop.extent.exactDiv(chunk) && !llvm::is_contained(rowLoops, loop.id))
      extend(kernel, pool, loop, loop.extent.ceilDiv(line) * line);
    rowLoops.push_back(loop.id);
  }

  std::vector<Kernel> copies;
  for (auto [position, rowLoop] : llvm::zip_equal(positions, rowLoops)) {
    gemm = gemmOf(kernel);
    Operand operand = operandsOf(gemm)[position];
    Loops loops = filter({gemm.batch}, operand.factor->varies);
    loops.append(rowLoop == gemm.k.id ? Loops{operand.side, gemm.k} : Loops{gemm.k, operand.side});
    copies.push_back(storeFirst(kernel, pool, operand.value(), loops));
  }
  return copies;
}

/// Zero if `size` is at least `least`.
Index unlessAtLeast(const Index &size, int64_t least) { return Index(least).floorDiv(size + 1); }

} // namespace

std::vector<Kernel> padOperands(Kernel &kernel, Pool &pool, bool isForced) {
  Kernel padded = kernel;
  std::optional<Gemm> gemm = toGemmOfMatrices(padded, pool);
  if (!gemm)
    return {};
  SmallVector<size_t> positions =
      unalignedOperands(gemmOf(usualVersion(padded).apply(padded, pool)), pool);
  double work = estimate({gemm->batch, gemm->m, gemm->n, gemm->k}) * double(gemm->productCount());
  auto pays = [&](size_t position) {
    Operand operand = operandsOf(*gemm)[position];
    // A weight is copied once, at load.
    return estimate(operand.otherSide) >= leastUses ||
           llvm::all_of(loadsOf(operand.factor),
                        [&](Expr load) { return isWeight(pool, load->id); });
  };
  if (positions.empty() || (!isForced && (work < leastWork || !llvm::all_of(positions, pays))))
    return {};
  kernel = padded;
  return copyOperands(kernel, pool, positions);
}

std::optional<Detour> padForAnySize(Kernel kernel, Pool &pool, bool isForced) {
  std::optional<Gemm> gemm = toGemmOfMatrices(kernel, pool);
  if (!gemm)
    return std::nullopt;
  Detour detour{{}, unlessAtLeast(usualVersion(kernel).mismatch, 1)};
  SmallVector<size_t> positions = unalignedOperands(*gemm, pool);
  if (!isForced) {
    Index work = tripCount({gemm->batch, gemm->m, gemm->n, gemm->k}) * gemm->productCount();
    detour.mismatch = detour.mismatch + unlessAtLeast(work, leastWork);
    for (size_t position : positions)
      detour.mismatch =
          detour.mismatch + unlessAtLeast(operandsOf(*gemm)[position].otherSide.extent, leastUses);
  }
  if (detour.mismatch.interval().low > 0)
    return std::nullopt;
  detour.kernels = copyOperands(kernel, pool, positions);
  detour.kernels.push_back(std::move(kernel));
  return detour;
}

} // namespace tw::gpu
