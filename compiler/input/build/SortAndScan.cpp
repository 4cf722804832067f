#include "compiler/input/build/SortAndScan.h"

#include "compiler/input/build/Indexing.h"
#include "compiler/ir/SmallFloats.h"
#include "compiler/ir/Tw.h"

using namespace mlir;

namespace tw::input {
namespace {

/// A tensor of a type that `tw.sort` takes, whose elements are in the same order as those of `x`.
Value keysOf(Tensors &t, Value x) {
  Type element = elementOf(x);
  if (ir::isSmallFloat(element))
    return t.castElements(x, t.b.getF32Type());
  if (!element.isUnsignedInteger())
    return x;
  // Turning the top bit over subtracts half the range.
  Type signless = signlessOf(element);
  return t.mapStored(x, signless, [&](const Num &v) { return v.to(signless) ^ lowest(signless); });
}

/// The results of `op`, which has sorted the keys of `x`.
Sorted resultsOf(Tensors &t, Operation *op, Value x, int64_t axis) {
  Value indices = op->getResult(1);
  return {op->getOperand(0) == x ? op->getResult(0) : takeAlong(t, x, axis, indices), indices};
}

} // namespace

Sorted sort(Tensors &t, Value x, int64_t axis, bool descending) {
  Value keys = keysOf(t, x);
  Type indices = typeOf(keys).clone(t.b.getI64Type());
  auto op = ir::SortOp::create(t.b, keys.getType(), indices, keys, axis, descending);
  return resultsOf(t, op, x, axis);
}

Sorted topK(Tensors &t, Value x, int64_t axis, const Num &k, bool descending) {
  if (k.isFloat())
    reject("needs a whole number of elements");
  t.require((k >= 0) & (k <= t.size(x, axis)), "a k from 0 to the size of its dimension");
  Value keys = keysOf(t, x);
  SmallVector<int64_t> shape(typeOf(keys).getShape());
  shape[axis] = k.integer().value_or(ShapedType::kDynamic);
  RankedTensorType values = typeOf(keys).clone(shape);
  auto op = ir::TopKOp::create(t.b, values, values.clone(t.b.getI64Type()), keys,
                               k.as(t.b.getIndexType(), t.b), axis, /*smallest=*/!descending);
  return resultsOf(t, op, x, axis);
}

Values scan(Tensors &t, ArrayRef<Value> inputs, int64_t axis, const Nums &identities,
            CombineTuples combine) {
  auto asElements = [&](const Nums &tuple) {
    Values elements;
    for (auto [number, input] : llvm::zip_equal(tuple, inputs))
      elements.push_back(number.as(elementOf(input), t.b));
    return elements;
  };
  auto op =
      ir::ScanOp::create(t.b, ValueRange(inputs).getTypes(), inputs, asElements(identities), axis);
  OpBuilder::InsertionGuard outside(t.b);
  Block *body = t.b.createBlock(&op.getCombiner());
  auto addTuple = [&] {
    return llvm::map_to_vector<4>(inputs, [&](Value input) {
      return Num(t.b, body->addArgument(elementOf(input), t.b.getLoc()));
    });
  };
  Nums earlier = addTuple();
  Nums later = addTuple();
  ir::YieldOp::create(t.b, asElements(combine(earlier, later)));
  return Values(op.getResults());
}

Value scan(Tensors &t, Value x, int64_t axis, const Num &identity, Combine combine) {
  return scan(t, ArrayRef(x), axis, Nums{identity}, [&](const Nums &earlier, const Nums &later) {
    return Nums{combine(earlier[0], later[0])};
  })[0];
}

// A bisection of all rows at once, with its loop on the host. Each count is at least `found`, and
// at most `open` more.
Value search(Tensors &t, Value sorted, Value values, bool orEqual) {
  Type i64 = t.b.getI64Type();
  int64_t last = rankOf(sorted) - 1;
  Num size = t.size(sorted, last);
  if (last > 0 && rankOf(values) != rankOf(sorted))
    reject("needs one sorted row, or one for each row of the values");
  auto advance = [&](Value found, const Num &step) {
    Value next = t.map({found, values}, i64, [&](const Nums &v) {
      const Num &count = v[0], &value = v[1];
      Nums at = last > 0 ? t.position(last + 1) : Nums{0};
      at[last] = count + step - 1;
      Num probe = t.read(sorted, at).to(computeType(elementOf(sorted)));
      Num isPassed = (orEqual ? probe <= value : probe < value) | isNan(value);
      return select((count + step <= size) & isPassed, count + step, count);
    });
    return t.cast(next, typeOf(found));
  };
  return t.repeat(
      {t.full(t.shapeOf(values), i64, 0), size.as(i64, t.b)},
      [&](const Values &state) { return Num(t.b, state[1]) > 0; },
      [&](const Values &state) -> Values {
        Num open(t.b, state[1]);
        return {advance(state[0], ceilDiv(open, 2)), (open / 2).as(i64, t.b)};
      })[0];
}

} // namespace tw::input
