// Splitting and merging loops, to make the indices that use them simpler.
#include "compiler/kernel/transform/Transforms.h"

#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;

namespace tw::kernel {
namespace {

Shape indicesIn(ArrayRef<Expr> roots) {
  Shape all;
  for (Expr expr : postOrder(roots))
    llvm::append_range(all, expr->indices);
  return all;
}

/// A new loop has the `role`, and is none of `reserved`.
void splitLoops(Loops &loops, Exprs &roots, Pool &pool, LoopSet reserved, LoopRole role) {
  for (size_t position = 0; position < loops.size();) {
    Loop loop = loops[position];
    std::optional<Index> divisor;
    for (const Index &index : indicesIn(roots))
      index.walk([&](const Atom &atom) {
        if (!divisor && atom.kind == Atom::Quotient && atom.numerator == loop.index() &&
            loop.extent.exactDiv(atom.bound))
          divisor = atom.bound;
      });
    std::optional<LoopId> id = (reserved | setOf(loops)).firstUnused(role);
    if (!divisor || !id) {
      ++position;
      continue;
    }
    Loop outer{loop.id, *loop.extent.exactDiv(*divisor)}, inner{*id, *divisor};
    roots = Rewriter(pool).set(loop, outer.index() * inner.extent + inner.index())(roots);
    loops[position] = outer;
    loops.insert(loops.begin() + position + 1, inner);
  }
}

void mergeLoops(Loops &loops, Exprs &roots, Pool &pool) {
  for (size_t position = loops.size(); position-- > 1;) {
    Loop outer = loops[position - 1], inner = loops[position];
    bool stepAsOne = llvm::all_of(indicesIn(roots), [&](const Index &index) {
      auto slow = index.stride(outer.id), fast = index.stride(inner.id);
      return slow && fast && *slow == *fast * inner.extent;
    });
    if (!stepAsOne)
      continue;
    Loop merged{outer.id, outer.extent * inner.extent};
    roots = Rewriter(pool).set(outer, 0).set(inner, merged.index())(roots);
    loops[position - 1] = merged;
    loops.erase(loops.begin() + position);
  }
}

} // namespace

void splitDividedLoops(Kernel &kernel, Pool &pool) {
  LoopSet bound;
  bool divides = false;
  for (Expr expr : postOrder(kernel.stores)) {
    bound |= expr->bound();
    for (const Index &index : expr->indices)
      index.walk([&](const Atom &atom) { divides |= atom.kind == Atom::Quotient; });
  }
  if (!divides || kernel.ordered)
    return;
  splitLoops(kernel.loops, kernel.stores, pool, {}, LoopRole::Parallel);
  kernel.stores = Rewriter(pool).onNode([&](Node &node) {
    if (node.kind == Node::Reduce)
      splitLoops(node.loops, node.operands, pool, bound, LoopRole::Reduction);
  })(kernel.stores);
}

void flatten(Kernel &kernel, Pool &pool) {
  kernel.stores = Rewriter(pool).onNode([&](Node &node) {
    if (node.isAccess()) {
      node.indices = {node.offset()};
      node.shape = {product(node.shape)};
    } else if (node.isLoop()) {
      mergeLoops(node.loops, node.operands, pool);
    }
  })(kernel.stores);
  if (!kernel.ordered)
    mergeLoops(kernel.loops, kernel.stores, pool);
}

} // namespace tw::kernel
