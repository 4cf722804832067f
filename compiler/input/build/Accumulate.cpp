// The rows of values are sorted by their places, so that each place has one run of them, and one
// thread combines a run in a fixed order. No atomics are needed, and each row is read once.
//
// A run may be as long as all the rows. So aligned blocks of rows that lie within one run are
// combined first, in parallel, and blocks of those blocks after that. With blocks of 2:
//
//   places     0  3  3  3  3  3  3  3  3  8
//   rows       a  b  c  d  e  f  g  h  i  j
//   level 1          (c+d) (e+f) (g+h)
//   level 2                (e+f  +  g+h)
//
// Place 3 takes b and i from the rows, one total from level 1, and one from level 2.
#include "compiler/input/build/Accumulate.h"

#include "compiler/input/build/SortAndScan.h"

using namespace mlir;

namespace tw::input {
namespace {

constexpr int64_t blockBits = 6, blockSize = 1 << blockBits;
/// Above the rows. A thread takes one step for each 4096 rows of a run, and at most 252 others.
constexpr int64_t levelLimit = 2;
/// Visiting every place beats scattering, if there are no more than this many for each row.
constexpr int64_t densePlacesPerRow = 2;

/// In a body: for as long as `test` holds of the state, applies `step` to it.
Nums repeatWhile(Tensors &t, const Values &initial, function_ref<Num(const Nums &)> test,
                 function_ref<Nums(const Nums &)> step) {
  auto numbers = [&](const Values &values) {
    return llvm::map_to_vector<4>(values, [&](Value value) { return Num(t.b, value); });
  };
  return numbers(t.repeat(
      initial, [&](const Values &state) { return test(numbers(state)); },
      [&](const Values &state) {
        Values next;
        for (auto [number, old] : llvm::zip_equal(step(numbers(state)), state))
          next.push_back(number.as(old.getType(), t.b));
        return next;
      }));
}

class Runs {
public:
  /// `rows` has one row for each of the `places`, which are numbers that are not negative.
  Runs(Tensors &t, Value places, Value rows, Combine combine)
      : t(t), i64(t.b.getI64Type()), type(computeType(elementOf(rows))), combine(combine),
        count(t.size(places, 0)), sorted(sort(t, places, 0, /*descending=*/false)), levels{rows} {
    for (int64_t level = 1; level <= levelLimit; ++level)
      if (count.integer().value_or(INT64_MAX) >> (level * blockBits) > 1)
        levels.push_back(blockTotals(level));
  }

  /// In a body: the place of the row that sorts at `position`, and that row's original number.
  Num placeAt(const Num &position) { return t.read(sorted.values, position).to(i64); }
  Num rowAt(const Num &position) { return t.read(sorted.indices, position); }

  /// For each of `size` places, which `placeOf` gives, the position at which its run starts.
  Value starts(const Num &size, function_ref<Num(const Num &)> placeOf) {
    return t.generate({size}, i64, [&](const Nums &at) {
      Num place = placeOf(at[0]);
      auto halve = [&](const Nums &range) -> Nums {
        Num middle = (range[0] + range[1]) >> 1, isBefore = placeAt(middle) < place;
        return {select(isBefore, middle + 1, range[0]), select(isBefore, range[1], middle)};
      };
      return repeatWhile(t, {Num(0).as(i64, t.b), count.as(i64, t.b)}, isOpen, halve)[0];
    });
  }

  /// In a body: the element at `within` of the rows from `begin` up to `end`, combined. Any value
  /// if there are none.
  Num total(Num begin, Num end, const Nums &within) {
    Num result = element(0, begin, within);
    begin = min(begin + 1, end);
    for (size_t level = 0; level + 1 < levels.size(); ++level) {
      // Those before the first whole block, and those after the last.
      Num inner = min((begin + (blockSize - 1)) >> blockBits << blockBits, end);
      Num outer = max(end >> blockBits << blockBits, inner);
      result = extend(result, level, begin, inner, within);
      result = extend(result, level, outer, end, within);
      begin = inner >> blockBits;
      end = outer >> blockBits;
    }
    return extend(result, levels.size() - 1, begin, end, within);
  }

private:
  static Num isOpen(const Nums &range) { return range[0] < range[1]; }

  Num element(size_t level, const Num &position, Nums within) {
    within.insert(within.begin(), level == 0 ? rowAt(position) : position);
    return t.read(levels[level], within).to(type);
  }

  /// `result`, combined with a range of one level.
  Num extend(const Num &result, size_t level, const Num &begin, const Num &end,
             const Nums &within) {
    auto step = [&](const Nums &state) -> Nums {
      return {state[0] + 1, combine(state[1], element(level, state[0], within))};
    };
    auto test = [&](const Nums &state) { return state[0] < end; };
    return repeatWhile(t, {begin.as(i64, t.b), result.as(type, t.b)}, test, step)[1];
  }

  /// A block that is not within one run is never read, and gets any value.
  Value blockTotals(int64_t level) {
    int64_t span = int64_t(1) << (level * blockBits);
    Shape shape = t.shapeOf(levels[0]);
    shape[0] = count / span;
    return t.generate(shape, type, [&](const Nums &at) {
      Nums within(ArrayRef(at).drop_front());
      Num isOneRun = equal(placeAt(at[0] * span), placeAt(at[0] * span + (span - 1)));
      Num first = at[0] * blockSize, end = first + select(isOneRun, blockSize, 0);
      return extend(element(level - 1, first, within), level - 1, first + 1, end, within);
    });
  }

  Tensors &t;
  Type i64, type;
  Combine combine;
  Num count;
  Sorted sorted;
  /// The rows as they were given, and then the totals of ever larger blocks of the sorted ones.
  Values levels;
};

} // namespace

Value accumulate(Tensors &t, Value x, ArrayRef<int64_t> axes, Value coordinates, Value values,
                 const Merge &merge) {
  Shape sizes = t.shapeOf(x), shape = t.shapeOf(values);
  int64_t batch = rankOf(coordinates) - 1;
  Num count = productOf(ArrayRef(shape).take_front(batch)), placeCount = 1;
  shape.insert(shape.erase(shape.begin(), shape.begin() + batch), count);
  coordinates = t.reshape(coordinates, {count, axes.size()});
  for (int64_t axis : axes)
    placeCount = placeCount * sizes[axis];
  if (count.is(0))
    return x;

  // Places are numbered in row-major order. Narrow keys sort faster.
  bool isSmall = placeCount.integer().value_or(INT64_MAX) <= INT32_MAX;
  Value places = t.generate({count}, t.b.getIntegerType(isSmall ? 32 : 64), [&](const Nums &at) {
    Num place = 0;
    for (auto [i, axis] : llvm::enumerate(axes))
      place = place * sizes[axis] + clamp(t.read(coordinates, {at[0], i}), 0, sizes[axis] - 1);
    return place;
  });
  Runs runs(t, places, t.reshape(values, shape), merge.combine);
  auto withOld = [&](const Num &old, const Num &total) {
    return merge.includesOld ? merge.combine(old, total) : total;
  };

  if (count.isLiteral() && isSmall &&
      *placeCount.integer() / densePlacesPerRow <= count.integer()) {
    Value starts = runs.starts(placeCount + 1, [](const Num &place) { return place; });
    return t.map(x, elementOf(x), [&](const Nums &old) {
      Num place = 0;
      Nums within;
      for (auto [axis, index] : llvm::enumerate(t.position(rankOf(x)))) {
        if (llvm::is_contained(axes, axis))
          place = place * sizes[axis] + index;
        else
          within.push_back(index);
      }
      Num begin = t.read(starts, place), end = t.read(starts, place + 1);
      return select(begin < end, withOld(old[0], runs.total(begin, end, within)), old[0]);
    });
  }

  // The first row of each run gets its place's new value, and every row of the run then writes
  // that.
  Value firsts = runs.starts(count, [&](const Num &position) { return runs.placeAt(position); });
  Value ends = runs.starts(count, [&](const Num &position) { return runs.placeAt(position) + 1; });
  Value sortedCoordinates = t.generate(t.shapeOf(coordinates), t.b.getI64Type(), [&](Nums at) {
    at[0] = runs.rowAt(at[0]);
    return t.read(coordinates, at);
  });
  Value totals = t.generate(shape, elementOf(x), [&](const Nums &at) {
    Nums within(ArrayRef(at).drop_front()), place = within;
    for (auto [i, axis] : llvm::enumerate(axes))
      place.insert(place.begin() + axis, t.read(sortedCoordinates, {at[0], i}));
    Num end = select(equal(t.read(firsts, at[0]), at[0]), t.read(ends, at[0]), at[0]);
    Num old = t.read(x, place).to(computeType(elementOf(x)));
    return withOld(old, runs.total(at[0], end, within));
  });
  return scatter(t, x, axes, sortedCoordinates, take(t, totals, 0, firsts), {});
}

} // namespace tw::input
