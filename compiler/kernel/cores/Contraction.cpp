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

/// The factor of `sum` that is not `known`. Null unless `known` is the other.
Expr otherFactor(Expr sum, Expr known) {
  ArrayRef<Expr> factors = sum->operands[0]->operands;
  if (factors[0] == known)
    return factors[1];
  return factors[1] == known ? factors[0] : nullptr;
}

Products withFirst(Product first, Products rest) {
  rest.insert(rest.begin(), first);
  return rest;
}

Expr sumOfProducts(Pool &pool, const Loop &k, Expr lhs, Expr rhs) {
  return pool.reduce(Combiner::Add, {k}, pool.combine(Combiner::Mul, lhs, rhs));
}

Contraction withLoops(const Kernel &kernel, Expr accumulator, Expr lhs, Expr rhs) {
  return {accumulator,
          lhs,
          rhs,
          filter(kernel.loops, lhs->varies & rhs->varies),
          filter(kernel.loops, lhs->varies & ~rhs->varies),
          filter(kernel.loops, rhs->varies & ~lhs->varies),
          accumulator->loops};
}

void putContiguousLast(Loops &loops, ArrayRef<Expr> accesses) {
  auto score = [&](const Loop &loop) {
    return llvm::count_if(accesses, [&](Expr access) { return isContiguous(access, loop); });
  };
  auto best = std::max_element(loops.rbegin(), loops.rend(),
                               [&](const Loop &a, const Loop &b) { return score(a) < score(b); });
  if (best != loops.rend())
    std::rotate(best.base() - 1, best.base(), loops.end());
}

Contraction ordered(Contraction matmul, const Kernel &kernel) {
  putContiguousLast(matmul.k, loadsOf({matmul.lhs, matmul.rhs}));
  putContiguousLast(matmul.m, loadsOf(matmul.lhs));
  putContiguousLast(matmul.n, kernel.stores[0]);
  return matmul;
}

/// Whether the space has an element of each reduction at each point, and nothing else.
bool isAllRows(const Kernel &kernel, const Rows &rows) {
  return !kernel.ordered && !rows.hasNested && rows.columns.empty();
}

} // namespace

Products Contraction::products() const { return withFirst({accumulator, rhs}, siblings); }

Products Gemm::products() const { return withFirst({accumulator, rhs}, siblings); }

double Contraction::multiplyAdds() const {
  return estimate(batch) * estimate(m) * estimate(n) * estimate(k) * double(1 + siblings.size());
}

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
  if (rows.reductions.size() != 1 || !isAllRows(kernel, rows) ||
      !isSumOfProducts(rows.reductions[0]))
    return std::nullopt;
  Expr accumulator = rows.reductions[0], term = accumulator->operands[0];
  Contraction matmul = withLoops(kernel, accumulator, term->operands[0], term->operands[1]);
  if ((matmul.lhs->varies & matmul.rhs->varies & accumulator->bound()).none())
    return std::nullopt;
  if (matmul.n.empty() || llvm::any_of(matmul.m, [&](const Loop &loop) {
        return isContiguous(kernel.stores[0], loop);
      })) {
    std::swap(matmul.lhs, matmul.rhs);
    std::swap(matmul.m, matmul.n);
  }
  if (matmul.n.empty())
    return std::nullopt;
  return ordered(matmul, kernel);
}

std::optional<Contraction> matchSiblings(const Kernel &kernel) {
  Rows rows = rowsOf(kernel);
  ArrayRef<Expr> sums = rows.reductions;
  if (sums.size() < 2 || !isAllRows(kernel, rows) || !llvm::all_of(sums, isMatmulReduction))
    return std::nullopt;
  for (Expr lhs : sums[0]->operands[0]->operands) {
    Contraction matmul = withLoops(kernel, sums[0], lhs, otherFactor(sums[0], lhs));
    Narrow first = narrowed(matmul.rhs);
    for (Expr sum : sums.drop_front()) {
      Expr rhs = otherFactor(sum, lhs);
      if (rhs && sum->loops == matmul.k && rhs->varies == matmul.rhs->varies &&
          narrowed(rhs).value->type == first.value->type &&
          narrowed(rhs).isUnsigned == first.isUnsigned)
        matmul.siblings.push_back({sum, rhs});
    }
    if (matmul.siblings.size() + 1 == sums.size())
      return ordered(matmul, kernel);
  }
  return std::nullopt;
}

std::optional<Contraction> matchContractionOrSiblings(const Kernel &kernel) {
  std::optional<Contraction> single = matchContraction(kernel);
  return single ? single : matchSiblings(kernel);
}

Gemm gemmOf(const Kernel &kernel) {
  Exprs sums = rowsOf(kernel).reductions;
  auto isOwn = [&](Expr sum) {
    return isSumOfProducts(sum) && sum->loops.size() == 1 && sum->loops == sums[0]->loops &&
           sum->operands[0]->operands[0] == sums[0]->operands[0]->operands[0];
  };
  if (sums.empty() || !llvm::all_of(sums, isOwn))
    throw InternalError("the kernel's plan is for a matmul, and it holds none");
  auto loop = [&](LoopId id) { return loopNumbered(kernel, id); };
  Expr term = sums[0]->operands[0];
  Gemm gemm{sums[0], term->operands[0], term->operands[1], loop(0),
            loop(1), loop(2),           sums[0]->loops[0]};
  for (Expr sum : llvm::drop_begin(sums))
    gemm.siblings.push_back({sum, sum->operands[0]->operands[1]});
  return gemm;
}

Gemm toGemm(Kernel &kernel, Pool &pool, const Contraction &matmul) {
  Loop batch{0, tripCount(matmul.batch)}, m{1, tripCount(matmul.m)}, n{2, tripCount(matmul.n)};
  Loop k{LoopId::reduction(0), tripCount(matmul.k)};
  Rewriter outer(pool);
  outer.set(matmul.batch, batch.index()).set(matmul.m, m.index()).set(matmul.n, n.index());
  Rewriter inner = outer;
  inner.set(matmul.k, k.index());
  for (auto [accumulator, rhs] : matmul.products())
    outer.replace(accumulator, sumOfProducts(pool, k, inner(matmul.lhs), inner(rhs)));
  kernel.stores = outer(kernel.stores);
  kernel.loops = {batch, m, n};
  llvm::erase_if(kernel.loops, [](const Loop &loop) { return loop.extent == 1; });
  return gemmOf(kernel);
}

Gemm replaceFactors(Kernel &kernel, Pool &pool, const Gemm &gemm, Expr lhs, Expr rhs) {
  Rewriter rewriter(pool);
  for (Product product : withFirst({gemm.accumulator, rhs}, gemm.siblings))
    rewriter.replace(product.accumulator, sumOfProducts(pool, gemm.k, lhs, product.rhs));
  kernel.stores = rewriter(kernel.stores);
  return gemmOf(kernel);
}

} // namespace tw::kernel
