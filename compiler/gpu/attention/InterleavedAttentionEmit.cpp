#include "compiler/gpu/attention/AttentionMatmuls.h"
#include "compiler/gpu/attention/InterleavedAttention.h"
#include "compiler/gpu/attention/OnlineSoftmax.h"
#include "compiler/gpu/pipeline/Dealer.h"
#include "compiler/gpu/pipeline/StageRing.h"
#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// A fragment is read this many products before it is multiplied, which covers LDS's latency.
constexpr int64_t readsAhead = 4;

class InterleavedEmitter {
public:
  InterleavedEmitter(const Kernel &kernel, const AttentionPlan &plan, Emission &emission)
      : plan(plan), emission(emission), e(emission.e), b(e.b), dealer(b),
        tile(kernel, plan.tiling, emission, plan.waves * emission.chip.waveSize, plan.pairsTiles),
        element(tile.attention.element),
        fragment(Fragment::of(emission.chip.plannedMma(element, plan.mmaM.value_or(0)))),
        items(fragment.items()), guard(emission, element, /*watchesAccumulators=*/false),
        stages(stagesOfInterleavedAttention(emission.chip)),
        matmuls(tile, fragment, guard, firstQueries, stages), keys{*matmuls.keys},
        values{*matmuls.values} {
    if (matmuls.parts != 1 || tile.queries != plan.waves * fragment.m || guard.isOn())
      throw Error("", "the plan interleaves attention with a tile that does not allow it");
  }

  void emit() {
    simt::markScheduled(b);
    if (!plan.pairsTiles)
      return emitTile();
    tile.forBothTiles([&] {
      emitTile();
      emission.barrier();
    });
  }

private:
  void emitTile() {
    firstQueries = {tile.firstQuery + tile.wave * fragment.m};
    softmax.emplace(tile, fragment, firstQueries[0]);
    ring.emplace(e, stages);
    state = inFragments(softmax->start(matmuls.columnFragments));
    start();
    restore(e.loop(tile.allSteps, e.constant(0), tile.steps, save(),
                   [&](const Index &step, ValueRange carried) {
                     restore(carried);
                     takeStep(step);
                     return save();
                   }));
    if (copiesInStep() != 0)
      simt::WaitCopiesOp::create(b, 0);
    softmax->finish(inScalars(state), matmuls.resultLayout());
  }

  /// The keys or the values on their way to their stages.
  struct Stream {
    Stager &stager;
    /// The blocks that wait in registers.
    Values fetched = Values(stager.copies() ? 0 : stager.blocks());
  };
  /// One `simt.mma`, whose right operand is read from a stage.
  struct Product {
    std::function<Value()> read;
    const Value *left;
    Value *accumulator;
    Value right = {};
  };

  /// With each fragment's items as one vector. Values past the last whole fragment stay scalars.
  Values inFragments(ValueRange scalars) {
    Values all;
    for (; std::ssize(scalars) >= items; scalars = scalars.drop_front(items))
      all.push_back(e.concatenate(scalars.take_front(items)));
    llvm::append_range(all, scalars);
    return all;
  }

  Values inScalars(ValueRange fragments) {
    Values all;
    for (Value value : fragments)
      for (int64_t item = 0; item < widthOf(value); ++item)
        all.push_back(e.slice(value, item, 1));
    return all;
  }

  Values save() {
    Values all = llvm::to_vector(llvm::concat<Value>(state, scores));
    llvm::append_range(all, ring->carried());
    for (Value block : llvm::concat<Value>(keys.fetched, values.fetched))
      all.push_back(
          LLVM::BitcastOp::create(b, vectorOf(b.getI32Type(), widthOf(block) / 2), block));
    return all;
  }

  void restore(ValueRange all) {
    auto next = all.begin();
    for (Value &value : llvm::concat<Value>(state, scores))
      value = *next++;
    for (Value &stage : ring->carried())
      stage = *next++;
    for (Value &block : llvm::concat<Value>(keys.fetched, values.fetched))
      block = LLVM::BitcastOp::create(b, block.getType(), *next++);
  }

  int64_t copiesInStep() const {
    return int64_t(keys.stager.copies() * keys.stager.blocks() +
                   values.stager.copies() * values.stager.blocks());
  }

  /// Makes the step that lies `distance` after `current` reach a stream's stage, and starts on the
  /// one after it, in the span of the next products from `from` to `to`.
  void advance(Stream &stream, const Index &current, int64_t distance, double from, double to) {
    size_t blocks = stream.stager.blocks();
    Index next = current + distance + 1;
    for (size_t block = 0; block < blocks; ++block)
      dealer.add(std::lerp(from, to, double(block) / double(blocks)), [=, this, &stream] {
        if (stream.stager.copies()) {
          stream.stager.fetchBlock(block, next, ring->at(distance + 1));
          return;
        }
        if (stream.fetched[block])
          stream.stager.depositBlock(block, stream.fetched[block], ring->at(distance));
        stream.fetched[block] = stream.stager.fetchBlock(block, next, 0);
      });
  }

  /// Waits for all but the copies of each stream's last `advance`, and then for the other waves.
  void publish() {
    simt::KeepOrderOp::create(b);
    if (copiesInStep() != 0)
      simt::WaitCopiesOp::create(b, copiesInStep());
    emission.barrier();
  }

  void start() {
    for (int64_t first = 0; first < matmuls.usedDepth; first += fragment.k)
      queries.push_back(matmuls.queryOperand(0, first));
    advance(keys, 0, -1, 0, 0);
    for (int64_t distance : {0, 1}) {
      advance(values, 0, distance - 1, 0, 0);
      advance(keys, 0, distance, 0, 0);
    }
    dealer.flush();
    publish();
    std::vector<Product> products;
    addScores(products, 0);
    addReads(products);
    multiply(products);
  }

  void addScores(std::vector<Product> &products, int64_t distance) {
    scores.assign(matmuls.keyFragments, e.value(e.pool.zero(b.getF32Type()), items));
    Index start = ring->at(distance) * keys.stager.stageElements;
    for (auto [query, offsets] : llvm::zip_equal(queries, matmuls.keyOffsets))
      for (auto [accumulator, offset] : llvm::zip_equal(scores, offsets))
        products.push_back(
            {[this, at = start + offset] { return keys.stager.read(*matmuls.keyRead.atom, at); },
             &query, &accumulator});
  }

  void addWeighted(std::vector<Product> &products, ArrayRef<Value> weights) {
    Index start = ring->at(0) * values.stager.stageElements;
    for (auto [left, offsets] : llvm::zip_equal(weights, matmuls.valueOffsets))
      for (auto [accumulator, offset] : llvm::zip(state, offsets))
        products.push_back({[this, at = start + offset] {
                              return values.stager.read(*matmuls.valueRead.atom, at);
                            },
                            &left, &accumulator});
  }

  void addReads(std::vector<Product> &products) {
    for (auto [i, product] : llvm::enumerate(products))
      dealer.add(double(std::max<int64_t>(int64_t(i) - readsAhead, 0)) / double(products.size()),
                 [&own = product] { own.right = own.read(); });
  }

  void multiply(std::vector<Product> &products) {
    dealer.deal(products.size(), [&](size_t i) {
      Value &accumulator = *products[i].accumulator;
      accumulator = simt::MmaOp::create(b, accumulator.getType(), *products[i].left,
                                        products[i].right, accumulator);
    });
  }

  /// Turns `terms` from scores into weights, and those into the left `operands` of the products
  /// from `firstUse` on, in time for each.
  void addSoftmax(Values &terms, Values &operands, size_t firstUse, size_t products) {
    // That frees the scores' registers for the next step's, while the first reads are on their way.
    dealer.add(0, [this, &terms] {
      for (auto [item, term] : llvm::enumerate(terms))
        term = softmax->gapOf(state, item, term);
    });
    size_t chunk = terms.size() / operands.size(), uses = matmuls.columnFragments;
    size_t lastNeeded = firstUse + (operands.size() - 1) * uses;
    // Each exponential is used one piece later, by when it has left its pipeline.
    for (size_t item = 0; item <= terms.size(); ++item) {
      size_t needed = firstUse + (std::max<size_t>(item, 1) - 1) / chunk * uses;
      size_t due = std::min(1 + item * (lastNeeded - 1) / terms.size(), needed);
      dealer.add(double(due) / double(products), [=, this, &terms, &operands] {
        if (item < terms.size())
          terms[item] = softmax->weightOfGap(terms[item]);
        if (item > 0)
          softmax->addToTotal(state, item - 1, terms[item - 1]);
        if (item == 0 || item % 2 != 0)
          return;
        Value &operand = operands[(item - 1) / chunk];
        if (!operand)
          operand = e.value(e.pool.zero(element), int64_t(chunk));
        operand = withPair(operand, narrowed(ArrayRef(terms).slice(item - 2, 2)),
                           int64_t((item - 1) % chunk / 2));
      });
    }
  }

  /// Two weights in the operands' type. Without an instruction for it, a bf16 is rounded to nearest
  /// by one addition, with ties going up. That may lose a NaN, which the row's total keeps.
  Value narrowed(ArrayRef<Value> weights) {
    if (!element.isBF16() || emission.chip.convertsBf16)
      return e.value(e.pool.resize(e.placeholder(e.concatenate(weights)), element));
    Type word = b.getI32Type();
    Values halves = llvm::map_to_vector(weights, [&](Value weight) -> Value {
      Value rounded = arith::AddIOp::create(b, arith::BitcastOp::create(b, word, weight),
                                            arith::ConstantIntOp::create(b, word, 0x8000));
      return LLVM::BitcastOp::create(b, vectorOf(b.getI16Type(), 2), rounded);
    });
    return vector::ShuffleOp::create(b, halves[0], halves[1], ArrayRef<int64_t>{1, 3});
  }

  /// `operand` with two elements replaced, which make up one of its registers.
  Value withPair(Value operand, Value pair, int64_t position) {
    Type word = b.getI32Type();
    Value words = LLVM::BitcastOp::create(b, vectorOf(word, widthOf(operand) / 2), operand);
    words = vector::InsertOp::create(b, LLVM::BitcastOp::create(b, word, pair), words, position);
    return LLVM::BitcastOp::create(b, operand.getType(), words);
  }

  void takeStep(const Index &step) {
    Values scalars = inScalars(state);
    // With the lane's first key as one variable, a mask adds only constants to it. A backend would
    // otherwise keep a register for each key's distance from the step's first.
    int64_t chunk = keys.stager.staging.chunkElements;
    Index ownColumn = fragment.accumulator.indexAt({.lane = tile.lane}).column;
    Index firstKey = step * tile.keys;
    Index ownChunk = e.variable(tile.allSteps * (tile.keys / chunk),
                                (firstKey + matmuls.keyOf(ownColumn)).floorDiv(chunk));
    Values terms = softmax->raiseMaxima(scalars, inScalars(scores), step, [&](const Index &column) {
      return ownChunk * chunk - firstKey + matmuls.keyOf(column - ownColumn);
    });
    state = inFragments(scalars);
    publish();

    std::vector<Product> products;
    Values weights(matmuls.valueOffsets.size());
    addScores(products, 1);
    size_t firstUse = products.size();
    addWeighted(products, weights);
    addReads(products);
    addSoftmax(terms, weights, firstUse, products.size());
    advance(keys, step, 2, 0.2, 0.6);
    advance(values, step, 1, 0.6, 1);
    multiply(products);
    ring->rotate();
  }

  const AttentionPlan &plan;
  Emission &emission;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Dealer dealer;
  AttentionTile tile;
  Type element;
  Fragment fragment;
  int64_t items;
  DenormalGuard guard;
  Shape firstQueries;
  std::optional<OnlineSoftmax> softmax;
  int64_t stages;
  std::optional<StageRing> ring;
  MatmulsByInstructions matmuls;
  Stream keys, values;
  /// For each slice of the head.
  Values queries;
  /// The softmax's state, and the next step's dot products, as `inFragments` gives them.
  Values state, scores;
};

} // namespace

void emitInterleavedAttention(const Kernel &kernel, const AttentionPlan &plan, Emission &emission) {
  InterleavedEmitter(kernel, plan, emission).emit();
}

} // namespace tw::gpu
