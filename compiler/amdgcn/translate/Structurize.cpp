// Branches become `scf` ops, by way of the `cf` dialect and MLIR's own lifting.
#include "compiler/amdgcn/translate/Translator.h"
#include "compiler/ir/Pass.h"

#include "mlir/Conversion/ControlFlowToSCF/ControlFlowToSCF.h"
#include "mlir/IR/IRMapping.h"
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

/// A loop's header is copied if it has no more ops than this.
constexpr unsigned kLongestCopiedTest = 16;

/// Gives each of the header's two successors the header's values as arguments, so that nothing
/// else names them. Fails without a change if a use lies behind both.
bool passValuesOn(cf::CondBranchOp fork, DominanceInfo &dominance) {
  Block *header = fork->getBlock();
  SmallVector<Value> values(header->getArguments());
  for (Operation &op : *header)
    llvm::append_range(values, op.getResults());
  auto blockOf = [&](Operation *user) {
    return header->getParent()->findAncestorBlockInRegion(*user->getBlock());
  };
  for (Value value : values)
    for (Operation *user : value.getUsers())
      if (blockOf(user) != header && !dominance.dominates(fork.getTrueDest(), blockOf(user)) &&
          !dominance.dominates(fork.getFalseDest(), blockOf(user)))
        return false;
  for (auto [index, successor] : llvm::enumerate(fork->getSuccessors())) {
    auto isBehind = [&](Operation *user) { return dominance.dominates(successor, blockOf(user)); };
    for (Value value : values)
      if (llvm::any_of(value.getUsers(), isBehind)) {
        value.replaceUsesWithIf(successor->addArgument(value.getType(), value.getLoc()),
                                [&](OpOperand &use) { return isBehind(use.getOwner()); });
        fork.getSuccessorOperands(index).append(value);
      }
  }
  return true;
}

/// `while (test) body` becomes `if (test) do body while (test)`. With its test first, a loop would
/// keep each value twice: as it leaves the loop, and as the body changes it.
void rotateLoop(Block *header, DominanceInfo &dominance) {
  auto fork = dyn_cast<cf::CondBranchOp>(header->getTerminator());
  SmallVector<Block *> from(header->getPredecessors());
  if (!fork || from.size() != 2 || !fork.getTrueDest()->getSinglePredecessor() ||
      !fork.getFalseDest()->getSinglePredecessor() ||
      !llvm::hasNItemsOrLess(*header, kLongestCopiedTest))
    return;
  if (dominance.dominates(header, from[0]))
    std::swap(from[0], from[1]);
  // If both sides lead back, the fork is no exit, and its copy would give the loop two entries.
  bool exits = dominance.dominates(fork.getTrueDest(), from[1]) ||
               dominance.dominates(fork.getFalseDest(), from[1]);
  // Lanes that have parted must meet again at a lane operation, so it may not be copied.
  auto isCopyable = [](Operation &op) {
    return isa<LLVM::LLVMDialect>(op.getDialect()) && isPure(&op);
  };
  if (dominance.dominates(header, from[0]) || !exits ||
      !isa<cf::BranchOp>(from[1]->getTerminator()) ||
      !llvm::all_of(header->without_terminator(), isCopyable) || !passValuesOn(fork, dominance))
    return;
  Operation *backEdge = from[1]->getTerminator();
  IRMapping mapping;
  mapping.map(header->getArguments(), backEdge->getOperands());
  OpBuilder b(backEdge);
  for (Operation &op : *header)
    b.clone(op, mapping);
  backEdge->erase();
  dominance.invalidate();
}

LogicalResult liftBranches(mlir::Region &region) {
  for (mlir::Region *body : raiseCountedLoops(region))
    if (failed(liftBranches(*body)))
      return failure();
  Lifting lifting;
  DominanceInfo dominance;
  for (Block &block : region)
    rotateLoop(&block, dominance);
  return success(succeeded(transformCFGToSCF(region, lifting, dominance)) && region.hasOneBlock());
}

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
  if (failed(liftBranches(function.getBody())))
    throw Refusal(function.getLoc(), "the branches of @" + function.getName() +
                                         " cannot be turned into loops and conditionals");
}

} // namespace tw::amdgcn
