#include "compiler/kernel/expr/Casts.h"

#include "compiler/ir/SmallFloats.h"
#include "compiler/kernel/dialect/Dialect.h"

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
  auto converts = [](Expr expr) { return expr->is<arith::UIToFPOp, arith::SIToFPOp>(); };
  if (value->is<arith::ExtFOp>())
    return dequantisedIn(pool, value->operands[0], wide);
  if (storageBits(value->type) != 16)
    return pool.resize(value, wide);
  if (converts(value))
    return pool.op(value->name->getStringRef(), wide, value->operands);
  if (!value->is<arith::AddFOp, arith::SubFOp, arith::MulFOp>() ||
      llvm::none_of(postOrder(value), converts))
    return pool.resize(value, wide);
  return pool.op(value->name->getStringRef(), wide,
                 {dequantisedIn(pool, value->operands[0], wide),
                  dequantisedIn(pool, value->operands[1], wide)});
}

} // namespace tw::kernel
