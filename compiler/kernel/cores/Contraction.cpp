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
  Expr accumulator = rows.reductions[0];
  Contraction matmul{accumulator, accumulator->operands[0]->operands[0],
                     accumulator->operands[0]->operands[1]};
  if ((matmul.lhs->varies & matmul.rhs->varies & accumulator->bound()).none())
    return std::nullopt;
  matmul.batch = filter(kernel.loops, matmul.lhs->varies & matmul.rhs->varies);
  matmul.m = filter(kernel.loops, matmul.lhs->varies & ~matmul.rhs->varies);
  matmul.n = filter(kernel.loops, matmul.rhs->varies & ~matmul.lhs->varies);
  if (matmul.n.empty() || llvm::any_of(matmul.m, [&](const Loop &loop) {
        return isContiguous(kernel.stores[0], loop);
      })) {
    std::swap(matmul.lhs, matmul.rhs);
    std::swap(matmul.m, matmul.n);
  }
  if (matmul.n.empty())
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
  matmul.k = accumulator->loops;
  contiguousLast(matmul.k, loadsOf({matmul.lhs, matmul.rhs}));
  contiguousLast(matmul.m, loadsOf(matmul.lhs));
  contiguousLast(matmul.n, kernel.stores[0]);
  return matmul;
}

Gemm gemmOf(const Kernel &kernel) {
  Exprs reductions = rowsOf(kernel).reductions;
  if (reductions.size() != 1 || !isSumOfProducts(reductions[0]) || reductions[0]->loops.size() != 1)
    throw InternalError("the kernel's plan is for a matmul, and it holds none");
  auto loop = [&](LoopId id) { return loopNumbered(kernel, id); };
  Expr term = reductions[0]->operands[0];
  return {reductions[0], term->operands[0], term->operands[1],      loop(0),
          loop(1),       loop(2),           reductions[0]->loops[0]};
}

Gemm toGemm(Kernel &kernel, Pool &pool, const Contraction &matmul) {
  Loop batch{0, tripCount(matmul.batch)}, m{1, tripCount(matmul.m)}, n{2, tripCount(matmul.n)};
  Loop k{LoopId::reduction(0), tripCount(matmul.k)};
  Rewriter outer(pool);
  outer.set(matmul.batch, batch.index()).set(matmul.m, m.index()).set(matmul.n, n.index());
  Expr term =
      Rewriter(outer).set(matmul.k, k.index())(pool.combine(Combiner::Mul, matmul.lhs, matmul.rhs));
  kernel.stores =
      outer.replace(matmul.accumulator, pool.reduce(Combiner::Add, {k}, term))(kernel.stores);
  kernel.loops = {batch, m, n};
  llvm::erase_if(kernel.loops, [](const Loop &loop) { return loop.extent == 1; });
  return gemmOf(kernel);
}

Gemm replaceFactors(Kernel &kernel, Pool &pool, const Gemm &gemm, Expr lhs, Expr rhs) {
  Expr accumulator = pool.reduce(Combiner::Add, {gemm.k}, pool.combine(Combiner::Mul, lhs, rhs));
  kernel.stores = Rewriter(pool).replace(gemm.accumulator, accumulator)(kernel.stores);
  return gemmOf(kernel);
}

} // namespace tw::kernel
