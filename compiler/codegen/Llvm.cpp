#include "compiler/codegen/Llvm.h"

#include "support/Error.h"

#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/DebugInfo.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Transforms/Utils/Cloning.h"

#include <mutex>

namespace tw::codegen {
namespace {

std::string emit(llvm::Module &module, llvm::TargetMachine &machine, llvm::CodeGenFileType type) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream stream(bytes);
  llvm::legacy::PassManager passes;
  if (machine.addPassesToEmitFile(passes, stream, nullptr, type))
    throw InternalError("LLVM cannot write this kind of file for " +
                        machine.getTargetTriple().str());
  passes.run(module);
  return std::string(bytes);
}

/// LLVM speaks of our code, not the user's: an error is a bug of ours, and what it warns of, such
/// as a missed occupancy, shows in the kernel's resources.
void diagnose(const llvm::DiagnosticInfo *diagnostic, void *) {
  if (diagnostic->getSeverity() != llvm::DS_Error)
    return;
  std::string text;
  llvm::raw_string_ostream stream(text);
  llvm::DiagnosticPrinterRawOStream printer(stream);
  diagnostic->print(printer);
  llvm::report_fatal_error(text.c_str(), false);
}

} // namespace

void registerCommonDialects(mlir::DialectRegistry &registry) {
  registry.insert<mlir::LLVM::LLVMDialect, mlir::scf::SCFDialect, mlir::vector::VectorDialect>();
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
}

std::unique_ptr<llvm::TargetMachine> createMachine(const std::string &triple, llvm::StringRef cpu,
                                                   llvm::StringRef features, int optLevel) {
  static std::once_flag initialized;
  std::call_once(initialized, [] {
    llvm::InitializeAllTargetInfos();
    llvm::InitializeAllTargets();
    llvm::InitializeAllTargetMCs();
    llvm::InitializeAllAsmPrinters();
    llvm::InitializeAllAsmParsers();
  });
  std::string error;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(llvm::Triple(triple), error);
  if (!target)
    return nullptr;
  llvm::TargetOptions options;
  // The math library counts on each operation being rounded as written.
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  return std::unique_ptr<llvm::TargetMachine>(
      target->createTargetMachine(llvm::Triple(triple), cpu, features, options, llvm::Reloc::PIC_,
                                  std::nullopt, *llvm::CodeGenOpt::getLevel(optLevel)));
}

std::unique_ptr<llvm::Module> translate(mlir::Operation *container, llvm::LLVMContext &context,
                                        llvm::TargetMachine &machine) {
  context.setDiscardValueNames(true);
  context.setDiagnosticHandlerCallBack(diagnose);
  std::unique_ptr<llvm::Module> module =
      mlir::translateModuleToLLVMIR(container, context, "kernel");
  if (!module)
    throw InternalError("a kernel could not be translated to LLVM IR");
  module->setTargetTriple(machine.getTargetTriple());
  module->setDataLayout(machine.createDataLayout());
  llvm::StripDebugInfo(*module);
  return module;
}

void optimize(llvm::Module &module, llvm::TargetMachine &machine, int optLevel, bool unroll) {
  llvm::PipelineTuningOptions tuning;
  tuning.LoopVectorization = tuning.LoopInterleaving = tuning.SLPVectorization = false;
  tuning.LoopUnrolling = unroll;
  llvm::PassBuilder builder(&machine, tuning);
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager calls;
  llvm::ModuleAnalysisManager modules;
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(calls);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, calls, modules);
  const llvm::OptimizationLevel levels[] = {
      llvm::OptimizationLevel::O0, llvm::OptimizationLevel::O1, llvm::OptimizationLevel::O2,
      llvm::OptimizationLevel::O3};
  builder.buildPerModuleDefaultPipeline(levels[optLevel]).run(module, modules);
}

std::string emitAssembly(const llvm::Module &module, llvm::TargetMachine &machine) {
  return emit(*llvm::CloneModule(module), machine, llvm::CodeGenFileType::AssemblyFile);
}

std::string emitObject(llvm::Module &module, llvm::TargetMachine &machine) {
  return emit(module, machine, llvm::CodeGenFileType::ObjectFile);
}

} // namespace tw::codegen
