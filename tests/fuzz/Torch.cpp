// MLIR text, through every pass of the input stage. The seeds are in the torch dialect, and in the
// spellings of IREE and of older MLIR.
#include "compiler/input/Input.h"
#include "tests/fuzz/Fuzz.h"

#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/IR/Verifier.h"
#include "llvm/Support/MemoryBufferRef.h"

using namespace mlir;

namespace {

/// A context takes longer to make than an input to read, but it never frees an attribute.
MLIRContext &recentContext() {
  static std::unique_ptr<MLIRContext> context;
  static unsigned uses = 0;
  if (uses++ % 1000 == 0) {
    DialectRegistry registry;
    tw::input::registerDialects(registry);
    context = std::make_unique<MLIRContext>(registry, MLIRContext::Threading::DISABLED);
    context->printOpOnDiagnostic(false);
  }
  return *context;
}

} // namespace

void tw::fuzz::consume(std::string_view input) {
  // That reader is MLIR's own, and runs in a child process.
  if (isBytecode(llvm::MemoryBufferRef(input, "")))
    return;
  MLIRContext &context = recentContext();
  OwningOpRef<ModuleOp> module = input::parse(context, "f.mlir", input);
  bool reported = false;
  ScopedDiagnosticHandler handler(&context, [&](Diagnostic &) { reported = true; });
  PassManager manager(&context);
  manager.enableVerifier(false);
  for (const PassInfo *pass : input::passes())
    manager.addPass(createPass(*pass));
  if (failed(manager.run(*module)))
    expect(reported, "a refusal is reported");
  else
    expect(succeeded(verify(*module)), "the core form is valid");
}
