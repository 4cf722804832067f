// What the attention emitters share: a workgroup's tile, and all that happens between the products.
#include "compiler/gpu/attention/TiledAttention.h"

#include "compiler/gpu/matmul/Denormals.h"
#include "compiler/gpu/pipeline/LongSums.h"

#include <numbers>

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {

AttentionTile::AttentionTile(const Kernel &kernel, Emission &emission, int64_t threads)
    : kernel(kernel), emission(emission), a(attentionOf(kernel)),
      scoring(scoringOf(a, emission.e.pool)), queries(kernel.plan.number("tile_m")),
      keys(kernel.plan.number("tile_n")), columns(kernel.plan.number("tile_v")),
      allSteps(a.key.extent.ceilDiv(keys)) {
  Evaluator &e = emission.e;
  Shape grid{a.batch.extent, a.m.extent.ceilDiv(queries), a.n.extent.ceilDiv(columns)};
  emission.launch(product(grid), threads);
  Shape at = delinearize(emission.workgroup, grid);
  batch = e.variable(grid[0], at[0]);
  // Under a causal mask the last queries take longest, so they start first.
  firstQuery = e.variable(grid[1], grid[1] - 1 - at[1]) * queries;
  firstColumn = e.variable(grid[2], at[2]) * columns;
  lane = e.variable(emission.chip.waveSize, emission.thread.mod(emission.chip.waveSize));
  wave = emission.wave();
  steps = e.index(allSteps);
  if (scoring.keyLimit != a.key.extent)
    steps = arith::MinSIOp::create(e.b, steps,
                                   e.index(keyLimitOf(firstQuery + queries - 1).ceilDiv(keys)));
}

Index AttentionTile::keyLimitOf(const Index &query) const {
  return Rewriter(emission.e.pool).set(a.batch, batch).set(a.m, query)(scoring.keyLimit);
}

Values AttentionTile::forEachStep(ArrayRef<OnlineSoftmax> softmaxes, int64_t fragments,
                                  ValueRange others, Evaluator::LoopBody body) const {
  Values initial;
  for (const OnlineSoftmax &softmax : softmaxes)
    llvm::append_range(initial, softmax.start(fragments));
  size_t size = initial.size() / softmaxes.size();
  auto endBlock = [&](MutableArrayRef<Value> totals, MutableArrayRef<Value> states) {
    for (auto [i, softmax] : llvm::enumerate(softmaxes))
      softmax.endBlock(totals.slice(i * size, size), states.slice(i * size, size));
  };
  BlockedLoop loop{allSteps, steps, stepsInBlock(kernel.plan, keys), initial.size(), endBlock};
  llvm::append_range(initial, others);
  return loop.runSteps(emission.e, initial, body);
}

OnlineSoftmax::OnlineSoftmax(const AttentionTile &tile, Index firstQuery, Exponents exponents)
    : items(matrixSide * matrixSide / tile.emission.chip.waveSize),
      layout(tile.emission.chip.instructions[0].result), tile(tile), e(tile.emission.e), b(e.b),
      firstQuery(std::move(firstQuery)), exponents(exponents) {
  Shape distinct;
  for (int64_t item = 0; item < items; ++item) {
    Index row = layout(0, item).first;
    itemRows.push_back(llvm::find(distinct, row) - distinct.begin());
    if (itemRows.back() == std::ssize(distinct))
      distinct.push_back(row);
  }
  rows = std::ssize(distinct);
}

Value OnlineSoftmax::real(double value) const {
  return e.value(e.pool.constant(b.getF32FloatAttr(float(value))));
}

Values OnlineSoftmax::start(int64_t fragments) const {
  // After the sums come each row's total over this lane's keys, and each row's maximum.
  Values state(fragments * items + rows, real(0));
  state.append(rows, e.value(lowestFinite(e.pool, b.getF32Type())));
  return state;
}

Value OnlineSoftmax::acrossLanes(Combiner combiner, Value value) const {
  for (int64_t mask = 1; mask < tile.emission.chip.waveSize; mask *= 2)
    if (layout(mask, 0).first == layout(0, 0).first)
      value = e.combine(combiner, value, tile.emission.shuffle(value, mask));
  return value;
}

Value OnlineSoftmax::weightOf(Value score, Value maximum, int exponent) const {
  // Scaling the two apart would save an instruction, and lose the gap between two large scores.
  Value gap = arith::SubFOp::create(b, score, maximum);
  if (tile.a.element.isF32())
    return math::ExpOp::create(b, arith::MulFOp::create(b, gap, real(tile.scoring.factor)));
  Value factor = real(tile.scoring.factor * std::numbers::log2e);
  Value power = exponent ? Value(math::FmaOp::create(b, gap, factor, real(exponent)))
                         : arith::MulFOp::create(b, gap, factor);
  return simt::RoughExp2Op::create(b, power.getType(), power);
}

Values OnlineSoftmax::scoresOf(ValueRange products, const Index &firstKey, Place keyOf,
                               bool allSeen) const {
  const Attention &a = tile.a;
  Pool &pool = e.pool;
  Expr hidden = pool.identity(Combiner::Maximum, b.getF32Type());
  auto [row, column] = layout(tile.lane, Evaluator::lanes(items));
  Values scores;
  for (int64_t fragment = 0; fragment < std::ssize(products) / items; ++fragment) {
    Index key = firstKey + keyOf(fragment, column);
    Rewriter at(pool);
    at.set(a.batch, tile.batch).setGuarded(a.m, firstQuery + row);
    Value own = e.concatenate(products.slice(fragment * items, items));
    at.replace(a.qk, e.placeholder(scaleBy(e, own, -exponents.products)));
    Expr score = allSeen ? at.set(a.key, key)(tile.scoring.withinLimit)
                         : pool.select(pool.within(key, a.key.extent),
                                       at.setGuarded(a.key, key)(tile.scoring.unscaled), hidden);
    Value all = e.value(score, items);
    for (int64_t item = 0; item < items; ++item)
      scores.push_back(e.slice(all, item, 1));
  }
  return scores;
}

Values OnlineSoftmax::weigh(MutableArrayRef<Value> state, ValueRange products, const Index &step,
                            Place keyOf) const {
  Index firstKey = step * tile.keys, last = firstKey + tile.keys - 1;
  Value allSeen = e.value(e.pool.within(last, tile.a.key.extent));
  if (tile.scoring.keyLimit != tile.a.key.extent)
    allSeen = b.createOrFold<arith::AndIOp>(
        arith::CmpIOp::create(b, arith::CmpIPredicate::slt, e.index(last),
                              e.index(tile.keyLimitOf(firstQuery))),
        allSeen);
  Values scores = e.branch(
      allSeen, products.getTypes(), [&] { return scoresOf(products, firstKey, keyOf, true); },
      [&] { return scoresOf(products, firstKey, keyOf, false); });

  MutableArrayRef<Value> sums = state.drop_back(2 * rows), maxima = state.take_back(rows),
                         totals = state.slice(sums.size(), rows);
  // In several chains, so that not every step waits for the one before.
  auto overRow = [&](Combiner combiner, Value first, ValueRange values, int64_t row) {
    Values queue{first};
    for (auto [i, value] : llvm::enumerate(values))
      if (rowOf(i) == row)
        queue.push_back(value);
    constexpr size_t chains = 4;
    for (size_t i = chains; i < queue.size(); ++i)
      queue[i % chains] = e.combine(combiner, queue[i % chains], queue[i]);
    for (size_t i = 1; i < std::min(chains, queue.size()); ++i)
      queue[0] = e.combine(combiner, queue[0], queue[i]);
    return queue[0];
  };
  Values decays;
  for (auto [row, maximum] : llvm::enumerate(maxima)) {
    Value next = acrossLanes(Combiner::MaxNum, overRow(Combiner::MaxNum, maximum, scores, row));
    decays.push_back(weightOf(std::exchange(maximum, next), next, 0));
  }
  for (auto [i, sum] : llvm::enumerate(sums))
    if (tile.allSteps != 1)
      sum = arith::MulFOp::create(b, sum, decays[rowOf(i)]);
  for (auto [i, score] : llvm::enumerate(scores))
    score = weightOf(score, maxima[rowOf(i)], exponents.weights);
  for (auto [row, total] : llvm::enumerate(totals))
    total = overRow(Combiner::Add, arith::MulFOp::create(b, total, decays[row]), scores, row);
  return scores;
}

void OnlineSoftmax::endBlock(MutableArrayRef<Value> totals, MutableArrayRef<Value> state) const {
  Values decays;
  for (auto [before, now] : llvm::zip_equal(totals.take_back(rows), state.take_back(rows)))
    decays.push_back(weightOf(std::exchange(before, now), now, 0));
  size_t sums = state.size() - 2 * rows;
  for (auto [i, total] : llvm::enumerate(totals.drop_back(rows)))
    total = arith::MulFOp::create(b, total, decays[i < sums ? rowOf(i) : i - sums]);
  carryOver(b, totals.drop_back(rows), state.drop_back(rows));
}

void OnlineSoftmax::scaleBack(MutableArrayRef<Value> state) const {
  size_t sums = state.size() - 2 * rows;
  for (auto [i, value] : llvm::enumerate(state.drop_back(rows)))
    value = scaleBy(e, value, -exponents.weights - (i < sums ? exponents.values : 0));
}

void OnlineSoftmax::finish(ValueRange state, Place columnOf) const {
  const Attention &a = tile.a;
  auto inLanes = [&](ValueRange values) { return e.placeholder(e.concatenate(values)); };
  ValueRange sums = state.drop_back(2 * rows);
  Values totals = llvm::map_to_vector(state.slice(sums.size(), rows), [&](Value total) {
    return acrossLanes(Combiner::Add, total);
  });
  Expr total = inLanes(llvm::map_to_vector(itemRows, [&](int64_t row) { return totals[row]; }));
  auto [row, column] = layout(tile.lane, Evaluator::lanes(items));
  for (int64_t fragment = 0; fragment < std::ssize(sums) / items; ++fragment) {
    Rewriter at(e.pool);
    at.set(a.batch, tile.batch).setGuarded(a.m, firstQuery + row);
    at.setGuarded(a.n, tile.firstColumn + columnOf(fragment, column));
    at.replace(a.total, total).replace(a.weighted, inLanes(sums.slice(fragment * items, items)));
    e.store(at(tile.kernel.stores));
  }
}

} // namespace tw::gpu
