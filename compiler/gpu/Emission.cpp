#include "compiler/gpu/Gpu.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

constexpr unsigned sharedSpace = 3;

} // namespace

void Emission::launch(const Index &workgroups, int64_t threads) {
  grid = workgroups;
  info.workgroupSize = threads;
  auto widened = [&](Value id) { return e.resize(id, e.indexType); };
  thread = e.variable(threads, widened(simt::ThreadIdOp::create(b, b.getI32Type())), true);
  workgroup = e.variable(grid, widened(simt::WorkgroupIdOp::create(b, b.getI32Type())));
}

BufferId Emission::shared(int64_t bytes) {
  Value start = simt::SharedOp::create(b, LLVM::LLVMPointerType::get(b.getContext(), sharedSpace));
  start =
      LLVM::GEPOp::create(b, start.getType(), b.getI8Type(), start, e.constant(info.sharedBytes));
  info.sharedBytes += llvm::alignTo(bytes, 128);
  return e.scratch(start);
}

Index Emission::wave() {
  Value own = e.resize(e.index(thread.floorDiv(chip.waveSize)), b.getI32Type());
  return e.variable(info.workgroupSize / chip.waveSize,
                    e.resize(simt::UniformOp::create(b, own.getType(), own), e.indexType));
}

Value Emission::shuffle(Value value, int64_t mask) {
  Type type = value.getType(), word = b.getI32Type();
  unsigned bits = type.getIntOrFloatBitWidth();
  if (isa<FloatType>(type))
    return arith::BitcastOp::create(
        b, type, shuffle(arith::BitcastOp::create(b, b.getIntegerType(bits), value), mask));
  if (bits <= 32)
    return e.resize(simt::ShuffleXorOp::create(b, word, e.resize(value, word), mask), type);
  Value half = arith::ConstantIntOp::create(b, type, 32);
  auto moved = [&](Value part) {
    return arith::ExtUIOp::create(b, type, shuffle(e.resize(part, word), mask));
  };
  Value high = moved(arith::ShRUIOp::create(b, value, half));
  return arith::OrIOp::create(b, arith::ShLIOp::create(b, high, half), moved(value));
}

} // namespace tw::gpu
