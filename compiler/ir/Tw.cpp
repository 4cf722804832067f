#include "compiler/ir/Tw.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"
#include "llvm/ADT/TypeSwitch.h"

#include "compiler/ir/TwDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/ir/TwAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/ir/TwOps.cpp.inc"

namespace tw::ir {
namespace {

struct AlwaysInline : mlir::DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  using DialectInlinerInterface::isLegalToInline;
  bool isLegalToInline(mlir::Operation *, mlir::Region *, bool, mlir::IRMapping &) const final {
    return true;
  }
};

} // namespace

void TwDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "compiler/ir/TwAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/ir/TwOps.cpp.inc"
      >();
  addInterfaces<AlwaysInline>();
}

} // namespace tw::ir
