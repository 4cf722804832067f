#include "compiler/gpu/attention/OnlineSoftmax.h"

#include "compiler/gpu/matmul/Denormals.h"

#include <numbers>

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {

OnlineSoftmax::OnlineSoftmax(const AttentionTile &tile, const Fragment &fragment, Index firstQuery,
                             Exponents exponents)
    : tile(tile), fragment(fragment), e(tile.emission.e), b(e.b), firstQuery(std::move(firstQuery)),
      exponents(exponents), ownTile(fragment.accumulator.only(Dim::Item)), items(fragment.items()),
      rows(ownTile.outputSize(Dim::Row)) {}

Value OnlineSoftmax::real(double value) const {
  return e.value(e.pool.constant(b.getF32FloatAttr(float(value))));
}

Values OnlineSoftmax::start(int64_t fragments) const {
  Values state(fragments * items + rows, real(0));
  state.append(rows, e.value(lowestFinite(e.pool, b.getF32Type())));
  return state;
}

Value OnlineSoftmax::alongRow(Combiner combiner, Value first, ValueRange values,
                              int64_t row) const {
  Values queue{first};
  for (auto [i, value] : llvm::enumerate(values))
    if (rowOf(i) == row)
      queue.push_back(value);
  // In several chains, so that not every step waits for the one before.
  constexpr size_t chains = 4;
  for (size_t i = chains; i < queue.size(); ++i)
    queue[i % chains] = e.combine(combiner, queue[i % chains], queue[i]);
  for (size_t i = 1; i < std::min(chains, queue.size()); ++i)
    queue[0] = e.combine(combiner, queue[0], queue[i]);
  return queue[0];
}

Value OnlineSoftmax::acrossLanes(Combiner combiner, Value value) const {
  for (int64_t mask = 1; mask < tile.emission.chip.waveSize; mask *= 2)
    if (fragment.accumulator.at({.lane = mask}).row == 0)
      value = e.combine(combiner, value, tile.emission.shuffle(value, mask));
  return value;
}

Value OnlineSoftmax::weightOf(Value score, Value maximum, int exponent) const {
  // Scaling the two apart would save an instruction, and lose the gap between two large scores.
  return weightOfGap(arith::SubFOp::create(b, score, maximum), exponent);
}

Value OnlineSoftmax::weightOfGap(Value gap, int exponent) const {
  if (tile.attention.element.isF32())
    return math::ExpOp::create(b, arith::MulFOp::create(b, gap, real(tile.scoring.factor)));
  Value factor = real(tile.scoring.factor * std::numbers::log2e);
  Value power = exponent ? Value(math::FmaOp::create(b, gap, factor, real(exponent)))
                         : arith::MulFOp::create(b, gap, factor);
  return simt::RoughExp2Op::create(b, power.getType(), power);
}

Values OnlineSoftmax::scoresOf(ValueRange products, const Index &firstKey, Renumbering keyOf,
                               bool allSeen) const {
  const Attention &attention = tile.attention;
  Pool &pool = e.pool;
  Expr hidden = pool.identity(Combiner::Maximum, b.getF32Type());
  Position own = fragment.accumulator.indexAt({.item = Evaluator::lanes(items), .lane = tile.lane});
  Values scores;
  for (int64_t number = 0; number < std::ssize(products) / items; ++number) {
    Index column = own.column + number * fragment.n;
    Index key = firstKey + (keyOf ? keyOf(column) : column);
    Rewriter at(pool);
    at.set(attention.batch, tile.batch).setGuarded(attention.m, firstQuery + own.row);
    Value product = e.concatenate(products.slice(number * items, items));
    at.replace(attention.qk, e.placeholder(scaleBy(e, product, -exponents.products)));
    Expr score =
        allSeen ? at.set(attention.key, key)(tile.scoring.withinLimit)
                : pool.select(pool.within(key, attention.key.extent),
                              at.setGuarded(attention.key, key)(tile.scoring.unscaled), hidden);
    Value all = e.value(score, items);
    for (int64_t item = 0; item < items; ++item)
      scores.push_back(e.slice(all, item, 1));
  }
  return scores;
}

Values OnlineSoftmax::scoresIn(const Index &step, ValueRange products, Renumbering keyOf) const {
  // Most steps lie wholly before the last key and the key limit, and get code without masks.
  Index firstKey = step * tile.keys, lastKey = firstKey + tile.keys - 1;
  Value allSeen = e.value(e.pool.within(lastKey, tile.attention.key.extent));
  if (tile.hasKeyLimit()) {
    Value beforeLimit = arith::CmpIOp::create(b, arith::CmpIPredicate::slt, e.index(lastKey),
                                              e.index(tile.keyLimitOf(firstQuery)));
    allSeen = b.createOrFold<arith::AndIOp>(beforeLimit, allSeen);
  }
  return e.branch(
      allSeen, products.getTypes(), [&] { return scoresOf(products, firstKey, keyOf, true); },
      [&] { return scoresOf(products, firstKey, keyOf, false); });
}

Values OnlineSoftmax::weigh(MutableArrayRef<Value> state, ValueRange products, const Index &step,
                            Renumbering keyOf) const {
  Values scores = scoresIn(step, products, keyOf);
  MutableArrayRef<Value> accumulators = state.drop_back(2 * rows);
  MutableArrayRef<Value> totals = state.slice(accumulators.size(), rows);
  MutableArrayRef<Value> maxima = state.take_back(rows);
  Values decays;
  for (auto [row, maximum] : llvm::enumerate(maxima)) {
    Value next = acrossLanes(Combiner::MaxNum, alongRow(Combiner::MaxNum, maximum, scores, row));
    decays.push_back(weightOf(maximum, next, 0));
    maximum = next;
  }
  if (tile.allSteps != 1)
    for (auto [i, accumulator] : llvm::enumerate(accumulators))
      accumulator = arith::MulFOp::create(b, accumulator, decays[rowOf(i)]);
  Values weights;
  for (auto [i, score] : llvm::enumerate(scores))
    weights.push_back(weightOf(score, maxima[rowOf(i)], exponents.weights));
  for (auto [row, total] : llvm::enumerate(totals))
    total = alongRow(Combiner::Add, arith::MulFOp::create(b, total, decays[row]), weights, row);
  return weights;
}

Values OnlineSoftmax::raiseMaxima(MutableArrayRef<Value> state, ValueRange products,
                                  const Index &step, Renumbering keyOf) const {
  Values scores = scoresIn(step, products, keyOf);
  // Stores that use the maximum get the true one.
  constexpr double largestExponent = 8;
  Value slack = real(
      tile.attention.maximum ? 0 : largestExponent / (tile.scoring.factor * std::numbers::log2e));
  Values highest;
  Value rises = e.value(e.pool.truth(false));
  for (auto [row, maximum] : llvm::enumerate(state.take_back(rows))) {
    highest.push_back(maximum);
    for (auto [item, score] : llvm::enumerate(scores))
      if (rowOf(item) == int64_t(row))
        highest.back() = e.combine(Combiner::MaxNum, highest.back(), score);
    Value gap = arith::SubFOp::create(b, highest.back(), maximum);
    rises = b.createOrFold<arith::OrIOp>(
        rises, arith::CmpFOp::create(b, arith::CmpFPredicate::OGT, gap, slack));
  }
  size_t accumulators = state.size() - 2 * rows;
  auto rescale = [&] {
    Values next(state), decays;
    for (auto [maximum, own] : llvm::zip_equal(MutableArrayRef(next).take_back(rows), highest)) {
      Value raised = acrossLanes(Combiner::MaxNum, own);
      decays.push_back(weightOf(maximum, raised, 0));
      maximum = raised;
    }
    for (auto [i, sum] : llvm::enumerate(MutableArrayRef(next).drop_back(rows)))
      sum = arith::MulFOp::create(b, sum, decays[i < accumulators ? rowOf(i) : i - accumulators]);
    return next;
  };
  // Whole fragments cross the branch, so that they stay in their registers.
  auto packed = [&](ValueRange all) {
    Values fragments;
    for (size_t first = 0; first < accumulators; first += items)
      fragments.push_back(e.concatenate(all.slice(first, items)));
    llvm::append_range(fragments, all.drop_front(accumulators));
    return fragments;
  };
  Values before = packed(state);
  Values after = e.branch(
      simt::AnyLaneOp::create(b, b.getI1Type(), rises), ValueRange(before).getTypes(),
      [&] { return packed(rescale()); }, [&] { return before; });
  for (auto [i, value] : llvm::enumerate(state))
    value = i < accumulators ? e.slice(after[i / items], int64_t(i) % items, 1)
                             : after[after.size() - (state.size() - i)];
  return scores;
}

Value OnlineSoftmax::gapOf(ValueRange state, size_t item, Value score) const {
  return arith::SubFOp::create(b, score, state.take_back(rows)[rowOf(item)]);
}

void OnlineSoftmax::addToTotal(MutableArrayRef<Value> state, size_t item, Value weight) const {
  Value &total = state.take_back(2 * rows)[rowOf(item)];
  total = arith::AddFOp::create(b, total, weight);
}

void OnlineSoftmax::endBlock(MutableArrayRef<Value> totals, MutableArrayRef<Value> state) const {
  Values decays;
  for (auto [before, now] : llvm::zip_equal(totals.take_back(rows), state.take_back(rows))) {
    decays.push_back(weightOf(before, now, 0));
    before = now;
  }
  size_t accumulators = state.size() - 2 * rows;
  for (auto [i, total] : llvm::enumerate(totals.drop_back(rows)))
    total = arith::MulFOp::create(b, total, decays[i < accumulators ? rowOf(i) : i - accumulators]);
  carryOver(b, totals.drop_back(rows), state.drop_back(rows));
}

void OnlineSoftmax::scaleBack(MutableArrayRef<Value> state) const {
  size_t accumulators = state.size() - 2 * rows;
  for (auto [i, value] : llvm::enumerate(state.drop_back(rows)))
    value = scaleBy(e, value, -exponents.weights - (i < accumulators ? exponents.values : 0));
}

void OnlineSoftmax::finish(ValueRange state, const Layout &layout) const {
  const Attention &attention = tile.attention;
  auto inLanes = [&](ValueRange values) { return e.placeholder(e.concatenate(values)); };
  ValueRange accumulators = state.drop_back(2 * rows);
  Values totals = llvm::map_to_vector(state.slice(accumulators.size(), rows), [&](Value total) {
    return acrossLanes(Combiner::Add, total);
  });
  auto forEachItem = [&](ValueRange ofRows) {
    return inLanes(
        llvm::map_to_vector(llvm::seq(items), [&](int64_t item) { return ofRows[rowOf(item)]; }));
  };
  Expr total = forEachItem(totals), maximum = nullptr;
  if (attention.maximum)
    maximum = e.pool.combine(Combiner::Mul, forEachItem(state.take_back(rows)),
                             e.pool.real(attention.score->type, tile.scoring.factor));
  Position own = layout.indexAt({.item = Evaluator::lanes(items), .lane = tile.lane});
  for (int64_t number = 0; number < std::ssize(accumulators) / items; ++number) {
    Rewriter at(e.pool);
    at.set(attention.batch, tile.batch).setGuarded(attention.m, firstQuery + own.row);
    at.setGuarded(attention.n, tile.firstColumn + own.column + number * fragment.n);
    if (maximum)
      at.replace(attention.maximum, maximum);
    at.replace(attention.total, total);
    at.replace(attention.weighted, inLanes(accumulators.slice(number * items, items)));
    e.store(at(tile.kernel.stores));
  }
}

} // namespace tw::gpu
