// Work on several threads, with exceptions as on one.
#pragma once

#include "mlir/IR/MLIRContext.h"

namespace tw {

/// Runs `work` for each number below `count` on the context's threads. If some throw, this throws
/// the exception of the lowest number once all are done.
void forEachInParallel(mlir::MLIRContext *context, size_t count,
                       llvm::function_ref<void(size_t)> work);

} // namespace tw
