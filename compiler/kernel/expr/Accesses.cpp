#include "compiler/kernel/expr/Accesses.h"

using namespace mlir;

namespace tw::kernel {

Exprs loadsOf(ArrayRef<Expr> roots) {
  return llvm::filter_to_vector<4>(postOrder(roots), [](Expr e) { return e->kind == Node::Load; });
}

Expr largestLoad(ArrayRef<Expr> loads, ArrayRef<Loop> loops) {
  return *llvm::max_element(loads, [&](Expr a, Expr b) {
    return estimate(filter(loops, a->varies)) < estimate(filter(loops, b->varies));
  });
}

bool isContiguous(Expr access, const Loop &loop) {
  return access->offset().stride(loop.id) == Index(1);
}

bool visitsOnce(Expr access) { return llvm::all_of(access->indices, isInjective); }

double density(ArrayRef<Expr> accesses, const Loop &loop) {
  constexpr int64_t farApart = 1 << 20;
  constexpr double vectorLanes = 8;
  double filled = std::min(1.0, double(loop.extent.valueOr(assumedExtent)) / vectorLanes);
  double score = 0;
  for (Expr access : accesses) {
    if (!access->varies[loop.id])
      continue;
    Index step = access->offset().stride(loop.id).value_or(farApart);
    bool gathers = llvm::any_of(access->data(), [&](Expr index) { return index->varies[loop.id]; });
    int64_t stride = gathers ? farApart : std::abs(step.valueOr(farApart));
    if (stride == 1)
      score += 2 * filled;
    else if (stride <= 3)
      score += filled;
    else
      score -= 1;
  }
  return score - 2 * (1 - filled);
}

const Loop &densestLoop(ArrayRef<Loop> loops, ArrayRef<Expr> accesses) {
  return *std::max_element(loops.rbegin(), loops.rend(), [&](const Loop &a, const Loop &b) {
    return density(accesses, a) < density(accesses, b);
  });
}

} // namespace tw::kernel
