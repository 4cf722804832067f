// A workgroup owns a tile of the result, in its waves' accumulators, and goes through K in steps.
// The plan's schedule (pipeline/Schedule.h) orders the work; this file says what each piece of it
// is.
//
// A step is cut along K into slices as deep as a fragment. For each slice, a wave reads a column of
// fragments of the left operand and a row of the right one, and multiplies every pair. With
// siblings, that row has as many fragments of each right operand, so a lane holds all the sums of
// its elements of the result.
#include "compiler/gpu/matmul/Denormals.h"
#include "compiler/gpu/matmul/TileOrder.h"
#include "compiler/gpu/matmul/TiledMatmul.h"
#include "compiler/gpu/pipeline/Pipeline.h"

#include <deque>

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// Outer products of integers compile slowly, so only the swizzle's period of a step is unrolled.
constexpr int64_t unrolledIntegerK = 8;
/// The elements of a chunk that a lane widens at a time. A loop over them keeps that code small.
constexpr int64_t widenedElements = 2;

class MatmulEmitter : PipelineBody {
public:
  MatmulEmitter(const Kernel &kernel, const MatmulPlan &plan, Emission &emission)
      : kernel(kernel), plan(plan), emission(emission), e(emission.e), b(e.b),
        matmul(kernel, plan, e.pool, emission.chip), gemm(matmul.gemm), fragment(matmul.fragment),
        element(matmul.element),
        unrolledK(fragment.atom || isa<FloatType>(element) ? plan.tileK : unrolledIntegerK) {}

  void emit() {
    const TileShape &shape = plan.tile;
    emission.launch(product(matmul.tiles), matmul.threads, {.resident = plan.resident});
    tile = placeTile(emission, emission.workgroup, matmul.tiles);
    lane = emission.lane();
    Shape wave =
        delinearize(emission.thread.floorDiv(emission.chip.waveSize), {shape.wavesM, shape.wavesN});
    int64_t waveM = shape.m / shape.wavesM, waveN = matmul.columns / shape.wavesN;
    rows = {e.variable(shape.wavesM, wave[0]) * waveM, waveM / fragment.m, fragment.m};
    columns = {e.variable(shape.wavesN, wave[1]) * waveN, waveN / fragment.n, fragment.n};
    prepare(matmul.lhs, rows, tile.m, plan.copiesLhs);
    for (const TiledMatmul::Operand &rhs : matmul.rights)
      prepare(rhs, columns, tile.n, plan.copiesRhs);

    guard.emplace(emission, element, /*watchesAccumulators=*/true);
    Values accumulators = accumulate(plan.schedule);
    for (Value &accumulator : accumulators)
      accumulator = scaleBy(e, accumulator, -2 * guard->exponent());
    auto redo = [&] { return accumulate(Schedule::serial().drop(Action::Kind::KeepOrder)); };
    writeResults(guard->finish(accumulators, element.isF16() ? accumulators : Values(),
                               operands[0].stager->buffer, redo));
  }

private:
  /// A wave's part of the tile along M or N.
  struct WavePart {
    Index first;
    int64_t fragments = 0, fragmentSize = 0;

    Index startOf(int64_t number) const { return first + number * fragmentSize; }
  };
  struct Operand {
    std::optional<Stager> stager;
    const CopyAtom *read = nullptr;
    /// For each slice, where this lane reads each of its wave's fragments.
    std::vector<Shape> offsets;
  };

  /// The fragments of all right operands that a wave has in a slice.
  int64_t fragmentsInRow() const { return columns.fragments * gemm.productCount(); }

  void prepare(const TiledMatmul::Operand &source, const WavePart &part, const Index &tileNumber,
               bool isCopied) {
    Operand &operand = operands.emplace_back();
    Stager &stager =
        operand.stager.emplace(emission, matmul.tileOf(source, tile.batch, tileNumber),
                               source.stages, isCopied ? &*emission.chip.copies.async : nullptr);
    operand.read = source.read.atom;
    for (int64_t k = 0; k < unrolledK; k += fragment.k) {
      Shape &offsets = operand.offsets.emplace_back();
      for (int64_t i = 0; i < part.fragments; ++i)
        offsets.push_back(stager.offsetOf(source.read, lane, part.startOf(i), k));
    }
  }

  Values accumulate(const Schedule &schedule) {
    Values zeros(rows.fragments * fragmentsInRow(),
                 e.value(e.pool.zero(gemm.accumulator->type), fragment.items()));
    return runPipeline(emission, schedule, *this, gemm.k.extent.ceilDiv(plan.tileK),
                       plan.longSum.stepsInBlock(plan.tileK), zeros);
  }

  bool startsCopies() const override { return plan.copiesLhs || plan.copiesRhs; }
  Values pack(ValueRange values) override { return guard->pack(values); }
  Values unpack(ValueRange carried) override { return guard->unpack(carried); }

  Values fetch(const Index &step, const Index &stage) override {
    Values fetched;
    for (Operand &operand : operands)
      llvm::append_range(fetched, operand.stager->fetch(step, stage));
    return fetched;
  }

  void deposit(ValueRange fetched, const Index &stage) override {
    for (Operand &operand : operands) {
      size_t count = operand.stager->fetchedValues();
      operand.stager->deposit(guard->admit(fetched.take_front(count)), stage);
      fetched = fetched.drop_front(count);
    }
  }

  size_t slices() const { return operands[0].offsets.size(); }

  /// The left operand's fragments and then the right ones'. A step that is not unrolled whole goes
  /// through its slices in several rounds.
  Values readSlice(size_t slice, const Index &stage, const Index &round) {
    Values fragments;
    for (Operand &operand : operands) {
      Stager &stager = *operand.stager;
      Index start = stage * stager.stageElements + round * unrolledK * stager.staging.shape.side;
      for (const Index &offset : operand.offsets[slice])
        fragments.push_back(stager.read(*operand.read, start + offset));
    }
    return fragments;
  }

  Values read(const Index &stage) override {
    Values fragments;
    for (int64_t round = 0; round < plan.tileK / unrolledK; ++round)
      for (size_t slice = 0; slice < slices(); ++slice)
        llvm::append_range(fragments, readSlice(slice, stage, round));
    return fragments;
  }

  Values multiply(const Index &stage, ValueRange fragments, ValueRange accumulators) override {
    if (guard->isRedoing())
      return multiplyWidened(accumulators);
    if (!fragments.empty()) {
      Values next = accumulators;
      size_t inSlice = rows.fragments + fragmentsInRow();
      for (size_t first = 0; first < fragments.size(); first += inSlice)
        multiplySlice(fragments.slice(first, inSlice), next);
      return next;
    }
    return e.loop(plan.tileK / unrolledK, accumulators,
                  [&](const Index &round, ValueRange carried) {
                    Values next = carried;
                    for (size_t slice = 0; slice < slices(); ++slice)
                      multiplySlice(readSlice(slice, stage, round), next);
                    return next;
                  });
  }

  void multiplySlice(ValueRange fragments, Values &accumulators) {
    ValueRange column = fragments.take_front(rows.fragments);
    ValueRange row = fragments.drop_front(rows.fragments);
    for (auto [i, accumulator] : llvm::enumerate(accumulators))
      accumulator = multiplyFragments(column[i / row.size()], row[i % row.size()], accumulator);
  }

  Value multiplyFragments(Value left, Value right, Value accumulator) {
    if (fragment.atom)
      return simt::MmaOp::create(b, accumulator.getType(), left, right, accumulator);
    SmallVector<int64_t> ownRows, ownColumns;
    for (int64_t item = 0; item < fragment.items(); ++item) {
      Point own = fragment.accumulator.at({.item = item});
      ownRows.push_back(own.row);
      ownColumns.push_back(own.column);
    }
    left = vector::ShuffleOp::create(b, left, left, ownRows);
    right = vector::ShuffleOp::create(b, right, right, ownColumns);
    if (isa<FloatType>(element))
      return math::FmaOp::create(b, left, right, accumulator);
    return arith::AddIOp::create(b, accumulator, arith::MulIOp::create(b, left, right));
  }

  /// Multiplies the first stage's 16-bit operands by the f32 instruction.
  Values multiplyWidened(ValueRange accumulators) {
    Index rounds = operands[0].stager->staging.chunkElements / widenedElements;
    Type piece = vectorOf(element, widenedElements);
    int64_t pieceBytes = widenedElements * storageBits(element) / 8;
    return e.loop(rounds, accumulators, [&](const Index &round, ValueRange carried) {
      Values next = carried;
      for (size_t slice = 0; slice < slices(); ++slice) {
        Values fragments;
        for (const Operand &operand : operands)
          for (const Index &offset : operand.offsets[slice]) {
            Value address =
                e.address(operand.stager->buffer, element, offset + round * widenedElements);
            fragments.push_back(
                guard->widened(LLVM::LoadOp::create(b, piece, address, pieceBytes)));
          }
        multiplySlice(fragments, next);
      }
      return next;
    });
  }

  void writeResults(ValueRange accumulators) {
    Position own =
        fragment.accumulator.indexAt({.item = Evaluator::lanes(fragment.items()), .lane = lane});
    for (int64_t i = 0; i < rows.fragments; ++i)
      for (int64_t j = 0; j < columns.fragments; ++j) {
        Index m = tile.m * plan.tile.m + rows.startOf(i) + own.row;
        Index n = tile.n * matmul.columns + columns.startOf(j) + own.column;
        Rewriter at(e.pool);
        at.set(gemm.batch, tile.batch).setGuarded(gemm.m, m).setGuarded(gemm.n, n);
        for (auto [which, product] : llvm::enumerate(gemm.products())) {
          Value sums = accumulators[i * fragmentsInRow() + which * columns.fragments + j];
          at.replace(product.accumulator, e.placeholder(sums));
        }
        e.store(at(kernel.stores));
      }
  }

  const Kernel &kernel;
  const MatmulPlan &plan;
  Emission &emission;
  Evaluator &e;
  ImplicitLocOpBuilder &b;
  const TiledMatmul matmul;
  const Gemm &gemm;
  const Fragment &fragment;
  Type element;
  int64_t unrolledK;
  std::optional<DenormalGuard> guard;
  TilePosition tile;
  Index lane;
  WavePart rows, columns;
  /// The left operand, and then the right ones.
  std::deque<Operand> operands;
};

} // namespace

void emitMatmul(const Kernel &kernel, const MatmulPlan &plan, Emission &emission) {
  MatmulEmitter(kernel, plan, emission).emit();
}

} // namespace tw::gpu
