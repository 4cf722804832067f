// Constants come as resources and as sparse lists too. The later stages know only dense ones.
#pragma once

#include "mlir/IR/BuiltinOps.h"

namespace tw::input {

/// Throws a Refusal for a resource whose data is missing or does not fit its type.
void makeConstantsDense(mlir::ModuleOp module);

} // namespace tw::input
