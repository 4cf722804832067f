#include "compiler/kernel/expr/Casts.h"

#include "compiler/ir/SmallFloats.h"
#include "compiler/kernel/dialect/Dialect.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;

namespace tw::kernel {

Narrow narrowed(Expr value) {
  if (!value->is<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>() ||
      ir::isSmallFloat(value->operands[0]->type))
    return {value, false};
  return {value->operands[0], value->is<arith::ExtUIOp>()};
}

Expr narrowedTo(Pool &pool, Expr operand, int64_t bits) {
  if (storageBits(operand->type) == bits)
    return operand;
  auto [value, isUnsigned] = narrowed(operand);
  return isa<FloatType>(operand->type) ? value
                                       : pool.resize(value, pool.intType(bits), !isUnsigned);
}

Expr zeroUnless(Pool &pool, Expr value, Expr valid) {
  auto [narrow, isUnsigned] = narrowed(value);
  return pool.resize(pool.select(valid, narrow, pool.zero(narrow->type)), value->type, !isUnsigned);
}

Expr dequantisedIn(Pool &pool, Expr value, Type wide) {
  // The wide form of each 16-bit value that has one.
  DenseMap<Expr, Expr> exact;
  Rewriter rewriter(pool);
  auto widened = [&](Expr half) {
    return exact.contains(half) ? exact.at(half) : pool.resize(rewriter(half), wide);
  };
  Expr root = pool.resize(value, wide);
  for (Expr expr : postOrder(root)) {
    if (expr->kind != Node::Op)
      continue;
    Expr first = expr->operands[0];
    if (expr->type == wide && expr->is<arith::ExtFOp>() && exact.contains(first))
      rewriter.replace(expr, exact.at(first));
    if (!expr->type.isF16() && !expr->type.isBF16())
      continue;
    if (expr->is<arith::UIToFPOp, arith::SIToFPOp>())
      exact[expr] = pool.op(expr->name->getStringRef(), wide, first);
    else if (expr->is<arith::TruncFOp>() && first->type == wide)
      exact[expr] = rewriter(first);
    else if (expr->is<arith::AddFOp, arith::SubFOp, arith::MulFOp>()) {
      Exprs operands{widened(first), widened(expr->operands[1])};
      exact[expr] = pool.op(expr->name->getStringRef(), wide, operands);
    }
  }
  return rewriter(root);
}

} // namespace tw::kernel
