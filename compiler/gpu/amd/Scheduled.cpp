#include "compiler/gpu/amd/Scheduled.h"

#include "compiler/gpu/simt/Simt.h"

#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "llvm/IR/CFG.h"
#include "llvm/IR/InlineAsm.h"
#include "llvm/IR/IntrinsicInst.h"

using namespace mlir;

namespace tw::gpu::amd {
namespace {

constexpr unsigned sharedSpace = 3;

/// Whether all lanes provably have the same value.
bool isUniform(Value value) {
  llvm::SetVector<Value> seen;
  seen.insert(value);
  for (size_t i = 0; i < seen.size(); ++i) {
    if (Operation *source = seen[i].getDefiningOp()) {
      if (isa<ROCDL::BlockIdXOp, ROCDL::BlockIdYOp, ROCDL::ReadfirstlaneOp>(source))
        continue;
      if (!isa_and_present<arith::ArithDialect>(source->getDialect()))
        return false;
      seen.insert_range(source->getOperands());
    } else if (scf::ForOp loop = scf::getForInductionVarOwner(seen[i])) {
      seen.insert_range(std::array<Value, 2>{loop.getLowerBound(), loop.getStep()});
    } else if (!isa<LLVM::LLVMFuncOp>(cast<BlockArgument>(seen[i]).getOwner()->getParentOp())) {
      return false;
    }
  }
  return true;
}

void addConditions(Value guard, Guards &guards, ImplicitLocOpBuilder &b) {
  if (auto both = guard.getDefiningOp<arith::AndIOp>()) {
    addConditions(both.getLhs(), guards, b);
    addConditions(both.getRhs(), guards, b);
    return;
  }
  Value &all = !getConstantIntValue(guard) && isUniform(guard) ? guards.ofWave : guards.ofLanes;
  all = all ? b.createOrFold<arith::AndIOp>(all, guard) : guard;
}

bool touchesSharedMemory(Operation *op) {
  return llvm::any_of(op->getOperandTypes(), [](Type type) {
    auto pointer = dyn_cast<LLVM::LLVMPointerType>(type);
    return pointer && pointer.getAddressSpace() == sharedSpace;
  });
}

bool isMfma(llvm::Value *value) {
  auto *call = dyn_cast<llvm::IntrinsicInst>(value);
  return call && call->getCalledFunction()->getName().starts_with("llvm.amdgcn.mfma.");
}

/// `value`, which must be in AGPRs just before `position`.
llvm::Value *inAgprs(llvm::Value *value, llvm::Instruction *position) {
  auto *type = llvm::FunctionType::get(value->getType(), value->getType(), false);
  return llvm::IRBuilder<>(position).CreateCall(llvm::InlineAsm::get(type, "", "=a,0", true),
                                                value);
}

/// Pins the accumulators of a loop that is a single block, on their way in and on their way out.
void pinAccumulators(llvm::BasicBlock *loop) {
  llvm::Instruction *latch = loop->getTerminator();
  llvm::BasicBlock *exit = latch->getSuccessor(latch->getSuccessor(0) == loop);
  auto *after = llvm::BasicBlock::Create(loop->getContext(), "", loop->getParent(), exit);
  llvm::Instruction *jump = llvm::IRBuilder<>(after).CreateBr(exit);
  latch->replaceSuccessorWith(exit, after);
  exit->replacePhiUsesWith(loop, after);
  for (llvm::PHINode &phi : loop->phis()) {
    llvm::Value *last = phi.getIncomingValueForBlock(loop);
    if (!isMfma(last))
      continue;
    for (auto [first, block] : llvm::zip_equal(phi.incoming_values(), phi.blocks()))
      if (block != loop)
        first.set(inAgprs(first, block->getTerminator()));
    last->replaceUsesWithIf(inAgprs(last, jump), [&](llvm::Use &use) {
      llvm::BasicBlock *block = cast<llvm::Instruction>(use.getUser())->getParent();
      return block != loop && block != after;
    });
  }
}

} // namespace

Guards splitGuard(Value guard, ImplicitLocOpBuilder &b) {
  Guards guards;
  addConditions(guard, guards, b);
  if (!guards.ofLanes)
    guards.ofLanes = arith::ConstantIntOp::create(b, 1, 1);
  return guards;
}

// Between two barriers that is true: a stage is either being copied to or being read.
void finishScheduledKernels(Operation *container) {
  for (auto function : container->getRegion(0).getOps<LLVM::LLVMFuncOp>()) {
    if (!function->removeDiscardableAttr(simt::scheduledAttrName))
      continue;
    MLIRContext *context = function.getContext();
    auto domain = LLVM::AliasScopeDomainAttr::get(context, StringAttr::get(context, "lds"), {});
    auto copies = ArrayAttr::get(
        context,
        LLVM::AliasScopeAttr::get(context, StringAttr::get(context, "copies"), domain, {}));
    function.walk([&](LLVM::AliasAnalysisOpInterface access) {
      if (isa<ROCDL::RawPtrBufferLoadLdsOp>(*access))
        access.setAliasScopes(copies);
      else if (touchesSharedMemory(access))
        access.setNoAliasScopes(copies);
    });
  }
}

void keepAccumulatorsInAgprs(llvm::Module &module, int64_t count) {
  for (llvm::Function &function : module) {
    if (function.isDeclaration())
      continue;
    function.addFnAttr("amdgpu-agpr-alloc", std::to_string(count));
    for (llvm::BasicBlock *block : llvm::to_vector(llvm::make_pointer_range(function)))
      if (llvm::succ_size(block) == 2 && llvm::is_contained(llvm::successors(block), block))
        pinAccumulators(block);
  }
}

} // namespace tw::gpu::amd
