#include "compiler/gpu/Simt.h"

#include "compiler/gpu/SimtDialect.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/gpu/SimtOps.cpp.inc"

void tw::simt::SimtDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/gpu/SimtOps.cpp.inc"
      >();
}
