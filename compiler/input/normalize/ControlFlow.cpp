// tw-structure-control-flow: leaves regions of one block, joined by scf.for, scf.if and scf.while.
#include "compiler/input/Rewriting.h"

#include "mlir/Conversion/ControlFlowToSCF/ControlFlowToSCF.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/RegionUtils.h"

using namespace mlir;

namespace tw::input {
namespace {

LogicalResult liftBranches(Operation *op) {
  Region &region = op->getRegion(0);
  if (region.empty() || region.hasOneBlock())
    return success();
  IRRewriter rewriter(op->getContext());
  (void)eraseUnreachableBlocks(rewriter, region);
  for (Block &block : region)
    if (!isa<cf::BranchOp, cf::CondBranchOp, cf::SwitchOp, func::ReturnOp, scf::YieldOp>(
            block.back()))
      refuse(&block.back(), "is not supported");
  ControlFlowToSCFTransformation transformation;
  DominanceInfo dominance;
  if (failed(transformCFGToSCF(region, transformation, dominance)))
    return failure();
  if (!region.hasOneBlock())
    refuse(op, "has branches that cannot be turned into loops and conditions");
  return success();
}

/// Runs the one of `regions` whose position, counted from `first`, is `choice`. Halving keeps the
/// nest shallow however many cases there are.
SmallVector<Value> branchTo(ImplicitLocOpBuilder &builder, Value choice, ArrayRef<Region *> regions,
                            int64_t first, TypeRange types) {
  if (regions.size() == 1)
    return splice(builder, regions.front()->front(), {});
  int64_t half = regions.size() / 2;
  Value middle = arith::ConstantIndexOp::create(builder, first + half);
  Value below = arith::CmpIOp::create(builder, arith::CmpIPredicate::slt, choice, middle);
  auto branch = scf::IfOp::create(builder, types, below, true, true);
  auto lower = ImplicitLocOpBuilder::atBlockEnd(builder.getLoc(), branch.thenBlock());
  scf::YieldOp::create(lower, branchTo(lower, choice, regions.take_front(half), first, types));
  auto upper = ImplicitLocOpBuilder::atBlockEnd(builder.getLoc(), branch.elseBlock());
  scf::YieldOp::create(upper,
                       branchTo(upper, choice, regions.drop_front(half), first + half, types));
  return branch.getResults();
}

void lower(scf::IndexSwitchOp op) {
  auto builder = before(op);
  SmallVector<Region *> regions{&op.getDefaultRegion()};
  Value choice = arith::ConstantIndexOp::create(builder, 0);
  for (auto [value, region] : llvm::zip(op.getCases(), op.getCaseRegions())) {
    Value label = arith::ConstantIndexOp::create(builder, value);
    Value matches = arith::CmpIOp::create(builder, arith::CmpIPredicate::eq, op.getArg(), label);
    Value position = arith::ConstantIndexOp::create(builder, regions.size());
    choice = arith::SelectOp::create(builder, matches, position, choice);
    regions.push_back(&region);
  }
  replace(op, branchTo(builder, choice, regions, 0, op.getResultTypes()));
}

void lower(scf::ForallOp op) {
  for (Operation &write : op.getTerminator().getYieldingOps())
    if (!isa<tensor::ParallelInsertSliceOp>(write))
      refuse(&write, "is not supported");
  auto body = [&](OpBuilder &builder, Location, ValueRange indices, ValueRange carried) {
    scf::ValueVector results(carried.begin(), carried.end());
    scf::InParallelOp writes = op.getTerminator();
    OpBuilder atEnd(writes);
    for (auto write : writes.getBody()->getOps<tensor::ParallelInsertSliceOp>()) {
      Value &result = results[cast<BlockArgument>(write.getDest()).getArgNumber() - op.getRank()];
      result = tensor::InsertSliceOp::create(atEnd, write.getLoc(), write.getSource(), result,
                                             write.getMixedOffsets(), write.getMixedSizes(),
                                             write.getMixedStrides());
    }
    splice(builder, *op.getBody(), llvm::to_vector(llvm::concat<Value>(indices, carried)));
    return results;
  };
  OpBuilder builder(op);
  if (op.getRank() == 0)
    return replace(op, body(builder, op.getLoc(), {}, op.getOutputs()));
  SmallVector<Value> from = op.getLowerBound(builder), to = op.getUpperBound(builder);
  SmallVector<Value> steps = op.getStep(builder);
  replace(op,
          scf::buildLoopNest(builder, op.getLoc(), from, to, steps, op.getOutputs(), body).results);
}

void lower(scf::ParallelOp op) {
  auto body = [&](OpBuilder &builder, Location, ValueRange indices, ValueRange carried) {
    auto reduce = cast<scf::ReduceOp>(op.getBody()->getTerminator());
    OpBuilder atEnd(reduce);
    scf::ValueVector results;
    for (auto [total, value, combiner] :
         llvm::zip(carried, reduce.getOperands(), reduce.getReductions()))
      results.push_back(splice(atEnd, combiner.front(), {total, value}).front());
    // A combiner may return the loop's own index, which the splice below replaces.
    reduce->setOperands(results);
    return splice(builder, *op.getBody(), indices);
  };
  OpBuilder builder(op);
  auto nest = scf::buildLoopNest(builder, op.getLoc(), op.getLowerBound(), op.getUpperBound(),
                                 op.getStep(), op.getInitVals(), body);
  replace(op, nest.results);
}

LogicalResult run(ModuleOp module) {
  for (Operation *op : opsIn(module))
    if (isa<func::FuncOp, scf::ExecuteRegionOp>(op) && failed(liftBranches(op)))
      return failure();
  for (Operation *op : opsIn(module)) {
    if (auto choice = dyn_cast<scf::IndexSwitchOp>(op)) {
      lower(choice);
    } else if (auto forall = dyn_cast<scf::ForallOp>(op)) {
      lower(forall);
    } else if (auto parallel = dyn_cast<scf::ParallelOp>(op)) {
      lower(parallel);
    } else if (isa<scf::ExecuteRegionOp>(op)) {
      Block &block = op->getRegion(0).front();
      if (!isa<scf::YieldOp>(block.back()))
        refuse(&block.back(), "is not supported");
      OpBuilder builder(op);
      replace(op, splice(builder, block, {}));
    }
  }
  return success();
}

} // namespace

const PassInfo controlFlowPass{"tw-structure-control-flow",
                               "Express all control flow with scf.for, scf.if and scf.while",
                               uses<arith::ArithDialect, cf::ControlFlowDialect, scf::SCFDialect,
                                    tensor::TensorDialect, ub::UBDialect>,
                               run};

} // namespace tw::input
