// Sums, products, extrema, variances and vector norms.
#include "compiler/input/torch/Reduction.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

/// A truth is computed as an integer, but each term must become a truth first.
Value termsOf(const Reduction &reduction) {
  return reduction.c.element().isInteger(1)
             ? reduction.c.convert(reduction.x, reduction.c.element())
             : reduction.x;
}

Value sum(const Reduction &reduction) {
  return reduction.result(reduction.sum(termsOf(reduction), computeType(reduction.c.element())));
}
Value mean(const Reduction &reduction) {
  return reduction.result(reduction.mean(floatType(reduction.c)));
}

/// No order makes a long product more accurate, as each factor adds a rounding, so f32 uses f64.
Value product(const Reduction &reduction) {
  Type type = reduction.c.element().isF32() ? reduction.c.b.getF64Type()
                                            : computeType(reduction.c.element());
  return reduction.result(
      reduction.c.reduce(termsOf(reduction), reduction.axes, type, 1, operator*, firstInput));
}

bool wantsGreatest(Call &c) { return c.stem().ends_with("max"); }

Results extremum(const Reduction &reduction) {
  Value value = reduction.element(wantsGreatest(reduction.c));
  return {reduction.result(value),
          reduction.c.isUsed(1) ? reduction.result(reduction.placeOf(value), 1) : nullptr};
}

Results placeOfExtremum(Call &c) {
  Reduction reduction(c, 1, 2);
  return reduction.result(reduction.placeOf(reduction.element(wantsGreatest(c))));
}

Results anyOrAll(Call &c) {
  Reduction reduction(c, 1, 2);
  // Here an empty list means no dimension, and only None means all.
  if (c.isList(1) && c.list(1).empty())
    reduction.axes.clear();
  bool all = c.stem() == "all";
  return reduction.result(c.reduce(reduction.x, reduction.axes, c.b.getI32Type(), all,
                                   all ? min : max,
                                   [](const Nums &v) { return differs(v[0], 0); }));
}

/// `correction` is a number, or the flag `unbiased`, which means the same.
Results spread(const Reduction &reduction, const Num &correction) {
  Call &c = reduction.c;
  // A deviation may be within the range of f32 when its square is not.
  bool isRoot = c.stem().starts_with("std");
  Type type = floatType(c);
  auto [mean, squares] =
      momentsOf(reduction, isRoot && !c.element().isF16() ? c.b.getF64Type() : type);
  Value value = reduction.divided(
      squares, correction.is(0) ? reduction.count() : max(reduction.count() - correction, 0));
  if (isRoot)
    value = c.map(value, elementOf(value), [](const Nums &v) { return math("sqrt", v[0]); });
  return {reduction.result(value), c.isUsed(1) ? reduction.result(mean, 1) : nullptr};
}

Results vectorNorm(Call &c) {
  Reduction reduction(c, 2, 3);
  Type type = floatType(c);
  std::optional<double> order = c.scalar(1, 2).real();
  if (!order)
    reject("needs a constant order");
  auto size = [](const Nums &v) { return abs(v[0]); };
  if (std::isinf(*order))
    return reduction.result(
        *order > 0 ? c.reduce(reduction.x, reduction.axes, type, 0, max, size)
                   : c.reduce(reduction.x, reduction.axes, type, highest(type), min, size));
  if (*order == 0)
    return reduction.result(
        reduction.sum(reduction.x, type, [](const Nums &v) { return differs(v[0], 0); }));
  // The power of a single element could overflow for nothing.
  if (reduction.count().is(1))
    return reduction.result(c.map(reduction.x, type, size));
  Value total =
      reduction.sum(reduction.x, type, [&](const Nums &v) { return power(size(v), *order); });
  return reduction.result(
      c.map(total, type, [&](const Nums &v) { return power(v[0], 1 / *order); }));
}

// clang-format off
constexpr Rule rules[] = {
    {"sum", [](Call &c) -> Results { return sum({c, -1, -1}); }},
    {"sum.dim_IntList", [](Call &c) -> Results { return sum({c, 1, 2}); }},
    {"mean", [](Call &c) -> Results { return mean({c, -1, -1}); }},
    {"mean.dim", [](Call &c) -> Results { return mean({c, 1, 2}); }},
    {"prod", [](Call &c) -> Results { return product({c, -1, -1}); }},
    {"prod.dim_int", [](Call &c) -> Results { return product({c, 1, 2}); }},
    {"max min amax amin max.dim min.dim", [](Call &c) { return extremum({c, 1, 2}); }},
    {"argmax argmin", placeOfExtremum},
    {"any all any.dim all.dim any.dims all.dims", anyOrAll},
    {"var.correction std.correction var_mean.correction std_mean.correction var.dim std.dim "
     "var_mean.dim",
     [](Call &c) { return spread({c, 1, 3}, c.scalar(2, 1)); }},
    {"var std", [](Call &c) { return spread({c, -1, -1}, c.scalar(1, 1)); }},
    {"linalg_vector_norm", vectorNorm},
};
// clang-format on

} // namespace

ArrayRef<Rule> reductionRules() { return rules; }

} // namespace tw::input::torch
