// The user's program as the reference and the bisection see it.
#pragma once

#include "compiler/driver/Compiler.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace tw::verify {

std::unique_ptr<mlir::MLIRContext> createContext();

/// Upstream and `tw` ops in functions of one block that call nothing. Only the parser and the
/// passes that make linalg of other dialects are shared with the compiler, which must already have
/// accepted `source`.
mlir::OwningOpRef<mlir::ModuleOp> load(mlir::MLIRContext &context, const driver::Source &source);

/// Runs upstream passes, given as `mlir-opt` takes them. Throws tw::InternalError if one fails.
void runStockPasses(mlir::ModuleOp module, llvm::StringRef pipeline);

void removeDeadCode(mlir::Operation *root);

/// Whether `value` is worth looking at and a compiled function can return it.
bool isObservable(mlir::Value value);

/// The operands of `op`, and what its regions use from outside.
llvm::SetVector<mlir::Value> inputsOf(mlir::Operation *op);

void setResults(mlir::func::FuncOp function, mlir::ValueRange results);

/// `'linalg.matmul' at file:line:column`.
std::string originOf(mlir::Operation *op);

/// The ops of one type under `root`, each after those nested in it.
template <typename Op = mlir::Operation *>
std::vector<Op> collect(mlir::Operation *root) {
  std::vector<Op> ops;
  root->walk([&](Op op) { ops.push_back(op); });
  return ops;
}

inline void replace(mlir::Operation *op, mlir::ValueRange values) {
  op->replaceAllUsesWith(values);
  op->erase();
}

} // namespace tw::verify
