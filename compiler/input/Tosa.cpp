// tw-lower-tosa: upstream's TOSA patterns, applied to TOSA ops only. Upstream's own pipeline would
// canonicalise the rest of the function as well.
#include "compiler/input/Rewriting.h"
#include "compiler/ir/Tw.h"

#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Tosa/Transforms/Passes.h"

using namespace mlir;

namespace tw::input {
namespace {

bool isTosa(Operation *op) { return isa_and_present<tosa::TosaDialect>(op->getDialect()); }

std::vector<Operation *> tosaOpsIn(ModuleOp module) {
  std::vector<Operation *> ops = opsIn(module);
  std::erase_if(ops, std::not_fn(isTosa));
  return ops;
}

void lowerVariables(ModuleOp module) {
  for (Operation *op : tosaOpsIn(module)) {
    auto builder = before(op);
    if (auto variable = dyn_cast<tosa::VariableOp>(op)) {
      if (op->getParentOp() != module)
        refuse(op, "is supported only outside functions");
      ir::GlobalOp::create(builder, variable.getName(), tosa::getVariableType(variable),
                           /*is_mutable=*/true, variable.getInitialValueAttr());
      op->erase();
    } else if (auto read = dyn_cast<tosa::VariableReadOp>(op)) {
      replace(op, ir::GlobalLoadOp::create(builder, read.getType(), read.getName()).getResult());
    } else if (auto write = dyn_cast<tosa::VariableWriteOp>(op)) {
      ir::GlobalStoreOp::create(builder, write.getInput1(), write.getName());
      op->erase();
    }
  }
}

/// Exporters leave sizes, and even ranks, for shape inference to fill in.
LogicalResult inferShapes(ModuleOp module) {
  auto isVague = [](Type type) {
    auto tensor = dyn_cast<TensorType>(type);
    return tensor && !tensor.hasStaticShape();
  };
  if (llvm::none_of(tosaOpsIn(module),
                    [&](Operation *op) { return llvm::any_of(op->getResultTypes(), isVague); }))
    return success();
  PassManager manager(module.getContext());
  manager.addNestedPass<func::FuncOp>(tosa::createTosaInferShapesPass());
  return manager.run(module);
}

void decompose(ModuleOp module) {
  RewritePatternSet patterns(module.getContext());
  tosa::populateTosaDecomposeTransposeConv(module.getContext(), patterns);
  tosa::populateTosaToSCFConversionPatterns(&patterns);
  FrozenRewritePatternSet frozen(std::move(patterns));
  for (Operation *op : tosaOpsIn(module))
    if (isa<tosa::TransposeConv2DOp, tosa::IfOp, tosa::WhileOp, tosa::ScatterOp>(op))
      (void)applyOpPatternsGreedily(op, frozen,
                                    GreedyRewriteConfig()
                                        .setStrictness(GreedyRewriteStrictness::ExistingAndNewOps)
                                        .enableConstantCSE(false)
                                        .enableFolding(false));
}

/// Ops that no pattern takes are left in place, to be refused by name.
LogicalResult convert(ModuleOp module, RewritePatternSet patterns,
                      const std::function<bool(Operation *)> &isLeftForLater) {
  ConversionTarget target(*module.getContext());
  target.markUnknownOpDynamicallyLegal([&](Operation *op) -> std::optional<bool> {
    return !isTosa(op) || isLeftForLater(op) ? std::optional(true) : std::nullopt;
  });
  return applyPartialConversion(module, target, std::move(patterns));
}

LogicalResult run(ModuleOp module) {
  MLIRContext *context = module.getContext();
  if (!context->getLoadedDialect<tosa::TosaDialect>() || tosaOpsIn(module).empty())
    return success();
  lowerVariables(module);
  if (failed(inferShapes(module)))
    return failure();
  for (Operation *op : tosaOpsIn(module))
    if (llvm::any_of(op->getOperandTypes(), llvm::IsaPred<UnrankedTensorType>) ||
        llvm::any_of(op->getResultTypes(), llvm::IsaPred<UnrankedTensorType>))
      refuse(op, "is not supported on a tensor of unknown rank");
  decompose(module);

  TypeConverter converter;
  tosa::populateTosaTypeConversion(converter);
  RewritePatternSet named(context), generic(context), rest(context);
  tosa::populateTosaToLinalgNamedConversionPatterns(converter, &named, {});
  tosa::populateTosaToLinalgConversionPatterns(converter, &generic);
  tosa::populateTosaToTensorConversionPatterns(converter, &rest);
  tosa::populateTosaToArithConversionPatterns(&rest);
  tosa::populateTosaRescaleToArithConversionPatterns(&rest);
  // Patterns read constants and shapes from the ops that define them, so those are lowered last.
  auto isUnnamed = [](Operation *op) {
    return !isa<tosa::Conv2DOp, tosa::Conv3DOp, tosa::DepthwiseConv2DOp, tosa::MaxPool2dOp,
                tosa::AvgPool2dOp, tosa::MatMulOp, tosa::TransposeOp>(op);
  };
  auto isRest = llvm::IsaPred<tosa::ApplyScaleOp, tosa::ConcatOp, tosa::ConstOp, tosa::ConstShapeOp,
                              tosa::PadOp, tosa::ReshapeOp, tosa::SliceOp>;
  if (failed(convert(module, std::move(named), isUnnamed)) ||
      failed(convert(module, std::move(generic), isRest)) ||
      failed(convert(module, std::move(rest), llvm::IsaPred<tosa::ConstShapeOp>)))
    return failure();
  std::vector<Operation *> left = tosaOpsIn(module);
  for (Operation *op : llvm::reverse(left)) {
    if (op->getNumRegions() > 0 || !isOpTriviallyDead(op))
      refuse(op, "has no lowering to linalg with these types and attributes");
    op->erase();
  }
  return success();
}

} // namespace

void registerTosa(DialectRegistry &registry) { registry.insert<tosa::TosaDialect>(); }

const PassInfo tosaPass{
    "tw-lower-tosa", "Lower TOSA to linalg, tensor and scf",
    uses<arith::ArithDialect, index::IndexDialect, linalg::LinalgDialect, math::MathDialect,
         scf::SCFDialect, tensor::TensorDialect, ir::TwDialect>,
    run};

} // namespace tw::input
