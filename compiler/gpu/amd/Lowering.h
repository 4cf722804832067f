// The `simt` ops as ROCDL.
#pragma once

#include "compiler/gpu/Chip.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace tw::gpu::amd {

/// The op's result, or a null value if it has none. Fails if the chip has no such instruction.
mlir::FailureOr<mlir::Value> lowerToRocdl(mlir::Operation *op, const Chip &chip,
                                          mlir::ImplicitLocOpBuilder &b);

} // namespace tw::gpu::amd
