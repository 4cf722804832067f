// From emitted kernels to the LLVM dialect. Each pass works on all kernels side by side.
#include "compiler/codegen/Backend.h"
#include "compiler/ir/Parallel.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"

using namespace mlir;

namespace tw::codegen {
namespace {

LogicalResult forEachKernel(ModuleOp module, function_ref<LogicalResult(Operation *)> work) {
  SmallVector<Operation *> kernels = containersOf(module);
  std::atomic<bool> hasFailed = false;
  forEachInParallel(module.getContext(), kernels.size(), [&](size_t i) {
    if (failed(work(kernels[i])))
      hasFailed = true;
  });
  return failure(hasFailed);
}

/// Applies the patterns, and names the user's op if anything of the given dialects is left.
template <typename... Sources>
LogicalResult convert(Operation *kernel, const Backend &backend, RewritePatternSet patterns) {
  ConversionTarget target(*kernel->getContext());
  target.addLegalDialect<LLVM::LLVMDialect>();
  if (failed(applyPartialConversion(kernel, target, std::move(patterns))))
    return failure();
  Operation *left = nullptr;
  kernel->walk([&](Operation *op) {
    if (isa<UnrealizedConversionCastOp>(op) || isa_and_present<Sources...>(op->getDialect()))
      left = op;
  });
  if (left)
    throw Refusal(left->getLoc(),
                  "'" + userNameOf(left) + "' needs '" + left->getName().getStringRef() +
                      "', which cannot be lowered for " + backend.requirements().name);
  return success();
}

/// LLVM moves a 16-bit float that the chip cannot convert through library calls to f32 and back.
/// Once math is expanded such values are only moved, and integers serve as well.
void storeAsIntegers(Operation *kernel, Type real) {
  Type bits = IntegerType::get(kernel->getContext(), 16);
  auto change = [&](Value value) {
    if (getElementTypeOrSelf(value) == real) {
      auto vector = dyn_cast<VectorType>(value.getType());
      value.setType(vector ? vector.clone(bits) : bits);
    }
  };
  kernel->walk([&](Operation *op) {
    if (auto constant = dyn_cast<LLVM::ConstantOp>(op);
        constant && getElementTypeOrSelf(constant.getType()) == real) {
      if (auto dense = dyn_cast<DenseElementsAttr>(constant.getValue()))
        constant.setValueAttr(dense.bitcast(bits));
      else
        constant.setValueAttr(IntegerAttr::get(
            bits, cast<FloatAttr>(constant.getValue()).getValue().bitcastToAPInt()));
    }
    llvm::for_each(op->getResults(), change);
    for (Region &region : op->getRegions())
      llvm::for_each(region.getArguments(), change);
  });
}

LogicalResult runLowerTargetOps(ModuleOp module) {
  std::unique_ptr<Backend> backend = backendOf(module);
  return forEachKernel(module, [&](Operation *kernel) {
    backend->lowerOps(kernel);
    return success();
  });
}

LogicalResult runExpandMath(ModuleOp module) {
  MathSupport support = backendOf(module)->mathSupport();
  return forEachKernel(module, [&](Operation *kernel) {
    expandMath(kernel, support);
    IRRewriter rewriter(kernel->getContext());
    DominanceInfo dominance;
    eliminateCommonSubExpressions(rewriter, dominance, kernel);
    return success();
  });
}

LogicalResult runConvertToLlvm(ModuleOp module) {
  std::unique_ptr<Backend> backend = backendOf(module);
  MLIRContext *context = module.getContext();
  return forEachKernel(module, [&](Operation *kernel) {
    LLVMTypeConverter types(context);
    RewritePatternSet patterns(context);
    arith::populateArithToLLVMConversionPatterns(types, patterns);
    populateMathToLLVMConversionPatterns(types, patterns);
    populateVectorToLLVMConversionPatterns(types, patterns);
    ub::populateUBToLLVMConversionPatterns(types, patterns);
    if (failed(convert<arith::ArithDialect, math::MathDialect, vector::VectorDialect>(
            kernel, *backend, std::move(patterns))))
      return failure();
    if (!backend->mathSupport().f16Conversions)
      storeAsIntegers(kernel, Float16Type::get(context));
    if (!backend->mathSupport().bf16Conversions)
      storeAsIntegers(kernel, BFloat16Type::get(context));
    return success();
  });
}

LogicalResult runFlattenControlFlow(ModuleOp module) {
  std::unique_ptr<Backend> backend = backendOf(module);
  return forEachKernel(module, [&](Operation *kernel) {
    LLVMTypeConverter types(module.getContext());
    RewritePatternSet patterns(module.getContext());
    populateSCFToControlFlowConversionPatterns(patterns);
    cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
    arith::populateArithToLLVMConversionPatterns(types, patterns);
    return convert<scf::SCFDialect, cf::ControlFlowDialect, arith::ArithDialect>(
        kernel, *backend, std::move(patterns));
  });
}

} // namespace

const PassInfo lowerTargetOps{"tw-lower-target-ops",
                              "Replace matrix, lane and copy ops by the chip's instructions",
                              uses<>, runLowerTargetOps};

const PassInfo expandMathOps{
    "tw-expand-math", "Expand math functions and narrow floats into plain arithmetic",
    uses<arith::ArithDialect, math::MathDialect, scf::SCFDialect, vector::VectorDialect>,
    runExpandMath};

const PassInfo convertToLlvm{"tw-convert-to-llvm",
                             "Convert kernels to the LLVM dialect, keeping structured control flow",
                             uses<LLVM::LLVMDialect, ub::UBDialect>, runConvertToLlvm};

const PassInfo flattenControlFlow{
    "tw-flatten-control-flow", "Turn the kernels' loops and conditionals into branches",
    uses<LLVM::LLVMDialect, cf::ControlFlowDialect, arith::ArithDialect>, runFlattenControlFlow};

} // namespace tw::codegen
