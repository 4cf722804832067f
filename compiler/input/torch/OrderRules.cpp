// Ops that depend on the order of elements along one dimension.
#include "compiler/input/build/Indexing.h"
#include "compiler/input/build/SortAndScan.h"
#include "compiler/input/torch/Rules.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

/// The first operand, with at least one dimension, and the one that the op works along.
struct Along {
  Along(Call &c, unsigned dimAt)
      : c(c), x(c.asVector(c.tensor(0))), axis(c.axis(dimAt, rankOf(x))) {}

  Value result(Value value, unsigned number = 0) const {
    return c.convert(rankOf(c.tensor(0)) ? value : c.squeeze(value, 0), c.element(number));
  }
  /// The elements as those of the result, and then as `type`.
  Value terms(Type type) const { return c.convert(c.convert(x, c.element()), type); }

  Call &c;
  Value x;
  int64_t axis;
};

/// As in PyTorch, the running total of f32 is kept in f64.
Type accumulator(Call &c) {
  return c.element().isF32() ? c.b.getF64Type() : computeType(c.element());
}

Value running(Call &c, const Num &identity, Combine combine) {
  Along along(c, 1);
  return along.result(scan(c, along.terms(accumulator(c)), along.axis, identity, combine));
}

/// x * 2^exponent, by two factors that are neither 0 nor infinite.
Num scaled(const Num &x, const Num &exponent) {
  int most = 2 * (x.type().isF64() ? 1023 : 127);
  Num whole = clamp(exponent, -most, most), half = math("trunc", whole * 0.5);
  return x * math("exp2", half) * math("exp2", whole - half);
}

// A scan multiplies runs that do not start at the first element, and one of those may overflow
// although no result does: 0, 1e200, 1e200 would end in a NaN. So each factor is scaled by the
// power of two that keeps the running product near 1.
Results runningProduct(Call &c) {
  Type type = accumulator(c);
  if (!isa<FloatType>(type))
    return running(c, 1, operator*);
  Along along(c, 1);
  Value x = along.terms(c.element());
  Value logarithms = c.map(x, type, [](const Nums &v) {
    Num logarithm = math("log2", abs(v[0]));
    return select(abs(logarithm) < HUGE_VAL, logarithm, 0);
  });
  Value exponents = c.map(scan(c, logarithms, along.axis, 0, operator+), type,
                          [](const Nums &v) { return math("roundeven", v[0]); });
  Nums low(rankOf(x), 0), high = low;
  low[along.axis] = 1;
  Value earlier = c.slice(c.pad(exponents, low, high, 0), along.axis, 0, c.size(x, along.axis));
  Value factors = c.map({x, earlier, exponents}, type,
                        [&](const Nums &v) { return scaled(v[0].to(type), v[1] - v[2]); });
  return along.result(c.map({scan(c, factors, along.axis, 1, operator*), exponents}, type,
                            [](const Nums &v) { return scaled(v[0], v[1]); }));
}

/// What is added to the greater is below 0.7, so for a result in f32 it is computed in f32.
template <bool isForF64>
Num logAddExp(const Num &a, const Num &b) {
  Num distance = abs(a - b);
  if (!isForF64)
    distance = distance.to(Float32Type::get(distance.type().getContext()));
  return select(equal(a, b), a + std::log(2.0), max(a, b) + math("log1p", exp(-distance)));
}

Results runningLogSum(Call &c) {
  if (!isa<FloatType>(c.element()))
    reject("must give floats");
  return running(c, -HUGE_VAL, c.element().isF64() ? logAddExp<true> : logAddExp<false>);
}

/// Of equal elements, and of NaNs, the index is that of the last.
Results runningExtremum(Call &c) {
  Along along(c, 1);
  Type type = computeType(c.element());
  bool isMaximum = c.stem() == "cummax";
  Combine better = isMaximum ? max : min;
  Num worst = isMaximum ? lowest(type) : highest(type);
  Value x = along.terms(type);
  if (!c.isUsed(1))
    return along.result(scan(c, x, along.axis, worst, better));
  Value places =
      c.generate(c.shapeOf(x), c.b.getI64Type(), [&](const Nums &at) { return at[along.axis]; });
  Values records =
      scan(c, {x, places}, along.axis, {worst, 0}, [&](const Nums &earlier, const Nums &later) {
        Num best = better(earlier[0], later[0]);
        Num isRecord = equal(later[0], best) | isNan(later[0]);
        return Nums{best, select(isRecord, max(earlier[1], later[1]), earlier[1])};
      });
  return {along.result(records[0]), along.result(records[1], 1)};
}

Results valuesAndIndices(const Along &along, const Sorted &sorted) {
  return {along.result(sorted.values),
          along.c.isUsed(1) ? along.result(sorted.indices, 1) : nullptr};
}

Results sortAlong(const Along &along, bool descending) {
  return valuesAndIndices(along, sort(along.c, along.x, along.axis, descending));
}

Results topKAlong(Call &c) {
  Along along(c, 2);
  return valuesAndIndices(along, topK(c, along.x, along.axis, c.scalar(1), c.flag(3, true)));
}

/// Operands 0 and 1 are the row and the values, in either order. The values may be one number.
Value searched(Call &c, Value row, unsigned valuesAt, bool orEqual) {
  Type common = c.promoted(0, 1);
  Value values = c.isTensor(valuesAt) ? c.convert(c.tensor(valuesAt), common)
                                      : c.full({}, common, c.scalar(valuesAt));
  return c.convert(search(c, c.convert(row, common), values, orEqual), c.element());
}

Results searchSorted(Call &c) {
  Value row = c.tensor(0);
  if (c.has(5)) {
    assertIndices(c, c.tensor(5), c.size(row, rankOf(row) - 1), NegativeIndices::Fail,
                  c.shapeOf(c.tensor(5)), "the last dimension");
    row = takeAlong(c, row, rankOf(row) - 1, c.tensor(5));
  }
  return searched(c, row, 1, c.flag(3) || c.text(4) == "right");
}

// clang-format off
constexpr Rule rules[] = {
    {"cumsum", [](Call &c) -> Results { return running(c, 0, operator+); }},
    {"cumprod", runningProduct},
    {"logcumsumexp", runningLogSum},
    {"cummax cummin", runningExtremum},
    {"sort", [](Call &c) { return sortAlong({c, 1}, c.flag(2)); }},
    {"sort.stable", [](Call &c) { return sortAlong({c, 2}, c.flag(3)); }},
    {"topk", topKAlong},
    {"searchsorted.Tensor searchsorted.Scalar", searchSorted},
    {"bucketize.Tensor bucketize.Scalar",
     [](Call &c) -> Results { return searched(c, c.tensor(1), 0, c.flag(3)); }},
};
// clang-format on

} // namespace

ArrayRef<Rule> orderRules() { return rules; }

} // namespace tw::input::torch
