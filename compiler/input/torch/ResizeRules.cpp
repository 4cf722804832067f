// Nearest and linear resizing, over any number of last dimensions.
#include "compiler/input/torch/Rules.h"

#include <cmath>

using namespace mlir;

namespace tw::input::torch {
namespace {

/// How one axis is resized.
struct Stretch {
  Num from, to;
  /// The input's distance for one step of the output.
  Num step;
};

/// The sizes are operand 1. The factors are a list at `factorsAt`, or one operand each from there.
SmallVector<Stretch> stretchesOf(Call &c, unsigned factorsAt, Shape &shape) {
  int64_t count = c.spatialRank();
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
  auto sourceOf = [&](const Stretch &stretch, const Num &index) {
    // Dividing by a power of two is exact, and as integer arithmetic it is an index expression.
    double factor = 1 / stretch.step.real().value_or(0);
    if (factor >= 1 && factor < INT32_MAX && factor == std::exp2(std::ilogb(factor)))
      return index / int64_t(factor);
    auto scaledIn = [&](Type type) {
      return (index.to(type) * stretch.step.to(type)).to(f32).to(i64);
    };
    Num inSmall = select(equal(stretch.to, stretch.from), index,
                         select(equal(stretch.to, stretch.from * 2), index / 2, scaledIn(f32)));
    return select(isSmall, inSmall, scaledIn(c.element().isF64() ? c.element() : f32));
  };
  size_t lead = shape.size() - stretches.size();
  Values sources;
  for (const Stretch &stretch : stretches)
    sources.push_back(table(c, shape, lead + sources.size(), i64,
                            [&](const Num &index) { return sourceOf(stretch, index); }));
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
  for (const Stretch &stretch : stretches) {
    Value places = table(c, shape, lead + tables.size() / 3, type, [&](const Num &index) {
      Num position = index.to(type);
      Num place = alignsCorners
                      ? position * ((stretch.from - 1).to(type) / max(stretch.to - 1, 1).to(type))
                      : max((position + 0.5) * stretch.step.to(type) - 0.5, 0);
      // An axis that keeps its size is copied, whatever its factor.
      return select(equal(stretch.from, stretch.to), position, place);
    });
    Value near =
        c.map(places, i64, [&](const Nums &v) { return min(v[0].to(i64), stretch.from - 1); });
    Value far = c.map(near, i64, [&](const Nums &v) {
      return min(v[0] + differs(stretch.from, stretch.to).to(i64), stretch.from - 1);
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
    {"upsample_nearest1d upsample_nearest2d upsample_nearest3d upsample_nearest1d.vec "
     "upsample_nearest2d.vec upsample_nearest3d.vec",
     nearest},
    {"upsample_linear1d upsample_bilinear2d upsample_trilinear3d upsample_linear1d.vec "
     "upsample_bilinear2d.vec upsample_trilinear3d.vec",
     interpolate},
};

} // namespace

ArrayRef<Rule> resizeRules() { return rules; }

} // namespace tw::input::torch
