// The `simt` ops as NVVM and inline PTX.
#pragma once

#include "compiler/gpu/Chip.h"

#include "mlir/IR/ImplicitLocOpBuilder.h"

namespace tw::gpu::nvidia {

/// The op's result, or a null value if it has none. Fails if the chip has no such instruction.
mlir::FailureOr<mlir::Value> lowerToPtx(mlir::Operation *op, const Chip &chip,
                                        mlir::ImplicitLocOpBuilder &b);

} // namespace tw::gpu::nvidia
