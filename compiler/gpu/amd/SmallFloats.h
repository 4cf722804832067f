// AMD's instructions for floats of 8 bits and fewer. The same mnemonics mean the FNUZ types on
// gfx942 and the OCP types on gfx950, and in them `fp8` is E4M3 and `bf8` is E5M2.
#pragma once

#include "compiler/gpu/Emission.h"

namespace tw::gpu::amd {

/// Fails if the chip has no such instruction.
mlir::FailureOr<mlir::Value> lowerQuantisedMma(simt::QuantisedMmaOp op, const Chip &chip,
                                               mlir::ImplicitLocOpBuilder &b);

/// Gives the conversions between f32 and the chip's own kinds of fp8 to its instructions. They keep
/// their results, and the others are left to the math library.
void lowerFp8Conversions(mlir::Operation *root, const Chip &chip);

} // namespace tw::gpu::amd
