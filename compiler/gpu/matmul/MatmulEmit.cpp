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
#include "compiler/gpu/pipeline/ScaleStager.h"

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
    int exponent = matmul.quantised ? matmul.quantised->exponent() : -2 * guard->exponent();
    for (Value &accumulator : accumulators)
      accumulator = scaleBy(e, accumulator, exponent);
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
    const TiledMatmul::Operand &source;
    const WavePart &part;
    std::optional<Stager> stager;
    std::optional<ScaleStager> scales;
    /// For each slice, where this lane reads each chunk of its wave's fragments.
    std::vector<Shape> offsets;
  };

  /// The fragments of all right operands that a wave has in a slice.
  int64_t fragmentsInRow() const { return columns.fragments * gemm.productCount(); }

  void prepare(const TiledMatmul::Operand &source, const WavePart &part, const Index &tileNumber,
               bool isCopied) {
    Operand &operand = operands.emplace_back(source, part);
    Stager &stager =
        operand.stager.emplace(emission, matmul.tileOf(source, tile.batch, tileNumber),
                               source.stages, isCopied ? &*emission.chip.copies.async : nullptr);
    if (source.scale)
      operand.scales.emplace(
          emission,
          OperandTile{gemm, source.scale, source.side, tile.batch, tileNumber * source.stages.side},
          StageShape{source.stages.side, plan.tileK, plan.stages, true}, *fragment.atom->a.scales);
    for (int64_t k = 0; k < unrolledK; k += fragment.k) {
      Shape &offsets = operand.offsets.emplace_back();
      for (int64_t i = 0; i < part.fragments; ++i)
        for (int64_t distance : source.chunkDistances)
          offsets.push_back(stager.offsetOf(source.read, lane, part.startOf(i),
                                            k * source.stages.k / plan.tileK + distance));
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
    for (Operand &operand : operands) {
      llvm::append_range(fetched, operand.stager->fetch(step, stage));
      if (operand.scales)
        llvm::append_range(fetched, operand.scales->fetch(step));
    }
    return fetched;
  }

  void deposit(ValueRange fetched, const Index &stage) override {
    auto take = [&](size_t count) {
      return std::exchange(fetched, fetched.drop_front(count)).take_front(count);
    };
    for (Operand &operand : operands) {
      Values blocks = guard->admit(take(operand.stager->fetchedValues()));
      if (operand.source.isRecoded)
        for (Value &block : blocks)
          block = recodeAsFnuz(b, block);
      operand.stager->deposit(blocks, stage);
      if (operand.scales)
        operand.scales->deposit(take(operand.scales->fetchedValues()), stage);
    }
  }

  size_t slices() const { return operands[0].offsets.size(); }

  bool takesScales() const { return fragment.atom && fragment.atom->a.scales; }

  /// The left operand's fragments and then the right ones', and if the instruction takes scales,
  /// one for each of those. A step that is not unrolled whole goes through its slices in several
  /// rounds.
  Values readSlice(size_t slice, const Index &stage, const Index &round) {
    Values fragments;
    for (Operand &operand : operands) {
      Stager &stager = *operand.stager;
      Index start = stage * stager.stageElements + round * unrolledK * stager.staging.shape.side;
      Values chunks;
      for (const Index &offset : operand.offsets[slice]) {
        chunks.push_back(stager.read(*operand.source.read.atom, start + offset));
        if (chunks.size() == operand.source.chunkDistances.size())
          fragments.push_back(e.concatenate(std::exchange(chunks, {})));
      }
    }
    if (takesScales())
      for (Operand &operand : operands)
        for (int64_t i = 0; i < operand.part.fragments; ++i)
          fragments.push_back(readScale(operand, i, slice, stage));
    return fragments;
  }

  Value readScale(Operand &operand, int64_t number, size_t slice, const Index &stage) {
    if (!operand.scales)
      return e.value(e.pool.integer(element, unitExponent));
    return operand.scales->read(stage, lane, operand.part.startOf(number),
                                int64_t(slice) * fragment.k);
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
      size_t inSlice = (rows.fragments + fragmentsInRow()) * (takesScales() ? 2 : 1);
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
    ValueRange scales = fragments.drop_front(rows.fragments + fragmentsInRow());
    for (auto [i, accumulator] : llvm::enumerate(accumulators)) {
      size_t left = i / fragmentsInRow(), right = rows.fragments + i % fragmentsInRow();
      accumulator =
          multiplyFragments(fragments[left], fragments[right], accumulator,
                            scales.empty() ? Values() : Values{scales[left], scales[right]});
    }
  }

  Value multiplyFragments(Value left, Value right, Value accumulator, ValueRange scales) {
    if (const std::optional<QuantisedMma> &formats = matmul.quantised)
      return simt::QuantisedMmaOp::create(b, accumulator.getType(), left, formats->lhs.format,
                                          right, formats->rhs.format, accumulator, scales);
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
