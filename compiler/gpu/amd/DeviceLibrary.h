// The functions of AMD's device libraries, `ocml` and `ockl`, that MLIR's own lowerings call.
#pragma once

#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace tw::gpu::amd {

/// The dialects that `linkDeviceLibrary` needs loaded.
void registerDeviceLibraryDialects(mlir::DialectRegistry &registry);

/// Gives a body to each such function that the module declares. The bodies are in the LLVM dialect,
/// but may keep `scf` ops. Throws tw::Refusal for a declaration of the wrong type.
void linkDeviceLibrary(mlir::gpu::GPUModuleOp container);

} // namespace tw::gpu::amd
