// Op names that stock MLIR does not parse: those it once had, and IREE's.
//
// A spelling with a one-to-one equivalent parses straight into that op, and leaves its own name in
// the location. The others stay in the IR under their own names until tw-import expands them.
#pragma once

#include "mlir/IR/OpImplementation.h"

namespace tw::input {

/// As long as `tensor.expand_shape`, whose old syntax cannot be registered under its own name.
inline constexpr llvm::StringLiteral oldExpandShapeName = "tensor.expand_older";

struct Spelling {
  llvm::StringLiteral name;
  mlir::ParseResult (*parse)(mlir::OpAsmParser &, mlir::OperationState &);
  /// The op that this one parses into, if any.
  llvm::StringLiteral becomes = "";
};

/// Registers those of `spellings` that start with the dialect's name.
void addSpellings(mlir::Dialect &dialect, llvm::ArrayRef<Spelling> spellings);

void registerOlderOps(mlir::DialectRegistry &registry);
void registerIreeOps(mlir::DialectRegistry &registry);

/// Repairs older ops that parse but would not verify. `root` has not been verified.
void repairOlderOps(mlir::Operation *root);

/// Each replaces `op` with upstream and `tw` ops if it is one of its spellings, and says so.
bool expandOlderOp(mlir::Operation *op);
bool expandIreeOp(mlir::Operation *op);

} // namespace tw::input
