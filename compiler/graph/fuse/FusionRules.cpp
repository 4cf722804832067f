#include "compiler/graph/fuse/FusionRules.h"

#include "compiler/ir/SmallFloats.h"
#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/cores/Order.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

// Bounds on a fused kernel, which keep compile time linear and the arguments few.
constexpr int64_t costLimit = 600;
constexpr size_t bufferLimit = 32;
constexpr size_t reductionLimit = 8;
/// The terms and divisions in the indices of one access. Each slice at a dynamic offset adds a
/// term, and each reshape of a transposed tensor multiplies the divisions.
constexpr int64_t addressLimit = 80;
/// What may be computed again for each use of a broadcast.
constexpr int64_t recomputeLimit = 12;
/// A row belongs to one workgroup or thread, so few rows must be short.
constexpr double manyRows = 32, shortRow = 1 << 15;

int64_t longestAddress(const Kernel &kernel) {
  int64_t most = 0;
  for (Expr expr : postOrder(kernel.stores)) {
    int64_t count = 0;
    for (const Index &index : expr->indices) {
      count += std::ssize(index.terms());
      index.walk([&](const Atom &atom) {
        count += atom.kind == Atom::Quotient && atom.numerator.loops().any();
      });
    }
    most = std::max(most, count);
  }
  return most;
}

bool coversSpaceOnce(Expr load, const Kernel &kernel) {
  std::optional<Loops> digits = digitsOf(load->offset());
  return digits && load->guard()->isTrue() && setOf(*digits) == setOf(kernel.loops) &&
         tripCount(*digits) == product(load->shape);
}

/// How many of `loads` are needed for `root`.
size_t countIn(Expr root, ArrayRef<Expr> loads) {
  return llvm::count_if(loadsOf(root), [&](Expr load) { return llvm::is_contained(loads, load); });
}

/// Attention's two matmuls and its mask each compute what they read, so a producer may go into only
/// one of them. Planners store a matmul's operand first where that is better.
bool isWorthInliningInSoftmax(int64_t cost, const AttentionCore &attention, ArrayRef<Expr> loads) {
  size_t inQk = countIn(attention.qk, loads);
  if (inQk == loads.size() || countIn(attention.v, loads) == loads.size())
    return true;
  if (inQk > 0 || countIn(attention.score, loads) < loads.size())
    return false;
  return llvm::all_of(loads, [&](Expr load) {
    bool isBroadcast = load->varies != attention.score->varies;
    return !isBroadcast || cost <= recomputeLimit || !inReduction(load->varies);
  });
}

/// Whether an elementwise producer costs no more inside the consumer than it does stored.
bool isWorthInlining(const Kernel &producer, const Kernel &consumer, ArrayRef<Expr> loads) {
  constexpr size_t copyLimit = 4;
  int64_t cost = costOf(producer.stores);
  if (loads.size() > copyLimit || !llvm::all_of(loads, visitsOnce))
    return false;
  if (std::optional<AttentionCore> attention = matchAttentionCore(consumer))
    if (countIn(attention->softmax, loads) > 0)
      return isWorthInliningInSoftmax(cost, *attention, loads);
  Loops rows = rowsOf(consumer).rows;
  return llvm::all_of(loads, [&](Expr load) {
    bool reduced = inReduction(load->varies);
    bool broadcast = (setOf(reduced ? rows : consumer.loops) & ~load->varies).any();
    // Planners store a matmul's operand first where that is better.
    return !broadcast || cost <= recomputeLimit ||
           (reduced && matchContractionOrSiblings(consumer)) ||
           (!reduced && !load->varies[consumer.loops.back().id]);
  });
}

/// Whether two parts of a weight can each be read in whole vectors, wherever the weight can.
bool liesInWholeVectors(const Contraction &gated) {
  constexpr int64_t vectorBits = 128;
  Exprs first = loadsOf(gated.rhs), second = loadsOf(gated.siblings[0].rhs);
  return llvm::all_of(llvm::zip(first, second), [&](auto loads) {
    auto [a, b] = loads;
    int64_t distance = (a->offset() - b->offset()).alignment() * storageBits(a->type);
    return a->id != b->id || isContiguous(a, gated.k.back()) ||
           (isContiguous(a, gated.n.back()) && distance % vectorBits == 0);
  });
}

/// Whether a kernel with siblings (kernel/cores/Siblings.h) is a gated activation's pair, and
/// computes each of the producer's sums once. Those may be one of the pair, or half of each.
bool isWorthGating(Stage stage, const Kernel &producer, const Kernel &consumer, const Kernel &fused,
                   const Contraction &gated) {
  Rows before = rowsOf(producer);
  int64_t brought = std::ssize(gated.products()) - std::ssize(rowsOf(consumer).reductions);
  bool isNew = before.reductions.size() == 1;
  return gated.siblings.size() == 1 && !(isNew && stage == Stage::Shared) &&
         tripCount(fused.loops) * brought ==
             tripCount(before.rows) * std::ssize(before.reductions) &&
         llvm::all_of(loadsOf(gated.accumulator), visitsOnce) && liesInWholeVectors(gated);
}

/// Whether the reductions that came from `producer` still run once each, in a form with a fast
/// path.
bool keepsReductions(Stage stage, const Kernel &producer, const Kernel &consumer,
                     const Kernel &fused) {
  if (std::optional<Contraction> gated = matchSiblings(fused))
    return isWorthGating(stage, producer, consumer, fused, *gated);
  Rows before = rowsOf(producer), after = rowsOf(fused);
  if (after.reductions.size() > reductionLimit || tripCount(after.rows) != tripCount(before.rows))
    return false;
  if (matchAttentionCore(producer))
    return isWholeAttention(fused);
  if (llvm::any_of(before.reductions, isMatmulReduction) ||
      llvm::any_of(after.reductions, isMatmulReduction))
    return matchContraction(fused).has_value();
  double longest = 0;
  for (Expr reduction : after.reductions) {
    if (reduction->varies != setOf(after.rows))
      return false;
    longest = std::max(longest, estimate(reduction->loops));
  }
  double columns = estimate(after.columns);
  if (after.columns.empty() && after.reductions.size() == before.reductions.size())
    return true;
  return columns <= 4 * std::max(longest, 16.0) &&
         (estimate(after.rows) >= manyRows || std::max(columns, longest) <= shortRow);
}

} // namespace

bool isView(const Kernel &kernel) {
  constexpr int64_t viewLimit = 24;
  return costOf(kernel.stores) <= viewLimit && llvm::all_of(postOrder(kernel.stores), [](Expr e) {
           if (e->kind == Node::Op)
             return e->is<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp, arith::SelectOp>() ||
                    (e->is<arith::BitcastOp>() && ir::isSmallFloat(e->type)) ||
                    (e->is<arith::TruncIOp>() && e->operands[0]->kind == Node::IndexOf) ||
                    (e->is<arith::AndIOp>() && e->type.isInteger(1)) || e->varies.none();
           return !e->isLoop() && (e->kind != Node::Load || e->data().empty());
         });
}

bool narrows(const Kernel &kernel) {
  return llvm::any_of(loadsOf(kernel.stores), [&](Expr load) {
    return storageBits(load->type) > storageBits(kernel.stores[0]->type);
  });
}

bool grows(const Kernel &kernel) {
  double read = 0, written = 0;
  for (Expr expr : postOrder(kernel.stores)) {
    if (!expr->isAccess())
      continue;
    double bits = double(product(expr->shape).valueOr(0)) * storageBits(expr->type);
    if (expr->kind == Node::Load)
      read += bits;
    else
      written += bits;
  }
  return written > read && kernel.loops.size() > 1;
}

bool isWholeAttention(const Kernel &kernel) {
  return matchAttentionCore(kernel) && rowsOf(kernel).columns.empty();
}

bool isAllowed(Stage stage, const Kernel &producer, const Rows &rows, const Kernel &consumer,
               ArrayRef<Expr> loads) {
  bool reduces = !rows.reductions.empty();
  if (loads.empty() || (reduces && consumer.ordered))
    return false;
  if (reduces && llvm::any_of(loads, [](Expr load) { return !load->guard()->isTrue(); }))
    return false;
  bool sameSpace = llvm::all_of(loads, [&](Expr load) {
    return coversSpaceOnce(load, consumer) && load->offset() == loads[0]->offset();
  });
  switch (stage) {
  case Stage::Views:
    return true;
  case Stage::SameSpace:
    return sameSpace;
  case Stage::AnySpace:
    return reduces || isWorthInlining(producer, consumer, loads);
  case Stage::Shared:
    return sameSpace && loads.size() == 1 && producer.outputs.size() == 1 && !consumer.ordered;
  }
  return false;
}

bool isWorthKeeping(Stage stage, const Kernel &producer, const Kernel &consumer,
                    const Kernel &fused) {
  if (!loopsIn(producer.stores).empty() && !keepsReductions(stage, producer, consumer, fused))
    return false;
  if (costOf(fused.stores) > std::max(costLimit, costOf(consumer.stores)) ||
      fused.inputs().size() + fused.outputs.size() > bufferLimit)
    return false;
  if (int64_t length = longestAddress(fused);
      length > addressLimit && length > longestAddress(consumer))
    return false;
  // A sort or scan takes in only what leaves it a form that has a plan, and runs only once.
  bool movesOnce = stage == Stage::SameSpace || stage == Stage::Shared;
  return !holdsOrder(fused) || (matchOrder(fused) && (!holdsOrder(producer) || movesOnce));
}

} // namespace tw::graph
