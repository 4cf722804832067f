// The host program of a file of kernels: its functions of `gpu.launch_func` ops.
#pragma once

#include "format/Module.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace tw::driver {

/// Throws tw::Refusal unless the sizes are constants.
std::vector<uint32_t> workgroupOf(mlir::gpu::LaunchFuncOp launch);

/// Adds the functions that launch the kernels. `result` has a binary for each `gpu.module`.
/// A function that returns nothing gives its memref arguments as results. Throws tw::Refusal.
void writeLaunchers(mlir::ModuleOp module, format::ModuleT &result);

} // namespace tw::driver
