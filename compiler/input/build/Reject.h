// How the builder and the rules refuse an op that they know nothing else about.
#pragma once

#include "mlir/IR/Operation.h"

namespace tw::input {

/// Ends the rule that is running. `cause` continues a sentence that starts with the op's name, as
/// "needs a positive step" does.
[[noreturn]] void reject(const llvm::Twine &cause);

/// Runs `rule`. If that calls `reject`, throws a Refusal with the name and the place of `op`.
void runRule(mlir::Operation *op, llvm::function_ref<void()> rule);

} // namespace tw::input
