// The `tw` dialect; Tw.td describes its ops.
#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "compiler/ir/TwDialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/ir/TwAttrs.h.inc"
#define GET_OP_CLASSES
#include "compiler/ir/TwOps.h.inc"

namespace tw::ir {

/// Marks the one function that runs when the module is loaded.
inline constexpr llvm::StringLiteral initializerAttrName = "tw.initializer";

/// Marks an argument or result whose integers the source declared unsigned.
inline constexpr llvm::StringLiteral unsignedAttrName = "tw.unsigned";

} // namespace tw::ir
