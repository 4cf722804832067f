#include "compiler/gpu/matmul/Preshuffle.h"

#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

constexpr int64_t wordBytes = 4;

/// So that a lane's scales take the fewest aligned loads.
int64_t paddedBytes(int64_t scales) {
  auto bytes = uint64_t(std::max(scales, wordBytes));
  return int64_t(scales > chunkBytes ? llvm::alignTo(bytes, chunkBytes) : llvm::bit_ceil(bytes));
}

/// `position` with `order` applied in each period.
Index reordered(const Layout &order, const Index &position) {
  return position - position.mod(order.inputSize(Dim::Column)) +
         order.indexAt({.column = position}).column;
}

} // namespace

WaveScales::WaveScales(const TiledMatmul &matmul, const MatmulPlan &plan, bool isLhs)
    : matmul(matmul), operand(isLhs ? matmul.lhs : matmul.rights[0]),
      layout(*matmul.fragment.atom->a.scales),
      isShuffled(isLhs ? plan.shuffledLhsScales : plan.shuffledRhsScales), tileK(plan.tileK),
      waves(isLhs ? plan.tile.wavesM : plan.tile.wavesN),
      fragments(operand.stages.side / waves / matmul.fragment.m),
      slices(tileK / matmul.fragment.k) {}

bool WaveScales::canShuffle(const TiledMatmul::Operand &operand) {
  Exprs loads = loadsOf(operand.scale);
  return loads.size() == 1 && loads[0] == operand.scale && operand.scale->data().empty() &&
         operand.scale->varies[operand.side.id];
}

Shape WaveScales::shuffledShape() const {
  const Gemm &gemm = matmul.gemm;
  return {operand.scale->varies[gemm.batch.id] ? gemm.batch.extent : 1,
          operand.side.extent.ceilDiv(operand.stages.side) * waves, gemm.k.extent.ceilDiv(tileK),
          layout.layout.inputSize(Dim::Lane), paddedBytes(fragments * slices)};
}

Expr WaveScales::scaleAt(Pool &pool, Expr scale, const Index &batch, const Index &first,
                         const Index &step, const Index &lane, const Index &item) const {
  const Gemm &gemm = matmul.gemm;
  Position own = layout.layout.indexAt({.lane = lane});
  Index row = item.mod(fragments) * matmul.fragment.m + own.row;
  Index k = step * tileK + item.floorDiv(fragments) * matmul.fragment.k + own.column * layout.block;
  Rewriter at(pool);
  at.set(gemm.batch, batch).setGuarded(gemm.k, k);
  at.setGuarded(operand.side, first + reordered(operand.stages.sideOrder, row));
  // Past the end of K the elements are zeros, but a scale that is NaN would still spoil the sum.
  return pool.select(pool.within(k, gemm.k.extent), at(scale), pool.zero(scale->type));
}

bool WaveScales::liesInWords(Pool &pool) const {
  const Loop &k = matmul.gemm.k;
  std::optional<Index> steps = k.extent.exactDiv(tileK);
  if (!steps || matmul.fragment.k != wordBytes * layout.block)
    return false;
  Index blocks = Evaluator::lanes(tileK / layout.block);
  Expr row = Rewriter(pool).set(k, Index::loop(LoopId::probe(0), *steps) * tileK +
                                       blocks * layout.block)(operand.scale);
  return row->kind == Node::Load && row->data().empty() && !row->guard()->varies[laneLoop] &&
         row->offset().stride(laneLoop) == Index(1) &&
         row->offset().substitute(laneLoop, 0).alignment() % wordBytes == 0;
}

Kernel WaveScales::shuffle(Kernel &kernel, Pool &pool) const {
  const Gemm &gemm = matmul.gemm;
  Shape shape = shuffledShape();
  Loops loops;
  for (const Index &extent : shape)
    loops.push_back({unsigned(loops.size()), extent});
  int64_t part = fragments * matmul.fragment.m;
  Shape at = indicesOf(loops);
  BufferId buffer = pool.buffer();
  Kernel copy = Kernel::filling(
      pool, buffer, loops, scaleAt(pool, operand.scale, at[0], at[1] * part, at[2], at[3], at[4]));
  copy.origins = kernel.origins;

  // The kernel says where each scale has gone, which is all that any other plan needs.
  Index row = reordered(operand.stages.sideOrder.inverse(), operand.side.index().mod(part));
  Index block = gemm.k.index().floorDiv(layout.block);
  int64_t sliceBlocks = matmul.fragment.k / layout.block;
  Index lane = layout.layout.inverse()
                   .indexAt({.row = row.mod(matmul.fragment.m), .column = block.mod(sliceBlocks)})
                   .lane;
  Index item =
      block.floorDiv(sliceBlocks).mod(slices) * fragments + row.floorDiv(matmul.fragment.m);
  Expr moved =
      pool.load(buffer, operand.scale->type, shape,
                {shape[0] == 1 ? 0 : gemm.batch.index(), operand.side.index().floorDiv(part),
                 block.floorDiv(sliceBlocks * slices), lane, item});
  Rewriter rewriter(pool);
  rewriter.replace(operand.scale, moved);
  bool isLhs = &operand == &matmul.lhs;
  replaceFactors(kernel, pool, gemm, isLhs ? rewriter(gemm.lhs) : gemm.lhs,
                 isLhs ? gemm.rhs : rewriter(gemm.rhs));
  return copy;
}

Values WaveScales::fetch(Evaluator &e, const Index &batch, const Index &first, const Index &step,
                         const Index &lane) const {
  Pool &pool = e.pool;
  Values fetched;
  if (!isShuffled && liesInWords(pool)) {
    const Gemm &gemm = matmul.gemm;
    Index own = layout.layout.indexAt({.lane = lane}).row;
    fetched.resize(fragments * slices);
    for (int64_t number = 0; number < fragments; ++number) {
      Rewriter at(pool);
      at.set(gemm.batch, batch);
      at.setGuarded(gemm.k, step * tileK + Evaluator::lanes(slices * wordBytes) * layout.block);
      at.setGuarded(operand.side,
                    first + reordered(operand.stages.sideOrder, own + number * matmul.fragment.m));
      Value words = LLVM::BitcastOp::create(e.b, vectorOf(e.b.getI32Type(), slices),
                                            e.value(at(operand.scale), slices * wordBytes));
      for (int64_t slice = 0; slice < slices; ++slice)
        fetched[slice * fragments + number] = e.slice(words, slice, 1);
    }
    return fetched;
  }
  if (!isShuffled) {
    for (int64_t item = 0; item < fragments * slices; ++item)
      fetched.push_back(e.value(scaleAt(pool, operand.scale, batch, first, step, lane, item)));
    return fetched;
  }
  if (operand.scale->kind != Node::Load || operand.scale->shape.size() != shuffledShape().size())
    throw Error("", "the plan expects shuffled scales, which the kernel does not have");
  Shape shape = operand.scale->shape;
  shape.back() = shape.back().floorDiv(wordBytes);
  int64_t words = shape.back().offset();
  Value all =
      e.value(pool.load(operand.scale->id, pool.intType(8 * wordBytes), shape,
                        {shape[0] == 1 ? 0 : batch, first.floorDiv(fragments * matmul.fragment.m),
                         step, lane, Evaluator::lanes(words)},
                        pool.within(step, shape[2])),
              words);
  for (int64_t word = 0; word < words; ++word)
    fetched.push_back(e.slice(all, word, 1));
  return fetched;
}

Value WaveScales::pick(Evaluator &e, ValueRange fetched, int64_t slice, int64_t number,
                       const Index &lane) const {
  int64_t item = slice * fragments + number;
  if (!isShuffled && fetched[item].getType().isInteger(8))
    return fetched[item];
  if (!isShuffled) {
    Value shift = e.index(layout.layout.indexAt({.lane = lane}).column * 8);
    return e.resize(arith::ShRUIOp::create(e.b, fetched[item], e.resize(shift, e.b.getI32Type())),
                    e.b.getI8Type());
  }
  Value bytes =
      LLVM::BitcastOp::create(e.b, vectorOf(e.b.getI8Type(), wordBytes), fetched[item / wordBytes]);
  return vector::ExtractOp::create(e.b, bytes, item % wordBytes);
}

} // namespace tw::gpu
