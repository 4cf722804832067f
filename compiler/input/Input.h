// The input stage: any accepted source becomes the core form that docs/internals/input.md
// describes.
#pragma once

#include "compiler/ir/Pass.h"

#include <vector>

namespace tw::input {

/// The dialects that a source may use, with the op names of older MLIR and of IREE.
void registerDialects(mlir::DialectRegistry &registry);

/// Reads text or bytecode and verifies it. Throws tw::Error, with one line that names the place.
mlir::OwningOpRef<mlir::ModuleOp> parse(mlir::MLIRContext &context, llvm::StringRef name,
                                        llvm::StringRef bytes);

/// The passes from a parsed module to the core form, in order.
std::vector<const PassInfo *> passes();

} // namespace tw::input
