// What the emitters of Hopper's kernels share: inline PTX on addresses in shared memory.
#pragma once

#include "compiler/gpu/Gpu.h"
#include "compiler/gpu/nvidia/Ptx.h"

namespace tw::gpu::nvidia {

class HopperWriter {
protected:
  explicit HopperWriter(Emission &emission)
      : emission(emission), e(emission.e), b(e.b), pool(e.pool) {}

  mlir::Value word(const kernel::Index &index) { return e.resize(e.index(index), b.getI32Type()); }
  mlir::Value plus(mlir::Value address, const kernel::Index &bytes) {
    return b.createOrFold<mlir::arith::AddIOp>(address, word(bytes));
  }
  void run(const llvm::Twine &text, mlir::ValueRange operands = {}) { ptx(b, text, {}, operands); }
  /// The address of that much more shared memory.
  mlir::Value reserve(int64_t bytes) {
    return sharedAddress(b, e.address(emission.shared(bytes), b.getI8Type(), 0));
  }

  Emission &emission;
  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  kernel::Pool &pool;
};

} // namespace tw::gpu::nvidia
