// Pooling, over any number of last dimensions.
#include "compiler/input/torch/Rules.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

/// The loops are the result's dimensions and then the taps.
struct Window {
  Window(Call &c, ArrayRef<int64_t> taps, ArrayRef<int64_t> strides)
      : c(c), x(c.tensor(0)), count(int64_t(taps.size())), lead(rankOf(x) - count), taps(taps),
        strides(strides), padding(count, 0), dilations(count, 1) {}

  /// From the operands kernel_size, stride and padding, and the flag ceil_mode at `roundsUpAt`.
  static Window read(Call &c, unsigned roundsUpAt) {
    int64_t count = c.spatialRank();
    bool hasStrides = c.has(2) && !c.integers(2).empty();
    Window window(c, c.integers(1, count, 1), c.integers(hasStrides ? 2 : 1, count, 1));
    window.padding = c.integers(3, count, 0);
    window.roundsUp = c.flag(roundsUpAt);
    return window;
  }

  /// Combines `term` of each tap's element and of `other`, if any, at the result's position.
  Value reduce(const Num &outside, Type type, const Num &identity, Combine combine, Formula term,
               Value other = nullptr) const {
    Shape shape = c.shapeOf(x);
    Subscripts loops = c.loops(0, rankOf(x) + count), at = c.loops(0, rankOf(x)), own = at;
    Nums low(padding.begin(), padding.end()), high;
    for (int64_t i = 0; i < count; ++i) {
      Num size = shape[lead + i], room = size + 2 * low[i] - (taps[i] - 1) * dilations[i] - 1;
      Num steps = roundsUp ? ceilDiv(room, strides[i]) : room / strides[i];
      // A window may not start in the padding at the end.
      shape[lead + i] = (roundsUp ? min(steps, (size + low[i] - 1) / strides[i]) : steps) + 1;
      c.require(shape[lead + i] > 0, "a window no larger than the padded input");
      high.push_back(low[i] + (roundsUp ? strides[i] - 1 : 0));
      at[lead + i] = loops[lead + i] * strides[i] + loops[rankOf(x) + i] * dilations[i];
    }
    // The empty tensor only gives the taps' loops their extents.
    SmallVector<Access> inputs{
        {c.pad(x, low, high, outside), at},
        {c.empty(Shape(taps.begin(), taps.end()), type), c.loops(rankOf(x), rankOf(x) + count)}};
    if (other)
      inputs.push_back({other, own});
    Type computed = computeType(elementOf(x));
    return c.generic(
        int64_t(loops.size()), inputs, {c.full(shape, type, identity), own},
        [&](const Nums &v) { return combine(v.back(), term({v[0].to(computed), v[2]})); });
  }

  Value sum() const {
    return reduce(0, computeType(elementOf(x)), 0, operator+, [](const Nums &v) { return v[0]; });
  }

  Call &c;
  Value x;
  int64_t count, lead;
  SmallVector<int64_t> taps, strides, padding, dilations;
  bool roundsUp = false;
};

Results maxPool(Call &c) {
  Window window = Window::read(c, 5);
  window.dilations = c.integers(4, window.count, 1);
  Type type = computeType(elementOf(window.x));
  Num least = lowest(type);
  Value greatest = window.reduce(least, type, least, max, [](const Nums &v) { return v[0]; });
  if (!c.isUsed(1))
    return c.convert(greatest, c.element());
  Shape shape = c.shapeOf(window.x);
  // The index is that of the first greatest element, but of the last NaN, which gets a negative
  // key.
  auto keyIfGreatest = [&](const Nums &v) {
    Nums at = c.position(rankOf(window.x) + window.count);
    Num place = 0, found = equal(v[0], v[1]) | isNan(v[0]);
    for (int64_t i = 0; i < window.count; ++i) {
      Num index = at[window.lead + i] * window.strides[i] +
                  at[rankOf(window.x) + i] * window.dilations[i] - window.padding[i];
      found = found & (index >= 0) & (index < shape[window.lead + i]);
      place = place * shape[window.lead + i] + index;
    }
    return select(found, select(isNan(v[0]), -1 - place, place), INT64_MAX);
  };
  Value keys = window.reduce(least, c.b.getI64Type(), INT64_MAX, min, keyIfGreatest, greatest);
  return {c.convert(greatest, c.element()),
          c.map(keys, elementOf(keys), [](const Nums &v) { return max(v[0], -1 - v[0]); })};
}

Results averagePool(Call &c) {
  Window window = Window::read(c, 4);
  bool countsPadding = c.flag(5, true);
  Shape shape = c.shapeOf(window.x);
  return c.map(window.sum(), c.element(), [&](const Nums &v) {
    Nums at = c.position(rankOf(window.x)), covered;
    for (int64_t i = 0; i < window.count; ++i) {
      int64_t margin = countsPadding ? window.padding[i] : 0;
      Num start = at[window.lead + i] * window.strides[i] - window.padding[i];
      bool isWhole = !window.roundsUp && margin == window.padding[i];
      covered.push_back(isWhole ? Num(window.taps[i])
                                : min(start + window.taps[i], shape[window.lead + i] + margin) -
                                      max(start, -margin));
    }
    return quotient(v[0], c.scalar(6, productOf(covered)).to(v[0].type()));
  });
}

/// The windows of an adaptive pool are boxes, so one axis is averaged at a time.
Value averageInto(Call &c, Value x, int64_t axis, const Num &parts) {
  Shape shape = c.shapeOf(x);
  Num size = std::exchange(shape[axis], parts);
  Type type = computeType(elementOf(x));
  int64_t rank = rankOf(x);
  auto startOf = [&](const Nums &at) { return at[axis] * size / parts; };
  auto endOf = [&](const Nums &at) { return ceilDiv((at[axis] + 1) * size, parts); };
  Access taps{c.empty({ceilDiv(size, parts) + 1}, type), c.loops(rank, rank + 1)};
  Access sums{c.full(shape, type, 0), c.loops(0, rank)};
  Value total = c.generic(rank + 1, taps, sums, [&](const Nums &v) {
    Nums at = c.position(rank + 1);
    Num end = endOf(at), index = startOf(at) + at.pop_back_val();
    at[axis] = index;
    return v[1] + select(index < end, c.read(x, at).to(type), 0);
  });
  return c.map(total, type, [&](const Nums &v) {
    Nums at = c.position(rank);
    return v[0] / (endOf(at) - startOf(at));
  });
}

Results adaptiveAveragePool(Call &c) {
  Value x = c.tensor(0);
  int64_t count = c.spatialRank(), lead = rankOf(x) - count;
  Nums parts = c.scalars(1);
  if (int64_t(parts.size()) != count)
    reject("needs " + Twine(count) + " sizes");
  Shape split(ArrayRef<Num>(c.shapeOf(x)).take_front(lead));
  if (llvm::any_of(parts, [](const Num &size) { return size.is(0); })) {
    split.append(parts);
    return c.empty(split, c.element());
  }
  Axes inner;
  Num area = 1;
  for (int64_t i = 0; i < count; ++i) {
    if (Num size = c.size(x, lead + i); !parts[i].is(1) && !(size % parts[i]).is(0))
      x = averageInto(c, x, lead + i, parts[i]);
    split.append({parts[i], c.size(x, lead + i) / parts[i]});
    inner.push_back(int64_t(split.size()) - 1);
    area = area * split.back();
  }
  // What is left are windows that tile the input.
  Type type = computeType(c.element());
  Value total =
      c.reduce(c.reshape(x, split), inner, type, 0, operator+, [](const Nums &v) { return v[0]; });
  return c.map(c.squeeze(total, inner), c.element(),
               [&](const Nums &v) { return quotient(v[0], area.to(type)); });
}

constexpr Rule rules[] = {
    {"max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
     "max_pool3d_with_indices",
     maxPool},
    {"avg_pool1d avg_pool2d avg_pool3d", averagePool},
    {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
     "_adaptive_avg_pool3d",
     adaptiveAveragePool},
};

} // namespace

ArrayRef<Rule> poolingRules() { return rules; }

} // namespace tw::input::torch
