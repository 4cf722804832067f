// Reductions over tuples: several values that only make sense together, such as a running maximum
// and the sums that are relative to it. Their combiner is associative, so they may be reordered and
// split like any sum. The first value of a tuple steers: each other value of the result depends
// only on the first values and on its own.
//
// Softmax combines (maximum, total, weighted), which stands for the two sums total * exp(maximum)
// and weighted * exp(maximum):
//
//   (m1, t1, w1) + (m2, t2, w2)  =  (m, a*t1 + b*t2, a*w1 + b*w2)
//   where m = max(m1, m2), a = exp(m1 - m) and b = exp(m2 - m)
//
// So the terms (score, 1, v) give the largest score, the sum of exp(score - maximum), and the sum
// of v with those weights. The maximum starts at the lowest finite number, which gives a score of
// -infinity the weight 0 and never NaN. A reduction's `precision` is the type that a weight may be
// rounded to before it multiplies v.
#pragma once

#include "compiler/kernel/expr/Expr.h"

namespace tw::kernel {

using Tuple = llvm::ArrayRef<Expr>;

/// All that the compiler knows of one TupleCombiner.
struct TupleRules {
  TupleCombiner combiner;
  /// As `kernel.reduce` spells it.
  llvm::StringLiteral name;
  bool (*accepts)(Tuple terms);
  /// The result for no terms, in the types of `like`.
  Exprs (*identity)(Pool &pool, Tuple like);
  /// `earlier` must have started as the identity.
  Exprs (*combine)(Pool &pool, Tuple earlier, Tuple later);
  /// `terms` where `valid`, and otherwise terms that change nothing.
  Exprs (*neutralUnless)(Pool &pool, Tuple terms, Expr valid);
};

llvm::ArrayRef<TupleRules> tupleRules();
inline const TupleRules &rulesOf(TupleCombiner combiner) {
  return tupleRules()[unsigned(combiner)];
}

/// The maximum of no scores.
Expr lowestFinite(Pool &pool, mlir::Type type);

} // namespace tw::kernel
