// Ops whose indices are data. An index outside its tensor is clamped, as everywhere.
#include "compiler/input/torch/Rules.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

Num wrapped(Call &c, const Num &index, const Num &size) {
  Num wide = index.to(c.b.getI64Type());
  return select(wide < 0, wide + size, wide);
}

/// Gathers along `axis`, whose place in the result the dimensions of `indices` take.
Value take(Call &c, Value x, int64_t axis, Value indices) {
  int64_t after = rankOf(x) - axis - 1;
  c.size(x, axis);
  Shape shape = c.shapeOf(x), own = c.shapeOf(indices);
  shape.insert(shape.erase(shape.begin() + axis), own.begin(), own.end());
  Value aligned = c.unsqueeze(indices, rankOf(indices), after);
  return c.map(aligned, shape, elementOf(x), [&](const Nums &index) {
    Nums at = c.position(int64_t(shape.size()));
    at.insert(at.erase(at.begin() + axis, at.end() - after), index[0]);
    return c.read(x, at);
  });
}

Value asVector(Call &c, Value indices) {
  return rankOf(indices) ? indices : c.unsqueeze(indices, 0);
}

Results gather(Call &c) {
  Value x = c.tensor(0), indices = c.tensor(2);
  int64_t axis = c.axis(1, rankOf(x));
  c.size(indices, axis);
  return c.map(indices, elementOf(x), [&](const Nums &index) {
    Nums at = c.position(rankOf(indices));
    at[axis] = index[0];
    return c.read(x, at);
  });
}

/// `x[i, :, j]`. The index tensors are broadcast together. Their dimensions take their place in the
/// result if they are neighbours, and otherwise come first.
struct Selection {
  Selection(Call &c, Value x, const Values &list) {
    if (int64_t(list.size()) > rankOf(x))
      reject("has more indices than the tensor has dimensions");
    for (int64_t axis = 0; axis < rankOf(x); ++axis) {
      Value index = axis < int64_t(list.size()) ? list[axis] : nullptr;
      (index ? indexed : others).push_back(axis);
      if (!index)
        continue;
      if (!elementOf(index).isSignlessInteger() || elementOf(index).isInteger(1))
        reject("needs integer indices; a mask would make its size depend on data");
      indices.push_back(index);
    }
    if (indexed.empty())
      reject("needs an index tensor");
    picks = c.broadcastShape(indices);
    first = indexed.back() - indexed[0] < int64_t(indexed.size()) ? indexed[0] : 0;
    for (int64_t axis : others)
      shape.push_back(c.size(x, axis));
    shape.insert(shape.begin() + first, picks.begin(), picks.end());
  }

  Axes indexed, others;
  Values indices;
  /// The indices' shape, which starts at dimension `first` of the result's.
  Shape picks, shape;
  int64_t first;
};

Results index(Call &c) {
  Value x = c.tensor(0);
  Selection s(c, x, c.tensors(1, true));
  Shape sizes = c.shapeOf(x);
  int64_t after = int64_t(s.others.size()) - s.first;
  Values aligned = llvm::map_to_vector<4>(
      s.indices, [&](Value index) { return c.unsqueeze(index, rankOf(index), after); });
  return c.map(aligned, s.shape, elementOf(x), [&](const Nums &indices) {
    Nums rest = c.position(int64_t(s.shape.size())), at(rankOf(x), 0);
    rest.erase(rest.begin() + s.first, rest.end() - after);
    for (auto [axis, index] : llvm::zip_equal(s.others, rest))
      at[axis] = index;
    for (auto [axis, index] : llvm::zip_equal(s.indexed, indices))
      at[axis] = wrapped(c, index, sizes[axis]);
    return c.read(x, at);
  });
}

/// `x` with `values` at the places that `place` gives along `axes`, for each element of `inputs`
/// broadcast to `picks`. The values have those dimensions first, and then the other ones of `x`.
Value scatter(Call &c, Value x, ArrayRef<int64_t> axes, Value values, ArrayRef<Value> inputs,
              Shape picks, function_ref<Nums(const Nums &)> place) {
  Values aligned = llvm::map_to_vector<4>(
      inputs, [&](Value input) { return c.unsqueeze(input, rankOf(input)); });
  picks.push_back(axes.size());
  Value coordinates = c.map(aligned, picks, c.b.getI64Type(), [&](const Nums &elements) {
    Num which = c.position(int64_t(picks.size())).back();
    Nums all = place(elements);
    Num chosen = all[0];
    for (size_t i = 1; i < all.size(); ++i)
      chosen = select(equal(which, i), all[i], chosen);
    return chosen;
  });
  SmallVector<int64_t> shape(typeOf(coordinates).getShape().drop_back());
  for (auto [axis, size] : llvm::enumerate(typeOf(x).getShape()))
    if (!llvm::is_contained(axes, axis))
      shape.push_back(size);
  values = c.cast(c.convert(values, elementOf(x)), typeOf(x).clone(shape));
  return tensor::ScatterOp::create(c.b, x.getType(), values, x, coordinates, axes, true);
}

Value put(Call &c, Value x, const Values &list, Value values) {
  if (list.size() == 1 && list[0] && elementOf(list[0]).isInteger(1) && rankOf(values) == 0) {
    Value mask = c.unsqueeze(list[0], rankOf(list[0]), rankOf(x) - rankOf(list[0]));
    return c.map({mask, values, x}, elementOf(x),
                 [](const Nums &v) { return select(v[0], v[1], v[2]); });
  }
  Selection s(c, x, list);
  Axes order = axesBetween(0, int64_t(s.shape.size()));
  std::rotate(order.begin(), order.begin() + s.first, order.begin() + s.first + s.picks.size());
  Shape sizes = c.shapeOf(x);
  return scatter(c, x, s.indexed, c.permute(c.expand(values, s.shape), order), s.indices, s.picks,
                 [&](Nums indices) {
                   for (auto [index, axis] : llvm::zip_equal(indices, s.indexed))
                     index = wrapped(c, index, sizes[axis]);
                   return indices;
                 });
}

Results indexPut(Call &c) {
  if (c.flag(3))
    reject("is not supported with accumulate=True");
  return put(c, c.tensor(0), c.tensors(1, true), c.tensor(2));
}

Results indexCopy(Call &c) {
  Values list(c.axis(1, rankOf(c.tensor(0))));
  list.push_back(asVector(c, c.tensor(2)));
  return put(c, c.tensor(0), list, c.tensor(3));
}

Results scatterAlong(Call &c) {
  Value x = c.tensor(0), indices = c.tensor(2);
  int64_t axis = c.axis(1, rankOf(x));
  if (rankOf(x) == 0 || rankOf(indices) != rankOf(x))
    reject("needs indices of the tensor's rank, which may not be 0");
  Shape picks = c.shapeOf(indices);
  Value values = c.isTensor(3) ? c.tensor(3) : c.full(picks, elementOf(x), c.scalar(3));
  for (auto [along, size] : llvm::enumerate(picks))
    values = c.slice(values, int64_t(along), 0, size);
  return scatter(c, x, axesBetween(0, rankOf(x)), values, indices, picks, [&](const Nums &index) {
    Nums at = c.position(rankOf(x));
    at[axis] = index[0];
    return at;
  });
}

// clang-format off
constexpr Rule rules[] = {
    {"embedding", [](Call &c) -> Results { return take(c, c.tensor(0), 0, c.tensor(1)); }},
    {"index_select", [](Call &c) -> Results {
       return take(c, c.tensor(0), c.axis(1, rankOf(c.tensor(0))), asVector(c, c.tensor(2))); }},
    {"gather", gather},
    {"index.Tensor index.Tensor_hacked_twin _unsafe_index.Tensor", index},
    {"index_put index_put.hacked_twin", indexPut},
    {"index_copy", indexCopy},
    {"scatter.src scatter.value", scatterAlong},
};
// clang-format on

} // namespace

ArrayRef<Rule> indexingRules() { return rules; }

} // namespace tw::input::torch
