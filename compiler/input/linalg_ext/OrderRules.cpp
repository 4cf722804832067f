// sort, topk and arg_compare. Each finds the order of a row's positions, and gathers by it.
#include "compiler/input/build/Indexing.h"
#include "compiler/input/build/SortAndScan.h"
#include "compiler/input/linalg_ext/Comparator.h"

using namespace mlir;

namespace tw::input::linalg_ext {
namespace {

Block &comparatorOf(Call &c, const Values &operands) {
  SmallVector<Type> types;
  for (Value x : operands)
    types.append(2, elementOf(x));
  return c.body(types, c.b.getI1Type());
}

/// How many elements of its row precede each one. This asks the comparator about every pair.
Value ranksOf(Call &c, const Values &operands, int64_t axis) {
  int64_t rank = rankOf(operands[0]);
  Subscripts own = c.loops(0, rank), other = own;
  other[axis] = c.b.getAffineDimExpr(rank);
  SmallVector<Access> reads;
  for (Value x : operands)
    reads.append({{x, own}, {x, other}});
  Type i64 = c.b.getI64Type();
  return c.generic(rank + 1, reads, {c.full(c.shapeOf(operands[0]), i64, 0), own}, [&](Nums v) {
    Num count = v.pop_back_val(), ownFirst = c.apply(v);
    for (size_t i = 0; i < v.size(); i += 2)
      std::swap(v[i], v[i + 1]);
    Num otherFirst = c.apply(v);
    Nums at = c.position(rank + 1);
    return count + select(equal(ownFirst, otherFirst), at[rank] < at[axis], otherFirst).to(i64);
  });
}

/// The positions along `axis` in the comparator's order, equal elements staying in theirs. With a
/// `count`, only so many.
Value orderOf(Call &c, const Values &operands, int64_t axis, std::optional<Num> count = {}) {
  SmallVector<Key> keys = keysOf(comparatorOf(c, operands));
  if (count && keys.size() == 1)
    return topK(c, computeKey(c, keys[0], operands, true), axis, *count, keys[0].descending)
        .indices;
  Value order;
  if (keys.empty())
    order = sort(c, ranksOf(c, operands, axis), axis, /*descending=*/false).indices;
  for (const Key &key : llvm::reverse(keys)) {
    Value values = computeKey(c, key, operands, count.has_value());
    Value next =
        sort(c, order ? takeAlong(c, values, axis, order) : values, axis, key.descending).indices;
    order = order ? takeAlong(c, order, axis, next) : next;
  }
  return count ? c.slice(order, axis, 0, *count) : order;
}

/// The index of each of the `values`: the second input, or else its position after `base`.
Value indicesOf(Call &c, Value values, int64_t axis, Type element, const Num &base) {
  if (!element.isIntOrIndex())
    reject("needs integers as its indices");
  if (Value given = c.inputIfAny(1)) {
    c.requireShape(given, c.shapeOf(values));
    return c.castElements(given, element);
  }
  return c.generate(c.shapeOf(values), element, [&](const Nums &at) { return at[axis] + base; });
}

Value valuesOf(Call &c) {
  if (elementOf(c.input(0)) != elementOf(c.output(0)))
    reject("needs values of one type in its ins and its outs");
  return c.input(0);
}

} // namespace

Values lowerSort(Call &c) {
  int64_t axis = c.axisOf(c.output(0));
  Values operands;
  for (size_t i = 0; i < c.outs.size(); ++i)
    c.requireShape(operands.emplace_back(c.output(i)), c.shapeOf(c.output(0)));
  Value order = orderOf(c, operands, axis);
  return llvm::map_to_vector<4>(operands, [&](Value x) { return takeAlong(c, x, axis, order); });
}

Values lowerTopK(Call &c) {
  Values candidates{valuesOf(c)};
  int64_t axis = c.axisOf(candidates[0]);
  Shape shape = c.shapeOf(candidates[0]);
  shape[axis] = c.size(c.output(0), axis);
  if (c.outs.size() > 1)
    candidates.push_back(indicesOf(c, candidates[0], axis, elementOf(c.output(1)), 0));
  // The first version of the op improves on the results that its outs hold.
  bool goesOn = c.op->getName().stripDialect() == "topk" && !isUninitialised(c.output(0));
  for (auto [i, x] : llvm::enumerate(candidates)) {
    c.requireShape(c.output(i), shape);
    x = goesOn ? c.concat({x, c.output(i)}, axis) : x;
  }
  Value order = orderOf(c, {candidates[0]}, axis, shape[axis]);
  return llvm::map_to_vector<4>(candidates, [&](Value x) { return takeAlong(c, x, axis, order); });
}

Values lowerArgCompare(Call &c) {
  Value values = valuesOf(c), last = c.op->getOperands().back();
  int64_t axis = c.axisOf(values);
  bool hasBase = c.op->getNumOperands() > c.ins.size() + c.outs.size();
  if (hasBase && !last.getType().isIntOrIndex())
    reject("needs an index as its index_base");
  Num base = hasBase ? Num(c.b, last).to(c.b.getI64Type()) : 0;
  Values candidates{values, indicesOf(c, values, axis, elementOf(c.output(1)), base)};
  Shape rows = c.shapeOf(values);
  rows.erase(rows.begin() + axis);
  for (auto [i, x] : llvm::enumerate(candidates)) {
    c.requireShape(c.output(i), rows);
    if (!isUninitialised(c.output(0)))
      x = c.concat({c.unsqueeze(c.output(i), axis), x}, axis);
  }
  // Under >= or <= each equal element takes the lead from the one before.
  SmallVector<Key> keys = keysOf(comparatorOf(c, {values}));
  if (!keys.empty() && !keys.back().isStrict) {
    Num size = c.size(candidates[0], axis);
    Value backwards =
        c.generate({size}, c.b.getI64Type(), [&](const Nums &at) { return size - 1 - at[0]; });
    for (Value &x : candidates)
      x = take(c, x, axis, backwards);
  }
  Value best = orderOf(c, {candidates[0]}, axis, 1);
  return llvm::map_to_vector<4>(
      candidates, [&](Value x) { return c.squeeze(takeAlong(c, x, axis, best), axis); });
}

} // namespace tw::input::linalg_ext
