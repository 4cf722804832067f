#include "compiler/cpu/Cpu.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::cpu {

std::pair<Block *, codegen::Values> beginFunction(ImplicitLocOpBuilder &b, const Twine &name,
                                                  ArrayRef<Type> others, Signature signature) {
  Type pointer = LLVM::LLVMPointerType::get(b.getContext()), word = b.getI64Type();
  SmallVector<Type> parameters{pointer};
  llvm::append_range(parameters, others);
  auto type = LLVM::LLVMFunctionType::get(LLVM::LLVMVoidType::get(b.getContext()), parameters);
  Block *entry = LLVM::LLVMFuncOp::create(b, name.str(), type).addEntryBlock(b);
  b.setInsertionPointToEnd(entry);
  codegen::Values arguments;
  for (int32_t i = 0; i < signature.buffers + signature.symbols; ++i) {
    Value slot = LLVM::GEPOp::create(b, pointer, word, entry->getArgument(0), {LLVM::GEPArg(i)});
    arguments.push_back(LLVM::LoadOp::create(b, i < signature.buffers ? pointer : word, slot));
  }
  return {entry, arguments};
}

BufferId Emission::allocate(Type element, int64_t count) {
  Value start = LLVM::GEPOp::create(e.b, scratch.getType(), e.b.getI8Type(), scratch,
                                    e.constant(scratchBytes));
  scratchBytes += llvm::alignTo(count * storageBits(element) / 8, 64);
  return e.scratch(start);
}

std::pair<Index, Index> Emission::share(const Index &units, const Index &work, int64_t taskWork) {
  Index perTask;
  if (work.isConstant() && units.isConstant())
    perTask = units.ceilDiv(std::max<int64_t>(work.offset() / taskWork, 1));
  else
    perTask = (units * taskWork).floorDiv(work + 1) + 1;
  tasks = units.ceilDiv(perTask);
  if (tasks == 1)
    return {0, units};
  Value size = e.index(perTask);
  auto unitOf = [&](Value task) {
    Value unit = e.b.createOrFold<arith::MulIOp>(task, size);
    return e.variable(unknown, arith::MinSIOp::create(e.b, unit, e.index(units)));
  };
  Index first = unitOf(begin);
  return {first, unitOf(end)};
}

} // namespace tw::cpu
