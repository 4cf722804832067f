// The `host` dialect; Host.td describes its ops.
#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "compiler/graph/host/HostDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/graph/host/HostOps.h.inc"

namespace tw::host {

/// On a function: its type as the user wrote it.
inline constexpr llvm::StringLiteral signatureAttrName = "host.signature";
/// On a function: the size of the memory that its launches' `offsets` refer to.
inline constexpr llvm::StringLiteral arenaAttrName = "host.arena_bytes";

/// The host values that stand for one value of the user's `type`.
llvm::SmallVector<mlir::Type> partsOf(mlir::Type type);
/// `type`, or i64 for `index`.
mlir::Type storedType(mlir::Type type);

} // namespace tw::host
