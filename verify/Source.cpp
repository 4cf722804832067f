#include "verify/Source.h"

#include "compiler/input/Input.h"
#include "compiler/ir/SmallFloats.h"
#include "support/Error.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/InitAllPasses.h"
#include "mlir/Pass/PassRegistry.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/RegionUtils.h"

#include <mutex>

using namespace mlir;

namespace tw::verify {
namespace {

void run(PassManager &manager, ModuleOp module) {
  std::string problem;
  ScopedDiagnosticHandler handler(module.getContext(), [&](Diagnostic &diagnostic) {
    if (problem.empty() && diagnostic.getSeverity() == DiagnosticSeverity::Error)
      problem = placeOf(diagnostic.getLocation()) + ": " + diagnostic.str();
  });
  if (failed(manager.run(module)))
    throw InternalError("the reference cannot be built: " + problem.substr(0, problem.find('\n')));
}

/// Upstream's inliner would also simplify the functions, and rewrite their locations.
void inlineCalls(func::FuncOp function, SymbolTable &symbols) {
  for (auto calls = collect<func::CallOp>(function); !calls.empty();) {
    func::CallOp call = calls.back();
    calls.pop_back();
    Block &body = symbols.lookup<func::FuncOp>(call.getCallee()).front();
    IRMapping mapping;
    mapping.map(body.getArguments(), call.getOperands());
    OpBuilder builder(call);
    for (Operation &op : body.without_terminator())
      llvm::append_range(calls, collect<func::CallOp>(builder.clone(op, mapping)));
    replace(call, llvm::map_to_vector(body.back().getOperands(),
                                      [&](Value value) { return mapping.lookup(value); }));
  }
}

} // namespace

std::unique_ptr<MLIRContext> createContext() {
  static std::once_flag once;
  std::call_once(once, registerAllPasses);
  DialectRegistry registry;
  input::registerDialects(registry);
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  return std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
}

void runStockPasses(ModuleOp module, StringRef pipeline) {
  PassManager manager(module.getContext());
  // The reference's calls to its host are not well typed until the very end.
  manager.enableVerifier(false);
  if (failed(parsePassPipeline(pipeline, manager, llvm::nulls())))
    throw InternalError("this MLIR lacks one of the passes " + pipeline.str());
  run(manager, module);
}

void removeDeadCode(Operation *root) {
  for (Region &region : root->getRegions())
    for (Block &block : region)
      for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block))) {
        if (isOpTriviallyDead(&op))
          op.erase();
        else
          removeDeadCode(&op);
      }
}

SetVector<Value> inputsOf(Operation *op) {
  SetVector<Value> inputs(op->operand_begin(), op->operand_end());
  getUsedValuesDefinedAbove(op->getRegions(), inputs);
  return inputs;
}

bool isObservable(Value value) {
  Operation *op = value.getDefiningOp();
  if (!op || op->hasTrait<OpTrait::ConstantLike>() || isa<tensor::EmptyOp>(op))
    return false;
  Type element = getElementTypeOrSelf(value);
  if (!element.isIntOrFloat())
    return element.isIndex();
  if (ir::isSmallFloat(element))
    return ir::isExchangeable(element);
  return llvm::isPowerOf2_32(element.getIntOrFloatBitWidth());
}

void setResults(func::FuncOp function, ValueRange results) {
  function.front().back().setOperands(results);
  function.removeResAttrsAttr();
  function.setType(FunctionType::get(function.getContext(), function.front().getArgumentTypes(),
                                     results.getTypes()));
}

std::string originOf(Operation *op) {
  return "'" + userNameOf(op) + "' at " + placeOf(op->getLoc());
}

OwningOpRef<ModuleOp> load(MLIRContext &context, const driver::Source &source) {
  OwningOpRef<ModuleOp> module = input::parse(context, source.name, source.bytes);
  PassManager manager(&context);
  for (const PassInfo *pass : input::passes())
    if (pass->name == "tw-import" || pass->name.starts_with("tw-lower-"))
      manager.addPass(createPass(*pass));
  run(manager, *module);

  IRRewriter rewriter(&context);
  (void)eraseUnreachableBlocks(rewriter, (*module)->getRegions());
  runStockPasses(*module, "lift-cf-to-scf");
  SymbolTable symbols(*module);
  auto functions = llvm::to_vector(module->getOps<func::FuncOp>());
  for (func::FuncOp function : functions)
    if (function.isPublic())
      inlineCalls(function, symbols);
  for (func::FuncOp function : functions) {
    if (function.isPublic())
      removeDeadCode(function);
    else
      function.erase();
  }
  return module;
}

} // namespace tw::verify
