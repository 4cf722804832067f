// Sources that hold GPU kernels in the LLVM dialect, in place of a tensor program.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tw::driver {

/// Whether the module has a `gpu.module`, or kernels of its own as one imported from LLVM IR has.
bool isKernelFile(mlir::ModuleOp module);

/// The dialects that `prepareKernelFile` and the backends may create ops of.
void registerKernelFileDialects(mlir::DialectRegistry &registry);

/// Puts loose kernels in a `gpu.module`, links the device library, and tells each kernel the
/// workgroups that it is launched in. Modules become one, unless two kernels have the same name.
void prepareKernelFile(mlir::ModuleOp module);

} // namespace tw::driver
