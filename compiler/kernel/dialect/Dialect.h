// The `kernel` dialect; Kernel.td describes its ops.
#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace tw::kernel {
struct TargetFamily;
} // namespace tw::kernel

#include "compiler/kernel/dialect/KernelDialect.h.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/kernel/dialect/KernelAttrs.h.inc"
#define GET_OP_CLASSES
#include "compiler/kernel/dialect/KernelOps.h.inc"
