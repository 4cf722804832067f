// What lets a kernel write the memory of the value that it replaces.
//
// Buffers are values, so a kernel that updates one must copy it if anything reads the old value
// afterwards. No result depends on the passes of this folder. They only see to it that no such
// reader is left, and that the kernel touches no more than it changes.
#pragma once

#include "compiler/kernel/Kernel.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace tw::graph {

/// Whether calls of the function write an argument or a global.
bool updatesState(mlir::func::FuncOp function);

/// Whether the kernel is elementwise, and loads from `old` only the element that it then stores in
/// `output`. The two can then be one buffer.
bool readsOnlyWhatItWrites(const kernel::Kernel &kernel, kernel::BufferId old,
                           const kernel::Output &output);

/// Reorders kernels so that `writer` comes after the other readers of `old`, as far as their
/// dependencies allow. Returns whether it is now the last.
bool moveBehindReaders(kernel::RunOp writer, mlir::Value old);

/// The same for each kernel that updates a buffer.
void moveUpdatesBehindReaders(mlir::func::FuncOp function);

} // namespace tw::graph
