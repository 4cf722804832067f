// Op names that stock MLIR does not parse: those it once had, and IREE's.
//
// A spelling with a one-to-one equivalent parses straight into that op, and leaves its own name in
// the location. The others stay in the IR under their own names until tw-import expands them.
#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OpImplementation.h"

namespace tw::input {

/// Holds the static constant that a `util.global` of dynamic shape starts as.
inline constexpr llvm::StringLiteral castInitialAttrName = "cast_initial";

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

/// The old syntax of an op that still exists cannot be registered under the op's own name, so the
/// text is changed before it is parsed. Returns the name to parse the op `name` by, which has the
/// same length. `next` gives the tokens that follow it, and nothing at their end.
llvm::StringRef nameForParsing(llvm::StringRef name, llvm::function_ref<llvm::StringRef()> next);
/// A parser's message with the name that the user wrote.
std::string withSourceNames(std::string message);

/// Repairs older ops that parse but would not verify. `root` has not been verified.
void repairOlderOps(mlir::Operation *root);

/// Gives each global with a `castInitialAttrName` an initializer, which comes before all others.
void expandCastInitials(mlir::ModuleOp module);

/// Each replaces `op` with upstream and `tw` ops if it is one of its spellings, and says so.
bool expandOlderOp(mlir::Operation *op);
bool expandIreeOp(mlir::Operation *op);

} // namespace tw::input
