#include "compiler/kernel/cores/Analysis.h"

#include "support/Error.h"

using namespace mlir;

namespace tw::kernel {
namespace {

int64_t costOfNode(Expr expr) {
  if (expr->kind != Node::Op)
    return expr->kind == Node::Constant ? 0 : 1;
  if (expr->is<arith::DivFOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
               math::SqrtOp, math::RsqrtOp>())
    return 5;
  bool polynomial = expr->name->getDialectNamespace() == "math" &&
                    !expr->is<math::AbsFOp, math::AbsIOp, math::FmaOp, math::FloorOp, math::CeilOp,
                              math::RoundEvenOp, math::CopySignOp>();
  return polynomial || expr->is<arith::RemFOp>() ? 20 : 1;
}

/// Accesses that are contiguous along the loop, or nearly so, less those that jump. Short loops
/// count for less.
double density(ArrayRef<Expr> accesses, const Loop &loop) {
  double score = 0, full = std::min(1.0, double(loop.extent.valueOr(assumedExtent)) / 8);
  for (Expr access : accesses)
    if (access->varies[loop.id]) {
      int64_t stride =
          std::abs(access->offset().stride(loop.id).value_or(1 << 20).valueOr(1 << 20));
      score += stride == 1 ? 2 * full : stride <= 3 ? full : -1;
    }
  return score - 2 * (1 - full);
}

bool isSumOfProducts(Expr expr) {
  return expr->kind == Node::Reduce && expr->combiner() == Combiner::Add &&
         combinerOf(expr->operands[0]) == Combiner::Mul;
}

} // namespace

double estimate(ArrayRef<Loop> loops) {
  double count = 1;
  for (const Loop &loop : loops)
    count *= double(loop.extent.valueOr(assumedExtent));
  return count;
}

Loops filter(ArrayRef<Loop> loops, LoopSet set) {
  return llvm::filter_to_vector<4>(loops, [&](const Loop &loop) { return set[loop.id]; });
}

Rows rowsOf(const Kernel &kernel) {
  Rows result;
  LoopSet rows;
  for (Expr expr : postOrder(kernel.stores)) {
    if (!expr->isLoop())
      continue;
    result.hasFold |= expr->kind == Node::Fold;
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

Loop loopNumbered(const Kernel &kernel, unsigned id) {
  Loops found = filter(kernel.loops, LoopSet().set(id));
  return found.empty() ? Loop{id, 1} : found[0];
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
    throw InternalError("the kernel's plan is for a matrix product, and it holds none");
  auto loop = [&](unsigned id) { return loopNumbered(kernel, id); };
  Expr product = sums[0]->operands[0];
  return {sums[0], product->operands[0], product->operands[1], loop(0), loop(1),
          loop(2), sums[0]->loops[0]};
}

Narrow narrowed(Expr value) {
  if (!value->is<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>())
    return {value, false};
  return {value->operands[0], value->is<arith::ExtUIOp>()};
}

Expr narrowedTo(Pool &pool, Expr factor, int64_t bits) {
  if (storageBits(factor->type) == bits)
    return factor;
  auto [value, isUnsigned] = narrowed(factor);
  return isa<FloatType>(factor->type) ? value : pool.resize(value, pool.intType(bits), !isUnsigned);
}

Exprs loadsOf(ArrayRef<Expr> roots) {
  return llvm::filter_to_vector<4>(postOrder(roots), [](Expr e) { return e->kind == Node::Load; });
}

bool isContiguous(Expr access, const Loop &loop) {
  return access->offset().stride(loop.id) == Index(1);
}

const Loop &densestLoop(ArrayRef<Loop> loops, ArrayRef<Expr> accesses) {
  return *std::max_element(loops.rbegin(), loops.rend(), [&](const Loop &a, const Loop &b) {
    return density(accesses, a) < density(accesses, b);
  });
}

Expr largestLoad(ArrayRef<Expr> loads, ArrayRef<Loop> loops) {
  return *llvm::max_element(loads, [&](Expr a, Expr b) {
    return estimate(filter(loops, a->varies)) < estimate(filter(loops, b->varies));
  });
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

bool visitsOnce(Expr access) { return llvm::all_of(access->indices, isInjective); }

int64_t costOf(ArrayRef<Expr> roots) {
  int64_t cost = 0;
  for (Expr expr : postOrder(roots))
    cost += costOfNode(expr);
  return cost;
}

} // namespace tw::kernel
