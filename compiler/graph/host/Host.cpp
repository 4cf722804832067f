#include "compiler/graph/host/Host.h"

#include "compiler/graph/host/HostDialect.cpp.inc"
#define GET_OP_CLASSES
#include "compiler/graph/host/HostOps.cpp.inc"

using namespace mlir;

namespace tw::host {

void HostDialect::initialize() {
  addOperations<
#define GET_OP_LIST
#include "compiler/graph/host/HostOps.cpp.inc"
      >();
}

Type storedType(Type type) {
  return type.isIndex() ? IntegerType::get(type.getContext(), 64) : type;
}

SmallVector<Type> partsOf(Type type) {
  if (type.isIntOrIndex())
    return {storedType(type)};
  SmallVector<Type> parts{UnrankedTensorType::get(storedType(getElementTypeOrSelf(type)))};
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    parts.append(tensor.getNumDynamicDims(), IntegerType::get(type.getContext(), 64));
  return parts;
}

} // namespace tw::host
