// Sources that hold GPU kernels in the LLVM dialect, in place of a tensor program.
#pragma once

#include "format/Module.h"

#include "mlir/IR/BuiltinOps.h"

namespace tw::driver {

/// Whether the module has a `gpu.module`, or kernels of its own as one imported from LLVM IR has.
bool isKernelFile(mlir::ModuleOp module);

/// Puts loose kernels in a `gpu.module`, and tells each kernel the workgroups that it is launched
/// in.
void prepareKernelFile(mlir::ModuleOp module);

/// Adds the functions that launch the kernels. `result` has a binary for each `gpu.module`.
/// A function that returns nothing gives its memref arguments as results. Throws tw::Refusal.
void writeLaunchers(mlir::ModuleOp module, format::ModuleT &result);

} // namespace tw::driver
