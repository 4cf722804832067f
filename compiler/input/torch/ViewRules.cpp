// Ops that show a tensor's elements under another shape, order or type. Fusion turns nearly all of
// them into index expressions.
#include "compiler/input/build/Bits.h"
#include "compiler/input/torch/Rules.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

/// Fills in the one size that is -1.
Shape inferSize(Shape shape, const Num &count) {
  Num *open = llvm::find_if(shape, [](const Num &size) { return size.is(-1); });
  if (open != shape.end()) {
    *open = 1;
    *open = count / productOf(shape);
  }
  return shape;
}

Results view(Call &c) {
  Value x = c.tensor(0);
  return c.reshape(x, inferSize(c.scalars(1), productOf(c.shapeOf(x))));
}

Results flatten(Call &c) {
  Value x = c.tensor(0);
  Shape shape = rankOf(x) ? c.shapeOf(x) : Shape{1};
  int64_t first = c.axis(1, rankOf(x)), last = c.axis(2, rankOf(x));
  if (first > last)
    reject("needs its first dimension before its last");
  shape[first] = productOf(ArrayRef(shape).slice(first, last - first + 1));
  shape.erase(shape.begin() + first + 1, shape.begin() + last + 1);
  return c.reshape(x, shape);
}

Results unflatten(Call &c) {
  Value x = c.tensor(0);
  int64_t axis = c.axis(1, rankOf(x));
  Shape parts = inferSize(c.scalars(2), c.size(x, axis)), shape = c.shapeOf(x);
  shape.insert(shape.erase(shape.begin() + axis), parts.begin(), parts.end());
  return c.reshape(x, shape);
}

Results squeeze(Call &c) {
  Value x = c.tensor(0);
  Axes axes = c.isList(1) && c.list(1).empty() ? Axes() : c.axes(1, rankOf(x));
  // Whether a dynamic size is 1 shows only in the result's rank.
  auto stated = c.isUsed(0) ? dyn_cast<RankedTensorType>(c.op->getResult(0).getType()) : nullptr;
  if (!stated || stated.getRank() != rankOf(x) - int64_t(axes.size()))
    llvm::erase_if(axes, [&](int64_t axis) { return !c.size(x, axis).is(1); });
  return c.squeeze(x, axes);
}

Value swapped(Call &c, int64_t first, int64_t second) {
  Value x = c.tensor(0);
  Axes order = axesBetween(0, rankOf(x));
  if (order.size() > 1)
    std::swap(order[c.wrapAxis(first, rankOf(x))], order[c.wrapAxis(second, rankOf(x))]);
  return c.permute(x, order);
}

Results moveAxis(Call &c) {
  Value x = c.tensor(0);
  Axes order = axesBetween(0, rankOf(x));
  int64_t from = c.axis(1, rankOf(x));
  llvm::erase(order, from);
  order.insert(order.begin() + c.axis(2, rankOf(x)), from);
  return rankOf(x) ? c.permute(x, order) : x;
}

Results expand(Call &c) {
  Value x = c.tensor(0);
  Shape shape = c.scalars(1), own = c.shapeOf(x);
  for (auto [size, old] : llvm::zip(llvm::reverse(shape), llvm::reverse(own)))
    if (size.is(-1))
      size = old;
  return c.expand(x, shape);
}

Results repeat(Call &c) {
  Nums counts = c.scalars(1);
  Value x = c.unsqueeze(c.tensor(0), 0, int64_t(counts.size()) - rankOf(c.tensor(0)));
  Shape spread, tiled, shape;
  for (auto [count, size] : llvm::zip_equal(counts, c.shapeOf(x))) {
    spread.append({1, size});
    tiled.append({count, size});
    shape.push_back(count * size);
  }
  return c.reshape(c.expand(c.reshape(x, spread), tiled), shape);
}

Results repeatEach(Call &c) {
  Value x = c.has(2) ? c.tensor(0) : c.flatten(c.tensor(0));
  int64_t axis = c.has(2) ? c.axis(2, rankOf(x)) : 0;
  Num size = c.size(x, axis) * c.scalar(1);
  Shape shape = c.shapeOf(x), spread = shape;
  spread.insert(spread.begin() + axis + 1, c.scalar(1));
  shape[axis] = size;
  return c.reshape(c.expand(c.unsqueeze(x, axis + 1), spread), shape);
}

Results shufflePixels(Call &c) {
  Value x = c.tensor(0);
  int64_t lead = rankOf(x) - 3;
  Num factor = c.integer(1), depth = c.size(x, lead);
  Num height = c.size(x, lead + 1), width = c.size(x, lead + 2);
  Shape split(ArrayRef<Num>(c.shapeOf(x)).take_front(lead)), shape = split;
  Axes order = axesBetween(0, lead + 1);
  if (c.stem() == "pixel_shuffle") {
    split.append({depth / (factor * factor), factor, factor, height, width});
    order.append({lead + 3, lead + 1, lead + 4, lead + 2});
    shape.append({depth / (factor * factor), height * factor, width * factor});
  } else {
    split.append({depth, height / factor, factor, width / factor, factor});
    order.append({lead + 2, lead + 4, lead + 1, lead + 3});
    shape.append({depth * factor * factor, height / factor, width / factor});
  }
  return c.reshape(c.permute(c.reshape(x, split), order), shape);
}

Results diagonal(Call &c) {
  Value x = c.tensor(0);
  int64_t offset = c.integer(1), down = c.axis(2, rankOf(x)), across = c.axis(3, rankOf(x));
  if (down == across)
    reject("needs two different dimensions");
  Num top = max(-Num(offset), 0), left = max(offset, 0);
  Axes others = axesBetween(0, rankOf(x));
  llvm::erase_if(others, [&](int64_t axis) { return axis == down || axis == across; });
  Shape shape = llvm::map_to_vector<4>(others, [&](int64_t axis) { return c.size(x, axis); });
  shape.push_back(max(min(c.size(x, down) - top, c.size(x, across) - left), 0));
  return c.generate(shape, elementOf(x), [&](const Nums &at) {
    Nums from(rankOf(x), at.back() + top);
    from[across] = at.back() + left;
    for (auto [axis, index] : llvm::zip(others, at))
      from[axis] = index;
    return c.read(x, from);
  });
}

Results unfold(Call &c) {
  if (rankOf(c.tensor(0)) == 0)
    return c.slice(c.asVector(c.tensor(0)), 0, 0, c.scalar(2));
  Value x = c.tensor(0);
  int64_t axis = c.axis(1, rankOf(x));
  Num width = c.scalar(2), step = c.scalar(3), count = (c.size(x, axis) - width) / step + 1;
  Shape shape = c.shapeOf(x);
  shape[axis] = count;
  shape.push_back(width);
  return c.generate(shape, elementOf(x), [&](Nums at) {
    Num within = at.pop_back_val();
    at[axis] = at[axis] * step + within;
    return c.read(x, at);
  });
}

/// The tensor is its own storage, in row-major order: see Storage.h.
Results strided(Call &c) {
  Value storage = c.flatten(c.tensor(0));
  Nums sizes = c.scalars(1), strides = c.scalars(2);
  if (sizes.size() != strides.size())
    reject("needs a stride for each size");
  Num first = c.scalar(3, 0), last = first;
  for (auto [size, stride] : llvm::zip_equal(sizes, strides))
    last = last + (size - 1) * stride;
  c.require(equal(productOf(sizes), 0) | ((first >= 0) & (last < c.size(storage, 0))),
            "a view within its tensor: reading the rest of a storage is not supported");
  return c.generate(sizes, elementOf(storage), [&](const Nums &at) {
    Num offset = first;
    for (auto [index, stride] : llvm::zip_equal(at, strides))
      offset = offset + index * stride;
    return c.read(storage, offset);
  });
}

/// The same bytes as another type. The last dimension changes.
Results reinterpreted(Call &c) {
  Value x = c.tensor(0);
  int64_t from = storedBits(elementOf(x)), to = storedBits(c.element());
  for (int64_t bits : {from, to})
    if (!llvm::is_contained({8, 16, 32, 64}, bits))
      reject("needs elements of 1, 2, 4 or 8 bytes");
  Shape shape = c.shapeOf(x);
  if (from != to) {
    Num length = c.size(x, rankOf(x) - 1);
    shape.back() = length * from / to;
  }
  return reinterpret(c, x, shape, c.element());
}

// clang-format off
constexpr Rule rules[] = {
    {"clone contiguous detach alias lift_fresh_copy tensor_static_info_cast "
     "torch_c.from_builtin_tensor torch_c.to_builtin_tensor "
     "_to_copy to.dtype to.dtype_layout to.device type_as prims.convert_element_type",
     [](Call &c) -> Results { return c.convert(c.tensor(0), c.element()); }},
    {"copy fill.Tensor", [](Call &c) -> Results {
       return c.expand(c.convert(c.tensor(1), c.element()), c.shapeOf(c.tensor(0))); }},

    {"view _unsafe_view reshape", view},
    {"view_as reshape_as",
     [](Call &c) -> Results { return c.reshape(c.tensor(0), c.shapeOf(c.tensor(1))); }},
    {"flatten.using_ints", flatten},
    {"unflatten.int", unflatten},
    {"squeeze squeeze.dim squeeze.dims prims.squeeze", squeeze},
    {"unsqueeze", [](Call &c) -> Results {
       return c.unsqueeze(c.tensor(0), c.axis(1, rankOf(c.tensor(0)) + 1)); }},
    {"permute", [](Call &c) -> Results {
       return c.permute(c.tensor(0), c.axes(1, rankOf(c.tensor(0)))); }},
    {"transpose.int", [](Call &c) -> Results { return swapped(c, c.integer(1), c.integer(2)); }},
    {"t", [](Call &c) -> Results { return swapped(c, 0, -1); }},
    {"movedim.int", moveAxis},
    {"expand broadcast_to", expand},
    {"expand_as", [](Call &c) -> Results { return c.expand(c.tensor(0), c.shapeOf(c.tensor(1))); }},
    {"repeat", repeat},
    {"repeat_interleave.self_int", repeatEach},
    {"pixel_shuffle pixel_unshuffle", shufflePixels},

    {"diagonal", diagonal},
    {"unfold", unfold},
    {"as_strided", strided},
    {"view.dtype", reinterpreted},
};
// clang-format on

} // namespace

ArrayRef<Rule> viewRules() { return rules; }

} // namespace tw::input::torch
