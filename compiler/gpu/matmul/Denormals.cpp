#include "compiler/gpu/matmul/Denormals.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// From f16's smallest denormal, 2^-24, to its smallest normal number.
constexpr int halfExponent = 10;
/// 2^-56 as a bf16. Its last place is 2^-63, the square root of the smallest normal f32.
constexpr int64_t leastSafeBf16 = (127 - 56) << 7;
/// Packed instructions take two 16-bit values.
constexpr int64_t pair = 2;

} // namespace

Value scaleBy(Evaluator &e, Value value, int exponent) {
  if (exponent == 0)
    return value;
  Expr factor = e.pool.constant(e.b.getF32FloatAttr(std::ldexp(1.0F, exponent)));
  return arith::MulFOp::create(e.b, value, e.value(factor, widthOf(value)));
}

DenormalGuard::DenormalGuard(Emission &emission, Type operand, bool watchesAccumulators)
    : emission(emission), e(emission.e), b(e.b), operand(operand),
      state(emission.chip.flushesHalves && (operand.isF16() || operand.isBF16()) ? State::On
                                                                                 : State::Off) {
  if (isOn() && operand.isBF16())
    seen = splat(b.getI16IntegerAttr(-1), pair);
  else if (isOn() && !watchesAccumulators)
    seen = splat(b.getF16FloatAttr(0), pair);
}

Value DenormalGuard::splat(TypedAttr value, int64_t width) const {
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(VectorType::get(width, value.getType()), value));
}

int DenormalGuard::exponent() const { return isOn() && operand.isF16() ? halfExponent : 0; }

Values DenormalGuard::admit(ValueRange fetched) {
  Values admitted = fetched;
  for (Value &values : admitted) {
    // The LLVM dialect's ops stay packed, where those of `arith` would be computed in f32.
    if (exponent() != 0)
      values = LLVM::FMulOp::create(b, values,
                                    splat(b.getF16FloatAttr(1 << halfExponent), widthOf(values)));
    watch(values);
  }
  return admitted;
}

Expr DenormalGuard::scaled(Expr value) const {
  if (exponent() == 0)
    return value;
  return e.pool.combine(Combiner::Mul, value,
                        e.pool.constant(b.getF16FloatAttr(1 << halfExponent)));
}

void DenormalGuard::watch(Value scaledOperands) {
  if (!seen)
    return;
  for (int64_t first = 0; first < widthOf(scaledOperands); first += pair) {
    if (operand.isF16()) {
      seen = LLVM::FMAOp::create(b, e.slice(scaledOperands, first, pair),
                                 splat(b.getF16FloatAttr(0), pair), seen);
      continue;
    }
    // The shift drops the sign, and the subtraction makes zero the greatest of all.
    Value one = splat(b.getI16IntegerAttr(1), pair);
    Value bits = arith::BitcastOp::create(b, one.getType(), e.slice(scaledOperands, first, pair));
    seen = arith::MinUIOp::create(
        b, seen, arith::SubIOp::create(b, arith::ShLIOp::create(b, bits, one), one));
  }
}

Value DenormalGuard::widened(Value operands) const {
  if (!isRedoing())
    return operands;
  return arith::ExtFOp::create(b, vectorOf(b.getF32Type(), widthOf(operands)), operands);
}

Values DenormalGuard::pack(ValueRange values) const {
  Values carried = values;
  if (seen)
    carried.push_back(seen);
  return carried;
}

Values DenormalGuard::unpack(ValueRange carried) {
  if (!seen)
    return carried;
  seen = carried.back();
  return carried.drop_back();
}

Value DenormalGuard::isSpoiled(ValueRange accumulators) {
  Expr zero = e.pool.zero(b.getF32Type());
  // Zero times a number is NaN unless that is finite.
  Value probe = e.value(zero, accumulators.empty() ? 1 : widthOf(accumulators[0]));
  for (Value accumulator : accumulators)
    probe = math::FmaOp::create(b, accumulator, e.value(zero, widthOf(accumulator)), probe);
  probe = e.combineLanes(Combiner::Add, probe);
  if (seen && operand.isF16()) {
    Value wide = arith::ExtFOp::create(b, vectorOf(b.getF32Type(), pair), seen);
    probe = arith::AddFOp::create(b, probe, e.combineLanes(Combiner::Add, wide));
  }
  Value spoiled = arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, probe, probe);
  if (operand.isF16())
    return spoiled;
  Value isTiny =
      arith::CmpIOp::create(b, arith::CmpIPredicate::ult, e.combineLanes(Combiner::MinU, seen),
                            arith::ConstantIntOp::create(b, 2 * leastSafeBf16 - 1, 16));
  return arith::OrIOp::create(b, spoiled, isTiny);
}

Value DenormalGuard::inAnyThread(Value condition, BufferId shared) {
  Value inWave = simt::AnyLaneOp::create(b, b.getI1Type(), condition);
  int64_t waveSize = emission.chip.waveSize, waves = emission.info.workgroupSize / waveSize;
  if (waves == 1)
    return inWave;
  Pool &pool = e.pool;
  Type word = b.getI32Type();
  emission.barrier();
  e.store(pool.store(shared, e.placeholder(arith::ExtUIOp::create(b, word, inWave)), {waves},
                     {emission.thread.floorDiv(waveSize)},
                     pool.within(emission.thread.mod(waveSize), 1)));
  emission.barrier();
  Value flags = e.value(pool.load(shared, word, {waves}, {Evaluator::lanes(waves)}));
  Value any = simt::UniformOp::create(b, word, e.combineLanes(Combiner::Or, flags));
  return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, any, e.value(pool.zero(word)));
}

Values DenormalGuard::finish(ValueRange results, ValueRange accumulators, BufferId shared,
                             function_ref<Values()> redo) {
  if (!isOn())
    return results;
  Value mustRedo = inAnyThread(isSpoiled(accumulators), shared);
  state = State::Redoing;
  seen = nullptr;
  return e.branch(mustRedo, results.getTypes(), redo, [&] { return Values(results); });
}

} // namespace tw::gpu
