// The math library: the same straight-line code, and so the same error bounds, on every target.
#pragma once

#include "mlir/IR/Operation.h"

namespace tw::codegen {

/// What the chip does itself. The rest is emulated, with the same results.
struct MathSupport {
  /// To and from f32.
  bool f16Conversions;
  bool bf16Conversions;
  /// Fused multiply-add, which x86 lacks before Haswell.
  bool fma = true;
  /// floor, ceil, trunc and roundeven, which x86 lacks before SSE4.1.
  bool rounding = true;
};

/// Rewrites the math dialect, and the arith ops that backends lack or get wrong, on the scalars and
/// vectors under `root`. No call and no table remains.
///
/// Of the math dialect only fma, sqrt, absf, copysign, floor, ceil, trunc and roundeven (in f32 and
/// f64), and ctlz, cttz, ctpop and absi are left. f16 and bf16 values are only moved, selected and,
/// where `support` allows, converted to and from f32. The code has no branch, but for arith.remf
/// and huge trigonometric arguments, which use `scf` and `vector` ops on a condition that is the
/// same in all lanes. Integer division no longer traps, and no shift is poison.
/// The arith, math, scf and vector dialects must be loaded.
///
/// The expansions rely on each of their operations being rounded as written, so do not give them
/// fast-math flags afterwards, nor let the backend contract them (FPOpFusion::Fast).
void expandMath(mlir::Operation *root, MathSupport support);

} // namespace tw::codegen
