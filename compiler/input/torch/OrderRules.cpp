// Ops that depend on the order of elements along one dimension.
#include "compiler/input/torch/Order.h"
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
  Value running(const Num &identity, Combine combine) const {
    return scan(c, c.convert(c.convert(x, c.element()), computeType(c.element())), axis, identity,
                combine);
  }

  Call &c;
  Value x;
  int64_t axis;
};

Value running(Call &c, const Num &identity, Combine combine) {
  Along along(c, 1);
  return along.result(along.running(identity, combine));
}

Num logAddExp(const Num &a, const Num &b) {
  return select(equal(a, b), a + std::log(2.0), max(a, b) + math("log1p", exp(-abs(a - b))));
}

Results runningExtremum(Call &c) {
  Along along(c, 1);
  Type type = computeType(c.element());
  Value best =
      c.stem() == "cummax" ? along.running(lowest(type), max) : along.running(highest(type), min);
  if (!c.isUsed(1))
    return along.result(best);
  Value records = c.map({along.x, best}, c.b.getI64Type(), [&](const Nums &v) {
    return select(equal(v[0], v[1]) | isNan(v[0]), c.position(rankOf(best))[along.axis], 0);
  });
  return {along.result(best), along.result(scan(c, records, along.axis, 0, max), 1)};
}

Results sorted(const Along &along, bool descending, const std::optional<Num> &count = {}) {
  Call &c = along.c;
  Value order = sortedOrder(c, along.x, along.axis, descending);
  if (count)
    order = c.slice(order, along.axis, 0, *count);
  return {along.result(takeAlong(c, along.x, along.axis, order)),
          c.isUsed(1) ? along.result(order, 1) : nullptr};
}

Results searchSorted(Call &c) {
  Value row = c.tensor(0);
  if (c.has(5))
    row = takeAlong(c, row, rankOf(row) - 1, c.tensor(5));
  bool orEqual = c.flag(3) || c.text(4) == "right";
  return c.convert(search(c, row, c.tensor(1), orEqual), c.element());
}

// clang-format off
constexpr Rule rules[] = {
    {"cumsum", [](Call &c) -> Results { return running(c, 0, operator+); }},
    {"cumprod", [](Call &c) -> Results { return running(c, 1, operator*); }},
    {"logcumsumexp", [](Call &c) -> Results { return running(c, -HUGE_VAL, logAddExp); }},
    {"cummax cummin", runningExtremum},
    {"sort", [](Call &c) { return sorted({c, 1}, c.flag(2)); }},
    {"sort.stable", [](Call &c) { return sorted({c, 2}, c.flag(3)); }},
    {"topk", [](Call &c) { return sorted({c, 2}, c.flag(3, true), c.scalar(1)); }},
    {"searchsorted.Tensor", searchSorted},
    {"bucketize.Tensor", [](Call &c) -> Results {
       return c.convert(search(c, c.tensor(1), c.tensor(0), c.flag(3)), c.element()); }},
};
// clang-format on

} // namespace

ArrayRef<Rule> orderRules() { return rules; }

} // namespace tw::input::torch
