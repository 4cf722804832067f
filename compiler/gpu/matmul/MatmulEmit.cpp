// A matrix product for any vendor and any fused reads and writes.
//
// A workgroup owns a tile of the result, in its waves' registers, and goes through the sum in
// steps. While it multiplies one step from shared memory, later steps are on their way there:
//
//   wait for step s; barrier; fetch step s + stages - 1; multiply step s; deposit what was fetched
//
// The stage that is being filled was read one step ago, before the barrier. With a single stage,
// the fetched step waits in registers for a second barrier.
#include "compiler/gpu/matmul/Denormals.h"
#include "compiler/gpu/matmul/Matmul.h"
#include "compiler/gpu/pipeline/LongSums.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Rows of tiles that advance together, so that what runs at once covers a squarish block.
constexpr int64_t groupRows = 8;
/// The lanes that lie along m when lanes form outer products.
constexpr int64_t outerProductRows = 8;

/// Outer products of integers compile slowly, so only the swizzle's period of a step is unrolled.
constexpr int64_t unrolledIntegerTerms = 8;
/// The elements of a chunk that a lane widens at a time. A loop over them keeps that code small.
constexpr int64_t widenedElements = 2;

class MatmulEmitter {
public:
  MatmulEmitter(const Kernel &kernel, Emission &emission)
      : kernel(kernel), plan(kernel.plan), emission(emission), chip(emission.chip), e(emission.e),
        b(e.b), pool(e.pool), gemm(gemmOf(kernel)) {}

  void emit() {
    int64_t bits = plan.number("operand_bits");
    Expr lhs = narrowedTo(pool, gemm.lhs, bits), rhs = narrowedTo(pool, gemm.rhs, bits);
    element = lhs->type;
    instruction = plan.has("instruction") ? chip.instructionFor(element) : nullptr;
    fragment = fragmentOf(chip, instruction, storageBits(element) / 8);
    items = fragment.m * fragment.n / chip.waveSize;
    unrolledTerms = instruction || isa<FloatType>(element) ? tileK : unrolledIntegerTerms;

    Shape tiles{gemm.batch.extent, gemm.m.extent.ceilDiv(tileM), gemm.n.extent.ceilDiv(tileN)};
    emission.launch(product(tiles), wavesM * wavesN * chip.waveSize);
    tile = placeTile(emission, emission.workgroup, tiles);
    lane = e.variable(chip.waveSize, emission.thread.mod(chip.waveSize));
    Shape wave = delinearize(emission.thread.floorDiv(chip.waveSize), {wavesM, wavesN});
    firstRow = e.variable(wavesM, wave[0]) * (tileM / wavesM);
    firstColumn = e.variable(wavesN, wave[1]) * (tileN / wavesN);
    prepare(left, lhs, gemm.m, tile.m * tileM, tileM, firstRow, tileM / wavesM);
    prepare(right, rhs, gemm.n, tile.n * tileN, tileN, firstColumn, tileN / wavesN);
    // The version for any sizes needs more registers than the plan counted on.
    if (chip.copiesToShared && e.indexType.isInteger(64) &&
        !(left.stager->copies() && right.stager->copies()))
      emission.info.plan.set("resident", 1);
    guard.emplace(emission, element, /*watchesSums=*/true);
    Values sums = runSum();
    for (Value &sum : sums)
      sum = scaleBy(e, sum, -2 * guard->exponent());
    writeResults(guard->finish(sums, element.isF16() ? sums : Values(), left.stager->buffer,
                               [&] { return runSum(); }));
  }

private:
  struct Operand {
    std::optional<Stager> stager;
    /// For each part of a step, where this lane reads each of its wave's fragments.
    std::vector<Shape> reads;
    int64_t fragments = 0;
  };

  void prepare(Operand &operand, Expr value, const Loop &side, const Index &origin, int64_t size,
               const Index &waveOrigin, int64_t waveSize) {
    bool transposable = chip.loadsMatrices && storageBits(element) == 16 &&
                        !readsAlong(value, gemm, gemm.k) && readsAlong(value, gemm, side);
    bool alongSum = instruction && !transposable;
    Stager &stager = operand.stager.emplace(emission, gemm, value, side, tile.batch, origin,
                                            Stager::Layout{size, tileK, stages, alongSum},
                                            chip.copiesToShared && stages > 1);
    int64_t chunk = stager.chunkElements, height = &operand == &left ? fragment.m : fragment.n;
    // The first element of the chunk that this lane names.
    Index row = lane.mod(matrixSide), depth = lane.floorDiv(matrixSide) * chunk;
    if (!instruction) {
      int64_t columns = chip.waveSize / outerProductRows;
      row = (&operand == &left ? lane.floorDiv(columns) : lane.mod(columns)) * chunk, depth = 0;
    } else if (transposable) {
      row = lane.floorDiv(8).mod(2) * 8, depth = lane.floorDiv(16) * 8 + lane.mod(8);
    }
    operand.fragments = waveSize / height;
    for (int64_t k = 0; k < unrolledTerms; k += fragment.k) {
      Shape &reads = operand.reads.emplace_back();
      for (int64_t i = 0; i < operand.fragments; ++i)
        reads.push_back(stager.offsetOf(waveOrigin + i * height + row, depth + k));
    }
  }

  Values read(Operand &operand, size_t part, const Index &stage, const Index &round = 0) {
    const Stager &stager = *operand.stager;
    Type type = vectorOf(element, stager.chunkElements);
    return llvm::map_to_vector(operand.reads[part], [&](const Index &offset) -> Value {
      Value address = e.address(stager.buffer, element,
                                stage * stager.stageElements +
                                    round * unrolledTerms * stager.layout.side + offset);
      if (instruction && chip.loadsMatrices)
        return simt::LoadMatricesOp::create(b, type, address, !stager.layout.rowsAlongSum);
      return LLVM::LoadOp::create(b, type, address, chunkBytes);
    });
  }

  Value multiply(Value x, Value y, Value sum) {
    if (instruction)
      return simt::MmaOp::create(b, sum.getType(), x, y, sum);
    int64_t side = widthOf(x);
    SmallVector<int64_t> rows, columns;
    for (int64_t item = 0; item < items; ++item)
      rows.push_back(item / side), columns.push_back(item % side);
    x = vector::ShuffleOp::create(b, x, x, rows), y = vector::ShuffleOp::create(b, y, y, columns);
    if (isa<FloatType>(element))
      return math::FmaOp::create(b, x, y, sum);
    return arith::AddIOp::create(b, sum, arith::MulIOp::create(b, x, y));
  }

  /// Multiplies the first stage's 16-bit operands by the f32 instruction.
  Values multiplyWidened(ValueRange sums) {
    Index rounds = left.stager->chunkElements / widenedElements;
    return e.loop(rounds, sums, [&](const Index &round, ValueRange carried) {
      auto readWidened = [&](Operand &operand, size_t part) {
        return llvm::map_to_vector(operand.reads[part], [&](const Index &offset) {
          Value address =
              e.address(operand.stager->buffer, element, offset + round * widenedElements);
          return guard->widened(LLVM::LoadOp::create(b, vectorOf(element, widenedElements), address,
                                                     2 * widenedElements));
        });
      };
      Values next = carried;
      for (size_t part = 0; part < left.reads.size(); ++part) {
        Values xs = readWidened(left, part), ys = readWidened(right, part);
        for (auto [i, sum] : llvm::enumerate(next))
          sum = multiply(xs[i / ys.size()], ys[i % ys.size()], sum);
      }
      return next;
    });
  }

  /// Multiplies one stage. `meanwhile` runs once, early enough to overlap with it.
  Values multiplyStage(const Index &stage, ValueRange sums, function_ref<void()> meanwhile) {
    // LLVM makes any read of AMD's shared memory wait for the copies before it, so read first.
    bool readsFirst = instruction && chip.hasBufferAccess && anyCopies();
    std::vector<std::pair<Values, Values>> parts(left.reads.size());
    for (size_t part = 0; readsFirst && part < parts.size(); ++part)
      parts[part] = {read(left, part, stage), read(right, part, stage)};
    meanwhile();
    // To save registers, a scheduler would move the fetches down to where they are deposited.
    simt::KeepOrderOp::create(b);
    return e.loop(tileK / unrolledTerms, sums, [&](const Index &round, ValueRange carried) {
      Values next = carried;
      for (size_t part = 0; part < parts.size(); ++part) {
        auto [xs, ys] =
            readsFirst ? parts[part]
                       : std::pair{read(left, part, stage, round), read(right, part, stage, round)};
        for (auto [i, sum] : llvm::enumerate(next))
          sum = multiply(xs[i / ys.size()], ys[i % ys.size()], sum);
      }
      return next;
    });
  }

  bool anyCopies() const { return left.stager->copies() || right.stager->copies(); }

  std::pair<Values, Values> fetch(const Index &step, const Index &stage) {
    std::pair fetched{left.stager->fetch(step, stage), right.stager->fetch(step, stage)};
    if (anyCopies())
      simt::CommitCopiesOp::create(b);
    return fetched;
  }

  void deposit(const std::pair<Values, Values> &fetched, const Index &stage) {
    left.stager->deposit(guard->admit(fetched.first), stage);
    right.stager->deposit(guard->admit(fetched.second), stage);
  }

  void awaitStep(int64_t pending) {
    if (anyCopies())
      simt::WaitCopiesOp::create(b, pending);
    emission.barrier();
  }

  Values forEachStep(const Index &steps, ValueRange zeros, Evaluator::LoopBody body) {
    BlockedLoop loop{steps, e.index(steps), blockSteps, zeros.size()};
    return guard->unpack(
        loop.runSteps(e, guard->pack(zeros), [&](const Index &step, ValueRange carried) {
          return guard->pack(body(step, guard->unpack(carried)));
        }));
  }

  Values runSum() {
    Values zeros(left.fragments * right.fragments,
                 e.value(pool.zero(gemm.accumulator->type), items));
    Index steps = gemm.k.extent.ceilDiv(tileK);
    if (!plan.number("prefetch") || guard->isRedoing())
      return forEachStep(steps, zeros, [&](const Index &step, ValueRange sums) {
        emission.barrier();
        deposit(fetch(step, 0), 0);
        awaitStep(0);
        return guard->isRedoing() ? multiplyWidened(sums) : multiplyStage(0, sums, [] {});
      });

    int64_t ahead = std::max<int64_t>(stages - 1, 1);
    for (int64_t step = 0; step < ahead; ++step)
      deposit(fetch(step, step), step);
    // Fetches past the end of the sum are masked. Where nothing else needs that mask and it is not
    // free, the last step gets code of its own.
    bool peels = ahead == 1 && blockSteps == 0 && steps.isConstant() &&
                 (steps == 1 || (chip.hasBufferAccess && gemm.k.extent.exactDiv(tileK)));
    Values sums =
        forEachStep(peels ? steps - 1 : steps, zeros, [&](const Index &step, ValueRange carried) {
          Index current = e.variable(stages, step.mod(stages));
          Index filling = e.variable(stages, (step + ahead).mod(stages));
          awaitStep(ahead - 1);
          std::pair<Values, Values> fetched;
          Values next =
              multiplyStage(current, carried, [&] { fetched = fetch(step + ahead, filling); });
          simt::KeepOrderOp::create(b);
          if (stages == 1)
            emission.barrier();
          deposit(fetched, filling);
          return next;
        });
    if (peels) {
      awaitStep(0);
      return multiplyStage((steps - 1).mod(stages), sums, [] {});
    }
    if (anyCopies())
      simt::WaitCopiesOp::create(b, 0);
    return sums;
  }

  void writeResults(ValueRange sums) {
    Index item = Evaluator::lanes(items), row, column;
    if (instruction) {
      std::tie(row, column) = instruction->result(lane, item);
    } else {
      int64_t side = fragment.m / outerProductRows, columns = chip.waveSize / outerProductRows;
      row = lane.floorDiv(columns) * side + item.floorDiv(side);
      column = lane.mod(columns) * side + item.mod(side);
    }
    for (auto [i, sum] : llvm::enumerate(sums)) {
      Index m = tile.m * tileM + firstRow + int64_t(i) / right.fragments * fragment.m + row;
      Index n = tile.n * tileN + firstColumn + int64_t(i) % right.fragments * fragment.n + column;
      Rewriter at(pool);
      at.set(gemm.batch, tile.batch).setGuarded(gemm.m, m).setGuarded(gemm.n, n);
      e.store(at.replace(gemm.accumulator, e.placeholder(sum))(kernel.stores));
    }
  }

  const Kernel &kernel;
  const Plan &plan;
  Emission &emission;
  const Chip &chip;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  Pool &pool;
  Gemm gemm;
  int64_t tileM = plan.number("tile_m"), tileN = plan.number("tile_n"),
          tileK = plan.number("tile_k");
  int64_t wavesM = plan.number("waves_m"), wavesN = plan.number("waves_n");
  int64_t stages = plan.number("stages"), blockSteps = stepsInBlock(plan, tileK);
  Type element;
  std::optional<DenormalGuard> guard;
  const MatrixInstruction *instruction = nullptr;
  Fragment fragment{};
  /// A lane's share of a fragment of the result.
  int64_t items = 0;
  int64_t unrolledTerms = 0;
  TilePosition tile;
  /// This lane in its wave, and where its wave's part of the tile starts.
  Index lane, firstRow, firstColumn;
  Operand left, right;
};

} // namespace

Fragment fragmentOf(const Chip &chip, const MatrixInstruction *instruction, int64_t elementBytes) {
  int64_t chunk = chunkBytes / elementBytes;
  if (instruction)
    return {matrixSide, matrixSide, chip.waveSize / matrixSide * chunk};
  return {outerProductRows * chunk, chip.waveSize / outerProductRows * chunk, 1};
}

TilePosition placeTile(Emission &emission, const Index &workgroup, const Shape &tiles) {
  Evaluator &e = emission.e;
  ImplicitLocOpBuilder &b = e.b;
  Index number = workgroup, count = product(tiles);
  if (int64_t chiplets = emission.chip.chiplets;
      chiplets > 1 && count.valueOr(chiplets + 1) > chiplets) {
    // Chiplets take workgroups in turn. Give each a run of consecutive tiles.
    Index chiplet = workgroup.mod(chiplets);
    Value extra = b.createOrFold<arith::MinSIOp>(e.index(chiplet), e.index(count.mod(chiplets)));
    Value even = e.index(chiplet * count.floorDiv(chiplets) + workgroup.floorDiv(chiplets));
    number = e.variable(count, arith::AddIOp::create(b, even, extra));
  }
  Shape at = delinearize(number, {tiles[0], tiles[1] * tiles[2]});
  Index batch = e.variable(tiles[0], at[0]), own = e.variable(tiles[1] * tiles[2], at[1]);
  if (tiles[2] == 1)
    return {batch, own, 0};
  int64_t rows = std::min(groupRows, tiles[1].valueOr(groupRows));
  Index first = own.floorDiv(tiles[2] * rows) * rows, inGroup = own - first * tiles[2];
  if (tiles[1].exactDiv(rows))
    return {batch, e.variable(tiles[1], first + inGroup.mod(rows)),
            e.variable(tiles[2], inGroup.floorDiv(rows))};
  Value height = arith::MinSIOp::create(b, e.index(tiles[1] - first), e.constant(rows));
  Value row = arith::RemUIOp::create(b, e.index(inGroup), height);
  Index m = e.variable(tiles[1], arith::AddIOp::create(b, e.index(first), row));
  return {batch, m, e.variable(tiles[2], arith::DivUIOp::create(b, e.index(inGroup), height))};
}

void emitMatmul(const Kernel &kernel, Emission &emission) {
  MatmulEmitter(kernel, emission).emit();
}

} // namespace tw::gpu
