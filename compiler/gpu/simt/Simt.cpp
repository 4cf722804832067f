#include "compiler/gpu/simt/Simt.h"

#include "compiler/gpu/simt/SimtDialect.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/gpu/simt/SimtOps.cpp.inc"

void tw::simt::SimtDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/gpu/simt/SimtOps.cpp.inc"
      >();
}
