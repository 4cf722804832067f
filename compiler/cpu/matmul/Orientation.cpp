#include "compiler/cpu/matmul/Orientation.h"

#include "compiler/cpu/matmul/Operands.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {
namespace {

/// What it takes to pack or transpose an element.
constexpr double moveCycles = 0.6;
/// The share of a matmul's time that may go to transposing, whatever the number of rows.
constexpr double bearableOverhead = 0.06;

} // namespace

void putImageLeft(Contraction &matmul, Expr store, Pool &pool) {
  if (matmul.m.empty() || !isConvolutionInput(matmul.rhs) || isConvolutionInput(matmul.lhs))
    return;
  bool slidesAlongRows = llvm::any_of(loadsOf(matmul.rhs), [&](Expr load) {
    return llvm::any_of(load->indices, [&](const Index &index) {
      return index.uses(matmul.n.back().id) && (index.loops() & setOf(matmul.k)).any();
    });
  });
  if (!slidesAlongRows ||
      (!isWeights(matmul.lhs, pool) && 2 * estimate(matmul.n) < estimate(matmul.m)))
    return;
  std::swap(matmul.lhs, matmul.rhs);
  std::swap(matmul.m, matmul.n);
  // Rows that are not next to each other in the result, as those of two images, are batches.
  Index covered = 1;
  size_t outer = matmul.m.size();
  for (; outer > 0 && store->offset().stride(matmul.m[outer - 1].id) == covered; --outer)
    covered = covered * matmul.m[outer - 1].extent;
  if (covered.valueOr(assumedExtent) >= longRun) {
    matmul.batch.append(matmul.m.begin(), matmul.m.begin() + outer);
    matmul.m.erase(matmul.m.begin(), matmul.m.begin() + outer);
  }
}

bool putMatrixLeft(Contraction &matmul, Pool &pool, const Cpu &cpu) {
  double rows = estimate(matmul.m), columns = estimate(matmul.n), terms = estimate(matmul.k);
  Expr matrix = narrowed(matmul.rhs).value;
  if (!matmul.isMatmul() || !isa<FloatType>(matrix->type) ||
      columns * terms < largeMatrixElements || runOf(matrix, matmul.k) != tripCount(matmul.k) ||
      !matrix->guard()->isTrue() || isConvolutionInput(matmul.lhs) ||
      isConvolutionInput(matmul.rhs) || isDequantised(matmul.lhs) || isWeights(matmul.lhs, pool))
    return false;

  double lanes = double(cpu.vectorBytes) * 8 / double(storageBits(matmul.accumulator->type));
  // In cycles, of which each has two vector multiply-adds.
  double multiplyingRow = columns * terms / (2 * lanes);
  double transposingRow = moveCycles * (terms + columns);
  bool isBetter = false;
  if (isWeights(matrix, pool) || !tripCount(matmul.m).isConstant()) {
    bool isLayer = tripCount(matmul.n).isConstant() && tripCount(matmul.k).isConstant();
    isBetter = isLayer && transposingRow <= bearableOverhead * multiplyingRow;
  } else {
    double idleLanes = std::ceil(rows / lanes) * lanes - rows;
    isBetter = idleLanes * multiplyingRow + rows * transposingRow < moveCycles * columns * terms;
  }
  if (isBetter) {
    std::swap(matmul.lhs, matmul.rhs);
    std::swap(matmul.m, matmul.n);
  }
  return isBetter;
}

bool isLargeWeight(Expr factor, double elements, Pool &pool) {
  return elements >= largeMatrixElements && isWeights(factor, pool);
}

std::optional<int64_t> blockChannels(Loops &k, Expr &image, Expr &filter, int64_t terms,
                                     Pool &pool) {
  Loop channel = k.back();
  Loops taps(k.begin(), k.end() - 1), stored{channel};
  llvm::append_range(stored, taps);
  std::optional<LoopId> unused = setOf(k).firstUnused(LoopRole::Reduction);
  if (!unused || !tripCount(k).isConstant() ||
      runOf(narrowed(filter).value, stored) != tripCount(k))
    return std::nullopt;

  int64_t channels = channel.extent.offset(), tapCount = tripCount(taps).offset();
  int64_t size = std::min(channels, std::max(terms / tapCount, longRun));
  while (channels % size != 0)
    --size;
  if (size < longRun || size * tapCount > 2 * terms)
    return std::nullopt;

  Loop block{*unused, channels / size}, inBlock{channel.id, size};
  Rewriter split(pool);
  split.set(channel, block.index() * size + inBlock.index());
  image = split(image);
  filter = split(filter);
  k.back() = inBlock;
  if (block.extent != 1)
    k.insert(k.begin(), block);
  return size;
}

} // namespace tw::cpu
