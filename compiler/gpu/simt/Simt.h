// The `simt` dialect; Simt.td describes its ops.
#pragma once

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

#include "compiler/gpu/simt/SimtDialect.h.inc"
#define GET_OP_CLASSES
#include "compiler/gpu/simt/SimtOps.h.inc"
