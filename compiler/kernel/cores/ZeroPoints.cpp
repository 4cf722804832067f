// With p and q that do not vary along K, and in arithmetic that wraps, so exactly:
//
//   sum of (a + p) * (b + q)  =  sum of a * b  +  q * sum of a  +  p * sum of (b + q)
#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;

namespace tw::kernel {
namespace {

/// Multiply-adds from which byte instructions repay the kernels that sum the operands.
constexpr double leastToCenter = 1 << 21;

/// An operand as a signed byte, widened, plus an offset.
struct Centered {
  Expr byte;
  /// Null for none.
  Expr offset = nullptr;
};

std::optional<Centered> centered(Pool &pool, Expr operand, LoopSet terms) {
  auto [value, isUnsigned] = narrowed(operand);
  unsigned bits = value->type.getIntOrFloatBitWidth();
  if (bits + isUnsigned <= 8)
    return Centered{operand};
  if (bits == 8) {
    Expr flipped = pool.combine(Combiner::Xor, value, pool.integer(value->type, -128));
    return Centered{pool.resize(flipped, operand->type), pool.integer(operand->type, 128)};
  }
  if (!operand->is<arith::AddIOp, arith::SubIOp>())
    return std::nullopt;
  Expr varying = operand->operands[0], fixed = operand->operands[1];
  if (operand->is<arith::AddIOp>() && (fixed->varies & terms).any())
    std::swap(varying, fixed);
  std::optional<Centered> inner = centered(pool, varying, terms);
  if (!inner || (fixed->varies & terms).any())
    return std::nullopt;
  inner->offset = pool.op(operand->name->getStringRef(), operand->type,
                          {inner->offset ? inner->offset : pool.zero(operand->type), fixed});
  return inner;
}

} // namespace

std::vector<Kernel> removeZeroPoints(Kernel &kernel, Pool &pool, const Contraction &c) {
  if (!c.accumulator->type.isInteger(32) || !c.isMatmul() || c.multiplyAdds() < leastToCenter)
    return {};
  std::optional<Centered> a = centered(pool, c.lhs, c.accumulator->bound());
  std::optional<Centered> b = centered(pool, c.rhs, c.accumulator->bound());
  if (!a || !b || (!a->offset && !b->offset))
    return {};
  auto sumOf = [&](Expr term) { return pool.reduce(Combiner::Add, c.accumulator->loops, term); };
  Expr total = sumOf(pool.combine(Combiner::Mul, a->byte, b->byte));
  Exprs sums;
  for (auto [offset, term] : {std::pair(b->offset, a->byte), {a->offset, c.rhs}})
    if (offset)
      total = pool.combine(Combiner::Add, total,
                           pool.combine(Combiner::Mul, offset, sums.emplace_back(sumOf(term))));
  kernel.stores = Rewriter(pool).replace(c.accumulator, total)(kernel.stores);
  std::vector<Kernel> first;
  for (Expr sum : sums)
    first.push_back(storeFirst(kernel, pool, sum, filter(kernel.loops, sum->varies)));
  return first;
}

} // namespace tw::kernel
