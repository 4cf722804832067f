#include "compiler/gpu/attention/AttentionMatmuls.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

using enum Dim;

/// Without an instruction a wave has one block. A lane holds the whole of its queries, and computes
/// the scores of its own keys. For the second matmul, the lanes that share a query pass their
/// weights round, and each takes one chunk of a fragment's columns.
class ByLanes final : public AttentionMatmuls {
public:
  ByLanes(const AttentionTile &tile, const Fragment &fragment, DenormalGuard &guard,
          const Shape &firstQueries)
      : AttentionMatmuls(tile, fragment, guard, firstQueries),
        ownTile(fragment.accumulator.only(Item)), itemAt(ownTile.inverse()) {
    stage({tile.keys, tile.depth, 1, /*isKMajor=*/true},
          {tile.columns, tile.keys, 1, /*isKMajor=*/false});
    // Swizzles become variables of the scope that first asks for them.
    for (int64_t first = 0; first < usedDepth; first += chunk)
      for (int64_t number = 0; number < keyFragments; ++number)
        keyOffsets(number, first);
    for (int64_t mask = 0; mask < lanesOfQuery; ++mask) {
      Value partner =
          arith::XOrIOp::create(e.b, e.index(tile.lane.mod(lanesOfQuery)), e.constant(mask));
      partners.push_back(e.variable(lanesOfQuery, partner, /*perThread=*/true));
    }
    for (int64_t first = 0; first < tile.keys; first += fragment.n)
      for (int64_t number = 0; number < columnFragments; ++number)
        for (const Index &partner : partners)
          valueOffsets(number, first, partner);
  }

  void multiplyKeys(const Index &part, Values &products) override {
    for (int64_t first = 0; first < usedDepth; first += chunk)
      for (int64_t number = 0; number < keyFragments; ++number) {
        Values ownKeys = readAll(*keys, keyOffsets(number, first));
        for (int64_t item = 0; item < items; ++item) {
          Index row = fragment.accumulator.indexAt({.item = item, .lane = tile.lane}).row;
          Value left = query(0, row, part * tile.depth + first + Evaluator::lanes(chunk));
          Value right = ownKeys[ownTile.at({.item = item}).column];
          Value &product = products[number * items + item];
          for (int64_t i = 0; i < chunk; ++i)
            product = math::FmaOp::create(e.b, e.slice(left, i, 1), e.slice(right, i, 1), product);
        }
      }
  }

  void multiplyValues(Values &states, Values &weights) override {
    for (int64_t first = 0; first < tile.keys; first += fragment.n)
      for (auto [mask, partner] : llvm::enumerate(partners)) {
        Values passed(ArrayRef(weights).slice(first / fragment.n * items, items));
        if (mask != 0)
          for (Value &weight : passed)
            weight = tile.emission.shuffle(weight, mask);
        for (int64_t number = 0; number < columnFragments; ++number)
          addWeighted(MutableArrayRef(states).slice(number * items, items), passed,
                      readAll(*values, valueOffsets(number, first, partner)));
      }
  }

  Layout resultLayout() const override {
    std::vector<Point> itemBits;
    for (int64_t item = 1; item < items; item *= 2)
      itemBits.push_back({.row = fragment.accumulator.at({.item = item}).row,
                          .column = ownTile.at({.item = item}).column});
    std::vector<Point> laneBits;
    for (int64_t lane = 1; lane < tile.emission.chip.waveSize; lane *= 2)
      laneBits.push_back({.row = fragment.accumulator.at({.lane = lane}).row,
                          .column = lane % lanesOfQuery * chunk});
    return Layout::ofBits(Item, itemBits) ^ Layout::ofBits(Lane, laneBits);
  }

private:
  /// The column in a fragment of a lane's key of that number.
  Index columnOf(const Index &lane, int64_t number) const {
    int64_t item = itemAt.at({.column = number}).item;
    return fragment.accumulator.indexAt({.item = item, .lane = lane}).column;
  }

  /// A chunk of each of this lane's keys in a fragment, from `first` along the head.
  Shape keyOffsets(int64_t number, int64_t first) {
    return llvm::map_to_vector<4>(llvm::seq(chunk), [&](int64_t key) {
      return keys->offsetOf(columnOf(tile.lane, key) + number * fragment.n, first);
    });
  }

  /// This lane's chunk of a fragment's columns, for each of a partner's keys from `first` on.
  Shape valueOffsets(int64_t number, int64_t first, const Index &partner) {
    Index column = tile.lane.mod(lanesOfQuery) * chunk + number * fragment.n;
    return llvm::map_to_vector<4>(llvm::seq(chunk), [&](int64_t key) {
      return values->offsetOf(column, columnOf(partner, key) + first);
    });
  }

  Values readAll(Stager &stager, const Shape &offsets) {
    return llvm::map_to_vector(offsets, [&](const Index &offset) {
      return stager.read(tile.emission.chip.copies.sharedRead, offset);
    });
  }

  /// `chunks` has the values of each key that `weights` are for.
  void addWeighted(MutableArrayRef<Value> accumulators, ValueRange weights, ValueRange chunks) {
    for (auto [from, weight] : llvm::enumerate(weights))
      for (auto [to, accumulator] : llvm::enumerate(accumulators)) {
        Point key = ownTile.at({.item = int64_t(from)}), result = ownTile.at({.item = int64_t(to)});
        if (key.row == result.row)
          accumulator = math::FmaOp::create(
              e.b, weight, e.slice(chunks[key.column], result.column, 1), accumulator);
      }
  }

  /// From an Item to its place among the lane's own rows and columns, and back.
  Layout ownTile, itemAt;
  Shape partners;
};

} // namespace

std::unique_ptr<AttentionMatmuls> AttentionMatmuls::create(const AttentionTile &tile,
                                                           const Fragment &fragment,
                                                           DenormalGuard &guard,
                                                           const Shape &firstQueries) {
  if (fragment.atom)
    return std::make_unique<MatmulsByInstructions>(tile, fragment, guard, firstQueries, 1);
  return std::make_unique<ByLanes>(tile, fragment, guard, firstQueries);
}

AttentionMatmuls::AttentionMatmuls(const AttentionTile &tile, const Fragment &fragment,
                                   DenormalGuard &guard, const Shape &firstQueries)
    : parts(tile.attention.depth.extent.ceilDiv(tile.depth)), keyFragments(tile.keys / fragment.n),
      columnFragments(llvm::divideCeil(
          std::min(tile.columns, tile.attention.n.extent.valueOr(tile.columns)), fragment.n)),
      tile(tile), attention(tile.attention), fragment(fragment), guard(guard),
      firstQueries(firstQueries), e(tile.emission.e),
      chunk(chunkElements(storageBits(attention.element))), items(fragment.items()),
      usedDepth(std::min(tile.depth, attention.depth.extent.valueOr(tile.depth))) {}

Index AttentionMatmuls::keyOf(const Index &column) const {
  Index startOfPeriod = column - column.mod(keyOrder.inputSize(Column));
  return startOfPeriod + keyOrder.indexAt({.column = column}).column;
}

void AttentionMatmuls::stage(StageShape ofKeys, const StageShape &ofValues) {
  Emission &emission = tile.emission;
  Pool &pool = e.pool;
  auto start = [&](std::optional<Stager> &stager, const OperandTile &operand,
                   const StageShape &shape) {
    // With one stage each, the keys are read while the values are being copied.
    const std::optional<CopyAtom> &copy = emission.chip.copies.async;
    bool isCopied = copy && (shape.stages > 1 || !copy->delaysReads) &&
                    Staging(pool, emission.chip, operand, shape, emission.info.workgroupSize)
                        .suits(*copy, emission.hasNarrowIndices());
    stager.emplace(emission, operand, shape, isCopied ? &*copy : nullptr);
  };

  // The keys' stage sees all parts of all steps as one long K.
  Loop side{1, tile.keys}, stream{LoopId::reduction(0), tile.allSteps * parts * tile.depth};
  Shape at = delinearize(stream.index(), {tile.allSteps, parts, tile.depth});
  // A stager that reorders the rows itself can prove them to be in range, as copies on AMD need.
  if (ofKeys.stages > 1)
    ofKeys.sideOrder = keyOrder;
  Index inStep = ofKeys.stages > 1 ? side.index() : keyOf(side.index());
  Index key = at[0] * tile.keys + inStep, depth = at[1] * tile.depth + at[2];
  Rewriter position(pool);
  position.setGuarded(attention.key, key).setGuarded(attention.depth, depth);
  Expr element =
      pool.select(pool.within(depth, attention.depth.extent),
                  position(attention.operand(pool, attention.k)), pool.zero(attention.element));
  Gemm ofScores{.batch = attention.batch, .m = side, .n = {2, 1}, .k = stream};
  start(keys, {ofScores, element, side, tile.batch, 0}, ofKeys);

  Gemm ofResult{.batch = attention.batch, .m = attention.m, .n = attention.n, .k = attention.key};
  start(values,
        {ofResult, attention.operand(pool, attention.v), attention.n, tile.batch, tile.firstColumn},
        ofValues);
}

Value AttentionMatmuls::query(size_t block, const Index &row, const Index &depth) {
  Pool &pool = e.pool;
  Rewriter at(pool);
  at.set(attention.batch, tile.batch).setGuarded(attention.m, firstQueries[block] + row);
  at.setGuarded(attention.depth, depth);
  Expr value = pool.select(pool.within(depth, attention.depth.extent),
                           at(attention.operand(pool, attention.q)), pool.zero(attention.element));
  return e.value(guard.scaled(value), chunk);
}

Value AttentionMatmuls::queryOperand(size_t block, const Index &first) {
  Position own = fragment.lhs.indexAt({.item = Evaluator::lanes(chunk), .lane = tile.lane});
  return query(block, own.row, first + own.column);
}

void AttentionMatmuls::watchQueries(const Index &part) {
  for (int64_t first = 0; first < usedDepth; first += fragment.k)
    for (size_t block = 0; block < firstQueries.size(); ++block)
      guard.watch(queryOperand(block, part * tile.depth + first));
}

MutableArrayRef<Value> AttentionMatmuls::shareOf(MutableArrayRef<Value> all, size_t block) const {
  size_t size = all.size() / firstQueries.size();
  return all.slice(block * size, size);
}

MatmulsByInstructions::MatmulsByInstructions(const AttentionTile &tile, const Fragment &fragment,
                                             DenormalGuard &guard, const Shape &firstQueries,
                                             int64_t stages)
    : AttentionMatmuls(tile, fragment, guard, firstQueries),
      keyRead(tile.emission.chip, fragment, fragment.rhs, /*liesAlongSide=*/false),
      valueRead(tile.emission.chip, fragment, fragment.rhs, /*liesAlongSide=*/true),
      result(fragment.accumulator) {
  int64_t period = std::max(fragment.n, fragment.k);
  Layout scores = fragment.accumulator * Layout::run(Item, Column, period / fragment.n);
  Layout weights = fragment.lhs * Layout::run(Item, Column, period / fragment.k);
  keyOrder = scores.inverse().then(weights);

  stage(keyRead.stages(tile.keys, tile.depth, stages),
        valueRead.stages(tile.columns, tile.keys, stages));
  // A transposing read takes its columns from anywhere. In the order of the keys, they give a lane
  // a whole chunk of the result to store.
  if (stages > 1 && !valueRead.isKMajor && period == fragment.n) {
    std::vector<Point> starts;
    for (int64_t lane = 1; lane < valueRead.addresses.inputSize(Lane); lane *= 2) {
      Point &start = starts.emplace_back(valueRead.addresses.at({.lane = lane}));
      start.row = keyOrder.at({.column = start.row}).column;
    }
    valueRead.addresses = Layout::ofBits(Lane, starts);
    result = weights;
  }
  keyOffsets = offsetsIn(*keys, keyRead, usedDepth, keyFragments);
  valueOffsets = offsetsIn(*values, valueRead, tile.keys, columnFragments);
}

void MatmulsByInstructions::multiplyKeys(const Index &part, Values &products) {
  for (auto [slice, offsets] : llvm::enumerate(keyOffsets))
    for (auto [number, offset] : llvm::enumerate(offsets)) {
      Value right = keys->read(*keyRead.atom, offset);
      Index first = part * tile.depth + int64_t(slice) * fragment.k;
      for (size_t block = 0; block < firstQueries.size(); ++block)
        multiply(shareOf(products, block), number, queryOperand(block, first), right);
    }
}

void MatmulsByInstructions::multiplyValues(Values &states, Values &weights) {
  for (auto [slice, offsets] : llvm::enumerate(valueOffsets)) {
    Values lefts;
    for (size_t block = 0; block < firstQueries.size(); ++block) {
      Value wide = e.concatenate(shareOf(weights, block).slice(slice * chunk, chunk));
      lefts.push_back(e.value(e.pool.resize(e.placeholder(wide), attention.element)));
    }
    for (auto [number, offset] : llvm::enumerate(offsets)) {
      Value right = values->read(*valueRead.atom, offset);
      for (auto [block, left] : llvm::enumerate(lefts))
        multiply(shareOf(states, block), number, left, right);
    }
  }
}

std::vector<Shape> MatmulsByInstructions::offsetsIn(Stager &stager, const FragmentRead &read,
                                                    int64_t k, int64_t fragments) {
  std::vector<Shape> slices;
  for (int64_t first = 0; first < k; first += fragment.k) {
    Shape &offsets = slices.emplace_back();
    for (int64_t number = 0; number < fragments; ++number)
      offsets.push_back(stager.offsetOf(read, tile.lane, number * fragment.n, first));
  }
  return slices;
}

void MatmulsByInstructions::multiply(MutableArrayRef<Value> accumulators, size_t number, Value left,
                                     Value right) {
  accumulators = accumulators.slice(number * items, items);
  Value all = e.concatenate(accumulators);
  all = simt::MmaOp::create(e.b, all.getType(), guard.widened(left), guard.widened(right), all);
  for (auto [item, accumulator] : llvm::enumerate(accumulators))
    accumulator = e.slice(all, int64_t(item), 1);
}

} // namespace tw::gpu
