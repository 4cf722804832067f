#include "compiler/cpu/StoreMasks.h"

#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"

namespace tw::cpu {
namespace {

/// Passes the mask's bits, a word at a time, through assembly that does nothing.
llvm::Value *hidden(llvm::IRBuilder<> &b, llvm::Value *mask) {
  unsigned lanes = llvm::cast<llvm::FixedVectorType>(mask->getType())->getNumElements();
  llvm::Type *word = b.getInt64Ty(), *whole = b.getIntNTy(lanes);
  auto *same = llvm::InlineAsm::get(llvm::FunctionType::get(word, word, false), "", "=r,0", false);
  llvm::Value *bits = b.CreateBitCast(mask, whole), *result = llvm::Constant::getNullValue(whole);
  for (unsigned first = 0; first < lanes; first += 64) {
    llvm::CallInst *part = b.CreateCall(same, b.CreateZExtOrTrunc(b.CreateLShr(bits, first), word));
    part->setDoesNotAccessMemory();
    result = b.CreateOr(b.CreateShl(b.CreateZExtOrTrunc(part, whole), first), result);
  }
  return b.CreateBitCast(result, mask->getType());
}

} // namespace

void hideStoreMasks(llvm::Module &module) {
  constexpr unsigned maskOperand = 2;
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function)) {
      auto *store = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
      if (!store || store->getIntrinsicID() != llvm::Intrinsic::masked_store)
        continue;
      llvm::Type *element = store->getArgOperand(0)->getType()->getScalarType();
      if (!element->isIntegerTy() || element->isIntegerTy(64))
        continue;
      llvm::IRBuilder<> b(store);
      store->setArgOperand(maskOperand, hidden(b, store->getArgOperand(maskOperand)));
    }
}

} // namespace tw::cpu
