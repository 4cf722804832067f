#include "compiler/gpu/attention/AttentionTile.h"

#include "compiler/gpu/attention/OnlineSoftmax.h"
#include "compiler/gpu/matmul/TileOrder.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {

AttentionTile::AttentionTile(const Kernel &kernel, const AttentionTiling &tiling,
                             Emission &emission, int64_t threads, bool inPairs)
    : kernel(kernel), emission(emission), attention(attentionOf(kernel)),
      scoring(scoringOf(attention, emission.e.pool)), queries(tiling.queries), keys(tiling.keys),
      depth(tiling.depth), columns(tiling.columns), blockSteps(tiling.longSum.stepsInBlock(keys)),
      allSteps(attention.key.extent.ceilDiv(keys)) {
  Evaluator &e = emission.e;
  Shape grid{attention.batch.extent, attention.m.extent.ceilDiv(inPairs ? 2 * queries : queries),
             attention.n.extent.ceilDiv(columns)};
  emission.launch(product(grid), threads, {.resident = tiling.resident});
  Shape at = delinearize(inRunsForChiplets(emission, emission.workgroup, product(grid)), grid);
  batch = e.variable(grid[0], at[0]);
  // Under a causal mask the last queries take longest, so they start first.
  firstQuery = e.variable(grid[1], grid[1] - 1 - at[1]) * queries;
  firstColumn = e.variable(grid[2], at[2]) * columns;
  lane = emission.lane();
  wave = emission.wave();
  countSteps();
}

void AttentionTile::forBothTiles(function_ref<void()> body) {
  Evaluator &e = emission.e;
  Index tiles = attention.m.extent.ceilDiv(queries), early = firstQuery.floorDiv(queries);
  Index distance = tiles - 1 - early * 2;
  // Of an odd number of tiles, the middle one has no partner.
  Value turns = arith::MinSIOp::create(e.b, e.index(distance + 1), e.constant(2));
  e.loop(2, e.constant(0), turns, {}, [&](const Index &turn, ValueRange) {
    firstQuery = e.variable(tiles, e.index(early + turn * distance)) * queries;
    countSteps();
    body();
    return Values();
  });
}

void AttentionTile::countSteps() {
  Evaluator &e = emission.e;
  steps = e.index(allSteps);
  if (hasKeyLimit())
    steps = arith::MinSIOp::create(e.b, steps,
                                   e.index(keyLimitOf(firstQuery + queries - 1).ceilDiv(keys)));
}

Index AttentionTile::keyLimitOf(const Index &query) const {
  Rewriter at(emission.e.pool);
  return at.set(attention.batch, batch).set(attention.m, query)(scoring.keyLimit);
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
  BlockedLoop loop{allSteps, steps, blockSteps, initial.size(), endBlock};
  llvm::append_range(initial, others);
  return loop.runSteps(emission.e, initial, body);
}

} // namespace tw::gpu
