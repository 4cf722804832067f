// scan, scatter and gather. The first two have a region that combines two elements. They run in
// parallel if that is one op that is known to be associative, and otherwise step by step.
#include "compiler/input/build/Indexing.h"
#include "compiler/input/build/SortAndScan.h"
#include "compiler/input/linalg_ext/Rules.h"

using namespace mlir;

namespace tw::input::linalg_ext {
namespace {

struct Combiner {
  Combine combine;
  Num identity;
};

std::optional<Combiner> associativeOpOf(Block &body) {
  Operation *op = yieldedBy(body).getDefiningOp();
  Type element = body.getArgument(0).getType();
  auto isOperand = [&](Value argument) { return llvm::is_contained(op->getOperands(), argument); };
  if (!op || !llvm::all_of(body.getArguments(), isOperand))
    return std::nullopt;
  if (isa<arith::AndIOp>(op))
    return Combiner{operator&, -1};
  if (isa<arith::OrIOp, arith::XOrIOp>(op))
    return Combiner{isa<arith::OrIOp>(op) ? Combine(operator|) : Combine(operator^), 0};
  // Booleans are widened to compute with, and then neither wrap around nor keep their sign.
  if (element.isInteger(1))
    return std::nullopt;
  if (isa<arith::AddFOp, arith::AddIOp>(op))
    return Combiner{operator+, isa<FloatType>(element) ? Num(-0.0) : Num(0)};
  if (isa<arith::MulFOp, arith::MulIOp>(op))
    return Combiner{operator*, 1};
  if (isa<arith::MaximumFOp, arith::MaxSIOp>(op))
    return Combiner{max, lowest(computeType(element))};
  if (isa<arith::MinimumFOp, arith::MinSIOp>(op))
    return Combiner{min, highest(computeType(element))};
  return std::nullopt;
}

/// Applies `step` to `x` for each number from `first` up to `end`, on the host.
Value inTurn(Call &c, Value x, int64_t first, const Num &end,
             function_ref<Value(Value, const Num &)> step) {
  Type i64 = c.b.getI64Type();
  return c.repeat(
      {x, Num(first).as(i64, c.b)}, [&](const Values &state) { return Num(c.b, state[1]) < end; },
      [&](const Values &state) -> Values {
        Num number(c.b, state[1]);
        return {c.cast(step(state[0], number), typeOf(x)), (number + 1).as(i64, c.b)};
      })[0];
}

Value combined(Call &c, Value a, Value b) {
  return c.map({a, b}, elementOf(a), [&](const Nums &v) { return c.apply(v); });
}

Value inclusiveScan(Call &c, Value x, int64_t axis) {
  Type element = elementOf(x);
  if (std::optional<Combiner> known = associativeOpOf(c.body({element, element}, element))) {
    Value wide = c.castElements(x, computeType(element));
    return c.castElements(scan(c, wide, axis, known->identity, known->combine), element);
  }
  return inTurn(c, x, 1, c.size(x, axis), [&](Value done, const Num &i) {
    Nums offsets(rankOf(x), 0);
    offsets[axis] = i;
    return c.insert(combined(c, c.slice(done, axis, i - 1, 1), c.slice(x, axis, i, 1)), done,
                    offsets, Nums(rankOf(x), 1));
  });
}

/// The slices of `whole` that a gather or a scatter picks, numbered in row-major order.
class Slices {
public:
  /// `parts` has the batch's dimensions, and then a slice's.
  Slices(Call &c, Value whole, Value parts) : c(c) {
    auto map = c.op->getAttrOfType<ArrayAttr>("dimension_map");
    for (Attribute entry : map ? map.getValue() : ArrayRef<Attribute>())
      if (auto axis = dyn_cast<IntegerAttr>(entry); axis && axis.getType().isSignlessInteger(64))
        axes.push_back(axis.getInt());
    depth = map ? int64_t(map.size()) : 0;
    int64_t batchRank = rankOf(parts) - (rankOf(whole) - depth);
    if (depth == 0 || depth > rankOf(whole) || batchRank < 0 ||
        !std::ranges::is_permutation(axes, axesBetween(0, depth)))
      reject("needs a dimension_map that lists each indexed dimension once");
    Value given = c.input(1);
    if (elementOf(whole) != elementOf(parts) || !elementOf(given).isIntOrIndex())
      reject("needs values of one type, and integers as its indices");

    Shape all = c.shapeOf(whole), own = c.shapeOf(parts);
    batch.assign(own.begin(), own.begin() + batchRank);
    sizes.assign(all.begin(), all.begin() + depth);
    slice.assign(all.begin() + depth, all.end());
    c.requireShape(parts, withSlice(batch));
    Shape wanted = batch;
    if (depth > 1 || rankOf(given) != batchRank)
      wanted.push_back(depth);
    c.requireShape(given, wanted);
    count = productOf(batch);
    indices = c.reshape(given, {count, depth});
    for (int64_t axis : axes)
      c.requireReadable(whole, axis, own);
    if (Value mask = c.inputIfAny(2)) {
      c.requireShape(mask, batch);
      taken = c.reshape(mask, {count});
    }
  }

  Shape withSlice(Shape leading) const {
    leading.append(slice);
    return leading;
  }
  /// In a body: where slice `number` lies along each indexed dimension.
  Nums placeOf(const Num &number) {
    Nums place(depth, 0);
    for (auto [i, axis] : llvm::enumerate(axes))
      place[axis] = clamp(c.read(indices, {number, i}).to(c.b.getI64Type()), 0, sizes[axis] - 1);
    return place;
  }
  Num isTaken(const Num &number) { return taken ? differs(c.read(taken, number), 0) : Num(true); }

  Call &c;
  Axes axes;
  int64_t depth = 0;
  Shape batch, sizes, slice;
  Num count = 0;
  Value indices, taken;
};

} // namespace

Values lowerScan(Call &c) {
  Value x = c.input(0), first = c.output(1);
  int64_t axis = c.axisOf(x);
  Num size = c.size(x, axis);
  Shape rows = c.shapeOf(x);
  c.requireShape(c.output(0), rows);
  rows.erase(rows.begin() + axis);
  c.requireShape(first, rows);
  if (elementOf(first) != elementOf(x))
    reject("needs an accumulator of its input's element type");
  first = c.unsqueeze(first, axis);
  if (!c.flag("inclusive"))
    x = c.slice(c.concat({first, x}, axis), axis, 0, size);
  Value result = inclusiveScan(c, x, axis);
  return {result, c.squeeze(c.slice(c.concat({first, result}, axis), axis, size, 1), axis)};
}

Values lowerGather(Call &c) {
  Value source = c.input(0), old = c.output(0);
  Slices slices(c, source, old);
  Shape shape = slices.withSlice({slices.count});
  Value flat = c.mapStored(c.reshape(old, shape), elementOf(old), [&](const Num &kept) {
    Nums at = c.position(int64_t(shape.size())), from = slices.placeOf(at[0]);
    from.append(at.begin() + 1, at.end());
    Num found = c.read(source, from);
    return slices.taken ? select(slices.isTaken(at[0]), found, kept) : found;
  });
  return {c.reshape(flat, c.shapeOf(old))};
}

Values lowerScatter(Call &c) {
  Value original = c.output(0);
  Slices slices(c, original, c.input(0));
  Type element = elementOf(original), i64 = c.b.getI64Type();
  Block &body = c.body({element, element}, element);
  Value updates = c.reshape(c.input(0), slices.withSlice({slices.count}));
  std::optional<Combiner> known = associativeOpOf(body);
  bool overwrites = yieldedBy(body) == body.getArgument(0), isUnique = c.flag("unique_indices");

  // The slices become the rows of one table. Those that are masked go to a spare row at its end.
  Num spare = productOf(slices.sizes);
  Value table = c.reshape(original, slices.withSlice({spare}));
  Value rows = c.generate({slices.count}, i64, [&](const Nums &at) {
    Num row = 0;
    for (auto [index, size] : llvm::zip_equal(slices.placeOf(at[0]), slices.sizes))
      row = row * size + index;
    return select(slices.isTaken(at[0]), row, spare);
  });
  auto put = [&](Value x, Value where, Value values, Combine combine) {
    return scatter(c, x, 0, c.unsqueeze(where, 1), values, {combine});
  };
  if (overwrites && !isUnique) {
    // Of the updates that meet, the last one wins.
    Value numbers = c.generate({slices.count}, i64, [](const Nums &at) { return at[0]; });
    Value winners = take(c, put(c.full({spare + 1}, i64, 0), rows, numbers, max), 0, rows);
    updates = take(c, updates, 0, winners);
  }
  if (slices.taken)
    table = c.concat({table, c.full(slices.withSlice({1}), element, 0)}, 0);

  if (overwrites) {
    table = put(table, rows, updates, nullptr);
  } else if (isUnique) {
    table = put(table, rows, combined(c, updates, take(c, table, 0, rows)), nullptr);
  } else if (known) {
    table = put(table, rows, updates, known->combine);
  } else {
    table = inTurn(c, table, 0, slices.count, [&](Value done, const Num &i) {
      Value row = c.slice(rows, 0, i, 1);
      return put(done, row, combined(c, c.slice(updates, 0, i, 1), take(c, done, 0, row)), nullptr);
    });
  }
  return {c.reshape(slices.taken ? c.slice(table, 0, 0, spare) : table, c.shapeOf(original))};
}

} // namespace tw::input::linalg_ext
