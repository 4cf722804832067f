// tw-check-core-form: removes dead code, then refuses whatever the later stages do not know.
#include "compiler/input/Rewriting.h"
#include "compiler/input/normalize/SmallFloats.h"
#include "compiler/input/parse/Limits.h"
#include "compiler/ir/Tw.h"

using namespace mlir;

namespace tw::input {
namespace {

void removeDeadCode(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
    if (isOpTriviallyDead(&op)) {
      op.erase();
      continue;
    }
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        removeDeadCode(nested);
  }
}

/// Nobody has to supply a parameter that nothing reads.
void removeDeadGlobals(ModuleOp module) {
  DenseSet<StringRef> used;
  module.walk([&](ir::GlobalLoadOp load) { used.insert(load.getGlobal()); });
  module.walk([&](ir::GlobalStoreOp store) { used.insert(store.getGlobal()); });
  for (auto global : llvm::make_early_inc_range(module.getOps<ir::GlobalOp>()))
    if (!used.contains(global.getName()))
      global.erase();
}

/// Upstream's rewrites leave a few ops, such as constants, with no location or with several.
void completeLocation(Operation *op) {
  if (isa<NameLoc>(op->getLoc()))
    return;
  auto named = op->getLoc()->findInstanceOf<NameLoc>();
  for (Operation *user : op->getUsers())
    if (!named)
      named = user->getLoc()->findInstanceOf<NameLoc>();
  if (!named && !op->getLoc()->findInstanceOf<FileLineColLoc>())
    named = op->getParentOp()->getLoc()->findInstanceOf<NameLoc>();
  op->setLoc(named ? named : NameLoc::get(op->getName().getIdentifier(), op->getLoc()));
}

bool isElement(Type type) {
  if (type.isSignlessInteger())
    return llvm::isPowerOf2_32(type.getIntOrFloatBitWidth()) && type.getIntOrFloatBitWidth() <= 64;
  return type.isIndex() || type.isF16() || type.isBF16() || type.isF32() || type.isF64();
}

void checkType(Operation *op, Type type, bool inBody) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (tensor ? !tensor.getEncoding() && isElement(tensor.getElementType()) : isElement(type))
    return;
  if (inBody && type.isSignlessInteger() && type.getIntOrFloatBitWidth() >= 1 &&
      type.getIntOrFloatBitWidth() <= 64)
    return;
  refuse(op, "uses the type " + describe(type) + ", which is not supported");
}

bool isScalarOrControl(Operation *op) {
  if (isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()))
    return llvm::none_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
  return isa<affine::AffineApplyOp, tensor::DimOp, tensor::ExtractOp, cf::AssertOp, scf::ForOp,
             scf::IfOp, scf::WhileOp, scf::YieldOp, scf::ConditionOp, linalg::IndexOp,
             linalg::YieldOp, tensor::YieldOp, ir::YieldOp>(op);
}

bool isFunctionLevel(Operation *op) {
  if (auto constant = dyn_cast<arith::ConstantOp>(op))
    return isa<DenseElementsAttr>(constant.getValue());
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return select.getCondition().getType().isInteger(1);
  return isa<linalg::GenericOp, linalg::PackOp, linalg::UnPackOp, tensor::EmptyOp, tensor::CastOp,
             tensor::InsertOp, tensor::ExtractSliceOp, tensor::InsertSliceOp, tensor::ExpandShapeOp,
             tensor::CollapseShapeOp, tensor::ReshapeOp, tensor::PadOp, tensor::ConcatOp,
             tensor::FromElementsOp, tensor::ScatterOp, ir::AttentionOp, ir::SortOp, ir::TopKOp,
             ir::ScanOp, ir::BarrierOp, ir::GlobalLoadOp, ir::GlobalStoreOp, ir::CheckOp,
             ir::AssertZeroOp, func::ReturnOp>(op);
}

void checkDetails(Operation *op) {
  if (auto generic = dyn_cast<linalg::GenericOp>(op)) {
    if (generic.getNumLoops() > maxLoops)
      refuse(op, "has more than " + Twine(maxLoops) + " loops");
  } else if (auto dim = dyn_cast<tensor::DimOp>(op)) {
    int64_t rank = cast<RankedTensorType>(dim.getSource().getType()).getRank();
    int64_t index = dim.getConstantIndex().value_or(0);
    if (index < 0 || index >= rank)
      refuse(op, "asks for dimension " + Twine(index) + " of a tensor of rank " + Twine(rank));
  } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
    std::optional<APInt> step = loop.getConstantStep();
    if (step && (loop.getUnsignedCmp() ? step->isZero() : step->isNonPositive()))
      refuse(op, "needs a positive step");
  }
}

/// `inBody` says that `block` computes one element of a generic, a pad or a scan.
void checkBlock(Block &block, bool inBody) {
  for (Type type : block.getArgumentTypes())
    checkType(block.getParentOp(), type, inBody);
  for (Operation &op : block) {
    completeLocation(&op);
    for (Value result : op.getResults())
      if (!isBeingConverted(result))
        checkType(&op, result.getType(), inBody);
    if (!isScalarOrControl(&op) && !isFunctionLevel(&op))
      refuse(&op, "is not supported");
    if (inBody &&
        (!isScalarOrControl(&op) || llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType>)))
      refuse(&op, "is not supported inside a body that computes one element");
    checkDetails(&op);
    for (Region &region : op.getRegions())
      for (Block &nested : region)
        checkBlock(nested, inBody || isa<linalg::GenericOp, tensor::PadOp, ir::ScanOp>(op));
  }
}

LogicalResult run(ModuleOp module) {
  checkLimits(module);
  for (auto function : module.getOps<func::FuncOp>())
    for (Block &block : function)
      removeDeadCode(block);
  removeDeadGlobals(module);

  unsigned initializers = 0, exports = 0;
  for (Operation &op : *module.getBody()) {
    completeLocation(&op);
    if (auto global = dyn_cast<ir::GlobalOp>(op)) {
      checkType(global, global.getType(), false);
      continue;
    }
    auto function = dyn_cast<func::FuncOp>(op);
    if (!function || !function.getBody().hasOneBlock())
      refuse(&op, "is not supported here: a module holds globals and functions of one block");
    if (function->hasAttr(ir::initializerAttrName))
      ++initializers;
    else
      ++exports;
    if (initializers > 1)
      refuse(&op, "is a second initializer");
    checkBlock(function.front(), false);
  }
  if (exports == 0)
    throw Refusal(module.getLoc(), "the file has no exported function");
  return success();
}

} // namespace

const PassInfo coreFormPass{"tw-check-core-form",
                            "Remove dead code and refuse anything outside the core form", uses<>,
                            run};

} // namespace tw::input
