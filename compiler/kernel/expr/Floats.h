// What the patterns for attention ask of a float expression.
#pragma once

#include "compiler/kernel/expr/Expr.h"

namespace tw::kernel {

/// Whether it widens or narrows a float.
bool isCast(Expr expr);
Expr uncast(Expr expr);
/// NaN unless `expr` is a constant.
double numberOf(Expr expr);
/// Whether it is -infinity, the score of a key that a mask hides.
bool isHidden(Expr expr);
/// `expr` as a value times a positive constant.
std::optional<std::pair<Expr, double>> asScaled(Expr expr);

} // namespace tw::kernel
