#include "compiler/gpu/amd/LlvmFaults.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/Module.h"

namespace tw::gpu::amd {
namespace {

/// A +0 of a scalar float type that the code generator cannot see.
llvm::Value *hiddenZero(llvm::IRBuilder<> &b, llvm::Type *type) {
  auto *make = llvm::InlineAsm::get(llvm::FunctionType::get(b.getInt32Ty(), b.getInt32Ty(), false),
                                    "", "=s,0", false);
  llvm::CallInst *word = b.CreateCall(make, b.getInt32(0));
  word->setDoesNotAccessMemory();
  return b.CreateBitCast(b.CreateZExtOrTrunc(word, b.getIntNTy(type->getScalarSizeInBits())), type);
}

/// `constant` with each +0 in it hidden.
llvm::Value *withHiddenZeros(llvm::IRBuilder<> &b, llvm::Constant *constant) {
  auto *vector = llvm::dyn_cast<llvm::FixedVectorType>(constant->getType());
  if (!vector)
    return constant->isNullValue() ? hiddenZero(b, constant->getType()) : constant;
  llvm::Value *result = constant, *zero = nullptr;
  for (unsigned lane = 0; lane < vector->getNumElements(); ++lane) {
    if (!constant->getAggregateElement(lane)->isNullValue())
      continue;
    zero = zero ? zero : hiddenZero(b, vector->getElementType());
    result = b.CreateInsertElement(result, zero, lane);
  }
  return result;
}

} // namespace

void keepLoadsBeforeBarriers(llvm::Module &module) {
  llvm::Function *barrier = module.getFunction("llvm.amdgcn.s.barrier");
  if (!barrier)
    return;
  auto *clobber = llvm::InlineAsm::get(barrier->getFunctionType(), "", "~{memory}", true);
  for (llvm::User *call : barrier->users())
    llvm::CallInst::Create(clobber)->insertAfter(cast<llvm::Instruction>(call));
}

void hideZeroMinuends(llvm::Module &module) {
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (instruction.getOpcode() == llvm::Instruction::FSub)
        if (auto *minuend = llvm::dyn_cast<llvm::Constant>(instruction.getOperand(0))) {
          llvm::IRBuilder<> b(&instruction);
          instruction.setOperand(0, withHiddenZeros(b, minuend));
        }
}

} // namespace tw::gpu::amd
