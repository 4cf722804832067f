// tw-lower-tosa: our own rules, and then upstream's patterns for the TOSA ops that are left.
// Upstream's own pipeline would canonicalise the rest of the function as well.
#include "compiler/input/build/Reject.h"
#include "compiler/input/tosa/Rules.h"
#include "compiler/ir/Tw.h"

#include "mlir/Conversion/TosaToArith/TosaToArith.h"
#include "mlir/Conversion/TosaToLinalg/TosaToLinalg.h"
#include "mlir/Conversion/TosaToSCF/TosaToSCF.h"
#include "mlir/Conversion/TosaToTensor/TosaToTensor.h"
#include "mlir/Dialect/Index/IR/IndexDialect.h"
#include "mlir/Dialect/Quant/IR/Quant.h"
#include "mlir/Dialect/Quant/IR/QuantTypes.h"
#include "mlir/Dialect/Tosa/Transforms/Passes.h"
#include "mlir/IR/Verifier.h"

using namespace mlir;

namespace tw::input {
namespace {

constexpr StringLiteral noLowering = "has no lowering to linalg with these types and attributes";

bool isTosa(Operation *op) { return isa_and_present<tosa::TosaDialect>(op->getDialect()); }

std::vector<Operation *> tosaOpsIn(ModuleOp module) {
  std::vector<Operation *> ops = opsIn(module);
  std::erase_if(ops, std::not_fn(isTosa));
  return ops;
}

/// TOSA ops compute on what a quantised type stores. Scales and zero points are their operands.
void removeQuantizedTypes(ModuleOp module) {
  for (Operation *op : opsIn(module))
    if (isa<quant::QuantizeCastOp, quant::DequantizeCastOp>(op))
      refuse(op, "is not supported; write it as tosa.cast and arithmetic");
  AttrTypeReplacer replacer;
  replacer.addReplacement([](quant::QuantizedType type) -> Type {
    return IntegerType::get(type.getContext(), type.getStorageTypeIntegralWidth(),
                            type.isSigned() ? IntegerType::Signless : IntegerType::Unsigned);
  });
  replacer.recursivelyReplaceElementsIn(module, /*replaceAttrs=*/true, /*replaceLocs=*/false,
                                        /*replaceTypes=*/true);
  for (Operation *op : opsIn(module)) {
    if (!isa<quant::StorageCastOp>(op))
      continue;
    auto builder = before(op);
    replace(op, UnrealizedConversionCastOp::create(builder, op->getResultTypes(), op->getOperands())
                    .getResults());
  }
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

void applyOwnRules(ModuleOp module) {
  for (Operation *op : tosaOpsIn(module)) {
    for (Type type : llvm::concat<Type>(llvm::to_vector(op->getOperandTypes()),
                                        llvm::to_vector(op->getResultTypes()))) {
      if (isa<UnrankedTensorType>(type))
        refuse(op, "is not supported on a tensor of unknown rank");
      if (auto tensor = dyn_cast<TensorType>(type);
          tensor && (!tensor.getElementType().isIntOrFloat() ||
                     tensor.getElementTypeBitWidth() > 64 || tensor.getElementTypeBitWidth() == 0))
        refuse(op, "is not supported on " + describe(type));
    }
    runRule(op, [&] {
      if (!tosa_rules::lowerElementwise(op) && !tosa_rules::lowerReduction(op) &&
          !tosa_rules::lowerResize(op) && !tosa_rules::lowerTransposedConvolution(op))
        tosa_rules::removeUnsigned(op);
    });
  }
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
  // TOSA's folds are not exact: they take x * 0 for 0, and exp(log(x)) for x.
  return applyPartialConversion(module, target, std::move(patterns),
                                {.foldingMode = DialectConversionFoldingMode::AfterPatterns});
}

/// For types that they do not expect, some of upstream's patterns build invalid ops.
void refuseInvalidOps(ModuleOp module) {
  std::optional<Location> place;
  ScopedDiagnosticHandler handler(module.getContext(), [&](Diagnostic &diagnostic) {
    place = place.value_or(diagnostic.getLocation());
  });
  if (failed(verify(module)))
    throw Refusal(place.value_or(module.getLoc()), "{op} " + noLowering);
}

LogicalResult run(ModuleOp module) {
  MLIRContext *context = module.getContext();
  if (!context->getLoadedDialect<tosa::TosaDialect>() || tosaOpsIn(module).empty())
    return success();
  removeQuantizedTypes(module);
  lowerVariables(module);
  if (failed(inferShapes(module)))
    return failure();
  applyOwnRules(module);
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
    return !isa<tosa::Conv2DOp, tosa::Conv3DOp, tosa::DepthwiseConv2DOp, tosa::MatMulOp,
                tosa::TransposeOp>(op);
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
      refuse(op, noLowering);
    op->erase();
  }
  refuseInvalidOps(module);
  return success();
}

} // namespace

void registerTosa(DialectRegistry &registry) {
  registry.insert<quant::QuantDialect, tosa::TosaDialect>();
}

const PassInfo tosaPass{
    "tw-lower-tosa", "Lower TOSA to linalg, tensor and scf",
    uses<affine::AffineDialect, arith::ArithDialect, index::IndexDialect, linalg::LinalgDialect,
         math::MathDialect, scf::SCFDialect, tensor::TensorDialect, ir::TwDialect>,
    run};

} // namespace tw::input
