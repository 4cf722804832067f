#include "compiler/cpu/Masks.h"

#include "llvm/Analysis/ValueTracking.h"
#include "llvm/Analysis/VectorUtils.h"
#include "llvm/IR/IRBuilder.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/KnownBits.h"

namespace tw::cpu {
namespace {

unsigned lanesOf(llvm::Value *vector) {
  return llvm::cast<llvm::FixedVectorType>(vector->getType())->getNumElements();
}

llvm::SmallVector<llvm::IntrinsicInst *> callsOf(llvm::Module &module, llvm::Intrinsic::ID id) {
  llvm::SmallVector<llvm::IntrinsicInst *> calls;
  for (llvm::Function &function : module)
    for (llvm::Instruction &instruction : llvm::instructions(function))
      if (auto *call = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
          call && call->getIntrinsicID() == id)
        calls.push_back(call);
  return calls;
}

/// Passes `value` through assembly that does nothing, in a register of the given constraint.
llvm::Value *opaque(llvm::IRBuilder<> &b, llvm::Value *value, const char *constraints) {
  auto *type = llvm::FunctionType::get(value->getType(), value->getType(), false);
  llvm::CallInst *call = b.CreateCall(llvm::InlineAsm::get(type, "", constraints, false), value);
  call->setDoesNotAccessMemory();
  return call;
}

/// Hides a mask's bits a word at a time.
llvm::Value *hiddenInWords(llvm::IRBuilder<> &b, llvm::Value *mask) {
  llvm::Type *word = b.getInt64Ty(), *whole = b.getIntNTy(lanesOf(mask));
  llvm::Value *bits = b.CreateBitCast(mask, whole), *result = llvm::Constant::getNullValue(whole);
  for (unsigned first = 0; first < lanesOf(mask); first += 64) {
    llvm::Value *part = opaque(b, b.CreateZExtOrTrunc(b.CreateLShr(bits, first), word), "=r,0");
    result = b.CreateOr(b.CreateShl(b.CreateZExtOrTrunc(part, whole), first), result);
  }
  return b.CreateBitCast(result, mask->getType());
}

/// `count` lanes of `vector` from `first` on, with zeros past its end.
llvm::Value *lanesFrom(llvm::IRBuilder<> &b, llvm::Value *vector, unsigned first, unsigned count) {
  llvm::SmallVector<int> places;
  for (unsigned lane = first; lane < first + count; ++lane)
    places.push_back(int(std::min(lane, lanesOf(vector))));
  return b.CreateShuffleVector(vector, llvm::Constant::getNullValue(vector->getType()), places);
}

/// What the masked load gives in the `count` lanes from `first`, which fill one register.
llvm::Value *loadRegister(llvm::IRBuilder<> &b, llvm::IntrinsicInst *load, unsigned first,
                          unsigned count) {
  llvm::Value *mask = lanesFrom(b, load->getArgOperand(1), first, count);
  llvm::Value *otherwise = lanesFrom(b, load->getArgOperand(2), first, count);
  llvm::KnownBits known = llvm::computeKnownBits(mask, load->getDataLayout());
  if (known.isZero())
    return otherwise;
  auto *type = llvm::cast<llvm::VectorType>(otherwise->getType());
  llvm::Value *pointer =
      b.CreateConstGEP1_64(type->getElementType(), load->getArgOperand(0), first);
  if (known.isAllOnes())
    return b.CreateAlignedLoad(type, pointer, llvm::Align(1));
  llvm::Value *signs = opaque(b, b.CreateSExt(mask, llvm::VectorType::getInteger(type)), "=x,0");
  return b.CreateMaskedLoad(type, pointer, llvm::Align(1), b.CreateIsNeg(signs), otherwise);
}

} // namespace

void hideLoadMasks(llvm::Module &module) {
  constexpr unsigned registerBits = 256;
  for (llvm::IntrinsicInst *load : callsOf(module, llvm::Intrinsic::masked_load)) {
    // Narrower elements have no masked instruction, and become a branch for each lane.
    unsigned bits = load->getType()->getScalarSizeInBits(), lanes = lanesOf(load);
    if (bits != 32 && bits != 64)
      continue;
    unsigned count = (lanes * bits <= registerBits / 2 ? registerBits / 2 : registerBits) / bits;
    llvm::IRBuilder<> b(load);
    llvm::SmallVector<llvm::Value *> registers;
    for (unsigned first = 0; first < lanes; first += count)
      registers.push_back(loadRegister(b, load, first, count));
    llvm::Value *all =
        registers.size() == 1 ? registers[0] : llvm::concatenateVectors(b, registers);
    load->replaceAllUsesWith(lanesFrom(b, all, 0, lanes));
    load->eraseFromParent();
  }
}

void hideStoreMasks(llvm::Module &module) {
  constexpr unsigned maskOperand = 2;
  for (llvm::IntrinsicInst *store : callsOf(module, llvm::Intrinsic::masked_store)) {
    llvm::Type *element = store->getArgOperand(0)->getType()->getScalarType();
    if (!element->isIntegerTy() || element->isIntegerTy(64))
      continue;
    llvm::IRBuilder<> b(store);
    store->setArgOperand(maskOperand, hiddenInWords(b, store->getArgOperand(maskOperand)));
  }
}

} // namespace tw::cpu
