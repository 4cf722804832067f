#include "compiler/kernel/cores/Siblings.h"

#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;

namespace tw::kernel {
namespace {

/// Whether `roots` need `sum` in some other way than through `value`.
bool bypasses(ArrayRef<Expr> roots, Expr value, Expr sum) {
  DenseSet<Expr> needing{sum};
  for (Expr expr : postOrder(roots))
    if (expr != value && llvm::any_of(expr->operands, [&](Expr e) { return needing.contains(e); }))
      needing.insert(expr);
  return llvm::any_of(roots, [&](Expr root) { return needing.contains(root); });
}

/// What to keep in memory of `sum`: the narrowest value that the rest needs it through, and of
/// those the last, so that each matmul gets a share of the epilogue.
Expr valueToStore(const Kernel &kernel, Expr sum) {
  Expr best = sum;
  for (Expr expr : postOrder(kernel.stores))
    if (expr->kind == Node::Op && storageBits(expr->type) <= storageBits(best->type) &&
        loopsIn(expr) == Exprs{sum} && !bypasses(kernel.stores, expr, sum))
      best = expr;
  return best;
}

/// Moves the outputs that depend on `sum` to a kernel of their own, if they depend on no other.
std::optional<Kernel> takeOutputsOf(Kernel &kernel, Expr sum) {
  DenseSet<BufferId> own;
  for (Expr store : kernel.stores)
    if (llvm::is_contained(loopsIn(store), sum))
      own.insert(store->id);
  Kernel taken = kernel;
  llvm::erase_if(taken.stores, [&](Expr store) { return !own.contains(store->id); });
  if (loopsIn(taken.stores).size() > 1 || kernel.outputs[0].initial)
    return std::nullopt;
  llvm::erase_if(taken.outputs, [&](const Output &o) { return !own.contains(o.buffer); });
  llvm::erase_if(kernel.outputs, [&](const Output &o) { return own.contains(o.buffer); });
  llvm::erase_if(kernel.stores, [&](Expr store) { return own.contains(store->id); });
  return taken;
}

} // namespace

std::vector<Kernel> separateSiblings(Kernel kernel, Pool &pool, const Contraction &matmul) {
  std::vector<Kernel> kernels;
  Products products = matmul.products();
  for (const Product &product : llvm::drop_end(products)) {
    std::optional<Kernel> taken = takeOutputsOf(kernel, product.accumulator);
    kernels.push_back(
        taken ? *taken
              : storeFirst(kernel, pool, valueToStore(kernel, product.accumulator), kernel.loops));
  }
  kernels.push_back(std::move(kernel));
  return kernels;
}

Kernel splitAlongK(Kernel &kernel, Pool &pool, const Gemm &gemm, int64_t parts, int64_t granule) {
  Kernel partial = splitReduction(kernel, pool, gemm.accumulator, parts, granule, false);
  for (const Product &sibling : gemm.siblings) {
    Kernel alike = splitReduction(kernel, pool, sibling.accumulator, parts, granule, false);
    llvm::append_range(partial.outputs, alike.outputs);
    llvm::append_range(partial.stores, alike.stores);
  }
  return partial;
}

} // namespace tw::kernel
