// What the lowering of a scheduled kernel (simt/Simt.h) needs beyond single ops.
#pragma once

#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "llvm/IR/Module.h"

namespace tw::gpu::amd {

/// A guard as two conditions that must both hold.
struct Guards {
  /// The same in all lanes. Null if there is none.
  mlir::Value ofWave;
  mlir::Value ofLanes;
};
Guards splitGuard(mlir::Value guard, mlir::ImplicitLocOpBuilder &b);

/// After their ops are lowered. Tells the backend that no access to LDS need wait for a load to
/// LDS, and removes the mark.
void finishScheduledKernels(mlir::Operation *container);

/// For LLVM's backend, after its optimiser. Left to itself, it starts accumulators in VGPRs, and in
/// every step copies back and forth those of the `count` that do not fit.
void keepAccumulatorsInAgprs(llvm::Module &module, int64_t count);

} // namespace tw::gpu::amd
