// A matmul whose loop works in whole steps. The plan's schedule (pipeline/Schedule.h) orders the
// work, and this file says what each piece of it is. The backend orders the instructions.
#include "compiler/gpu/matmul/Denormals.h"
#include "compiler/gpu/matmul/Dequantiser.h"
#include "compiler/gpu/matmul/InterleavedLoop.h"
#include "compiler/gpu/matmul/MatmulWave.h"
#include "compiler/gpu/matmul/SumScales.h"
#include "compiler/gpu/pipeline/Pipeline.h"
#include "compiler/kernel/cores/Nibbles.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// The elements of a chunk that a lane widens at a time. A loop over them keeps that code small.
constexpr int64_t widenedElements = 2;

class MatmulEmitter : MatmulWave, PipelineBody {
public:
  MatmulEmitter(const Kernel &kernel, const MatmulPlan &plan, Emission &emission)
      : MatmulWave(kernel, plan, emission), dequantisers(operands.size()) {
    for (auto [operand, dequantiser] : llvm::zip_equal(operands, dequantisers))
      if (isDequantised(operand.source.value))
        dequantiser.emplace(emission, operand.stager->staging);
    if (const std::optional<BlockScaled> &apart = matmul.blockScaled) {
      stageScales(rowScales, matmul.lhs, apart->lhsScale, tile.m);
      stageScales(columnScales, matmul.rights[0], apart->rhsScale, tile.n);
    }
  }

  void emit() {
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
  void stageScales(std::optional<SumScales> &scales, const TiledMatmul::Operand &operand,
                   Expr scale, const Index &tileNumber) {
    int64_t side = operand.stages.side;
    if (scale)
      scales.emplace(emission,
                     OperandTile{gemm, scale, operand.side, tile.batch, tileNumber * side},
                     StageShape{side, plan.tileK, plan.stages, true});
  }

  Values accumulate(const Schedule &schedule) {
    Values zeros = zeroAccumulators();
    return runPipeline(emission, schedule, *this, gemm.k.extent.ceilDiv(plan.tileK),
                       plan.longSum.stepsInBlock(plan.tileK), zeros);
  }

  bool startsCopies() const override { return plan.copiesLhs || plan.copiesRhs; }
  Values pack(ValueRange values) override { return guard->pack(values); }
  Values unpack(ValueRange carried) override { return guard->unpack(carried); }

  Values fetch(const Index &step, const Index &stage) override {
    Values fetched;
    for (std::optional<SumScales> *scales : {&rowScales, &columnScales})
      if (*scales)
        llvm::append_range(fetched, (*scales)->fetch(step));
    for (auto [operand, dequantiser] : llvm::zip_equal(operands, dequantisers)) {
      llvm::append_range(fetched, dequantiser ? dequantiser->fetch(step)
                                              : operand.stager->fetch(step, stage));
      if (operand.scales)
        llvm::append_range(fetched, operand.scales->fetch(step));
    }
    return fetched;
  }

  void deposit(ValueRange fetched, const Index &stage) override {
    auto take = [&](size_t count) {
      return std::exchange(fetched, fetched.drop_front(count)).take_front(count);
    };
    for (std::optional<SumScales> *scales : {&rowScales, &columnScales})
      if (*scales)
        (*scales)->deposit(take((*scales)->fetchedValues()), stage);
    for (auto [operand, dequantiser] : llvm::zip_equal(operands, dequantisers)) {
      Values blocks =
          guard->admit(dequantiser ? dequantiser->decode(take(dequantiser->fetchedValues()))
                                   : Values(take(operand.stager->fetchedValues())));
      if (operand.source.isRecoded)
        for (Value &block : blocks)
          block = recodeAsFnuz(b, block);
      operand.stager->deposit(blocks, stage);
      if (operand.scales)
        operand.scales->deposit(take(operand.scales->fetchedValues()), stage);
    }
  }

  /// The left operand's fragments and then the right ones', and if the instruction takes scales,
  /// one for each of those. A step that is not unrolled whole goes through its slices in several
  /// rounds.
  Values readSlice(size_t slice, const Index &stage, const Index &round) {
    Values fragments;
    for (Operand &operand : operands) {
      Stager &stager = *operand.stager;
      Index start = stage * stager.stageElements + round * unrolledK * stager.staging.shape.side;
      for (int64_t number = 0; number < operand.part.fragments; ++number)
        fragments.push_back(readFragment(operand, slice, number, start));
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
    if (!plan.scalesSums)
      return multiplyStep(stage, fragments, accumulators);
    Values sums = multiplyStep(stage, fragments, zeroAccumulators());
    Position own =
        fragment.accumulator.indexAt({.item = Evaluator::lanes(fragment.items()), .lane = lane});
    auto read = [&](std::optional<SumScales> &scales, const WavePart &part, const Index &place) {
      return llvm::map_to_vector(llvm::seq(part.fragments), [&](int64_t number) {
        return scales ? e.placeholder(scales->read(stage, part.startOf(number), place))
                      : e.pool.real(b.getF32Type(), 1);
      });
    };
    auto ofRows = read(rowScales, rows, own.row),
         ofColumns = read(columnScales, columns, own.column);
    for (auto [i, sum] : llvm::enumerate(sums)) {
      Expr scale = e.pool.combine(Combiner::Mul, ofRows[i / ofColumns.size()],
                                  ofColumns[i % ofColumns.size()]);
      sum = math::FmaOp::create(b, sum, e.value(scale, fragment.items()), accumulators[i]);
    }
    return sums;
  }

  Values multiplyStep(const Index &stage, ValueRange fragments, ValueRange accumulators) {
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

  std::optional<DenormalGuard> guard;
  /// For each operand.
  std::vector<std::optional<Dequantiser>> dequantisers;
  std::optional<SumScales> rowScales, columnScales;
};

} // namespace

void emitMatmul(const Kernel &kernel, const MatmulPlan &plan, Emission &emission) {
  if (plan.interleaves)
    return emitInterleavedMatmul(kernel, plan, emission);
  MatmulEmitter(kernel, plan, emission).emit();
}

} // namespace tw::gpu
