// Reductions, softmax and the norms. Narrow floats are reduced in f32 and rounded once.
#include "compiler/input/torch/Rules.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

Num first(const Nums &x) { return x[0]; }

/// What a reduction runs over, as in `sum(x, dim, keepdim)`. Ops without these arguments pass -1.
struct Reduction {
  Reduction(Call &c, int dimAt, int keepAt)
      : c(c), x(c.tensor(0)),
        axes(dimAt < 0 ? axesBetween(0, rankOf(x)) : c.axes(dimAt, rankOf(x))),
        keep(keepAt >= 0 && c.flag(keepAt)) {}
  Reduction(Call &c, Value x, Axes axes) : c(c), x(x), axes(std::move(axes)), keep(true) {}

  Num count() const {
    return productOf(llvm::map_to_vector<4>(axes, [&](int64_t axis) { return c.size(x, axis); }));
  }
  Value sum(ArrayRef<Value> inputs, Type type, Formula term = first) const {
    return c.reduce(inputs, axes, type, 0, operator+, term);
  }
  Value divided(Value total, const Num &by) const {
    Type type = elementOf(total);
    return c.map(total, type, [&](const Nums &v) { return v[0] / by.to(type); });
  }
  Value mean(Type type) const { return divided(sum(x, type), count()); }
  Value extremum(bool greatest) const {
    Type type = computeType(elementOf(x));
    return greatest ? c.reduce(x, axes, type, lowest(type), max, first)
                    : c.reduce(x, axes, type, highest(type), min, first);
  }
  /// Like `extremum`, for the ops that have no result for an empty row.
  Value element(bool greatest) const {
    c.require(count() > 0, "at least one element to reduce");
    return extremum(greatest);
  }
  /// The first place, counted through `axes`, that holds `value` or a NaN.
  Value placeOf(Value value) const {
    Shape shape = c.shapeOf(x);
    return c.reduce({x, value}, axes, c.b.getI64Type(), INT64_MAX, min, [&](const Nums &v) {
      Nums at = c.position(rankOf(x));
      Num place = 0;
      for (int64_t axis : axes)
        place = place * shape[axis] + at[axis];
      return select(equal(v[0], v[1]) | isNan(v[0]), place, INT64_MAX);
    });
  }
  Value result(Value reduced, unsigned number = 0) const {
    return c.convert(keep ? reduced : c.squeeze(reduced, axes), c.element(number));
  }

  Call &c;
  Value x;
  Axes axes;
  bool keep;
};

Type floatType(Call &c) {
  if (!isa<FloatType>(c.element()))
    reject("needs floats");
  return computeType(c.element());
}

struct Moments {
  Value mean;
  /// The sum of the squared differences to the mean. Plain squares would lose its digits.
  Value squares;
};

/// How many elements of the last axis have their moments taken first, or 1. Those of a group norm
/// are too many for any cache, and this way they are read from memory once and in any layout.
int64_t runLength(const Reduction &r) {
  constexpr int64_t longAxis = 1024, leastRun = 16, longestRun = 256, runsWanted = 1 << 19;
  RankedTensorType type = typeOf(r.x);
  if (r.axes.size() < 2 || !llvm::is_contained(r.axes, type.getRank() - 1) ||
      type.getShape().back() < longAxis)
    return 1;
  int64_t count = 1;
  for (int64_t size : type.getShape())
    count *= std::max<int64_t>(size, 1);
  for (int64_t run = std::clamp(count / runsWanted, leastRun, longestRun); run >= leastRun / 2;
       --run)
    if (type.getShape().back() % run == 0)
      return run;
  return 1;
}

Moments momentsOf(const Reduction &r, Type type) {
  Call &c = r.c;
  int64_t run = runLength(r), rank = rankOf(r.x);
  if (run == 1) {
    Value mean = r.mean(type);
    return {mean, r.sum({r.x, mean}, type, [](const Nums &v) { return power(v[0] - v[1], 2); })};
  }
  Shape shape = c.shapeOf(r.x);
  shape.back() = shape.back() / run;
  shape.push_back(run);
  Moments runs = momentsOf({c, c.reshape(r.x, shape), {rank}}, type);
  Reduction rest(c, c.squeeze(runs.mean, rank), r.axes);
  Value mean = rest.mean(type);
  return {mean, rest.sum({rest.x, mean, c.squeeze(runs.squares, rank)}, type,
                         [&](const Nums &v) { return v[2] + run * power(v[0] - v[1], 2); })};
}

/// A truth is computed as an integer, but each term must become a truth first.
Value termsOf(const Reduction &r) {
  return r.c.element().isInteger(1) ? r.c.convert(r.x, r.c.element()) : r.x;
}

Value sum(const Reduction &r) { return r.result(r.sum(termsOf(r), computeType(r.c.element()))); }
Value mean(const Reduction &r) { return r.result(r.mean(floatType(r.c))); }

/// No order makes a long product more accurate, as each factor adds a rounding, so f32 uses f64.
Value product(const Reduction &r) {
  Type type = r.c.element().isF32() ? r.c.b.getF64Type() : computeType(r.c.element());
  return r.result(r.c.reduce(termsOf(r), r.axes, type, 1, operator*, first));
}

bool wantsGreatest(Call &c) { return c.stem().ends_with("max"); }

Results extremum(const Reduction &r) {
  Value value = r.element(wantsGreatest(r.c));
  return {r.result(value), r.c.isUsed(1) ? r.result(r.placeOf(value), 1) : nullptr};
}

Results placeOfExtremum(Call &c) {
  Reduction r(c, 1, 2);
  return r.result(r.placeOf(r.element(wantsGreatest(c))));
}

Results anyOrAll(Call &c) {
  Reduction r(c, 1, 2);
  // Here an empty list means no dimension, and only None means all.
  if (c.isList(1) && c.list(1).empty())
    r.axes.clear();
  bool all = c.stem() == "all";
  return r.result(c.reduce(r.x, r.axes, c.b.getI32Type(), all, all ? min : max,
                           [](const Nums &v) { return differs(v[0], 0); }));
}

/// `correction` is a number, or the flag `unbiased`, which means the same.
Results spread(const Reduction &r, const Num &correction) {
  Call &c = r.c;
  // A deviation may be within the range of f32 when its square is not.
  bool isRoot = c.stem().starts_with("std");
  Type type = floatType(c);
  auto [mean, squares] = momentsOf(r, isRoot && !c.element().isF16() ? c.b.getF64Type() : type);
  Value value = r.divided(squares, correction.is(0) ? r.count() : max(r.count() - correction, 0));
  if (isRoot)
    value = c.map(value, elementOf(value), [](const Nums &v) { return math("sqrt", v[0]); });
  return {r.result(value), c.isUsed(1) ? r.result(mean, 1) : nullptr};
}

Results vectorNorm(Call &c) {
  Reduction r(c, 2, 3);
  Type type = floatType(c);
  std::optional<double> order = c.scalar(1, 2).real();
  if (!order)
    reject("needs a constant order");
  auto size = [](const Nums &v) { return abs(v[0]); };
  if (std::isinf(*order))
    return r.result(*order > 0 ? c.reduce(r.x, r.axes, type, 0, max, size)
                               : c.reduce(r.x, r.axes, type, highest(type), min, size));
  if (*order == 0)
    return r.result(r.sum(r.x, type, [](const Nums &v) { return differs(v[0], 0); }));
  // The power of a single element could overflow for nothing.
  if (r.count().is(1))
    return r.result(c.map(r.x, type, size));
  Value total = r.sum(r.x, type, [&](const Nums &v) { return power(size(v), *order); });
  return r.result(c.map(total, type, [&](const Nums &v) { return power(v[0], 1 / *order); }));
}

/// log(sum(exp(x - shift)))
Value logSumExp(const Reduction &r, Value shift) {
  Type type = floatType(r.c);
  Value total = r.sum({r.x, shift}, type, [](const Nums &v) { return exp(v[0] - v[1]); });
  return r.c.map(total, type, [](const Nums &v) { return math("log", v[0]); });
}

Results logOfSum(Call &c) {
  Reduction r(c, 1, 2);
  Type type = floatType(c);
  Value shift = c.map(r.extremum(true), type,
                      [](const Nums &v) { return select(abs(v[0]) < HUGE_VAL, v[0], 0); });
  return r.result(
      c.map({shift, logSumExp(r, shift)}, type, [](const Nums &v) { return v[0] + v[1]; }));
}

/// A row whose maximum is infinite becomes NaN, as in softmax.
Results logSoftmax(Call &c) {
  Type type = floatType(c);
  Value x = c.convert(c.tensor(0), c.element());
  Reduction r(c, x, c.axes(1, rankOf(x)));
  Value shift = c.convert(r.extremum(true), type);
  return c.map({x, shift, logSumExp(r, shift)}, c.element(),
               [](const Nums &v) { return v[0] - v[1] - v[2]; });
}

Results softmax(Call &c) {
  floatType(c);
  Value given = c.convert(c.tensor(0), c.element());
  Value x = c.asVector(given);
  int64_t axis = c.axis(1, rankOf(x));
  Value output = c.cast(c.empty(c.shapeOf(x), c.element()), typeOf(x));
  Value result = linalg::SoftmaxOp::create(c.b, x.getType(), x, output, axis).getResult()[0];
  if (c.stem() == "_safe_softmax")
    result = c.map({result, Reduction(c, x, {axis}).extremum(true)}, c.element(),
                   [](const Nums &v) { return select(equal(v[1], -HUGE_VAL), 0, v[0]); });
  return rankOf(given) ? result : c.squeeze(result, 0);
}

Value inverseRoot(Call &c, Value variance, const Num &epsilon) {
  Type type = floatType(c);
  return c.map(variance, type,
               [&](const Nums &v) { return math("rsqrt", v[0] + epsilon.to(type)); });
}

/// x * weight + bias, of which either may be null, and has `trailing` fewer dimensions at its end.
Value affine(Call &c, Value x, Value weight, Value bias, int64_t trailing) {
  Values inputs{x};
  for (Value given : {weight, bias})
    if (given)
      inputs.push_back(c.unsqueeze(given, rankOf(given), trailing));
  return c.map(inputs, c.element(), [&](const Nums &v) {
    Num scaled = weight ? v[0] * v[1] : v[0];
    return bias ? scaled + v.back() : scaled;
  });
}

struct Normalized {
  Value value, mean, scale;
};

Normalized normalize(const Reduction &r, const Num &epsilon) {
  auto [mean, squares] = momentsOf(r, floatType(r.c));
  Value scale = inverseRoot(r.c, r.divided(squares, r.count()), epsilon);
  return {r.c.map({r.x, mean, scale}, elementOf(mean),
                  [](const Nums &v) { return (v[0] - v[1]) * v[2]; }),
          mean, scale};
}

Reduction overLastAxes(Call &c) {
  Value x = c.tensor(0);
  auto count = int64_t(c.list(1).size());
  if (count > rankOf(x))
    reject("normalises more dimensions than the tensor has");
  return {c, x, axesBetween(rankOf(x) - count, rankOf(x))};
}

Results layerNorm(Call &c) {
  Reduction r = overLastAxes(c);
  Normalized n = normalize(r, c.scalar(4, 1e-5));
  return {affine(c, n.value, c.tensorIfAny(2), c.tensorIfAny(3), 0),
          c.isUsed(1) ? r.result(n.mean, 1) : nullptr,
          c.isUsed(2) ? r.result(n.scale, 2) : nullptr};
}

Results rmsNorm(Call &c) {
  Reduction r = overLastAxes(c);
  Type type = floatType(c);
  Value squares = r.sum(r.x, type, [](const Nums &v) { return power(v[0], 2); });
  Num epsilon = c.scalar(3, type.isF64() ? 0x1p-52 : 0x1p-23);
  Value scale = inverseRoot(c, r.divided(squares, r.count()), epsilon);
  Value scaled = c.map({r.x, scale}, type, [](const Nums &v) { return v[0] * v[1]; });
  return affine(c, scaled, c.tensorIfAny(2), nullptr, 0);
}

Results groupNorm(Call &c, const Num &groups, unsigned weightAt, const Num &epsilon) {
  Value x = c.tensor(0);
  Num channels = c.size(x, 1);
  Shape shape = c.shapeOf(x);
  Shape grouped{shape[0], groups, channels / groups, productOf(ArrayRef(shape).drop_front(2))};
  Reduction r(c, c.reshape(x, grouped), {2, 3});
  r.keep = false;
  Normalized n = normalize(r, epsilon);
  return {affine(c, c.reshape(n.value, shape), c.tensorIfAny(weightAt), c.tensorIfAny(weightAt + 1),
                 rankOf(x) - 2),
          c.isUsed(1) ? r.result(n.mean, 1) : nullptr,
          c.isUsed(2) ? r.result(n.scale, 2) : nullptr};
}

/// With running statistics, the factor and the offset depend on weights alone.
Results batchNorm(Call &c, bool training, const Num &epsilon) {
  if (training)
    reject("is not supported in training; export the model after calling eval()");
  Type type = floatType(c);
  Value factor = inverseRoot(c, c.tensor(4), epsilon);
  if (c.has(1))
    factor = c.map({factor, c.tensor(1)}, type, [](const Nums &v) { return v[0] * v[1]; });
  Values terms{factor, c.tensor(3)};
  if (c.has(2))
    terms.push_back(c.tensor(2));
  Value offset = c.map(terms, type,
                       [](const Nums &v) { return (v.size() > 2 ? v[2] : Num(0)) - v[0] * v[1]; });
  return affine(c, c.tensor(0), factor, offset, rankOf(c.tensor(0)) - 2);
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
    {"logsumexp", logOfSum},
    {"_softmax softmax.int _safe_softmax", softmax},
    {"_log_softmax log_softmax.int", logSoftmax},

    {"layer_norm native_layer_norm", layerNorm},
    {"rms_norm", rmsNorm},
    {"group_norm", [](Call &c) { return groupNorm(c, c.scalar(1), 2, c.scalar(4, 1e-5)); }},
    {"native_group_norm", [](Call &c) { return groupNorm(c, c.scalar(6), 1, c.scalar(7)); }},
    {"instance_norm", [](Call &c) {
       return c.flag(5) ? groupNorm(c, c.size(c.tensor(0), 1), 1, c.scalar(7))
                        : batchNorm(c, false, c.scalar(7)); }},
    {"batch_norm native_batch_norm", [](Call &c) { return batchNorm(c, c.flag(5), c.scalar(7)); }},
    {"_native_batch_norm_legit_no_training",
     [](Call &c) { return batchNorm(c, false, c.scalar(6)); }},
};
// clang-format on

} // namespace

ArrayRef<Rule> reductionRules() { return rules; }

} // namespace tw::input::torch
