#include "compiler/kernel/cores/Scan.h"

#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;

namespace tw::kernel {
namespace {

/// The combiner of a scan whose total an ordinary reduction may compute. That takes the terms in
/// any order, in which a product of floats could overflow where no run of neighbours does.
std::optional<Combiner> reorderableCombiner(Pool &pool, const Scan &scan) {
  if (scan.combined.size() != 1)
    return std::nullopt;
  Expr combined = scan.combined[0];
  std::optional<Combiner> combiner = combinerOf(combined);
  Exprs carries{pool.carry(scan.level, 0, combined->type),
                pool.carry(scan.level, 1, combined->type)};
  if (!combiner || !std::ranges::is_permutation(combined->operands, carries) ||
      (combiner == Combiner::Mul && scan.rounds()))
    return std::nullopt;
  return combiner;
}

/// A reduction is the cheaper along contiguous rows, but across rows a scan reads in longer runs.
Exprs totalsOf(Pool &pool, const Scan &scan, const Loop &loop, bool isAcross) {
  if (std::optional<Combiner> combiner = reorderableCombiner(pool, scan); combiner && !isAcross)
    return {pool.reduce(*combiner, {loop}, scan.terms[0])};
  return scan.resultsOf(pool, scan.upTo(pool, {loop}, loop.extent - 1));
}

/// A buffer for each member of a tuple.
struct TupleBuffers {
  TupleBuffers(Pool &pool, const Order &order, const Index &length, bool isAcross) {
    for (Expr term : Scan::of(order.node).terms)
      members.emplace_back(pool, order, term->type, length, isAcross);
  }
  Exprs load(const Index &position, Expr guard = nullptr) const {
    return llvm::map_to_vector<4>(
        members, [&](const RowBuffer &member) { return member.load(position, {}, guard); });
  }
  Exprs store(ArrayRef<Expr> tuple, const Index &position) const {
    Exprs stores;
    for (auto [member, value] : llvm::zip_equal(members, tuple))
      stores.push_back(member.store(value, position));
    return stores;
  }

  std::vector<RowBuffer> members;
};

} // namespace

Scan Scan::of(Expr node) {
  ArrayRef<Expr> operands = node->operands;
  size_t size = operands.size() / 3;
  return {Exprs(operands.take_front(size)), Exprs(operands.slice(size, size)),
          Exprs(operands.take_back(size)), node->level};
}

Expr Scan::upTo(Pool &pool, const Loops &loops, const Index &position) const {
  Exprs operands = identities;
  operands.append(terms);
  operands.append(combined);
  return pool.make({.kind = Node::Scan,
                    .operands = operands,
                    .level = level,
                    .indices = {position},
                    .loops = loops});
}

Exprs Scan::resultsOf(Pool &pool, Expr node) const {
  return llvm::map_to_vector<4>(llvm::seq<unsigned>(terms.size()),
                                [&](unsigned member) { return pool.result(node, member); });
}

Exprs Scan::combine(Pool &pool, ArrayRef<Expr> earlier, ArrayRef<Expr> later) const {
  Rewriter arguments(pool);
  unsigned position = 0;
  for (ArrayRef<Expr> tuple : {earlier, later})
    for (Expr member : tuple)
      arguments.replace(pool.carry(level, position++, member->type), member);
  return arguments(combined);
}

bool Scan::rounds() const {
  return llvm::any_of(postOrder(combined), [](Expr expr) {
    return expr->kind == Node::Op && isa<FloatType>(expr->type) &&
           !expr->is<arith::SelectOp, arith::MaximumFOp, arith::MinimumFOp, arith::MaxNumFOp,
                     arith::MinNumFOp>();
  });
}

bool givesOnlyTotal(const Order &order) {
  return order.positions.empty() && order.node->indices[0] == order.length() - 1;
}

int64_t stepsPerBlock(const Order &order, const Index &steps) {
  constexpr int64_t block = 128;
  return Scan::of(order.node).rounds() && !steps.isBelow(2 * block) ? block : 0;
}

std::vector<Kernel> splitScan(Kernel &kernel, Pool &pool, const Index &wanted, int64_t granule) {
  bool isAcross = arrangeAcrossRows(kernel);
  Order order = orderOf(kernel);
  Scan whole = Scan::of(order.node);
  Index length = order.length().ceilDiv(wanted * granule) * granule;
  Loop part = order.spareLoop(length.isConstant() ? order.length().ceilDiv(length) : wanted);
  Loop position = order.spareLoop(length, part), term{LoopId::reduction(0), length};
  // Past the end of a row the terms are arbitrary, but no result that is stored depends on them.
  auto scanOf = [&](const Loop &range) {
    Scan scan = whole;
    scan.terms = Rewriter(pool).setGuarded(order.node->loops,
                                           range.index() * length + term.index())(whole.terms);
    return scan;
  };

  // Nothing starts from the last range's total.
  Loop totalled{part.id, part.extent - 1};
  TupleBuffers totals(pool, order, totalled.extent, isAcross);
  Kernel first =
      stepOf(kernel, order, totalled, totals.members,
             totals.store(totalsOf(pool, scanOf(totalled), term, isAcross), totalled.index()));

  Loop earlier{LoopId::reduction(0), part.extent};
  Expr hasEarlier = pool.within(earlier.index() - 1, totalled.extent);
  Scan ofTotals = whole;
  ofTotals.terms = totals.load(earlier.index() - 1, hasEarlier);
  for (auto [total, identity] : llvm::zip_equal(ofTotals.terms, whole.identities))
    total = pool.select(hasEarlier, total, identity);
  TupleBuffers starts(pool, order, part.extent, isAcross);
  Exprs before = whole.resultsOf(pool, ofTotals.upTo(pool, {earlier}, part.index()));
  Kernel second = stepOf(kernel, order, part, starts.members, starts.store(before, part.index()));

  Exprs within = whole.resultsOf(pool, scanOf(part).upTo(pool, {term}, position.index()));
  Rewriter toRanges(pool);
  toRanges.setGuarded(order.positions, part.index() * length + position.index());
  for (auto [old, made] : llvm::zip_equal(whole.resultsOf(pool, order.node),
                                          whole.combine(pool, starts.load(part.index()), within)))
    toRanges.replace(old, made);
  kernel.stores = toRanges(kernel.stores);
  kernel.loops = order.rows;
  kernel.loops.append({part, position});
  return {first, second};
}

} // namespace tw::kernel
