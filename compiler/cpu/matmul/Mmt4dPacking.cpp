#include "compiler/cpu/matmul/Mmt4dPacking.h"

#include "compiler/cpu/loops/ChooseLanes.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {

Mmt4dPacking::Mmt4dPacking(const Kernel &kernel, const Mmt4dPlan &plan, Emission &emission)
    : Mmt4dBlocks(kernel, plan, emission.e), emission(emission),
      lanes(emission.cpu.vectorBytes * 8 / storageBits(gemm.accumulator->type)),
      tile(e, emission.cpu, kernel.plan.instruction, gemm.accumulator->type) {}

void Mmt4dPacking::allocateOperands() {
  if (packLeft == Packing::Task)
    lhsScratch = emission.allocate(lhs->type, m0 * packedRow());
  if (packRight == Packing::Task || packRight == Packing::None)
    rhsScratch =
        emission.allocate(rhs->type, (packRight == Packing::Task ? nc / n0 : 1) * packedPanel());
  if (segmentsPerBlock > 1)
    table = emission.allocate(b.getI64Type(), segmentsPerBlock * m0);
  if (packLeft == Packing::None && !lhs->guard()->isTrue()) {
    zeros = emission.allocate(lhs->type, kc);
    Loop all{0, std::min(kc, run ? run : kc)};
    Expr store = pool.store(zeros, pool.zero(lhs->type), {kc}, {all.index()});
    emitNest(e, all, store, chooseLanes(all, store, emission.cpu));
  }
}

int64_t Mmt4dPacking::packedRow() const { return kc + cacheLineBytes * 8 / storageBits(lhs->type); }

int64_t Mmt4dPacking::packedPanel() const {
  return kc * n0 + cacheLineBytes * 8 / storageBits(rhs->type);
}

void Mmt4dPacking::pack(Expr factor, const Loop &side, Loops loops, const Index &position,
                        const Index &k, BufferId buffer, const Index &offset) {
  Rewriter rewriter(pool);
  rewriter.set(gemm.batch, batch).setGuarded(side, position);
  if (gemm.k.extent.exactDiv(k0))
    rewriter.set(gemm.k, firstTerm + k);
  else
    rewriter.setGuarded(gemm.k, firstTerm + k);
  Expr value = pool.select(rewriter.valid(), rewriter(factor), pool.zero(factor->type));
  Expr store = pool.store(buffer, value, {unknown}, {offset});
  llvm::erase_if(loops, [](const Loop &loop) { return loop.extent == 1; });
  emitNest(e, loops, store, chooseLanes(loops, store, emission.cpu));
}

void Mmt4dPacking::packColumns(const Index &first, const Index &count) {
  Exprs loads = loadsOf(rhs);
  bool transposes = !loads.empty() && !isContiguous(largestLoad(loads, {gemm.n, gemm.k}), gemm.n);
  int64_t width = transposes ? std::gcd<int64_t>(n0, 8) : n0;
  Loop step{0, segments * steps}, panel{1, count}, part{2, n0 / width}, lane{3, width};
  Loop term{4, k0};
  // The source is read in its own order, which keeps the prefetchers ahead.
  Loops loops = transposes ? Loops{panel, part, step, lane, term} : Loops{step, panel, lane, term};
  Index k = step.index() * k0, column = part.index() * width + lane.index();
  Expr source = rhs;
  if (plan.taps) {
    // The block is one piece of each of the filter's rows, and is packed in that order.
    Expr filter = loads[0];
    Index start = offsetOf(filter, gemm.n, gemm.n.index(), firstTerm);
    Expr inOrder = pool.load(filter->id, filter->type, {product(filter->shape)},
                             {start + gemm.k.index() - firstTerm});
    source = Rewriter(pool).replace(filter, inOrder)(rhs);
  }
  pack(source, gemm.n, loops, (first + panel.index()) * n0 + column, k + term.index(), rhsScratch,
       panel.index() * packedPanel() + k * n0 + column * k0 + term.index());
}

void Mmt4dPacking::packRightBlock() {
  Index panels = gemm.n.extent.ceilDiv(n0), whole = gemm.n.extent.floorDiv(n0);
  Index first = nBlock * (nc / n0);
  if (packRight == Packing::Task) {
    bool isEven = panels.valueOr(-1) % (nc / n0) == 0 && panels.isConstant();
    Index count = isEven ? nc / n0 : e.variable(nc / n0 + 1, smaller(panels - first, nc / n0));
    packColumns(first, count);
  } else if (packRight == Packing::None && panels != whole) {
    e.branch(e.value(pool.within(whole - first, nc / n0)), [&] { packColumns(whole, 1); });
  }
  if (!tile.flushesDenormals())
    return;
  Value safe = arith::ConstantIntOp::create(b, 1, 1);
  Index count = smaller(panels - first, nc / n0);
  rightIsOrdinary = e.loop(count, safe, [&](const Index &i, ValueRange before) -> Values {
    Value own = tile.isOrdinary(rightPanel(first + i, false)[0], steps * n0 * k0);
    return {arith::AndIOp::create(b, before[0], own)};
  })[0];
}

Values Mmt4dPacking::rightPanel(const Index &panel, bool isEdge) {
  Value dense = e.constant(n0 * k0);
  if (packRight == Packing::Task)
    return {e.address(rhsScratch, rhs->type, (panel - nBlock * (nc / n0)) * packedPanel()), dense};
  Value own = e.address(rhs->id, rhs->type, offsetOf(rhs, gemm.n, panel * n0, firstTerm));
  if (packRight == Packing::Kernel)
    return {own, dense};
  Value isWhole = e.value(isEdge ? pool.truth(false) : isWholeColumn(panel));
  return {
      b.createOrFold<arith::SelectOp>(isWhole, own, e.address(rhsScratch, rhs->type, 0)),
      b.createOrFold<arith::SelectOp>(isWhole, e.index(*rhs->offset().stride(gemm.k.id)), dense)};
}

Expr Mmt4dPacking::isWholeColumn(const Index &panel) {
  return pool.within(panel * n0 + n0 - 1, gemm.n.extent);
}

Values Mmt4dPacking::decodeColumns(const Index &column, int64_t vectors, const Index &k,
                                   bool mayEnd) {
  Values row;
  for (int64_t j = 0; j < vectors; ++j) {
    Rewriter at(pool);
    Index n = column * n0 + j * lanes + Evaluator::lanes(lanes);
    if (mayEnd)
      at.setGuarded(gemm.n, n);
    else
      at.set(gemm.n, n);
    row.push_back(e.value(at.set(gemm.batch, batch).set(gemm.k, k)(rhs), lanes));
  }
  return row;
}

Value Mmt4dPacking::rowAddress(const Index &row, const Index &k) {
  Value address = e.address(lhs->id, lhs->type, offsetOf(lhs, gemm.m, row, k));
  if (lhs->guard()->isTrue())
    return address;
  Expr guard = Rewriter(pool).set(gemm.batch, batch).set(gemm.m, row).set(gemm.k, k)(lhs->guard());
  return b.createOrFold<arith::SelectOp>(e.value(guard), address, e.address(zeros, lhs->type, 0));
}

Value Mmt4dPacking::tableEntry(const Index &segment, int64_t row) {
  return e.address(table, b.getI64Type(), segment * m0 + row);
}

void Mmt4dPacking::findRows(const Panel &panel) {
  rowPointers.clear();
  if (packLeft == Packing::Task)
    return packRows(panel);
  lhsStep = run ? k0 : offsetOf(lhs, gemm.m, 0, k0) - offsetOf(lhs, gemm.m, 0, 0);
  // Rows past the end repeat the last one.
  Shape rows;
  for (int64_t i = 0; i < panel.rows; ++i)
    rows.push_back(panel.isWhole->isTrue()
                       ? panel.first + i
                       : e.variable(gemm.m.extent, smaller(panel.first + i, gemm.m.extent - 1)));
  if (segmentsPerBlock == 1) {
    rowPointers = llvm::map_to_vector(rows, [&](auto &r) { return rowAddress(r, firstTerm); });
    return;
  }
  e.loop(segments, [&](const Index &segment) {
    for (auto [i, row] : llvm::enumerate(rows))
      LLVM::StoreOp::create(b, rowAddress(row, firstTerm + segment * run), tableEntry(segment, i));
  });
}

void Mmt4dPacking::packRows(const Panel &panel) {
  Exprs loads = loadsOf(lhs);
  bool byStep = !loads.empty() && isContiguous(largestLoad(loads, {gemm.m, gemm.k}), gemm.m) &&
                !tile.flushesDenormals();
  Loop row{1, panel.rows}, step{0, steps}, term{2, k0}, all{2, steps * k0};
  Index k = step.index() * k0;
  if (byStep)
    pack(lhs, gemm.m, {step, row, term}, panel.first + row.index(), k + term.index(), lhsScratch,
         k * m0 + row.index() * k0 + term.index());
  else
    e.loop(panel.rows, [&](const Index &i) {
      pack(lhs, gemm.m, {all}, panel.first + i, all.index(), lhsScratch,
           i * packedRow() + all.index());
    });
  lhsStep = byStep ? m0 * k0 : k0;
  for (int64_t i = 0; i < panel.rows; ++i)
    rowPointers.push_back(e.address(lhsScratch, lhs->type, i * (byStep ? k0 : packedRow())));
}

} // namespace tw::cpu
