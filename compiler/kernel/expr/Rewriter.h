// Substitution in expressions: the one mechanism behind fusing, tiling, packing and vectorising.
#pragma once

#include "compiler/kernel/expr/Expr.h"

#include <functional>
#include <map>

namespace tw::kernel {

/// Configure it first, then apply it to any number of expressions.
class Rewriter {
public:
  explicit Rewriter(Pool &pool) : pool(pool) {}

  /// `loop` becomes `value`, which the caller knows to be in its range.
  Rewriter &set(const Loop &loop, const Index &value);
  /// The loops count, row-major, through `position`.
  Rewriter &set(llvm::ArrayRef<Loop> loops, const Index &position);
  /// The same for a position that may be past the end, where nothing is then read or written.
  Rewriter &setGuarded(llvm::ArrayRef<Loop> loops, const Index &position);
  /// Makes all stores, and the loads that vary with any of `loops`, depend on `condition`.
  Rewriter &guard(LoopSet loops, Expr condition);
  Rewriter &replace(Expr from, Expr to);
  /// `finish` sees each node after its operands and indices were rewritten, and may change it.
  Rewriter &onNode(std::function<void(Node &)> finish);

  Expr operator()(Expr expr);
  Exprs operator()(llvm::ArrayRef<Expr> exprs);
  Index operator()(const Index &index) const;
  /// Where every guard holds.
  Expr valid() const;

private:
  Pool &pool;
  std::map<LoopId, Index> values;
  llvm::SmallVector<std::pair<LoopSet, Expr>> guards;
  llvm::DenseMap<Expr, Expr> replacements, done;
  std::function<void(Node &)> finish;
  LoopSet touched;
};

} // namespace tw::kernel
