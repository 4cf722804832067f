// No bitcode is linked. `convert-gpu-to-rocdl` turns `math.tanh` into a call of `__ocml_tanh_f32`,
// so that function's body is `math.tanh` again, which our own math library then expands.
#include "compiler/gpu/amd/DeviceLibrary.h"

#include "compiler/codegen/math/Math.h"
#include "compiler/ir/Pass.h"
#include "support/Error.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;

namespace tw::gpu::amd {
namespace {

/// `__ocml_NAME_f16`, `_f32` and `_f64`.
struct MathFunction {
  StringLiteral name, op;
  /// `x` is the float type, and `n` an i32.
  StringLiteral arguments = "x";
  /// Takes the op's place up to f32, where the chip has an instruction to build it on.
  StringLiteral intrinsic = "";
};

constexpr MathFunction mathFunctions[] = {
    {"acos", "math.acos"},
    {"acosh", "math.acosh"},
    {"asin", "math.asin"},
    {"asinh", "math.asinh"},
    {"atan", "math.atan"},
    {"atan2", "math.atan2", "xx"},
    {"atanh", "math.atanh"},
    {"cbrt", "math.cbrt"},
    {"ceil", "math.ceil"},
    {"cos", "math.cos"},
    {"cosh", "math.cosh"},
    {"erf", "math.erf"},
    {"erfc", "math.erfc"},
    {"exp", "math.exp", "x", "llvm.intr.exp"},
    {"exp2", "math.exp2", "x", "llvm.intr.exp2"},
    {"expm1", "math.expm1"},
    {"fabs", "math.absf"},
    {"floor", "math.floor"},
    {"fmod", "arith.remf", "xx"},
    {"log", "math.log", "x", "llvm.intr.log"},
    {"log10", "math.log10", "x", "llvm.intr.log10"},
    {"log1p", "math.log1p"},
    {"log2", "math.log2", "x", "llvm.intr.log2"},
    {"pow", "math.powf", "xx"},
    {"pown", "math.fpowi", "xn"},
    {"rsqrt", "math.rsqrt"},
    {"sin", "math.sin"},
    {"sinh", "math.sinh"},
    {"sqrt", "math.sqrt"},
    {"tan", "math.tan"},
    {"tanh", "math.tanh"},
};

/// Returns one of three hidden arguments, for x, y and z, as an i64.
struct SizeFunction {
  StringLiteral name;
  /// Translation to LLVM IR turns these ops into calls of the function.
  StringLiteral opPrefix;
  unsigned firstByte, bits;
};

constexpr SizeFunction sizeFunctions[] = {
    {"__ockl_get_num_groups", "rocdl.grid.dim.", 0, 32},
    {"__ockl_get_local_size", "rocdl.workgroup.dim.", 12, 16},
};

LLVM::LLVMFunctionType typeOfSizeFunction(Builder b) {
  return LLVM::LLVMFunctionType::get(b.getI64Type(), b.getI32Type());
}

/// Turns a declaration into a definition, and returns a builder at the start of its body.
ImplicitLocOpBuilder beginBody(LLVM::LLVMFuncOp function, LLVM::LLVMFunctionType expected) {
  if (function.getFunctionType() != expected)
    throw Refusal(function.getLoc(),
                  llvm::formatv("@{0} has the type {1}", function.getName(), Type(expected)));
  function.setLinkage(LLVM::Linkage::Internal);
  function.setVisibility_(LLVM::Visibility::Default);
  function.setAlwaysInline(!function.getNoInline());
  ImplicitLocOpBuilder b(function.getLoc(), function.getContext());
  b.setInsertionPointToStart(function.addEntryBlock(b));
  return b;
}

void expandToLlvm(LLVM::LLVMFuncOp function) {
  codegen::expandMath(function, {.f16Conversions = true, .bf16Conversions = false});
  LLVMTypeConverter types(function.getContext());
  RewritePatternSet patterns(function.getContext());
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  ConversionTarget target(*function.getContext());
  target.addLegalDialect<LLVM::LLVMDialect>();
  target.addIllegalDialect<arith::ArithDialect, math::MathDialect, vector::VectorDialect>();
  if (failed(applyPartialConversion(function, target, std::move(patterns))))
    throw InternalError("@" + function.getName().str() + " could not be lowered");
}

void define(LLVM::LLVMFuncOp function, const MathFunction &row, Type real) {
  Type word = IntegerType::get(function.getContext(), 32);
  auto types = llvm::map_to_vector(row.arguments, [&](char c) { return c == 'x' ? real : word; });
  ImplicitLocOpBuilder b = beginBody(function, LLVM::LLVMFunctionType::get(real, types));
  bool isIntrinsic = !row.intrinsic.empty() && !real.isF64();
  // An f16 is computed in f32, as the math library does it.
  bool widens = isIntrinsic && real.isF16();
  SmallVector<Value> arguments(function.getArguments());
  if (widens)
    arguments[0] = LLVM::FPExtOp::create(b, b.getF32Type(), arguments[0]);
  OperationState state(b.getLoc(), isIntrinsic ? row.intrinsic : row.op, arguments,
                       arguments[0].getType());
  Value result = b.create(state)->getResult(0);
  if (widens)
    result = LLVM::FPTruncOp::create(b, real, result);
  LLVM::ReturnOp::create(b, result);
  if (!isIntrinsic)
    expandToLlvm(function);
}

void define(LLVM::LLVMFuncOp function, const SizeFunction &row) {
  constexpr unsigned constantSpace = 4, dimensions = 3;
  ImplicitLocOpBuilder b = beginBody(function, typeOfSizeFunction(Builder(function)));
  Type pointer = b.getType<LLVM::LLVMPointerType>(constantSpace);
  Value hidden =
      LLVM::CallIntrinsicOp::create(b, pointer, b.getStringAttr("llvm.amdgcn.implicitarg.ptr"), {})
          .getResult(0);
  // Any further dimension has the size 1.
  Value size = LLVM::ConstantOp::create(b, b.getI64Type(), 1);
  for (unsigned dimension = 0; dimension < dimensions; ++dimension) {
    int32_t offset = row.firstByte + dimension * row.bits / 8;
    Value address = LLVM::GEPOp::create(b, pointer, b.getI8Type(), hidden, LLVM::GEPArg(offset));
    Value own = LLVM::LoadOp::create(b, b.getIntegerType(row.bits), address);
    Value isAsked = LLVM::ICmpOp::create(b, LLVM::ICmpPredicate::eq, function.getArgument(0),
                                         LLVM::ConstantOp::create(b, b.getI32Type(), dimension));
    size = LLVM::SelectOp::create(b, isAsked, LLVM::ZExtOp::create(b, b.getI64Type(), own), size);
  }
  LLVM::ReturnOp::create(b, size);
}

void defineIfKnown(LLVM::LLVMFuncOp function) {
  Builder b(function.getContext());
  StringRef name = function.getName();
  for (const SizeFunction &row : sizeFunctions)
    if (name == row.name)
      return define(function, row);
  if (!name.consume_front("__ocml_"))
    return;
  auto [stem, suffix] = name.rsplit('_');
  Type real = llvm::StringSwitch<Type>(suffix)
                  .Case("f16", b.getF16Type())
                  .Case("f32", b.getF32Type())
                  .Case("f64", b.getF64Type())
                  .Default({});
  for (const MathFunction &row : mathFunctions)
    if (real && stem == row.name)
      return define(function, row, real);
}

void declareSizeFunctions(mlir::gpu::GPUModuleOp container) {
  auto b = OpBuilder::atBlockEnd(container.getBody());
  SmallVector<std::pair<const SizeFunction *, Location>> wanted;
  container.walk([&](Operation *op) {
    for (const SizeFunction &row : sizeFunctions)
      if (op->getName().getStringRef().starts_with(row.opPrefix))
        wanted.emplace_back(&row, op->getLoc());
  });
  for (auto [row, location] : wanted)
    if (!container.lookupSymbol(row->name))
      LLVM::LLVMFuncOp::create(b, location, row->name, typeOfSizeFunction(b));
}

} // namespace

void registerDeviceLibraryDialects(DialectRegistry &registry) {
  registry.insert<LLVM::LLVMDialect, arith::ArithDialect, math::MathDialect, scf::SCFDialect,
                  ub::UBDialect, vector::VectorDialect>();
}

void linkDeviceLibrary(mlir::gpu::GPUModuleOp container) {
  declareSizeFunctions(container);
  for (auto function : container.getOps<LLVM::LLVMFuncOp>())
    if (function.isExternal())
      defineIfKnown(function);
}

} // namespace tw::gpu::amd
