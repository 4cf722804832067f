#include "compiler/gpu/matmul/BlockFactors.h"

#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {

BlockFactors::BlockFactors(Evaluator &e, const TiledMatmul &matmul, int64_t tileK, Index batch,
                           Shape rows, Shape columns)
    : e(e), matmul(matmul), tileK(tileK), batch(std::move(batch)), rows(std::move(rows)),
      columns(std::move(columns)) {
  if (tileK % factorBlock != 0)
    throw Error("", "the plan's tile_k does not hold whole blocks of the scales");
  DenseMap<Expr, size_t> seen;
  Index anyStep = Index::loop(LoopId::probe(0), matmul.gemm.k.extent.ceilDiv(tileK));
  for (auto [position, factor] : llvm::enumerate(allOf(anyStep))) {
    auto [entry, isNew] = seen.try_emplace(factor, firsts.size());
    if (isNew)
      firsts.push_back(position);
    places.push_back(entry->second);
  }
}

Exprs BlockFactors::allOf(const Index &step) const {
  const Gemm &gemm = matmul.gemm;
  Pool &pool = e.pool;
  Type f32 = e.b.getF32Type();
  Exprs all;
  for (int64_t first = 0; first < tileK; first += factorBlock) {
    Index k = step * tileK + first;
    auto add = [&](Expr factor, const Loop &side, const Index &position) {
      Rewriter at(pool);
      at.set(gemm.batch, batch).setGuarded(side, position).setGuarded(gemm.k, k);
      // Past the end of K the sums are zeros, but a factor that is NaN would still spoil them.
      all.push_back(factor ? pool.select(pool.within(k, gemm.k.extent), at(factor), pool.zero(f32))
                           : pool.real(f32, 1));
    };
    for (const Index &row : rows)
      add(matmul.blockScaled->lhsScale, gemm.m, row);
    for (const Index &column : columns)
      add(matmul.blockScaled->rhsScale, gemm.n, column);
  }
  return all;
}

Values BlockFactors::fetch(const Index &step) const {
  Exprs all = allOf(step);
  Exprs usual = allOf(Index::loop(LoopId::probe(0), matmul.gemm.k.extent.ceilDiv(tileK)));
  // A factor that is constant in one step must still have the type that it has in the others.
  return llvm::map_to_vector(firsts, [&](size_t position) {
    return e.value(all[position], usual[position]->varies[laneLoop] ? matmul.fragment.items() : 1);
  });
}

Value BlockFactors::pick(ValueRange fetched, int64_t block, size_t row, size_t column) {
  size_t start = block * (rows.size() + columns.size());
  Value ofRow = fetched[places[start + row]],
        ofColumn = fetched[places[start + rows.size() + column]];
  Value &product = products[{ofRow, ofColumn}];
  // Where its factors are constants, a product from an earlier loop would be found.
  if (!product || product.getParentBlock() != e.b.getBlock()) {
    int64_t width = std::max(widthOf(ofRow), widthOf(ofColumn));
    product = arith::MulFOp::create(e.b, e.broadcast(ofRow, width), e.broadcast(ofColumn, width));
  }
  return product;
}

// Element by element, since packed instructions would wait for the matrix unit.
Value BlockFactors::addScaled(Value accumulator, Value sums, Value factor) const {
  Values items;
  for (int64_t item = 0; item < widthOf(sums); ++item)
    items.push_back(math::FmaOp::create(e.b, e.slice(sums, item, 1),
                                        e.slice(factor, item % widthOf(factor), 1),
                                        e.slice(accumulator, item, 1)));
  return e.concatenate(items);
}

} // namespace tw::gpu
