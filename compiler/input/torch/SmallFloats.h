// PyTorch's float8 and float4 types: its casts, and its scaled matmuls. It has no tensor of single
// E2M1 elements, only one of pairs, which comes here as `ui8`.
#pragma once

#include "compiler/input/torch/Rules.h"

namespace tw::input::torch {

/// Gives PyTorch's results to the conversions to small floats that a rule has made for `op`. They
/// are in the ops before it and after `previous`, which may be null.
void narrowAsPyTorch(mlir::Operation *previous, mlir::Operation *op);

/// `_scaled_mm`, and its successor that names the scheme of each side's scales.
Results scaledMatmul(Call &c);
Results scaledMatmulByRecipe(Call &c);

} // namespace tw::input::torch
