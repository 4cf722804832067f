// Pooling and resizing, over any number of last dimensions.
#include "compiler/input/torch/Rules.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

/// The 2 of `max_pool2d`.
int64_t dimensionsOf(Call &c) {
  int64_t count = c.stem()[c.stem().find_first_of("123")] - '0';
  if (rankOf(c.tensor(0)) <= count)
    reject("needs a tensor of rank above " + Twine(count));
  return count;
}

/// The loops are the result's dimensions and then the taps.
struct Window {
  Window(Call &c, ArrayRef<int64_t> taps, ArrayRef<int64_t> strides)
      : c(c), x(c.tensor(0)), count(int64_t(taps.size())), lead(rankOf(x) - count), taps(taps),
        strides(strides), padding(count, 0), dilations(count, 1) {}

  /// From the operands kernel_size, stride and padding, and the flag ceil_mode at `roundsUpAt`.
  static Window read(Call &c, unsigned roundsUpAt) {
    int64_t count = dimensionsOf(c);
    bool hasStrides = c.has(2) && !c.integers(2).empty();
    Window w(c, c.integers(1, count, 1), c.integers(hasStrides ? 2 : 1, count, 1));
    w.padding = c.integers(3, count, 0);
    w.roundsUp = c.flag(roundsUpAt);
    return w;
  }

  /// Combines `term` of each tap's element and of `other`, if any, at the result's position.
  Value reduce(const Num &outside, Type type, const Num &identity, Combine combine, Formula term,
               Value other = nullptr) const {
    Shape shape = c.shapeOf(x);
    Subscripts d = c.loops(0, rankOf(x) + count), at = c.loops(0, rankOf(x)), own = at;
    Nums low(padding.begin(), padding.end()), high;
    for (int64_t i = 0; i < count; ++i) {
      Num size = shape[lead + i], room = size + 2 * low[i] - (taps[i] - 1) * dilations[i] - 1;
      Num steps = roundsUp ? ceilDiv(room, strides[i]) : room / strides[i];
      // A window may not start in the padding at the end.
      shape[lead + i] = (roundsUp ? min(steps, (size + low[i] - 1) / strides[i]) : steps) + 1;
      c.require(shape[lead + i] > 0, "a window no larger than the padded input");
      high.push_back(low[i] + (roundsUp ? strides[i] - 1 : 0));
      at[lead + i] = d[lead + i] * strides[i] + d[rankOf(x) + i] * dilations[i];
    }
    // The empty tensor only gives the taps' loops their extents.
    SmallVector<Access> inputs{
        {c.pad(x, low, high, outside), at},
        {c.empty(Shape(taps.begin(), taps.end()), type), c.loops(rankOf(x), rankOf(x) + count)}};
    if (other)
      inputs.push_back({other, own});
    Type computed = computeType(elementOf(x));
    return c.generic(
        int64_t(d.size()), inputs, {c.full(shape, type, identity), own},
        [&](const Nums &v) { return combine(v.back(), term({v[0].to(computed), v[2]})); });
  }

  Value sum() const {
    return reduce(
        0, computeType(elementOf(x)), 0, [](const Num &a, const Num &b) { return a + b; },
        [](const Nums &v) { return v[0]; });
  }

  Call &c;
  Value x;
  int64_t count, lead;
  SmallVector<int64_t> taps, strides, padding, dilations;
  bool roundsUp = false;
};

Results maxPool(Call &c) {
  Window w = Window::read(c, 5);
  w.dilations = c.integers(4, w.count, 1);
  Type type = computeType(elementOf(w.x));
  Num least = lowest(type);
  Value greatest = w.reduce(least, type, least, max, [](const Nums &v) { return v[0]; });
  if (!c.isUsed(1))
    return c.convert(greatest, c.element());
  Shape shape = c.shapeOf(w.x);
  // The index is that of the first greatest element, but of the last NaN, which gets a negative
  // key.
  auto keyIfGreatest = [&](const Nums &v) {
    Nums at = c.position(rankOf(w.x) + w.count);
    Num place = 0, found = equal(v[0], v[1]) | isNan(v[0]);
    for (int64_t i = 0; i < w.count; ++i) {
      Num index =
          at[w.lead + i] * w.strides[i] + at[rankOf(w.x) + i] * w.dilations[i] - w.padding[i];
      found = found & (index >= 0) & (index < shape[w.lead + i]);
      place = place * shape[w.lead + i] + index;
    }
    return select(found, select(isNan(v[0]), -1 - place, place), INT64_MAX);
  };
  Value keys = w.reduce(least, c.b.getI64Type(), INT64_MAX, min, keyIfGreatest, greatest);
  return {c.convert(greatest, c.element()),
          c.map(keys, elementOf(keys), [](const Nums &v) { return max(v[0], -1 - v[0]); })};
}

Results averagePool(Call &c) {
  Window w = Window::read(c, 4);
  bool countsPadding = c.flag(5, true);
  Shape shape = c.shapeOf(w.x);
  return c.map(w.sum(), c.element(), [&](const Nums &v) {
    Nums at = c.position(rankOf(w.x)), covered;
    for (int64_t i = 0; i < w.count; ++i) {
      int64_t margin = countsPadding ? w.padding[i] : 0;
      Num start = at[w.lead + i] * w.strides[i] - w.padding[i];
      bool isWhole = !w.roundsUp && margin == w.padding[i];
      covered.push_back(isWhole ? Num(w.taps[i])
                                : min(start + w.taps[i], shape[w.lead + i] + margin) -
                                      max(start, -margin));
    }
    return quotient(v[0], c.scalar(6, productOf(covered)).to(v[0].type()));
  });
}

/// The windows of an adaptive pool are products of ranges, so one axis is averaged at a time.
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
  int64_t count = dimensionsOf(c), lead = rankOf(x) - count;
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
  Value total = c.reduce(
      c.reshape(x, split), inner, type, 0, [](const Num &a, const Num &b) { return a + b; },
      [](const Nums &v) { return v[0]; });
  return c.map(c.squeeze(total, inner), c.element(),
               [&](const Nums &v) { return quotient(v[0], area.to(type)); });
}

/// How one axis is resized.
struct Stretch {
  Num from, to;
  /// The input's distance for one step of the output.
  Num step;
};

/// The sizes are operand 1. The factors are a list at `factorsAt`, or one operand each from there.
SmallVector<Stretch> stretchesOf(Call &c, unsigned factorsAt, Shape &shape) {
  int64_t count = dimensionsOf(c);
  shape = c.shapeOf(c.tensor(0));
  Nums sizes = c.has(1) ? c.scalars(1) : Nums();
  Nums factors = c.isList(factorsAt) ? c.scalars(factorsAt) : Nums();
  for (int64_t i = 0; i < count && !c.isList(factorsAt); ++i)
    factors.push_back(c.scalar(factorsAt + i, 0));
  if (int64_t(factors.size()) != count || (c.has(1) && sizes.size() != factors.size()))
    reject("needs " + Twine(count) + " sizes or factors");
  SmallVector<Stretch> stretches;
  for (auto [i, factor] : llvm::enumerate(factors)) {
    if (!factor.isLiteral())
      reject("needs constant factors");
    Num &size = shape[shape.size() - count + i];
    Num from = size, whole = factor.to(c.b.getI64Type());
    if (c.has(1))
      size = sizes[i];
    else if (whole.real() == factor.real())
      size = from * whole;
    else
      size = (from.to(c.b.getF64Type()) * factor).to(c.b.getI64Type());
    c.requireReadable(c.tensor(0), int64_t(shape.size() - count + i), {size});
    Type real = c.b.getF64Type();
    stretches.push_back(
        {from, size, factor.real() > 0 ? 1.0 / factor : from.to(real) / size.to(real)});
  }
  return stretches;
}

/// `formula` of each position along one of the result's axes, shaped to broadcast over the others.
Value table(Call &c, const Shape &shape, size_t axis, Type element,
            function_ref<Num(const Num &)> formula) {
  Value row = c.generate({shape[axis]}, element, [&](const Nums &at) { return formula(at[0]); });
  return c.unsqueeze(row, 1, int64_t(shape.size() - axis) - 1);
}

/// PyTorch has two kernels for this, which differ in what they round. Its kernel for small images
/// also disregards a factor that keeps or doubles the size.
Results nearest(Call &c) {
  constexpr int64_t smallImage = 128;
  Shape shape;
  SmallVector<Stretch> stretches = stretchesOf(c, 2, shape);
  Type f32 = c.b.getF32Type(), i64 = c.b.getI64Type();
  Num isSmall = stretches.size() == 2 ? stretches[0].to + stretches[1].to <= smallImage : 0;
  auto sourceOf = [&](const Stretch &s, const Num &index) {
    // Dividing by a power of two is exact, and as integer arithmetic it is an index expression.
    double factor = 1 / s.step.real().value_or(0);
    if (factor >= 1 && factor < INT32_MAX && factor == std::exp2(std::ilogb(factor)))
      return index / int64_t(factor);
    auto scaledIn = [&](Type type) { return (index.to(type) * s.step.to(type)).to(f32).to(i64); };
    Num inSmall = select(equal(s.to, s.from), index,
                         select(equal(s.to, s.from * 2), index / 2, scaledIn(f32)));
    return select(isSmall, inSmall, scaledIn(c.element().isF64() ? c.element() : f32));
  };
  size_t lead = shape.size() - stretches.size();
  Values sources;
  for (const Stretch &s : stretches)
    sources.push_back(table(c, shape, lead + sources.size(), i64,
                            [&](const Num &index) { return sourceOf(s, index); }));
  return c.map(sources, shape, c.element(), [&](const Nums &places) {
    Nums at = c.position(int64_t(lead));
    at.append(places);
    return c.read(c.tensor(0), at);
  });
}

Results interpolate(Call &c) {
  Shape shape;
  SmallVector<Stretch> stretches = stretchesOf(c, 3, shape);
  Value x = c.tensor(0);
  Type type = computeType(c.element()), i64 = c.b.getI64Type();
  if (!isa<FloatType>(type))
    reject("needs floats");
  bool alignsCorners = c.flag(2);
  size_t lead = shape.size() - stretches.size();
  // Three for each axis: the two neighbours, and the second one's share.
  Values tables;
  for (const Stretch &s : stretches) {
    Value places = table(c, shape, lead + tables.size() / 3, type, [&](const Num &index) {
      Num position = index.to(type);
      Num place = alignsCorners ? position * ((s.from - 1).to(type) / max(s.to - 1, 1).to(type))
                                : max((position + 0.5) * s.step.to(type) - 0.5, 0);
      // An axis that keeps its size is copied, whatever its factor.
      return select(equal(s.from, s.to), position, place);
    });
    Value near = c.map(places, i64, [&](const Nums &v) { return min(v[0].to(i64), s.from - 1); });
    Value far = c.map(near, i64, [&](const Nums &v) {
      return min(v[0] + differs(s.from, s.to).to(i64), s.from - 1);
    });
    Value share = c.map({places, near}, type, [](const Nums &v) { return min(v[0] - v[1], 1); });
    tables.append({near, far, share});
  }
  auto blend = [&](auto &self, Nums at, ArrayRef<Num> rest) -> Num {
    if (rest.empty())
      return c.read(x, at).to(type);
    at.push_back(rest[0]);
    Num near = self(self, at, rest.drop_front(3));
    at.back() = rest[1];
    return near * (1 - rest[2]) + self(self, at, rest.drop_front(3)) * rest[2];
  };
  return c.map(tables, shape, c.element(),
               [&](const Nums &v) { return blend(blend, c.position(int64_t(lead)), v); });
}

constexpr Rule rules[] = {
    {"max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
     "max_pool3d_with_indices",
     maxPool},
    {"avg_pool1d avg_pool2d avg_pool3d", averagePool},
    {"adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d _adaptive_avg_pool2d "
     "_adaptive_avg_pool3d",
     adaptiveAveragePool},
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest1d.vec "
     "upsample_nearest2d.vec upsample_nearest3d.vec",
     nearest},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_linear1d.vec "
     "upsample_bilinear2d.vec upsample_trilinear3d.vec",
     interpolate},
};

} // namespace

ArrayRef<Rule> poolingRules() { return rules; }

} // namespace tw::input::torch
