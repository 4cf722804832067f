#include "compiler/input/torch/Reduction.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

/// How many elements of the last axis have their moments taken first, or 1. Those of a group norm
/// are too many for any cache, and this way they are read from memory once and in any layout.
int64_t runLength(const Reduction &reduction) {
  constexpr int64_t longAxis = 1024, leastRun = 16, longestRun = 256, runsWanted = 1 << 19;
  RankedTensorType type = typeOf(reduction.x);
  if (reduction.axes.size() < 2 || !llvm::is_contained(reduction.axes, type.getRank() - 1) ||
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

} // namespace

Type floatType(Call &c) {
  if (!isa<FloatType>(c.element()))
    reject("needs floats");
  return computeType(c.element());
}

Reduction::Reduction(Call &c, int dimAt, int keepAt)
    : c(c), x(c.tensor(0)), axes(dimAt < 0 ? axesBetween(0, rankOf(x)) : c.axes(dimAt, rankOf(x))),
      keep(keepAt >= 0 && c.flag(keepAt)) {}

Num Reduction::count() const {
  return productOf(llvm::map_to_vector<4>(axes, [&](int64_t axis) { return c.size(x, axis); }));
}

Value Reduction::sum(ArrayRef<Value> inputs, Type type, Formula term) const {
  return c.reduce(inputs, axes, type, 0, operator+, term);
}

Value Reduction::divided(Value total, const Num &by) const {
  Type type = elementOf(total);
  return c.map(total, type, [&](const Nums &v) { return v[0] / by.to(type); });
}

Value Reduction::extremum(bool greatest) const {
  Type type = computeType(elementOf(x));
  if (greatest)
    return c.reduce(x, axes, type, lowest(type), max, firstInput);
  return c.reduce(x, axes, type, highest(type), min, firstInput);
}

Value Reduction::element(bool greatest) const {
  c.require(count() > 0, "at least one element to reduce");
  return extremum(greatest);
}

Value Reduction::placeOf(Value value) const {
  Shape shape = c.shapeOf(x);
  return c.reduce({x, value}, axes, c.b.getI64Type(), INT64_MAX, min, [&](const Nums &v) {
    Nums at = c.position(rankOf(x));
    Num place = 0;
    for (int64_t axis : axes)
      place = place * shape[axis] + at[axis];
    return select(equal(v[0], v[1]) | isNan(v[0]), place, INT64_MAX);
  });
}

Value Reduction::result(Value reduced, unsigned number) const {
  return c.convert(keep ? reduced : c.squeeze(reduced, axes), c.element(number));
}

Moments momentsOf(const Reduction &reduction, Type type) {
  Call &c = reduction.c;
  int64_t run = runLength(reduction), rank = rankOf(reduction.x);
  if (run == 1) {
    Value mean = reduction.mean(type);
    return {mean, reduction.sum({reduction.x, mean}, type,
                                [](const Nums &v) { return power(v[0] - v[1], 2); })};
  }
  Shape shape = c.shapeOf(reduction.x);
  shape.back() = shape.back() / run;
  shape.push_back(run);
  Moments runs = momentsOf({c, c.reshape(reduction.x, shape), {rank}}, type);
  Reduction rest(c, c.squeeze(runs.mean, rank), reduction.axes);
  Value mean = rest.mean(type);
  return {mean, rest.sum({rest.x, mean, c.squeeze(runs.squares, rank)}, type,
                         [&](const Nums &v) { return v[2] + run * power(v[0] - v[1], 2); })};
}

} // namespace tw::input::torch
