#include "compiler/cpu/matmul/RegisterTile.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

Value element(ImplicitLocOpBuilder &b, Value array, Type type, int64_t position) {
  return LLVM::GEPOp::create(b, array.getType(), type, array, {LLVM::GEPArg(int32_t(position))});
}

} // namespace

RegisterTile::RegisterTile(Evaluator &e, const Cpu &cpu, StringRef instruction,
                           Type accumulatorType)
    : e(e), b(e.b), accumulatorType(accumulatorType), vectorBytes(cpu.vectorBytes),
      lanes(cpu.vectorBytes * 8 / storageBits(accumulatorType)), instruction(instruction) {
  if (instruction.empty())
    return;
  whole = tileOf(instruction, cpu);
  Type pointer = LLVM::LLVMPointerType::get(b.getContext());
  tileMemory = LLVM::AllocaOp::create(b, pointer, vectorOf(accumulatorType, lanes),
                                      e.constant(whole.rows * whole.vectors), cpu.vectorBytes);
  rowsMemory = LLVM::AllocaOp::create(b, pointer, pointer, e.constant(whole.rows));
}

Values RegisterTile::multiply(ValueRange accumulators, const Rows &rows, const Index &steps,
                              function_ref<Values(const Index &)> columns) {
  auto buffers = llvm::map_to_vector(rows.pointers, [&](Value row) { return e.scratch(row); });
  return e.loop(steps, accumulators, [&](const Index &step, ValueRange carried) {
    Values right = columns(step), next;
    for (BufferId row : buffers)
      for (Value vector : right) {
        Expr left = e.pool.load(row, accumulatorType, {Interval::unbounded}, {step * rows.step});
        next.push_back(e.accumulate(Combiner::Add, carried[next.size()],
                                    e.pool.combine(Combiner::Mul, left, e.placeholder(vector))));
      }
    return next;
  });
}

Values RegisterTile::multiply(ValueRange accumulators, const Rows &rows, const Index &steps,
                              Value rhs, Value rhsStep, const Ahead &ahead, Value isOrdinary) {
  if (instruction.empty()) {
    BufferId panel = e.scratch(rhs);
    Index stride = e.variable(Interval::unbounded, rhsStep);
    return multiply(accumulators, rows, steps, [&](const Index &step) {
      Values vectors;
      for (int64_t j = 0; j < int64_t(accumulators.size() / rows.pointers.size()); ++j)
        vectors.push_back(e.value(e.pool.load(panel, accumulatorType, {Interval::unbounded},
                                              {step * stride + j * lanes + e.lanes(lanes)})));
      return vectors;
    });
  }
  for (int64_t i = 0; i < whole.rows; ++i)
    LLVM::StoreOp::create(b, rows.pointers[std::min<size_t>(i, rows.pointers.size() - 1)],
                          element(b, rowsMemory, rowsMemory.getType(), i));
  Values arguments{tileMemory,     rowsMemory,    e.index(rows.step), rhs,       rhsStep,
                   e.index(steps), ahead.address, ahead.apart,        ahead.step};
  auto by = [&](StringRef name) {
    return call(name, accumulators, rows.pointers.size(), arguments);
  };
  if (!flushesDenormals())
    return by(instruction);
  auto [before, after] = StringRef(instruction).split("bf16dot");
  return e.branch(
      isOrdinary, accumulators.getTypes(), [&] { return by(instruction); },
      [&] { return by((before + "bf16pairs" + after).str()); });
}

Values RegisterTile::call(StringRef name, ValueRange accumulators, size_t rows,
                          ArrayRef<Value> arguments) {
  auto container = b.getBlock()->getParentOp()->getParentOfType<ModuleOp>();
  auto function = container.lookupSymbol<LLVM::LLVMFuncOp>(name);
  if (!function) {
    auto outer = ImplicitLocOpBuilder::atBlockBegin(b.getLoc(), container.getBody());
    function = LLVM::LLVMFuncOp::create(
        outer, name,
        LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()),
                                    llvm::to_vector(ValueRange(arguments).getTypes())));
  }
  Type vector = accumulators[0].getType();
  auto vectors = int64_t(accumulators.size() / rows);
  auto place = [&](int64_t i) {
    return element(b, tileMemory, vector, i / vectors * whole.vectors + i % vectors);
  };
  // The part of the tile that is not wanted starts from zeros, so that it does not stay alive.
  for (int64_t i = 0; i < whole.rows * whole.vectors; ++i)
    if (i / whole.vectors >= int64_t(rows) || i % whole.vectors >= vectors)
      LLVM::StoreOp::create(b, e.value(e.pool.zero(accumulatorType), lanes),
                            element(b, tileMemory, vector, i));
  for (auto [i, value] : llvm::enumerate(accumulators))
    LLVM::StoreOp::create(b, value, place(i));
  LLVM::CallOp::create(b, function, arguments);
  Values results;
  for (size_t i = 0; i < accumulators.size(); ++i)
    results.push_back(LLVM::LoadOp::create(b, vector, place(i)));
  return results;
}

Value RegisterTile::isOrdinary(Value values, const Index &count) {
  // A bf16 of at least 2^-56 is a multiple of 2^-63. Products of such, and sums of those however
  // rounded, are multiples of 2^-126, which is the smallest normal number.
  constexpr int64_t leastBits = (127 - 56) << 7, width = 32;
  Pool &pool = e.pool;
  Type bits = pool.intType(16);
  BufferId buffer = e.scratch(values);
  Value none = e.value(pool.identity(Combiner::MinU, bits), width);
  Value least =
      e.loop(count.ceilDiv(width), none, [&](const Index &i, ValueRange before) -> Values {
        Index position = i * width + Evaluator::lanes(width);
        Expr value = pool.load(buffer, bits, {count}, {position}, pool.within(position, count));
        // Less one, a zero becomes the largest number.
        value = pool.combine(Combiner::And, value, pool.integer(bits, 0x7fff));
        return {e.accumulate(Combiner::MinU, before[0],
                             pool.combine(Combiner::Add, value, pool.integer(bits, -1)))};
      })[0];
  return arith::CmpIOp::create(b, arith::CmpIPredicate::uge, e.combineLanes(Combiner::MinU, least),
                               e.value(pool.integer(bits, leastBits - 1)));
}

} // namespace tw::cpu
