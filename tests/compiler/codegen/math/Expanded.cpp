#include "tests/compiler/codegen/math/Expanded.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/ExecutionEngine/ExecutionEngine.h"
#include "mlir/ExecutionEngine/OptUtils.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

#include <stdexcept>

using namespace mlir;

namespace tw::codegen::test {
namespace {

MLIRContext &context() {
  static MLIRContext *const shared = [] {
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    auto *made = new MLIRContext(MLIRContext::Threading::DISABLED);
    made->loadDialect<arith::ArithDialect, mlir::math::MathDialect, scf::SCFDialect,
                      vector::VectorDialect, cf::ControlFlowDialect, LLVM::LLVMDialect>();
    registerBuiltinDialectTranslation(*made);
    registerLLVMDialectTranslation(*made);
    return made;
  }();
  return *shared;
}

void require(bool condition, const std::string &what) {
  if (!condition)
    throw std::runtime_error(what);
}

/// A function (a, b, c, y, steps) that loops over arrays.
std::string loopOver(const Operation &operation, int lanes, const std::string &name) {
  auto typeOf = [&](const std::string &element) {
    return lanes == 1 ? element : llvm::formatv("vector<{0}x{1}>", lanes, element).str();
  };
  std::string body = operation.text + "\n";
  auto substitute = [&](char letter, const std::string &type) {
    for (size_t at; (at = body.find(std::string{'$', letter})) != std::string::npos;)
      body.replace(at, 2, type);
  };
  substitute('M', typeOf("i1"));
  substitute('Y', typeOf(operation.result));
  constexpr const char *kAddress =
      "%at_{0} = llvm.getelementptr %all_{0}[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {1}\n";
  std::string loads;
  for (auto [i, element] : llvm::enumerate(operation.operands)) {
    substitute("ABC"[i], typeOf(element));
    loads += llvm::formatv(kAddress, "abc"[i], typeOf(element));
    loads += llvm::formatv("%{0} = llvm.load %at_{0} {{alignment = 1} : !llvm.ptr -> {1}\n",
                           "abc"[i], typeOf(element));
  }
  bool isBool = operation.result == "i1";
  std::string stored = typeOf(isBool ? "i8" : operation.result);
  if (isBool)
    body += llvm::formatv("%byte = arith.extui %y : {0} to {1}\n", typeOf("i1"), stored);
  body += llvm::formatv(kAddress, 'y', stored);
  return llvm::formatv(R"(
    llvm.func @{0}(%all_a: !llvm.ptr, %all_b: !llvm.ptr, %all_c: !llvm.ptr, %all_y: !llvm.ptr,
                   %steps: i64) {{
      %first = arith.constant 0 : i64
      %step = arith.constant 1 : i64
      scf.for %i = %first to %steps step %step : i64 {{
        {1}{2}
        llvm.store {3}, %at_y {{alignment = 1} : {4}, !llvm.ptr
      }
      llvm.return
    })",
                       name, loads, body, isBool ? "%byte" : "%y", stored);
}

OwningOpRef<ModuleOp> expandAndLower(const std::string &text, MathSupport support) {
  auto module = parseSourceString<ModuleOp>(text, &context());
  require(bool(module), "cannot parse " + text);
  expandMath(*module, support);
  require(succeeded(verify(*module)), "the expansion is not valid IR");

  namespace ops = mlir::math;
  std::string left;
  module->walk([&](mlir::Operation *op) {
    if (isa<ops::MathDialect>(op->getDialect()) &&
        !isa<ops::FmaOp, ops::SqrtOp, ops::AbsFOp, ops::CopySignOp, ops::FloorOp, ops::CeilOp,
             ops::TruncOp, ops::RoundEvenOp>(op))
      left = op->getName().getStringRef();
  });
  require(left.empty(), left + " was not expanded");

  LLVMTypeConverter types(&context());
  RewritePatternSet patterns(&context());
  populateSCFToControlFlowConversionPatterns(patterns);
  cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  arith::populateArithToLLVMConversionPatterns(types, patterns);
  populateMathToLLVMConversionPatterns(types, patterns);
  populateVectorToLLVMConversionPatterns(types, patterns);
  LLVMConversionTarget target(context());
  target.addLegalOp<ModuleOp>();
  require(succeeded(applyFullConversion(*module, target, std::move(patterns))), "cannot lower");
  return module;
}

} // namespace

Operation uniform(const std::string &name, const std::string &type, int arity) {
  std::string operands = std::string("%a, %b, %c").substr(0, 4 * arity - 2);
  return {"%y = " + name + " " + operands + " : $A", std::vector(arity, type), type};
}

Operation cast(const std::string &name, const std::string &from, const std::string &to,
               const std::string &mode) {
  return {"%y = " + name + " %a " + mode + " : $A to $Y", {from}, to};
}

Expanded::Expanded(const Operation &operation, MathSupport support, int lanes) : lanes(lanes) {
  auto module = expandAndLower(loopOver(operation, lanes, "loop"), support);
  auto optimise = makeOptimizingTransformer(2, 0, nullptr);
  ExecutionEngineOptions options;
  options.transformer = optimise;
  options.enableGDBNotificationListener = options.enablePerfNotificationListener = false;
  engine = llvm::cantFail(ExecutionEngine::create(*module, options));
}

Expanded::~Expanded() = default;

void Expanded::call(std::array<const void *, 3> operands, void *results, int64_t steps) const {
  using Loop = void (*)(const void *, const void *, const void *, void *, int64_t);
  reinterpret_cast<Loop>(llvm::cantFail(engine->lookup("loop")))(operands[0], operands[1],
                                                                 operands[2], results, steps);
}

std::string assemblyOf(const std::vector<Operation> &operations, MathSupport support,
                       const std::string &triple, const std::string &cpu) {
  std::string text;
  for (auto [i, operation] : llvm::enumerate(operations))
    for (int lanes : {1, 4})
      text += loopOver(operation, lanes, llvm::formatv("loop{0}x{1}", i, lanes));
  llvm::LLVMContext llvmContext;
  auto module = translateModuleToLLVMIR(*expandAndLower(text, support), llvmContext);
  std::string error;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(llvm::Triple(triple), error);
  require(target != nullptr, error);
  std::unique_ptr<llvm::TargetMachine> machine(
      target->createTargetMachine(llvm::Triple(triple), cpu, "", {}, llvm::Reloc::PIC_));
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  llvm::cantFail(makeOptimizingTransformer(1, 0, machine.get())(module.get()));
  SmallString<0> assembly;
  llvm::raw_svector_ostream stream(assembly);
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr, llvm::CodeGenFileType::AssemblyFile);
  passes.run(*module);
  return assembly.str().str();
}

} // namespace tw::codegen::test
