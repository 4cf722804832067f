#include "compiler/input/build/Order.h"

using namespace mlir;

namespace tw::input {
namespace {

Num isLess(const Num &a, const Num &b) { return (a < b) | (isNan(b) & equal(a, a)); }

Num readAlong(Tensors &t, Value x, Nums at, int64_t axis, const Num &index) {
  at[axis] = index;
  return t.read(x, at).to(computeType(elementOf(x)));
}

/// Each element is combined anew with all before it, in one kernel.
Value scanDirectly(Tensors &t, Value x, int64_t axis, const Num &identity, Combine combine) {
  int64_t rank = rankOf(x);
  Subscripts all = t.loops(0, rank), earlier = all;
  earlier[axis] = t.b.getAffineDimExpr(rank);
  Access totals{t.full(t.shapeOf(x), elementOf(x), identity), all};
  return t.generic(rank + 1, {{x, earlier}}, totals, [&](const Nums &v) {
    Nums at = t.position(rank + 1);
    return combine(v[1], select(at[rank] <= at[axis], v[0], identity));
  });
}

Value scanByDoubling(Tensors &t, Value x, int64_t axis, Combine combine) {
  return t.doubling(x, t.size(x, axis), [&](Value totals, const Num &distance) {
    return t.map(totals, elementOf(x), [&](const Nums &v) {
      Nums at = t.position(rankOf(x));
      at[axis] = at[axis] - distance;
      return select(at[axis] >= 0, combine(t.read(totals, at), v[0]), v[0]);
    });
  });
}

/// The order of an unsigned integer is that of its bits with the highest one turned over.
Value comparable(Tensors &t, Value x) {
  if (!elementOf(x).isUnsignedInteger(64))
    return x;
  return t.map(x, t.b.getI64Type(), [](const Nums &v) { return v[0] ^ INT64_MIN; });
}

} // namespace

// A long axis is cut into blocks. Each is scanned by itself, and then takes in the total of the
// blocks before it.
Value scan(Tensors &t, Value x, int64_t axis, const Num &identity, Combine combine, int64_t block) {
  Num size = t.size(x, axis), blocks = ceilDiv(size, block);
  if (size.integer().value_or(INT64_MAX) <= block)
    return scanDirectly(t, x, axis, identity, combine);
  auto padded = [&](Value y, const Num &before, const Num &after) {
    Nums low(rankOf(y), 0), high = low;
    low[axis] = before;
    high[axis] = after;
    return t.pad(y, low, high, identity);
  };
  Shape whole = t.shapeOf(x), split = whole;
  whole[axis] = blocks * block;
  split[axis] = blocks;
  split.insert(split.begin() + axis + 1, block);
  Value within = t.reshape(padded(x, 0, whole[axis] - size), split);
  within = scanDirectly(t, within, axis + 1, identity, combine);
  Value totals = t.squeeze(t.slice(within, axis + 1, block - 1, 1), axis + 1);
  totals = size.isLiteral() ? scan(t, totals, axis, identity, combine, block)
                            : scanByDoubling(t, totals, axis, combine);
  Value before = t.unsqueeze(t.slice(padded(totals, 1, 0), axis, 0, blocks), axis + 1);
  Value result =
      t.map({before, within}, elementOf(x), [&](const Nums &v) { return combine(v[0], v[1]); });
  return t.slice(t.reshape(result, whole), axis, 0, size);
}

// A bitonic network in which every exchange puts the lesser element first, so that the size need
// not be a power of two. In each round element i meets element i ^ mask. To merge runs into runs of
// `span`, the masks are span - 1, and then span / 4, span / 8 and so on down to 1.
Value sortedOrder(Tensors &t, Value x, int64_t axis, bool descending) {
  Type i64 = t.b.getI64Type();
  Num size = t.size(x, axis);
  x = comparable(t, x);
  auto exchange = [&](Value order, const Num &mask) {
    return t.map(order, i64, [&](const Nums &v) {
      Nums at = t.position(rankOf(x));
      Num partner = at[axis] ^ mask, other = readAlong(t, order, at, axis, partner);
      Num mine = readAlong(t, x, at, axis, v[0]), theirs = readAlong(t, x, at, axis, other);
      if (descending)
        std::swap(mine, theirs);
      Num comesFirst = select(other < v[0], isLess(mine, theirs) ^ 1, isLess(theirs, mine));
      return select((partner < size) & equal(partner > at[axis], comesFirst), other, v[0]);
    });
  };
  Value unsorted = t.generate(t.shapeOf(x), i64, [&](const Nums &at) { return at[axis]; });
  return t.repeat(
      {unsorted, Num(2).as(i64, t.b), Num(1).as(i64, t.b)},
      [&](const Values &state) { return Num(t.b, state[1]) < size * 2; },
      [&](const Values &state) -> Values {
        Num span(t.b, state[1]), mask(t.b, state[2]);
        Num next = select(equal(mask, span - 1), span / 4, mask / 2), isMerged = equal(next, 0);
        return {exchange(state[0], mask), select(isMerged, span * 2, span).as(i64, t.b),
                select(isMerged, span * 2 - 1, next).as(i64, t.b)};
      })[0];
}

// Each count is at least `found`, and at most `open` more.
Value search(Tensors &t, Value sorted, Value values, bool orEqual) {
  Type i64 = t.b.getI64Type();
  int64_t last = rankOf(sorted) - 1;
  Num size = t.size(sorted, last);
  if (last > 0 && rankOf(values) != rankOf(sorted))
    reject("needs one sorted row, or one for each row of the values");
  auto advance = [&](Value found, const Num &step) {
    Value next = t.map({found, values}, i64, [&](const Nums &v) {
      Nums at = last > 0 ? t.position(last + 1) : Nums{0};
      Num probe = readAlong(t, sorted, at, last, v[0] + step - 1);
      Num isPassed = (orEqual ? probe <= v[1] : probe < v[1]) | isNan(v[1]);
      return select((v[0] + step <= size) & isPassed, v[0] + step, v[0]);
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
