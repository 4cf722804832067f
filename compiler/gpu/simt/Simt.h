// The `simt` dialect; Simt.td describes its ops.
#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "compiler/gpu/simt/SimtDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/gpu/simt/SimtOps.h.inc"

namespace tw::simt {

/// Marks a function whose emitter has placed every instruction itself. In such a *scheduled* kernel
///
///   - no backend moves anything across a `simt.keep_order`;
///   - each copy is a group of its own for `simt.wait_copies`, and nothing else waits for one:
///     neither a barrier, nor an access to shared memory.
///
/// Only AMD's chips have such kernels.
inline constexpr llvm::StringLiteral scheduledAttrName = "simt.scheduled";

/// Marks the function that `builder` is in.
void markScheduled(mlir::OpBuilder &builder);
/// Whether `op` is in such a function.
bool isScheduled(mlir::Operation *op);

} // namespace tw::simt
