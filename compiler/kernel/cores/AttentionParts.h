// What Attention.cpp and AttentionSpellings.cpp both ask of an expression.
#pragma once

#include "compiler/kernel/cores/Attention.h"

namespace tw::kernel {

inline constexpr LoopId keyLoop = LoopId::reduction(0), depthLoop = LoopId::reduction(1);

/// Whether it widens or narrows a float.
bool isCast(Expr expr);
Expr uncast(Expr expr);
/// NaN unless `expr` is a constant.
double numberOf(Expr expr);
/// Whether it is -infinity.
bool isHidden(Expr expr);
/// `expr` as a value times a positive constant.
std::optional<std::pair<Expr, double>> asScaled(Expr expr);

} // namespace tw::kernel
