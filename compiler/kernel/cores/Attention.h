// Attention as one kernel. Its stores use two sums over the keys, and no other loop:
//
//   product  = sum over depth of q[batch, m, depth] * k[batch, key, depth]
//   score    = any function of the product, which is where scales and masks go
//   weight   = exp(score - its maximum over the keys, which is at least the lowest finite number)
//   total    = sum over keys of weight
//   weighted = sum over keys of weight * v[batch, key, n]
//
// That is an ordinary kernel with nested reductions, and means what it says. Emitters get the same
// result in one pass over the keys, by scaling both sums down whenever the maximum grows.
#pragma once

#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/expr/Tuples.h"

namespace tw::kernel {

/// The path of every plan for such a kernel.
inline constexpr llvm::StringLiteral attentionPath = "attention";

struct Attention {
  Loop batch, m, n, key, depth;
  Expr q, k, v, qk, score, maximum, total, weighted;
  /// The narrow type that the program has all three operands and the weights in, or else the sums'.
  mlir::Type element;

  /// One of `q`, `k` and `v`, as an `element`.
  Expr operand(Pool &pool, Expr factor) const {
    return narrowedTo(pool, factor, storageBits(element));
  }
};

std::optional<Attention> matchAttention(const Kernel &kernel);
/// Throws an InternalError for any other kernel.
Attention attentionOf(const Kernel &kernel);

/// The form above for a product that has taken in a softmax and the product of its scores, however
/// they were spelled. The inner product's loops must be numbered from `firstDepthLoop`.
std::optional<Kernel> toAttention(Kernel kernel, Pool &pool);
inline constexpr unsigned firstDepthLoop = 24;

/// Moves one of `q`, `k` and `v` to a kernel of its own, which stores it row by row.
Kernel storeOperand(Kernel &kernel, Pool &pool, Expr Attention::*which);

/// The score, taken apart for emitters.
struct Scoring {
  /// The score is this times `factor`, which is positive.
  Expr unscaled;
  double factor;
  /// Query m gives no weight to keys from this one on. It never falls as m rises.
  Index keyLimit;
  /// `unscaled` for keys before the horizon.
  Expr withinLimit;
};
Scoring scoringOf(const Attention &attention, Pool &pool);

} // namespace tw::kernel
