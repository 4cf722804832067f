// Ops whose indices are data, as the gathers and scatters of build/Indexing.h. An index out of
// range is an error. Only `x[i]` and `x[i] = v` count negative ones from the end.
#include "compiler/input/build/Indexing.h"
#include "compiler/input/build/SortAndScan.h"
#include "compiler/input/torch/Rules.h"

using namespace mlir;

namespace tw::input::torch {
namespace {

Num wrapped(Call &c, const Num &index, const Num &size) {
  Num wide = index.to(c.b.getI64Type());
  return select(wide < 0, wide + size, wide);
}

using enum NegativeIndices;

/// For an op that is part of another, the Python backend's attribute says what that one allows.
void checkIndices(Call &c, Value x, int64_t axis, Value indices, NegativeIndices negatives,
                  const Shape &accessed) {
  auto stated = c.op->getAttrOfType<StringAttr>("indices");
  if (stated ? stated == "unchecked" : c.stem().starts_with("_unsafe"))
    return;
  if (stated)
    negatives = stated == "from_end" ? CountFromEnd : Fail;
  assertIndices(c, indices, c.size(x, axis), negatives, accessed, "dimension " + Twine(axis));
}

Value checkedTake(Call &c, Value x, int64_t axis, Value indices) {
  Value picked = take(c, x, axis, indices);
  Shape accessed = c.shapeOf(x);
  accessed[axis] = productOf(c.shapeOf(indices));
  checkIndices(c, x, axis, indices, Fail, accessed);
  return picked;
}

Results gather(Call &c) {
  Value x = c.asVector(c.tensor(0)), indices = c.asVector(c.tensor(2));
  if (llvm::is_contained(typeOf(indices).getShape(), 0))
    return c.empty(c.shapeOf(indices), c.element());
  int64_t axis = c.axis(1, rankOf(x));
  c.requireReadable(x, axis, c.shapeOf(indices));
  checkIndices(c, x, axis, indices, Fail, c.shapeOf(indices));
  Value picked = takeAlong(c, x, axis, indices);
  return rankOf(c.tensor(2)) ? picked : c.squeeze(picked, 0);
}

Results selectAlong(Call &c) {
  Value x = c.asVector(c.tensor(0));
  Value picked = checkedTake(c, x, c.axis(1, rankOf(x)), c.asVector(c.tensor(2)));
  return rankOf(c.tensor(0)) ? picked : c.squeeze(picked, 0);
}

Results nonzero(Call &c) {
  Values columns = placesOfNonzero(c, c.asVector(c.tensor(0)));
  for (Value &column : columns)
    column = c.unsqueeze(column, 1);
  return c.slice(c.concat(columns, 1), 1, 0, rankOf(c.tensor(0)));
}

bool isMask(Value index) {
  return index && (elementOf(index).isInteger(1) || elementOf(index).isUnsignedInteger(8));
}

/// A mask stands for the indices of its true elements, in as many dimensions as it has.
Values withoutMasks(Call &c, const Values &given) {
  Values list;
  for (Value index : given)
    llvm::append_range(list, isMask(index) ? placesOfNonzero(c, index) : Values{index});
  return list;
}

/// `x[i, :, j]`. The index tensors are broadcast together. Their dimensions take their place in the
/// result if they are neighbours, and otherwise come first.
struct Selection {
  Selection(Call &c, Value x, const Values &given, NegativeIndices negatives = CountFromEnd) {
    Values list = withoutMasks(c, given);
    if (int64_t(list.size()) > rankOf(x))
      reject("has more indices than the tensor has dimensions");
    for (int64_t axis = 0; axis < rankOf(x); ++axis) {
      Value index = axis < int64_t(list.size()) ? list[axis] : nullptr;
      if (!index) {
        others.push_back(axis);
        continue;
      }
      if (!elementOf(index).isSignlessInteger())
        reject("needs integers or masks as indices");
      indexed.push_back(axis);
      indices.push_back(index);
    }
    if (indexed.empty())
      reject("needs an index tensor");
    picks = c.broadcastShape(indices);
    for (int64_t axis : indexed)
      c.requireReadable(x, axis, picks);
    first = indexed.back() - indexed[0] < int64_t(indexed.size()) ? indexed[0] : 0;
    for (int64_t axis : others)
      shape.push_back(c.size(x, axis));
    shape.insert(shape.begin() + first, picks.begin(), picks.end());
    for (auto [axis, index] : llvm::zip_equal(indexed, indices))
      if (llvm::is_contained(given, index))
        checkIndices(c, x, axis, index, negatives, shape);
  }

  Axes indexed, others;
  Values indices;
  /// The indices' shape, which starts at dimension `first` of the result's.
  Shape picks, shape;
  int64_t first;
};

Value index(Call &c, Value x, const Values &list) {
  Selection selection(c, x, list);
  Shape sizes = c.shapeOf(x);
  int64_t after = int64_t(selection.others.size()) - selection.first;
  Values aligned = llvm::map_to_vector<4>(
      selection.indices, [&](Value index) { return c.unsqueeze(index, rankOf(index), after); });
  return c.map(aligned, selection.shape, elementOf(x), [&](const Nums &indices) {
    Nums rest = c.position(int64_t(selection.shape.size())), at(rankOf(x), 0);
    rest.erase(rest.begin() + selection.first, rest.end() - after);
    for (auto [axis, index] : llvm::zip_equal(selection.others, rest))
      at[axis] = index;
    for (auto [axis, index] : llvm::zip_equal(selection.indexed, indices))
      at[axis] = wrapped(c, index, sizes[axis]);
    return c.read(x, at);
  });
}

Results maskedSelect(Call &c) {
  Shape shape = c.broadcastShape({c.tensor(0), c.tensor(1)});
  return index(c, c.flatten(c.expand(c.tensor(0), shape)),
               {c.flatten(c.expand(c.tensor(1), shape))});
}

Results repeatIndices(Call &c) {
  Type i64 = c.b.getI64Type();
  Value counts = c.convert(c.flatten(c.tensor(0)), i64);
  auto ofAll = [&](Combine combine) {
    return c.read(c.reduce(counts, 0, i64, 0, combine, [](const Nums &v) { return v[0]; }), Num(0));
  };
  // A stated size is there to spare the host the wait for these.
  if (!c.has(1))
    c.require(ofAll(min) >= 0, "counts that are not negative");
  Value places = c.generate({c.has(1) ? c.scalar(1) : ofAll(operator+)}, i64,
                            [](const Nums &at) { return at[0]; });
  return c.convert(search(c, scan(c, counts, 0, 0, operator+), places, true), c.element());
}

/// `x` with `values` at the places that `place` gives along `axes`, for each element of `inputs`
/// broadcast to `picks`. The values have those dimensions first, and then the other ones of `x`.
Value scatterAt(Call &c, Value x, ArrayRef<int64_t> axes, Value values, ArrayRef<Value> inputs,
                Shape picks, const Merge &merge, function_ref<Nums(const Nums &)> place) {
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
  return scatter(c, x, axes, coordinates, c.convert(values, elementOf(x)), merge);
}

Value put(Call &c, Value x, const Values &list, Value values, const Merge &merge,
          NegativeIndices negatives) {
  if (!list.empty() && isMask(list.back()) && llvm::count(list, Value()) + 1 == std::ssize(list) &&
      rankOf(values) == 0) {
    Value mask = list.back();
    mask = c.unsqueeze(mask, rankOf(mask), rankOf(x) - rankOf(mask) - std::ssize(list) + 1);
    return c.map({mask, values, x}, elementOf(x), [&](const Nums &v) {
      return select(v[0], merge.combine ? merge.combine(v[2], v[1]) : v[1], v[2]);
    });
  }
  Selection selection(c, x, list, negatives);
  Axes order = axesBetween(0, int64_t(selection.shape.size()));
  std::rotate(order.begin(), order.begin() + selection.first,
              order.begin() + selection.first + selection.picks.size());
  Shape sizes = c.shapeOf(x);
  // PyTorch drops the values' leading sizes of 1.
  values = c.squeeze(values, axesBetween(0, rankOf(values) - std::ssize(selection.shape)));
  return scatterAt(c, x, selection.indexed, c.permute(c.expand(values, selection.shape), order),
                   selection.indices, selection.picks, merge, [&](Nums indices) {
                     for (auto [index, axis] : llvm::zip_equal(indices, selection.indexed))
                       index = wrapped(c, index, sizes[axis]);
                     return indices;
                   });
}

Results indexPut(Call &c) {
  return put(c, c.tensor(0), c.tensors(1, true), c.tensor(2),
             c.flag(3) ? Merge{operator+ } : Merge{}, CountFromEnd);
}

Results indexCopy(Call &c) {
  Value x = c.asVector(c.tensor(0));
  Values list(c.axis(1, rankOf(x)));
  list.push_back(c.asVector(c.tensor(2)));
  return c.reshape(put(c, x, list, c.tensor(3), {}, Fail), c.shapeOf(c.tensor(0)));
}

/// Operands 1 and 2 are the dimension and the indices. A null `values` stands for `number`.
Value scatterAlong(Call &c, Value whole, Value values, const Num &number, const Merge &merge) {
  Value x = c.asVector(whole), indices = c.asVector(c.tensor(2));
  int64_t axis = c.axis(1, rankOf(x));
  if (llvm::is_contained(typeOf(indices).getShape(), 0))
    return whole;
  if (rankOf(indices) != rankOf(x) || (values && rankOf(c.asVector(values)) != rankOf(x)))
    reject("needs indices and values of the tensor's rank");
  Shape picks = c.shapeOf(indices);
  c.requireReadable(x, axis, picks);
  checkIndices(c, x, axis, indices, Fail, picks);
  values = values ? c.asVector(values) : c.full(picks, elementOf(x), number);
  for (auto [along, size] : llvm::enumerate(picks))
    values = c.slice(values, int64_t(along), 0, size);
  x = scatterAt(c, x, axesBetween(0, rankOf(x)), values, indices, picks, merge,
                [&](const Nums &index) {
                  Nums at = c.position(rankOf(indices));
                  at[axis] = index[0];
                  return at;
                });
  return rankOf(whole) ? x : c.squeeze(x, 0);
}

Value scatterAlong(Call &c, const Merge &merge) {
  return c.isTensor(3) ? scatterAlong(c, c.tensor(0), c.tensor(3), 0, merge)
                       : scatterAlong(c, c.tensor(0), nullptr, c.scalar(3), merge);
}

Results scatterReducing(Call &c) {
  StringRef how = c.text(4);
  Merge merge{llvm::StringSwitch<Combine>(how)
                  .Cases({"sum", "add", "mean"}, operator+)
                  .Cases({"prod", "multiply"}, operator*)
                  .Case("amax", max)
                  .Case("amin", min)
                  .Default(nullptr),
              c.flag(5, true)};
  if (!merge.combine)
    reject("does not know the reduction '" + how + "'");
  Value total = scatterAlong(c, merge);
  if (how != "mean")
    return total;
  Value counts = scatterAlong(c, c.full(c.shapeOf(total), c.b.getI64Type(), 1), nullptr, 1, merge);
  return c.map({total, counts}, c.element(), [](const Nums &v) { return v[0] / v[1]; });
}

// clang-format off
constexpr Rule rules[] = {
    {"embedding", [](Call &c) -> Results { return checkedTake(c, c.tensor(0), 0, c.tensor(1)); }},
    {"index_select", selectAlong},
    {"gather", gather},
    {"index.Tensor index.Tensor_hacked_twin _unsafe_index.Tensor",
     [](Call &c) -> Results { return index(c, c.tensor(0), c.tensors(1, true)); }},
    {"nonzero", nonzero},
    {"masked_select", maskedSelect},
    {"repeat_interleave.Tensor", repeatIndices},
    {"index_put index_put.hacked_twin", indexPut},
    {"index_copy", indexCopy},
    {"scatter.src scatter.value", [](Call &c) -> Results { return scatterAlong(c, {}); }},
    {"scatter_add", [](Call &c) -> Results { return scatterAlong(c, {operator+}); }},
    {"scatter_reduce.two scatter.reduce scatter.value_reduce", scatterReducing},
};
// clang-format on

} // namespace

ArrayRef<Rule> indexingRules() { return rules; }

} // namespace tw::input::torch
