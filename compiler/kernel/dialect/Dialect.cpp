#include "compiler/kernel/dialect/Dialect.h"

#include "compiler/kernel/plan/Target.h"

#include "compiler/kernel/dialect/KernelDialect.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "compiler/kernel/dialect/KernelAttrs.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/kernel/dialect/KernelOps.cpp.inc"

using namespace mlir;

namespace tw::kernel {

void KernelDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "compiler/kernel/dialect/KernelAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "compiler/kernel/dialect/KernelOps.cpp.inc"
      >();
}

Attribute TargetAttr::parse(AsmParser &parser, Type) {
  SMLoc place = parser.getCurrentLocation();
  std::string family;
  DictionaryAttr settings;
  if (parser.parseLess() || parser.parseKeywordOrString(&family) || parser.parseComma() ||
      parser.parseAttribute(settings) || parser.parseGreater())
    return {};
  TargetAttr target = makeTargetAttr(family, settings);
  if (!target)
    parser.emitError(place) << "unknown target family '" << family << "'";
  return target;
}

void TargetAttr::print(AsmPrinter &printer) const {
  printer << '<' << getFamily() << ", " << getSettings() << '>';
}

LogicalResult RunOp::verify() {
  SmallVector<Type> expected(getInputs().getTypes());
  llvm::append_range(expected, getResultTypes());
  if (getBody()->getArgumentTypes() != TypeRange(expected))
    return emitOpError("needs a block argument for each input and each output");
  if (getShapes().size() != getNumResults() || getInits().size() > getNumResults())
    return emitOpError("needs a shape for each output, and at most one init");
  return success();
}

} // namespace tw::kernel
