// What the emitters of Hopper's kernels share: inline PTX on addresses in shared memory, and TMA.
#pragma once

#include "compiler/gpu/nvidia/Ptx.h"
#include "compiler/gpu/nvidia/hopper/TensorMaps.h"

namespace tw::gpu::nvidia {

class HopperWriter {
public:
  explicit HopperWriter(Emission &emission)
      : emission(emission), e(emission.e), b(e.b), pool(e.pool) {}

  mlir::Value word(const kernel::Index &index) { return e.resize(e.index(index), b.getI32Type()); }
  mlir::Value plus(mlir::Value address, const kernel::Index &bytes) {
    return b.createOrFold<mlir::arith::AddIOp>(address, word(bytes));
  }
  mlir::Value isBelow(const kernel::Index &index, int64_t bound) {
    return e.value(pool.within(index, bound));
  }
  void run(const llvm::Twine &text, mlir::ValueRange operands = {}) { ptx(b, text, {}, operands); }
  /// PTX's 32-bit address of a byte in shared memory.
  mlir::Value addressOf(kernel::BufferId buffer, const kernel::Index &byte = 0) {
    return sharedAddress(b, e.address(buffer, b.getI8Type(), byte));
  }
  /// The address of that much more shared memory.
  mlir::Value reserve(int64_t bytes) { return addressOf(emission.shared(bytes)); }

  void prefetch(mlir::Value map) { run("prefetch.tensormap [$0];", map); }
  /// Starts TMA on the tile whose first element is at `position`. Its bytes count towards
  /// `barrier`. In a kernel that may have clusters, the first `sharers` workgroups all get it.
  void loadTile(const TmaAccess &access, mlir::Value map, const kernel::Rewriter &position,
                mlir::Value destination, mlir::Value barrier,
                std::optional<int64_t> sharers = std::nullopt);
  /// The other way, in the threads where `condition` holds, as a group of its own.
  void storeTile(const TmaAccess &access, mlir::Value map, const kernel::Rewriter &position,
                 mlir::Value condition, mlir::Value source);

  Emission &emission;
  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  kernel::Pool &pool;

private:
  /// Appends the tile's coordinates, and returns the list that names them.
  std::string addCoordinates(const TmaAccess &access, const kernel::Rewriter &position,
                             codegen::Values &operands);
  std::string tmaOpcode(const TmaAccess &access) const;
};

} // namespace tw::gpu::nvidia
