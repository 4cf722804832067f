// Branches become `scf` ops, by way of the `cf` dialect and MLIR's own lifting.
#include "compiler/amdgcn/Translator.h"
#include "compiler/ir/Pass.h"

#include "mlir/Conversion/ControlFlowToSCF/ControlFlowToSCF.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

Operation *createAnyReturn(OpBuilder &builder, Location location, LLVM::LLVMFuncOp function) {
  SmallVector<Value> results;
  for (Type type : function.getResultTypes())
    results.push_back(LLVM::PoisonOp::create(builder, location, type));
  return LLVM::ReturnOp::create(builder, location, results);
}

struct Lifting : ControlFlowToSCFTransformation {
  FailureOr<Operation *> createUnreachableTerminator(Location location, OpBuilder &builder,
                                                     mlir::Region &region) override {
    return createAnyReturn(builder, location, region.getParentOfType<LLVM::LLVMFuncOp>());
  }
};

} // namespace

void structurize(LLVM::LLVMFuncOp function) {
  IRRewriter b(function.getContext());
  (void)eraseUnreachableBlocks(b, function.getBody());
  for (Block &block : function.getBody()) {
    Operation *end = block.getTerminator();
    b.setInsertionPoint(end);
    if (auto jump = dyn_cast<LLVM::BrOp>(end)) {
      cf::BranchOp::create(b, end->getLoc(), jump.getDest(), jump.getDestOperands());
    } else if (auto fork = dyn_cast<LLVM::CondBrOp>(end)) {
      cf::CondBranchOp::create(b, end->getLoc(), fork.getCondition(), fork.getTrueDest(),
                               fork.getTrueDestOperands(), fork.getFalseDest(),
                               fork.getFalseDestOperands());
    } else if (auto choice = dyn_cast<LLVM::SwitchOp>(end)) {
      cf::SwitchOp::create(b, end->getLoc(), choice.getValue(), choice.getDefaultDestination(),
                           choice.getDefaultOperands(), choice.getCaseValuesAttr(),
                           choice.getCaseDestinations(),
                           llvm::to_vector_of<ValueRange>(choice.getCaseOperands()));
    } else if (isa<LLVM::UnreachableOp>(end)) {
      createAnyReturn(b, end->getLoc(), function);
    } else if (isa<LLVM::ReturnOp, cf::BranchOp, cf::CondBranchOp, cf::SwitchOp>(end)) {
      continue;
    } else {
      refuse(end);
    }
    end->erase();
  }
  Lifting lifting;
  DominanceInfo dominance;
  if (failed(transformCFGToSCF(function.getBody(), lifting, dominance)) ||
      !function.getBody().hasOneBlock())
    throw Refusal(function.getLoc(), "the branches of @" + function.getName() +
                                         " cannot be turned into loops and conditionals");
}

} // namespace tw::amdgcn
