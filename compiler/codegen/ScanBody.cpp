#include "compiler/codegen/ScanBody.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::codegen {

ScanBody::ScanBody(Evaluator &e, const Kernel &kernel)
    : order(orderOf(kernel)), along(order.spareLoop(order.length())), e(e),
      scan(Scan::of(order.node)) {
  Rewriter toAlong(e.pool);
  toAlong.set(order.positions, along.index());
  for (Expr result : scan.resultsOf(e.pool, order.node)) {
    results.push_back(e.pool.carry(scan.level, results.size(), result->type));
    toAlong.replace(result, results.back());
  }
  stores = toAlong(kernel.stores);
  scan.terms = Rewriter(e.pool).set(order.node->loops, along.index())(scan.terms);
}

Exprs ScanBody::roots() const {
  Exprs all = scan.terms;
  all.append(stores);
  return all;
}

Exprs ScanBody::placeholders(ValueRange tuple) {
  return llvm::map_to_vector<4>(tuple, [&](Value member) { return e.placeholder(member); });
}

Values ScanBody::identities(int64_t width) {
  return llvm::map_to_vector(scan.identities, [&](Expr member) { return e.value(member, width); });
}

Values ScanBody::combine(ValueRange earlier, ValueRange later) {
  int64_t width = std::max(widthOf(earlier[0]), widthOf(later[0]));
  return llvm::map_to_vector(scan.combine(e.pool, placeholders(earlier), placeholders(later)),
                             [&](Expr member) { return e.value(member, width); });
}

Values ScanBody::terms(Rewriter at, int64_t width) {
  // Terms past the end of a row reach none of its results, but they would reach its total.
  Expr counts = givesOnlyTotal(order) ? at.valid() : e.pool.truth(true);
  Values tuple;
  for (auto [term, identity] : llvm::zip_equal(scan.terms, scan.identities))
    tuple.push_back(e.value(e.pool.select(counts, at(term), identity), width));
  return tuple;
}

void ScanBody::store(Rewriter at, ValueRange totals) {
  for (auto [result, total] : llvm::zip_equal(results, placeholders(totals)))
    at.replace(result, total);
  e.store(at(stores));
}

void ScanBody::storeRunning(const Rewriter &at, ValueRange earlierBlocks, ValueRange totals) {
  if (!givesOnlyTotal(order))
    store(at, earlierBlocks.empty() ? Values(totals) : combine(earlierBlocks, totals));
}

void ScanBody::storeTotal(const Rewriter &at, ValueRange totals) {
  if (givesOnlyTotal(order))
    store(at, totals);
}

Values ScanBody::sweep(const Index &steps, int64_t block, int64_t width, Step step) {
  if (block == 0)
    return e.loop(steps, identities(width),
                  [&](const Index &number, ValueRange total) { return step(number, {}, total); });
  auto runBlock = [&](const Index &number, ValueRange earlierBlocks) {
    Value end = arith::MinSIOp::create(e.b, e.index((number + 1) * block), e.index(steps));
    Values own = e.loop(steps, e.index(number * block), end, identities(width),
                        [&](const Index &position, ValueRange total) {
                          return step(position, earlierBlocks, total);
                        });
    return combine(earlierBlocks, own);
  };
  return e.loop(steps.ceilDiv(block), identities(width), runBlock);
}

} // namespace tw::codegen
