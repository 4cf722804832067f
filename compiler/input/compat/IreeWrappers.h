// The ops that IREE's own passes wrap around a program, as pasted reproducers have them. They say
// where and when values are computed, and change none.
#pragma once

#include "compiler/input/compat/Spellings.h"

namespace tw::input {

llvm::ArrayRef<Spelling> wrapperSpellings();

/// Removes them all. A `!hal.buffer_view` becomes the tensor that it holds, and fences go. Says
/// whether there were any.
bool removeIreeWrappers(mlir::ModuleOp module);

} // namespace tw::input
