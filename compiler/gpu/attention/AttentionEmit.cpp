// Attention for any vendor and any fused reads and writes.
//
// Queries go straight to registers. Keys and values have one stage of shared memory each, and one
// is filled while the other is multiplied:
//
//   wait for the keys; barrier; fetch the values; scores = queries * keys; deposit the values
//   wait for the values; barrier; fetch the next keys; softmax; sums += weights * values; deposit
//
// A head that is too large for that goes through the keys' stage in parts.
#include "compiler/gpu/attention/TiledAttention.h"
#include "compiler/gpu/matmul/Denormals.h"
#include "compiler/gpu/matmul/Matmul.h"
#include "compiler/gpu/pipeline/LongSums.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Where the instructions flush, weights are made this power of two larger. In f16 they then reach
/// further down than that type's denormals; in bf16 their products do than f32's.
constexpr int f16WeightExponent = 14, bf16WeightExponent = 24;

class AttentionEmitter {
public:
  AttentionEmitter(const Kernel &kernel, Emission &emission)
      : plan(kernel.plan), emission(emission), chip(emission.chip), e(emission.e), b(e.b),
        pool(e.pool), tile(kernel, emission, waves * chip.waveSize), a(tile.a),
        guard(emission, a.element, /*watchesSums=*/false) {}

  void emit() {
    makeSoftmaxes();
    items = softmaxes[0].items;
    parts = a.depth.extent.ceilDiv(tileK);
    prepareKeys();
    prepareValues();

    Values state = runKeys();
    state = guard.finish(state, state, keys->buffer, [&] {
      emission.barrier();
      makeSoftmaxes();
      return runKeys();
    });
    for (auto [i, softmax] : llvm::enumerate(softmaxes))
      softmax.finish(shareOf(state, i), [&](int64_t fragment, const Index &column) {
        // Without a matrix instruction a lane's columns are one chunk.
        return OnlineSoftmax::inOrder(fragment, instruction ? column : ownChunk() + inChunk());
      });
  }

private:
  void placeQueries(const Index &wave) {
    firstQueries.clear();
    for (int64_t row = 0; row < tile.queries / waves; row += matrixSide)
      firstQueries.push_back(tile.firstQuery + wave * (tile.queries / waves) + row);
  }

  void makeSoftmaxes() {
    OnlineSoftmax::Exponents exponents{2 * guard.exponent(), 0, guard.exponent()};
    if (guard.isOn())
      exponents.weights = a.element.isF16() ? f16WeightExponent : bf16WeightExponent;
    placeQueries(tile.wave);
    softmaxes.clear();
    for (const Index &first : firstQueries)
      softmaxes.emplace_back(tile, first, exponents);
  }

  /// Gives the softmaxes' states after the last key.
  Values runKeys() {
    if (guard.isOn())
      watchQueries();
    deposit(*keys, fetch(*keys, 0));
    Values state = guard.unpack(tile.forEachStep(
        softmaxes, columnFragments, guard.pack({}), [&](const Index &step, ValueRange carried) {
          return guard.pack(takeStep(step, guard.unpack(carried)));
        }));
    if (keys->copies())
      simt::WaitCopiesOp::create(b, 0);
    for (auto [i, softmax] : llvm::enumerate(softmaxes))
      softmax.scaleBack(shareOf(state, i));
    return state;
  }

  void watchQueries() {
    guard.unpack(e.loop(parts, guard.pack({}), [&](const Index &part, ValueRange carried) {
      guard.unpack(carried);
      for (int64_t first = 0; first < usedDepth; first += instructionDepth)
        for (size_t block = 0; block < softmaxes.size(); ++block)
          guard.watch(queryOperand(block, part * tileK + first));
      return guard.pack({});
    }));
  }

  /// What belongs to one of the wave's blocks of queries.
  MutableArrayRef<Value> shareOf(MutableArrayRef<Value> all, size_t block) const {
    size_t size = all.size() / softmaxes.size();
    return all.slice(block * size, size);
  }

  /// The key that a column of the scores stands for. Where a lane's chunk of weights is its items
  /// of two fragments, the keys are staged in the order that makes those neighbours.
  Index keyOf(const Index &column) const {
    if (chunk <= items)
      return column;
    Shape at = delinearize(column, {tile.keys, chunk / items, matrixSide / items, items});
    return linearize({at[0], at[2], at[1], at[3]},
                     {tile.keys, matrixSide / items, chunk / items, items});
  }

  /// The keys' stage sees all parts of all steps as one long sum.
  void prepareKeys() {
    Loop side{1, tile.keys}, stream{LoopId::reduction(0), tile.allSteps * parts * tileK};
    Shape at = delinearize(stream.index(), {tile.allSteps, parts, tileK});
    Index depth = at[1] * tileK + at[2];
    Rewriter position(pool);
    position.setGuarded(a.key, at[0] * tile.keys + keyOf(side.index())).setGuarded(a.depth, depth);
    Expr value = pool.select(pool.within(depth, a.depth.extent), position(a.operand(pool, a.k)),
                             pool.zero(a.element));
    keys.emplace(emission, Gemm{.batch = a.batch, .m = side, .n = {2, 1}, .k = stream}, value, side,
                 tile.batch, 0, Stager::Layout{tile.keys, tileK, 1, true}, chip.loadsMatrices);
  }

  void prepareValues() {
    bool alongSum = instruction && !chip.loadsMatrices;
    values.emplace(emission, Gemm{.batch = a.batch, .m = a.m, .n = a.n, .k = a.key},
                   a.operand(pool, a.v), a.n, tile.batch, tile.firstColumn,
                   Stager::Layout{tile.columns, tile.keys, 1, alongSum}, chip.loadsMatrices);
    // Swizzles become variables of the scope that first asks for them.
    for (int64_t first = 0; first < usedDepth; first += instruction ? instructionDepth : chunk)
      for (int64_t fragment = 0; fragment < tile.keys / matrixSide; ++fragment)
        keyOffsets(fragment, first);
    if (!instruction)
      for (int64_t mask = 0; mask < rowLanes; ++mask)
        partners.push_back(e.variable(
            rowLanes, arith::XOrIOp::create(b, e.index(tile.lane.mod(rowLanes)), e.constant(mask)),
            true));
    for (int64_t first = 0; first < tile.keys; first += instruction ? instructionDepth : matrixSide)
      for (int64_t fragment = 0; fragment < columnFragments; ++fragment)
        valueOffsets(fragment, first);
  }

  Index ownChunk() const { return tile.lane.mod(rowLanes) * chunk; }
  /// Which of its lane's columns of a fragment an item is in.
  static Index inChunk(const Index &item) { return item.floorDiv(4) * 2 + item.mod(2); }
  Index inChunk() const { return inChunk(Evaluator::lanes(items)); }
  /// The column of the scores that is the given one of a lane's.
  Index columnOf(const Index &lane, int64_t number) const {
    return softmaxes[0].layout(lane, number / 2 * 4 + number % 2).second;
  }

  /// Where this lane reads a fragment's keys, from term `first` on: its part of a matrix operand,
  /// or else a chunk for each of its columns.
  Shape keyOffsets(int64_t fragment, int64_t first) {
    const Index &lane = tile.lane;
    if (instruction)
      return {keys->offsetOf(lane.mod(matrixSide) + fragment * matrixSide,
                             lane.floorDiv(matrixSide) * chunk + first)};
    return llvm::map_to_vector<4>(llvm::seq(chunk), [&](int64_t i) {
      return keys->offsetOf(columnOf(lane, i) + fragment * matrixSide, first);
    });
  }

  /// The same for values, from key `first` on. Without an instruction, that is a chunk for each
  /// key of each partner.
  Shape valueOffsets(int64_t fragment, int64_t first) {
    const Index &lane = tile.lane;
    int64_t column = fragment * matrixSide;
    if (instruction && chip.loadsMatrices)
      return {values->offsetOf(lane.floorDiv(8).mod(2) * 8 + column,
                               lane.floorDiv(16) * 8 + lane.mod(8) + first)};
    if (instruction)
      return {values->offsetOf(lane.mod(matrixSide) + column,
                               lane.floorDiv(matrixSide) * chunk + first)};
    Shape offsets;
    for (const Index &partner : partners)
      for (int64_t i = 0; i < chunk; ++i)
        offsets.push_back(values->offsetOf(ownChunk() + column, columnOf(partner, i) + first));
    return offsets;
  }

  Value read(const Stager &stager, const Index &offset) {
    Type type = vectorOf(a.element, chunk);
    Value address = e.address(stager.buffer, a.element, offset);
    if (instruction && chip.loadsMatrices)
      return simt::LoadMatricesOp::create(b, type, address, !stager.layout.rowsAlongSum);
    return LLVM::LoadOp::create(b, type, address, chunkBytes);
  }

  Value query(size_t block, const Index &row, const Index &depth) {
    Rewriter at(pool);
    at.set(a.batch, tile.batch)
        .setGuarded(a.m, firstQueries[block] + row)
        .setGuarded(a.depth, depth);
    Expr value = pool.select(pool.within(depth, a.depth.extent), at(a.operand(pool, a.q)),
                             pool.zero(a.element));
    return e.value(guard.scaled(value), chunk);
  }

  /// This lane's part of a matrix op's left operand, from term `first` on.
  Value queryOperand(size_t block, const Index &first) {
    Index item = Evaluator::lanes(chunk);
    // `mma.sync` lays its left operand out as it does its result.
    auto [row, term] =
        chip.loadsMatrices
            ? instruction->result(tile.lane, item)
            : std::pair(tile.lane.mod(matrixSide), tile.lane.floorDiv(matrixSide) * chunk + item);
    return query(block, row, first + term);
  }

  /// Adds a matrix op's product to fragment `fragment` of `sums`.
  void multiply(MutableArrayRef<Value> sums, int64_t fragment, Value x, Value y) {
    sums = sums.slice(fragment * items, items);
    Value sum = e.concatenate(sums);
    sum = simt::MmaOp::create(b, sum.getType(), guard.widened(x), guard.widened(y), sum);
    for (auto [item, own] : llvm::enumerate(sums))
      own = e.slice(sum, int64_t(item), 1);
  }

  Values multiplyKeys(const Index &part, Values products) {
    if (!instruction)
      return multiplyKeysByLanes(part, std::move(products));
    for (int64_t first = 0; first < usedDepth; first += instructionDepth)
      for (int64_t fragment = 0; fragment < tile.keys / matrixSide; ++fragment) {
        Value y = read(*keys, keyOffsets(fragment, first)[0]);
        for (size_t block = 0; block < softmaxes.size(); ++block)
          multiply(shareOf(products, block), fragment, queryOperand(block, part * tileK + first),
                   y);
      }
    return products;
  }

  Values multiplyKeysByLanes(const Index &part, Values products) {
    for (int64_t first = 0; first < usedDepth; first += chunk)
      for (int64_t fragment = 0; fragment < tile.keys / matrixSide; ++fragment) {
        Values ys = llvm::map_to_vector(keyOffsets(fragment, first),
                                        [&](const Index &offset) { return read(*keys, offset); });
        for (int64_t item = 0; item < items; ++item) {
          Value x = query(0, softmaxes[0].layout(tile.lane, item).first,
                          part * tileK + first + Evaluator::lanes(chunk));
          Value y = ys[inChunk(item).offset()], &sum = products[fragment * items + item];
          for (int64_t term = 0; term < chunk; ++term)
            sum = math::FmaOp::create(b, e.slice(x, term, 1), e.slice(y, term, 1), sum);
        }
      }
    return products;
  }

  void multiplyValues(Values &state, Values &weights) {
    if (!instruction)
      return multiplyValuesByLanes(state, weights);
    for (int64_t first = 0; first < tile.keys; first += instructionDepth) {
      Values xs;
      for (size_t block = 0; block < softmaxes.size(); ++block) {
        Value x =
            e.concatenate(shareOf(weights, block).slice(first / instructionDepth * chunk, chunk));
        xs.push_back(e.value(pool.resize(e.placeholder(x), a.element)));
      }
      for (int64_t fragment = 0; fragment < columnFragments; ++fragment) {
        Value y = read(*values, valueOffsets(fragment, first)[0]);
        for (auto [block, x] : llvm::enumerate(xs))
          multiply(shareOf(state, block), fragment, x, y);
      }
    }
  }

  /// The lanes that share a row pass their weights round.
  void multiplyValuesByLanes(Values &sums, ValueRange weights) {
    const OnlineSoftmax &softmax = softmaxes[0];
    for (int64_t first = 0; first < tile.keys; first += matrixSide)
      for (int64_t mask = 0; mask < rowLanes; ++mask) {
        Values xs = weights.slice(first / matrixSide * items, items);
        for (Value &x : xs)
          x = mask ? emission.shuffle(x, mask) : x;
        for (int64_t fragment = 0; fragment < columnFragments; ++fragment) {
          Shape offsets = valueOffsets(fragment, first);
          Values ys = llvm::map_to_vector(ArrayRef(offsets).slice(mask * chunk, chunk),
                                          [&](const Index &at) { return read(*values, at); });
          for (int64_t from = 0; from < items; ++from)
            for (int64_t to = 0; to < items; ++to)
              if (Value &sum = sums[fragment * items + to];
                  softmax.rowOf(from) == softmax.rowOf(to))
                sum = math::FmaOp::create(
                    b, xs[from], e.slice(ys[inChunk(from).offset()], inChunk(to).offset(), 1), sum);
        }
      }
  }

  Values fetch(Stager &stager, const Index &step) {
    Values fetched = stager.fetch(step, 0);
    if (stager.copies())
      simt::CommitCopiesOp::create(b);
    // To save registers, a scheduler would move the fetches down to where they are deposited.
    simt::KeepOrderOp::create(b);
    return fetched;
  }

  void deposit(Stager &stager, ValueRange fetched) { stager.deposit(guard.admit(fetched), 0); }

  void await(const Stager &stager) {
    if (stager.copies())
      simt::WaitCopiesOp::create(b, 0);
    emission.barrier();
  }

  Values takeStep(const Index &step, Values state) {
    // Widened queries would take twice the registers. Placed by a variable of the step's own, they
    // are read again in each step.
    if (guard.isRedoing())
      placeQueries(emission.wave());
    Values zeros(softmaxes.size() * tile.keys / matrixSide * items,
                 e.value(pool.zero(b.getF32Type())));
    // Attention among channels sums over all the pixels here.
    BlockedLoop earlierParts{parts - 1, e.index(parts - 1),
                             SumLimit::ofMatmul(a.element).stepsInBlock(a.depth.extent, tileK),
                             zeros.size()};
    Values products =
        earlierParts.runSteps(e, guard.pack(zeros), [&](const Index &part, ValueRange carried) {
          await(*keys);
          Values next = multiplyKeys(part, guard.unpack(carried));
          emission.barrier();
          deposit(*keys, fetch(*keys, step * parts + part + 1));
          return guard.pack(next);
        });
    products = guard.unpack(products);
    await(*keys);
    Values fetched = fetch(*values, step);
    if (earlierParts.blockSteps == 0) {
      products = multiplyKeys(parts - 1, products);
    } else {
      for (auto [total, last] : llvm::zip_equal(products, multiplyKeys(parts - 1, zeros)))
        total = arith::AddFOp::create(b, total, last);
    }
    simt::KeepOrderOp::create(b);
    deposit(*values, fetched);

    await(*values);
    bool isOnly = tile.allSteps == 1;
    if (!isOnly)
      fetched = fetch(*keys, (step + 1) * parts);
    Values weights;
    auto place = [&](int64_t fragment, const Index &column) {
      return keyOf(OnlineSoftmax::inOrder(fragment, column));
    };
    for (auto [i, softmax] : llvm::enumerate(softmaxes))
      llvm::append_range(weights,
                         softmax.weigh(shareOf(state, i), shareOf(products, i), step, place));
    multiplyValues(state, weights);
    simt::KeepOrderOp::create(b);
    if (!isOnly)
      deposit(*keys, fetched);
    return state;
  }

  /// Without a matrix instruction: the lanes that share a row.
  static constexpr int64_t rowLanes = 4;

  const Plan &plan;
  Emission &emission;
  const Chip &chip;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Pool &pool;
  int64_t waves = plan.number("waves_m"), tileK = plan.number("tile_k");
  AttentionTile tile;
  const Attention &a;
  DenormalGuard guard;
  const MatrixInstruction *instruction = chip.instructionFor(a.element);
  int64_t chunk = chunkBytes * 8 / storageBits(a.element);
  int64_t instructionDepth = chip.waveSize / matrixSide * chunk;
  /// Stages are padded for their swizzle, and what is only padding is not multiplied.
  int64_t usedDepth = std::min(tileK, a.depth.extent.valueOr(tileK));
  int64_t columnFragments =
      llvm::divideCeil(std::min(tile.columns, a.n.extent.valueOr(tile.columns)), matrixSide);
  int64_t items = 0;
  /// How many stages of keys a head takes.
  Index parts;
  Shape firstQueries, partners;
  std::vector<OnlineSoftmax> softmaxes;
  std::optional<Stager> keys, values;
};

} // namespace

void emitAttention(const Kernel &kernel, Emission &emission) {
  AttentionEmitter(kernel, emission).emit();
}

} // namespace tw::gpu
