#include "compiler/kernel/expr/Rewriter.h"

using llvm::ArrayRef;

namespace tw::kernel {

Rewriter &Rewriter::set(const Loop &loop, const Index &value) {
  values[loop.id] = value;
  touched.set(loop.id);
  return *this;
}

Rewriter &Rewriter::set(ArrayRef<Loop> loops, const Index &position) {
  for (auto [loop, value] : llvm::zip_equal(loops, delinearize(position, extentsOf(loops))))
    set(loop, value);
  return *this;
}

Rewriter &Rewriter::setGuarded(ArrayRef<Loop> loops, const Index &position) {
  return set(loops, position).guard(setOf(loops), pool.within(position, tripCount(loops)));
}

Rewriter &Rewriter::guard(LoopSet loops, Expr condition) {
  if (!condition->isTrue()) {
    guards.emplace_back(loops, condition);
    touched |= loops;
  }
  return *this;
}

Rewriter &Rewriter::replace(Expr from, Expr to) {
  replacements[from] = to;
  return *this;
}

Rewriter &Rewriter::onNode(std::function<void(Node &)> callback) {
  finish = std::move(callback);
  return *this;
}

Expr Rewriter::valid() const {
  Expr all = pool.truth(true);
  for (const auto &[loops, condition] : guards)
    all = pool.both(all, condition);
  return all;
}

Index Rewriter::operator()(const Index &index) const {
  if ((index.loops() & touched).none())
    return index;
  return index.substitute([&](const Atom &atom) -> std::optional<Index> {
    auto found = atom.kind == Atom::Loop ? values.find(atom.loop()) : values.end();
    return found == values.end() ? std::nullopt : std::optional(found->second);
  });
}

Exprs Rewriter::operator()(ArrayRef<Expr> exprs) {
  return llvm::map_to_vector<4>(exprs, [&](Expr expr) { return (*this)(expr); });
}

Expr Rewriter::operator()(Expr expr) {
  if (Expr replaced = replacements.lookup(expr))
    return replaced;
  if (Expr known = done.lookup(expr))
    return known;
  if (!finish && replacements.empty() && (expr->varies & touched).none() && !expr->isEffect())
    return expr;

  Node node = *expr;
  if (LoopSet shadowed = expr->bound() & touched; shadowed.any()) {
    // Sibling reductions share loop numbers, and inside this one the numbers mean its own loops.
    Rewriter inner = *this;
    inner.done.clear();
    inner.touched &= ~shadowed;
    std::erase_if(inner.values, [&](const auto &entry) { return shadowed[entry.first]; });
    for (auto &[loops, condition] : inner.guards)
      loops &= ~shadowed;
    node.operands = inner(expr->operands);
  } else {
    node.operands = (*this)(expr->operands);
  }
  for (Index &index : node.indices)
    index = (*this)(index);
  if (node.isAccess() || node.isEffect()) {
    LoopSet addressedBy;
    for (const Index &index : expr->indices)
      addressedBy |= index.loops();
    for (const auto &[loops, condition] : guards)
      if (node.isEffect() || (addressedBy & loops).any())
        node.operands[0] = pool.both(node.guard(), condition);
  }
  if (finish)
    finish(node);
  Expr result = pool.make(std::move(node));
  done[expr] = result;
  return result;
}

} // namespace tw::kernel
