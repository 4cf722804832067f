// `tw.sort`, `tw.topk` and `tw.scan` as kernels of the form that kernel/cores/Order.h describes.
#pragma once

#include "compiler/graph/form/Lowering.h"

namespace tw::graph {

/// Returns false for any other op.
bool lowerOrderOp(Lowering &lowering, mlir::Operation *op);

} // namespace tw::graph
