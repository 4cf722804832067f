// Driving LLVM's optimiser and its code generators. Failures throw tw::InternalError.
#pragma once

#include "compiler/link/Link.h"

#include "mlir/IR/DialectRegistry.h"
#include "mlir/IR/Operation.h"
#include "llvm/IR/Module.h"
#include "llvm/Target/TargetMachine.h"

namespace tw::codegen {

/// The dialects that every target's code uses, and their translations to LLVM IR.
void registerCommonDialects(mlir::DialectRegistry &registry);

/// Null if LLVM has no such target.
std::unique_ptr<llvm::TargetMachine> createMachine(const std::string &triple, llvm::StringRef cpu,
                                                   llvm::StringRef features, int optLevel);

std::unique_ptr<llvm::Module> translate(mlir::Operation *container, llvm::LLVMContext &context,
                                        llvm::TargetMachine &machine);

/// Emitters vectorise, so LLVM does not. It unrolls only if asked.
void optimize(llvm::Module &module, llvm::TargetMachine &machine, int optLevel, bool unroll);

/// Code generation changes the module, so this works on a copy.
std::string emitAssembly(const llvm::Module &module, llvm::TargetMachine &machine);
std::string emitObject(llvm::Module &module, llvm::TargetMachine &machine);

} // namespace tw::codegen
