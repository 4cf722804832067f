// Gives back the `scf.for` that `convert-scf-to-cf` took apart. Only of such a loop does the
// translator know the counter's range and the number of iterations.
//
//   ^header(%i, %x):  cond_br (%i < %n), ^body, ^exit       %r = scf.for %i = .. to %n step c
//   ^body:            ...                                       iter_args(%x) { ^body .. ^latch }
//   ^latch:           br ^header(%i + c, %y)                 br ^exit
#include "compiler/amdgcn/translate/Translator.h"

#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

struct CountedLoop {
  Block *header;
  cf::CondBranchOp fork;
  LLVM::ICmpOp test;
  cf::BranchOp backEdge;
  BlockArgument counter;
  LLVM::AddOp increment;
  APInt step = APInt();
  llvm::SetVector<Block *> body;
};

/// The blocks between the header and the latch, if no branch enters or leaves them on the way.
bool findBody(CountedLoop &loop, DominanceInfo &dominance) {
  Block *first = loop.fork.getTrueDest();
  loop.body.insert(loop.backEdge->getBlock());
  for (size_t i = 0; i < loop.body.size(); ++i) {
    if (!dominance.dominates(first, loop.body[i]))
      return false;
    if (loop.body[i] != first)
      loop.body.insert(loop.body[i]->pred_begin(), loop.body[i]->pred_end());
  }
  return llvm::all_of(loop.body, [&](Block *block) {
    return llvm::all_of(block->getSuccessors(), [&](Block *next) {
      return next == loop.header || loop.body.contains(next);
    });
  });
}

std::optional<CountedLoop> match(Block *header, DominanceInfo &dominance) {
  CountedLoop loop{.header = header, .fork = dyn_cast<cf::CondBranchOp>(header->getTerminator())};
  if (!loop.fork || !loop.fork.getTrueDest()->getSinglePredecessor() ||
      loop.fork.getTrueDest()->getNumArguments() != 0)
    return std::nullopt;
  loop.test = loop.fork.getCondition().getDefiningOp<LLVM::ICmpOp>();
  auto belongsInHeader = [&](Operation &op) {
    return &op == loop.test || isa<LLVM::ConstantOp>(op);
  };
  if (!loop.test || loop.test->getBlock() != header || !loop.test->hasOneUse() ||
      !llvm::all_of(header->without_terminator(), belongsInHeader) ||
      !llvm::is_contained({Predicate::Lt, Predicate::Ult}, predicateOf(loop.test)))
    return std::nullopt;

  loop.counter = dyn_cast<BlockArgument>(loop.test.getLhs());
  auto isCarried = [&](Value value) { return llvm::is_contained(header->getArguments(), value); };
  if (!isCarried(loop.test.getLhs()) || isCarried(loop.test.getRhs()) ||
      !(loop.counter.getType().isInteger(32) || loop.counter.getType().isInteger(64)))
    return std::nullopt;

  auto latches = llvm::filter_to_vector(
      header->getPredecessors(), [&](Block *from) { return dominance.dominates(header, from); });
  if (latches.size() != 1 || !isa<cf::BranchOp>(latches[0]->getTerminator()))
    return std::nullopt;
  loop.backEdge = cast<cf::BranchOp>(latches[0]->getTerminator());
  loop.increment =
      loop.backEdge.getOperand(loop.counter.getArgNumber()).getDefiningOp<LLVM::AddOp>();
  if (!loop.increment || loop.increment.getLhs() != loop.counter ||
      !matchPattern(loop.increment.getRhs(), m_ConstantInt(&loop.step)) ||
      !loop.step.isStrictlyPositive() || !findBody(loop, dominance))
    return std::nullopt;
  return loop;
}

/// The header stays, as a block that runs the loop once. The counter is carried like any other
/// value too, because what follows the loop may read it.
scf::ForOp raise(CountedLoop &loop) {
  OpBuilder b(loop.fork);
  Location location = loop.fork.getLoc();
  bool isUnsigned = predicateOf(loop.test) == Predicate::Ult;
  Value step = LLVM::ConstantOp::create(b, location, loop.counter.getType(), loop.step);
  auto raised = scf::ForOp::create(b, location, loop.counter, loop.test.getRhs(), step,
                                   loop.header->getArguments(), nullptr, isUnsigned);
  if (!(isUnsigned ? loop.increment.hasNoUnsignedWrap() : loop.increment.hasNoSignedWrap()))
    raised->setAttr(mayWrapAttrName, b.getUnitAttr());
  cf::BranchOp::create(b, location, loop.fork.getFalseDest(), loop.fork.getFalseDestOperands());
  Block *first = loop.fork.getTrueDest(), *entry = &raised.getRegion().front();
  loop.fork.erase();
  loop.test.erase();

  b.setInsertionPoint(loop.backEdge);
  scf::YieldOp::create(b, location, loop.backEdge.getDestOperands());
  loop.backEdge.erase();
  for (Block *block : loop.body)
    block->moveBefore(&raised.getRegion(), raised.getRegion().end());
  entry->getOperations().splice(entry->end(), first->getOperations());
  first->erase();

  for (auto [argument, inner, result] : llvm::zip_equal(
           loop.header->getArguments(), raised.getRegionIterArgs(), raised.getResults())) {
    replaceAllUsesInRegionWith(
        argument, argument == loop.counter ? raised.getInductionVar() : inner, raised.getRegion());
    argument.replaceAllUsesExcept(result, raised);
  }
  return raised;
}

} // namespace

SmallVector<mlir::Region *> raiseCountedLoops(mlir::Region &region) {
  SmallVector<mlir::Region *> bodies;
  DominanceInfo dominance;
  for (Block &block : region)
    if (std::optional<CountedLoop> loop = match(&block, dominance)) {
      bodies.push_back(&raise(*loop).getRegion());
      dominance.invalidate();
    }
  return bodies;
}

} // namespace tw::amdgcn
