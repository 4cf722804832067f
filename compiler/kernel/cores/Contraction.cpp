#include "compiler/kernel/cores/Contraction.h"

#include "compiler/kernel/expr/Rewriter.h"
#include "support/Error.h"

using namespace mlir;

namespace tw::kernel {
namespace {

bool isSumOfProducts(Expr expr) {
  return expr->kind == Node::Reduce && expr->combiner() == Combiner::Add &&
         combinerOf(expr->operands[0]) == Combiner::Mul;
}

} // namespace

bool isMatmulReduction(Expr reduce) {
  if (!isSumOfProducts(reduce))
    return false;
  LoopSet a = reduce->operands[0]->operands[0]->varies,
          b = reduce->operands[0]->operands[1]->varies;
  return (a & ~b & reduce->varies).any() && (b & ~a & reduce->varies).any() &&
         (a & b & reduce->bound()).any();
}

std::optional<Contraction> matchContraction(const Kernel &kernel) {
  Rows rows = rowsOf(kernel);
  if (kernel.ordered || rows.reductions.size() != 1 || rows.hasNested || !rows.columns.empty() ||
      !isSumOfProducts(rows.reductions[0]))
    return std::nullopt;
  Expr sum = rows.reductions[0];
  Contraction c{sum, sum->operands[0]->operands[0], sum->operands[0]->operands[1]};
  if ((c.lhs->varies & c.rhs->varies & sum->bound()).none())
    return std::nullopt;
  c.batch = filter(kernel.loops, c.lhs->varies & c.rhs->varies);
  c.m = filter(kernel.loops, c.lhs->varies & ~c.rhs->varies);
  c.n = filter(kernel.loops, c.rhs->varies & ~c.lhs->varies);
  if (c.n.empty() ||
      llvm::any_of(c.m, [&](const Loop &loop) { return isContiguous(kernel.stores[0], loop); })) {
    std::swap(c.lhs, c.rhs);
    std::swap(c.m, c.n);
  }
  if (c.n.empty())
    return std::nullopt;

  auto contiguousLast = [](Loops &loops, ArrayRef<Expr> accesses) {
    auto score = [&](const Loop &loop) {
      return llvm::count_if(accesses, [&](Expr access) { return isContiguous(access, loop); });
    };
    auto best = std::max_element(loops.rbegin(), loops.rend(),
                                 [&](const Loop &a, const Loop &b) { return score(a) < score(b); });
    if (best != loops.rend())
      std::rotate(best.base() - 1, best.base(), loops.end());
  };
  c.k = sum->loops;
  contiguousLast(c.k, loadsOf({c.lhs, c.rhs}));
  contiguousLast(c.m, loadsOf(c.lhs));
  contiguousLast(c.n, kernel.stores[0]);
  return c;
}

Gemm gemmOf(const Kernel &kernel) {
  Exprs sums = rowsOf(kernel).reductions;
  if (sums.size() != 1 || !isSumOfProducts(sums[0]) || sums[0]->loops.size() != 1)
    throw InternalError("the kernel's plan is for a matmul, and it holds none");
  auto loop = [&](LoopId id) { return loopNumbered(kernel, id); };
  Expr product = sums[0]->operands[0];
  return {sums[0], product->operands[0], product->operands[1], loop(0), loop(1),
          loop(2), sums[0]->loops[0]};
}

Gemm toGemm(Kernel &kernel, Pool &pool, const Contraction &c) {
  Loop batch{0, tripCount(c.batch)}, m{1, tripCount(c.m)}, n{2, tripCount(c.n)};
  Loop k{LoopId::reduction(0), tripCount(c.k)};
  Rewriter outer(pool);
  outer.set(c.batch, batch.index()).set(c.m, m.index()).set(c.n, n.index());
  Expr product = Rewriter(outer).set(c.k, k.index())(pool.combine(Combiner::Mul, c.lhs, c.rhs));
  kernel.stores =
      outer.replace(c.accumulator, pool.reduce(Combiner::Add, {k}, product))(kernel.stores);
  kernel.loops = {batch, m, n};
  llvm::erase_if(kernel.loops, [](const Loop &loop) { return loop.extent == 1; });
  return gemmOf(kernel);
}

Gemm replaceFactors(Kernel &kernel, Pool &pool, const Gemm &gemm, Expr lhs, Expr rhs) {
  Expr sum = pool.reduce(Combiner::Add, {gemm.k}, pool.combine(Combiner::Mul, lhs, rhs));
  kernel.stores = Rewriter(pool).replace(gemm.accumulator, sum)(kernel.stores);
  return gemmOf(kernel);
}

} // namespace tw::kernel
