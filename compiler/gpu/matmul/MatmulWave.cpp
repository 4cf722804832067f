#include "compiler/gpu/matmul/MatmulWave.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Outer products of integers compile slowly, so only the swizzle's period of a step is unrolled.
constexpr int64_t unrolledIntegerK = 8;

} // namespace

MatmulWave::MatmulWave(const Kernel &kernel, const MatmulPlan &plan, Emission &emission)
    : kernel(kernel), plan(plan), emission(emission), e(emission.e), b(e.b),
      matmul(kernel, plan, e.pool, emission.chip), gemm(matmul.gemm), fragment(matmul.fragment),
      element(matmul.element),
      unrolledK(fragment.atom || isa<FloatType>(element) ? plan.tileK : unrolledIntegerK) {
  const TileShape &shape = plan.tile;
  emission.launch(product(matmul.tiles), matmul.threads, {.resident = plan.resident});
  tile = placeTile(emission, emission.workgroup, matmul.tiles);
  lane = emission.lane();
  Shape wave =
      delinearize(emission.thread.floorDiv(emission.chip.waveSize), {shape.wavesM, shape.wavesN});
  int64_t waveM = shape.m / shape.wavesM, waveN = matmul.columns / shape.wavesN;
  rows = {e.variable(shape.wavesM, wave[0]) * waveM, waveM / fragment.m, fragment.m};
  columns = {e.variable(shape.wavesN, wave[1]) * waveN, waveN / fragment.n, fragment.n};
  prepare(matmul.lhs, rows, tile.m, plan.copiesLhs);
  for (const TiledMatmul::Operand &rhs : matmul.rights)
    prepare(rhs, columns, tile.n, plan.copiesRhs);
}

void MatmulWave::prepare(const TiledMatmul::Operand &source, const WavePart &part,
                         const Index &tileNumber, bool isCopied) {
  Operand &operand = operands.emplace_back(source, part);
  Stager &stager =
      operand.stager.emplace(emission, matmul.tileOf(source, tile.batch, tileNumber), source.stages,
                             isCopied ? &*emission.chip.copies.async : nullptr);
  if (source.scale && !plan.interleaves)
    operand.scales.emplace(
        emission,
        OperandTile{gemm, source.scale, source.side, tile.batch, tileNumber * source.stages.side},
        StageShape{source.stages.side, plan.tileK, plan.stages, true}, *fragment.atom->a.scales);
  for (int64_t k = 0; k < unrolledK; k += fragment.k) {
    Shape &offsets = operand.offsets.emplace_back();
    for (int64_t i = 0; i < part.fragments; ++i)
      for (int64_t distance : source.chunkDistances)
        offsets.push_back(stager.offsetOf(source.read, lane, part.startOf(i),
                                          k * source.stages.k / plan.tileK + distance));
  }
}

Values MatmulWave::zeroAccumulators() {
  return Values(rows.fragments * fragmentsInRow(),
                e.value(e.pool.zero(gemm.accumulator->type), fragment.items()));
}

Value MatmulWave::readFragment(Operand &operand, size_t slice, int64_t number, const Index &start) {
  size_t count = operand.source.chunkDistances.size();
  Values chunks;
  for (const Index &offset : ArrayRef(operand.offsets[slice]).slice(number * count, count))
    chunks.push_back(operand.stager->read(*operand.source.read.atom, start + offset));
  return e.concatenate(chunks);
}

Value MatmulWave::multiplyFragments(Value left, Value right, Value accumulator, ValueRange scales) {
  if (const std::optional<QuantisedMma> &formats = matmul.quantised)
    return simt::QuantisedMmaOp::create(b, accumulator.getType(), left, formats->lhs.format, right,
                                        formats->rhs.format, accumulator, scales);
  if (fragment.atom) {
    auto mma = simt::MmaOp::create(b, accumulator.getType(), left, right, accumulator);
    if (plan.isTf32)
      mma->setDiscardableAttr("tf32", b.getUnitAttr());
    return mma;
  }
  SmallVector<int64_t> ownRows, ownColumns;
  for (int64_t item = 0; item < fragment.items(); ++item) {
    Point own = fragment.accumulator.at({.item = item});
    ownRows.push_back(own.row);
    ownColumns.push_back(own.column);
  }
  left = vector::ShuffleOp::create(b, left, left, ownRows);
  right = vector::ShuffleOp::create(b, right, right, ownColumns);
  if (isa<FloatType>(element))
    return math::FmaOp::create(b, left, right, accumulator);
  return arith::AddIOp::create(b, accumulator, arith::MulIOp::create(b, left, right));
}

void MatmulWave::writeResults(ValueRange accumulators) {
  int64_t together = plan.pairsFragments ? 2 : 1;
  Layout layout = plan.pairsFragments ? pairedLayout(fragment) : fragment.accumulator;
  Position own =
      layout.indexAt({.item = Evaluator::lanes(together * fragment.items()), .lane = lane});
  for (int64_t i = 0; i < rows.fragments; ++i)
    for (int64_t j = 0; j < columns.fragments; j += together) {
      Index m = tile.m * plan.tile.m + rows.startOf(i) + own.row;
      Index n = tile.n * matmul.columns + columns.startOf(j) + own.column;
      Rewriter at(e.pool);
      at.set(gemm.batch, tile.batch).setGuarded(gemm.m, m).setGuarded(gemm.n, n);
      for (auto [which, product] : llvm::enumerate(gemm.products())) {
        ValueRange sums =
            accumulators.slice(i * fragmentsInRow() + which * columns.fragments + j, together);
        at.replace(product.accumulator, e.placeholder(e.concatenate(sums)));
      }
      e.store(at(kernel.stores));
    }
}

} // namespace tw::gpu
