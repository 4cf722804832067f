#include "compiler/gpu/simt/Simt.h"

#include "mlir/Interfaces/FunctionInterfaces.h"

#include "compiler/gpu/simt/SimtDialect.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/gpu/simt/SimtOps.cpp.inc"

void tw::simt::SimtDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/gpu/simt/SimtOps.cpp.inc"
      >();
}

void tw::simt::markScheduled(mlir::OpBuilder &builder) {
  mlir::Operation *op = builder.getBlock()->getParentOp();
  while (!mlir::isa<mlir::FunctionOpInterface>(op))
    op = op->getParentOp();
  op->setDiscardableAttr(scheduledAttrName, builder.getUnitAttr());
}

bool tw::simt::isScheduled(mlir::Operation *op) {
  auto function = op->getParentOfType<mlir::FunctionOpInterface>();
  return function && function->hasAttr(scheduledAttrName);
}
