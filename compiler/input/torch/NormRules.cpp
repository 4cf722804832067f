// Softmax and the norms: ops that scale each element by reductions over its row.
#include "compiler/input/torch/Reduction.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

/// log(sum(exp(x - shift)))
Value logSumExp(const Reduction &reduction, Value shift) {
  Type type = floatType(reduction.c);
  Value total =
      reduction.sum({reduction.x, shift}, type, [](const Nums &v) { return exp(v[0] - v[1]); });
  return reduction.c.map(total, type, [](const Nums &v) { return math("log", v[0]); });
}

Results logOfSum(Call &c) {
  Reduction reduction(c, 1, 2);
  Type type = floatType(c);
  Value shift = c.map(reduction.extremum(true), type,
                      [](const Nums &v) { return select(abs(v[0]) < HUGE_VAL, v[0], 0); });
  return reduction.result(
      c.map({shift, logSumExp(reduction, shift)}, type, [](const Nums &v) { return v[0] + v[1]; }));
}

/// A row whose maximum is infinite becomes NaN, as in softmax.
Results logSoftmax(Call &c) {
  Type type = floatType(c);
  Value x = c.convert(c.tensor(0), c.element());
  Reduction reduction(c, x, c.axes(1, rankOf(x)));
  Value shift = c.convert(reduction.extremum(true), type);
  return c.map({x, shift, logSumExp(reduction, shift)}, c.element(),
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

Normalized normalize(const Reduction &reduction, const Num &epsilon) {
  auto [mean, squares] = momentsOf(reduction, floatType(reduction.c));
  Value scale = inverseRoot(reduction.c, reduction.divided(squares, reduction.count()), epsilon);
  return {reduction.c.map({reduction.x, mean, scale}, elementOf(mean),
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
  Reduction reduction = overLastAxes(c);
  Normalized normalized = normalize(reduction, c.scalar(4, 1e-5));
  return {affine(c, normalized.value, c.tensorIfAny(2), c.tensorIfAny(3), 0),
          c.isUsed(1) ? reduction.result(normalized.mean, 1) : nullptr,
          c.isUsed(2) ? reduction.result(normalized.scale, 2) : nullptr};
}

Results rmsNorm(Call &c) {
  Reduction reduction = overLastAxes(c);
  Type type = floatType(c);
  Value squares = reduction.sum(reduction.x, type, [](const Nums &v) { return power(v[0], 2); });
  Num epsilon = c.scalar(3, type.isF64() ? 0x1p-52 : 0x1p-23);
  Value scale = inverseRoot(c, reduction.divided(squares, reduction.count()), epsilon);
  Value scaled = c.map({reduction.x, scale}, type, [](const Nums &v) { return v[0] * v[1]; });
  return affine(c, scaled, c.tensorIfAny(2), nullptr, 0);
}

Results groupNorm(Call &c, const Num &groups, unsigned weightAt, const Num &epsilon) {
  Value x = c.tensor(0);
  Num channels = c.size(x, 1);
  Shape shape = c.shapeOf(x);
  Shape grouped{shape[0], groups, channels / groups, productOf(ArrayRef(shape).drop_front(2))};
  Reduction reduction(c, c.reshape(x, grouped), {2, 3});
  reduction.keep = false;
  Normalized normalized = normalize(reduction, epsilon);
  return {affine(c, c.reshape(normalized.value, shape), c.tensorIfAny(weightAt),
                 c.tensorIfAny(weightAt + 1), rankOf(x) - 2),
          c.isUsed(1) ? reduction.result(normalized.mean, 1) : nullptr,
          c.isUsed(2) ? reduction.result(normalized.scale, 2) : nullptr};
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

ArrayRef<Rule> normRules() { return rules; }

} // namespace tw::input::torch
