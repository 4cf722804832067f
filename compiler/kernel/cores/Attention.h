// Attention as a kernel's core: one softmax reduction (expr/Tuples.h) over the keys.
//
//   qk    = sum over depth of q[batch, m, depth] * k[batch, key, depth]
//   score = any function of qk, which is where scales and masks go
//   (maximum, total, weighted) = softmax over keys of (score, 1, v[batch, key, n])
//
// The kernel's stores are the epilogue, which usually divides `weighted` by `total`. The
// log-sum-exp is `maximum + log(total)`. This is an ordinary kernel that the plain path can run,
// but that would compute the scores again for each n, so each target has an emitter for it.
#pragma once

#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/expr/Tuples.h"

namespace tw::kernel {

/// The path of every plan for such a kernel.
inline constexpr llvm::StringLiteral attentionPath = "attention";

/// Attention over any loops, as tw-form-kernels makes it and fusion changes it.
struct AttentionCore {
  Expr softmax, qk, q, k, v, score;
  /// The softmax's results. `maximum` is null unless the stores use it.
  Expr maximum = nullptr, total = nullptr, weighted = nullptr;
};
std::optional<AttentionCore> matchAttentionCore(const Kernel &kernel);

/// Gives a matmul that has taken in a softmax and the matmul of its scores this core, however they
/// were spelled. `depth` has the loops of that inner matmul, which no other reduction may share.
std::optional<Kernel> raiseAttention(Kernel kernel, Pool &pool, LoopSet depth);

/// Attention with one loop of each kind, as planners and emitters take it.
struct Attention : AttentionCore {
  Loop batch, m, n, key, depth;
  /// The narrow type that the program has all three operands and the weights in, or else the
  /// accumulators'.
  mlir::Type element;

  /// One of `q`, `k` and `v`, as an `element`.
  Expr operand(Pool &pool, Expr factor) const {
    return narrowedTo(pool, factor, storageBits(element));
  }
  /// Whether most of a tile would be idle, as in decoding. The scores then take less memory than
  /// the keys do, so little is lost by storing them.
  bool hasFewQueries() const { return estimate(m) < 8; }
};

/// Merges the loops of a kernel that has the core into one of each kind. The queries of heads that
/// share their keys all count as `m`, while one head's are too few to fill the tiles.
Attention toAttention(Kernel &kernel, Pool &pool);
/// The parts of a kernel that toAttention has rewritten.
std::optional<Attention> matchAttention(const Kernel &kernel);
/// The same for a kernel that is known to be one.
Attention attentionOf(const Kernel &kernel);

/// Moves one of `q`, `k` and `v` to a kernel of its own, which stores it row by row.
Kernel storeOperand(Kernel &kernel, Pool &pool, Expr Attention::*which);

/// splitReduction for the keys. The kernel that it returns is attention again, with the parts in
/// its batch. Nothing if there are too few keys for two parts.
std::optional<Kernel> splitKeys(Kernel &kernel, Pool &pool, int64_t parts, int64_t granule);

/// The score, taken apart for emitters.
struct Scoring {
  /// The score is this times `factor`, which is positive.
  Expr unscaled;
  double factor;
  /// Query m gives no weight to keys from this one on, as under a causal mask. It never falls as m
  /// rises.
  Index keyLimit;
  /// `unscaled` for keys before that limit.
  Expr withinLimit;
};
Scoring scoringOf(const Attention &attention, Pool &pool);

} // namespace tw::kernel
