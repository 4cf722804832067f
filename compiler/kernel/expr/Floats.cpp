#include "compiler/kernel/expr/Floats.h"

#include "compiler/ir/SmallFloats.h"
#include "compiler/kernel/dialect/Dialect.h"

using namespace mlir;

namespace tw::kernel {

bool isCast(Expr expr) {
  return expr->is<arith::ExtFOp, arith::TruncFOp>() && !ir::isSmallFloat(expr->type) &&
         !ir::isSmallFloat(expr->operands[0]->type);
}

Expr uncast(Expr expr) { return isCast(expr) ? uncast(expr->operands[0]) : expr; }

double numberOf(Expr expr) {
  if (isCast(expr))
    return FloatAttr::get(expr->type, numberOf(expr->operands[0])).getValueAsDouble();
  auto known = dyn_cast_if_present<FloatAttr>(expr->attribute);
  return known ? known.getValueAsDouble() : std::nan("");
}

bool isHidden(Expr expr) { return numberOf(expr) == -std::numeric_limits<double>::infinity(); }

std::optional<std::pair<Expr, double>> asScaled(Expr expr) {
  auto isScale = [](Expr x) { return numberOf(x) > 0x1p-40 && numberOf(x) < 0x1p40; };
  if (expr->is<arith::DivFOp>() && isScale(expr->operands[1]))
    return std::pair(expr->operands[0], 1 / numberOf(expr->operands[1]));
  for (int side : {0, 1})
    if (expr->is<arith::MulFOp>() && isScale(expr->operands[side]))
      return std::pair(expr->operands[!side], numberOf(expr->operands[side]));
  return std::nullopt;
}

} // namespace tw::kernel
