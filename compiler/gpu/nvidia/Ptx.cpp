#include "compiler/gpu/nvidia/Ptx.h"

using namespace mlir;
using namespace tw::codegen;

namespace tw::gpu::nvidia {
namespace {

constexpr llvm::StringLiteral kernelWait = "griddepcontrol.wait; griddepcontrol.launch_dependents;";

std::string constraintOf(Type type) {
  if (type.isF32())
    return "f";
  if (type.isInteger(1))
    return "b";
  if (type.isInteger(16))
    return "h";
  return type.isInteger(32) ? "r" : "l";
}

} // namespace

Values ptx(ImplicitLocOpBuilder &b, const Twine &text, TypeRange results, ValueRange operands,
           Effects effects, size_t tied) {
  SmallVector<std::string> constraints;
  for (Type type : results)
    constraints.push_back("=" + constraintOf(type));
  for (auto [i, operand] : llvm::enumerate(operands))
    constraints.push_back(i < tied ? std::to_string(i) : constraintOf(operand.getType()));
  if (effects == Effects::Memory)
    constraints.push_back("~{memory}");
  Type type = results.size() == 1 ? results[0] : Type();
  if (results.size() > 1)
    type = LLVM::LLVMStructType::getLiteral(b.getContext(), llvm::to_vector(results));
  // Even one that touches no memory needs the whole warp, so none may be moved into a branch.
  auto op = LLVM::InlineAsmOp::create(b, type, operands, text.str(), llvm::join(constraints, ","),
                                      true, false, LLVM::TailCallKind::None, nullptr, nullptr);
  if (results.size() <= 1)
    return op->getResults();
  return llvm::map_to_vector(llvm::seq<int64_t>(results.size()), [&](int64_t i) -> Value {
    return LLVM::ExtractValueOp::create(b, op.getRes(), i);
  });
}

std::string operandList(size_t first, size_t count) {
  return llvm::join(llvm::map_to_vector(llvm::seq(first, first + count),
                                        [](size_t i) { return "$" + std::to_string(i); }),
                    ",");
}

Values lanesOf(ImplicitLocOpBuilder &b, Value vector) {
  return llvm::map_to_vector(llvm::seq(widthOf(vector)), [&](int64_t lane) {
    return b.createOrFold<vector::ExtractOp>(vector, lane);
  });
}

Values wordsOf(ImplicitLocOpBuilder &b, Value vector) {
  int64_t words = widthOf(vector) * getElementTypeOrSelf(vector).getIntOrFloatBitWidth() / 32;
  return lanesOf(b, b.createOrFold<LLVM::BitcastOp>(vectorOf(b.getI32Type(), words), vector));
}

Value vectorFrom(ImplicitLocOpBuilder &b, ValueRange parts, Type type) {
  Value whole =
      vector::FromElementsOp::create(b, vectorOf(parts[0].getType(), parts.size()), parts);
  return b.createOrFold<LLVM::BitcastOp>(type, whole);
}

Value sharedAddress(ImplicitLocOpBuilder &b, Value pointer) {
  return LLVM::PtrToIntOp::create(b, b.getI32Type(), pointer);
}

void awaitPreviousKernel(ImplicitLocOpBuilder &b) { ptx(b, kernelWait, {}, {}); }

bool awaitsPreviousKernel(Operation *function) {
  return function
      ->walk([](LLVM::InlineAsmOp op) {
        return op.getAsmString() == kernelWait ? WalkResult::interrupt() : WalkResult::advance();
      })
      .wasInterrupted();
}

void keepLoadsBehindWait(std::string &text) {
  constexpr StringLiteral load = "ld.global.", readOnly = "ld.global.nc.";
  for (size_t at = 0; (at = text.find(readOnly, at)) != std::string::npos;)
    text.replace(at, readOnly.size(), load);
  for (size_t at = 0; (at = text.find(load, at)) < text.find(kernelWait);) {
    constexpr StringLiteral wait = "\tgriddepcontrol.wait;\n";
    text.insert(text.rfind('\n', at) + 1, wait);
    at += wait.size() + load.size();
  }
}

} // namespace tw::gpu::nvidia
