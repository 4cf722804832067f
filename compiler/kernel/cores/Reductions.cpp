#include "compiler/kernel/cores/Reductions.h"

#include "compiler/kernel/expr/Casts.h"
#include "compiler/kernel/expr/Tuples.h"
#include "compiler/kernel/transform/Temporaries.h"

using namespace mlir;

namespace tw::kernel {
namespace {

/// `value` where `valid`, and otherwise what leaves the reduction unchanged. A matmul stays one.
Expr neutralUnless(Pool &pool, Combiner combiner, Expr value, Expr valid) {
  if (combiner != Combiner::Add || combinerOf(value) != Combiner::Mul)
    return pool.select(valid, value, pool.identity(combiner, value->type));
  Expr lhs = zeroUnless(pool, value->operands[0], valid);
  return pool.combine(Combiner::Mul, lhs, zeroUnless(pool, value->operands[1], valid));
}

/// A reduction like `reduce`, of other terms over other loops.
Expr reduceLike(Pool &pool, Expr reduce, const Loops &loops, ArrayRef<Expr> terms) {
  Node node = *reduce;
  node.loops = loops;
  node.operands.assign(terms.begin(), terms.end());
  return pool.make(std::move(node));
}

/// The loops of a reduction, as those that number the parts and those that run within one.
struct Partition {
  Loops parts, within;
  /// The loop that is cut into ranges. The last of `parts` and the first of `within` have its id.
  Loop cut;
};

/// Whole outer loops become parts while they fit; then one loop is cut into ranges.
Partition partition(Loops loops, int64_t parts, int64_t granule) {
  Loops outer;
  while (loops.size() > 1 && loops[0].extent.valueOr(parts + 1) <= parts) {
    parts /= loops[0].extent.offset();
    outer.push_back(loops[0]);
    loops.erase(loops.begin());
  }
  Loop cut = loops[0];
  if (loops.size() > 1)
    granule = 1;
  Index length = cut.extent.ceilDiv(parts * granule) * granule;
  if (cut.extent.isConstant())
    parts = cut.extent.ceilDiv(length).offset();
  if (parts > 1)
    loops[0].extent = length;
  outer.push_back({cut.id, parts});
  return {outer, loops, cut};
}

/// Each value of the tuple gets a buffer, over just the loops that it depends on: a softmax keeps
/// one maximum for a whole row of weighted sums.
Exprs storeTuple(Kernel &writer, Pool &pool, Expr tuple, ArrayRef<Loop> readerLoops) {
  Exprs loads;
  for (auto [position, term] : llvm::enumerate(tuple->operands)) {
    LoopSet dependsOn = tuple->operands[0]->varies | term->varies;
    Loops written, read;
    Index others;
    for (auto [own, readers] : llvm::zip_equal(writer.loops, readerLoops)) {
      if (dependsOn[own.id]) {
        written.push_back(own);
        read.push_back(readers);
      } else {
        others = others + own.index();
      }
    }
    Output output{pool.buffer(), term->type, extentsOf(written)};
    writer.outputs.push_back(output);
    writer.stores.push_back(pool.store(output.buffer, pool.result(tuple, position), output.shape,
                                       indicesOf(written), pool.within(others, 1)));
    loads.push_back(pool.load(output.buffer, term->type, output.shape, indicesOf(read)));
  }
  llvm::erase_if(writer.loops, [](const Loop &loop) { return loop.extent == 1; });
  return loads;
}

} // namespace

Rows rowsOf(const Kernel &kernel) {
  Rows result;
  LoopSet rows;
  for (Expr expr : postOrder(kernel.stores)) {
    if (!expr->isLoop())
      continue;
    result.hasFold |= expr->kind != Node::Reduce;
    result.hasWhile |= expr->kind == Node::Fold && !expr->condition()->isTrue();
    result.hasNested |= inReduction(expr->varies);
    if (!inReduction(expr->varies)) {
      result.reductions.push_back(expr);
      rows |= expr->varies;
    }
  }
  result.rows = filter(kernel.loops, rows);
  result.columns = filter(kernel.loops, ~rows);
  return result;
}

std::pair<Loops, Loops> divideLoops(const Kernel &kernel) {
  ArrayRef<Loop> all = kernel.loops;
  Rows rows = rowsOf(kernel);
  if (kernel.ordered || rows.reductions.empty())
    return {Loops(all.drop_back(kernel.ordered)), Loops(all.take_back(kernel.ordered))};
  return {rows.rows, rows.columns};
}

std::optional<Loop> loopAcrossRows(const Kernel &kernel, const Rows &rows) {
  if (rows.rows.empty())
    return std::nullopt;
  Exprs loads = loadsOf(rows.reductions), accesses = loads;
  accesses.push_back(kernel.stores[0]);
  const Loop &across = densestLoop(rows.rows, accesses);
  if (rows.hasFold)
    return across;
  const Loop &along = densestLoop(rows.reductions[0]->loops, loads);
  double bonus = isContiguous(kernel.stores[0], across) ? 0.5 : 0;
  return density(loads, along) >= density(loads, across) + bonus ? std::nullopt
                                                                 : std::optional(across);
}

Kernel splitReduction(Kernel &kernel, Pool &pool, Expr reduce, int64_t parts, int64_t granule,
                      bool partsLast) {
  auto [partLoops, within, cut] = partition(reduce->loops, parts, granule);
  Loops rows = filter(kernel.loops, reduce->varies);
  Loops layout = partsLast ? rows : partLoops;
  llvm::append_range(layout, partsLast ? partLoops : rows);

  Rewriter toPartial(pool);
  Loops parallel = makeParallel(layout, toPartial);
  const Loop &part = partLoops.back();
  if (part.extent == 1)
    toPartial.set(cut, cut.index());
  else
    toPartial.setGuarded(cut, toPartial(part.index()) * within[0].extent + within[0].index());
  Exprs terms = toPartial(reduce->operands);

  Kernel partial;
  Exprs stored;
  if (reduce->kind == Node::TupleReduce) {
    terms = rulesOf(reduce->tupleCombiner()).neutralUnless(pool, terms, toPartial.valid());
    partial.loops = parallel;
    partial.origins = kernel.origins;
    stored = storeTuple(partial, pool, reduceLike(pool, reduce, within, terms), layout);
  } else {
    Expr term = neutralUnless(pool, reduce->combiner(), terms[0], toPartial.valid());
    std::tie(partial, stored.emplace_back()) =
        passThroughMemory(kernel, pool, reduceLike(pool, reduce, within, term), parallel, layout);
  }
  Expr combined = reduceLike(pool, reduce, partLoops, stored);
  kernel.stores = Rewriter(pool).replace(reduce, combined)(kernel.stores);
  return partial;
}

} // namespace tw::kernel
