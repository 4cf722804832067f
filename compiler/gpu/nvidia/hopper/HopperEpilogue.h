// The end of a `wgmma` matmul's tile. Results leave through shared memory and TMA where that can
// place them, and otherwise straight from the registers.
#pragma once

#include "compiler/gpu/matmul/TileOrder.h"
#include "compiler/gpu/nvidia/hopper/HopperMatmul.h"

namespace tw::gpu::nvidia {

/// A consumer warp: its number among them, and a lane of it.
struct Consumer {
  kernel::Index warp, lane;
};

/// The first row in a tile of the warpgroup that `warp` is in.
kernel::Index firstRowOfGroup(const kernel::Index &warp, const WgmmaPlan &plan, const Wgmma &wgmma);

class HopperEpilogue {
public:
  /// Takes what it can use of the shared memory that is left, but for `keptBytes`.
  HopperEpilogue(HopperWriter &writer, const kernel::Kernel &kernel, const WgmmaPlan &plan,
                 const Wgmma &wgmma, int64_t keptBytes);

  /// Null without TMA.
  mlir::Value tensorMap() const { return map; }
  /// `tile` is the batch, the first row and the first column.
  void write(const TilePosition &tile, const Consumer &consumer, mlir::ValueRange accumulators);
  /// Waits for all that this thread has sent.
  void finish();

private:
  /// A piece is a warp's fragments side by side, at most a line wide.
  void sendPiece(mlir::ValueRange fragments, const Consumer &consumer, int64_t slot,
                 const kernel::Rewriter &position);

  HopperWriter &writer;
  const kernel::Kernel &kernel;
  const WgmmaPlan &plan;
  const Wgmma &wgmma;
  const Fragment &fragment;
  const kernel::Gemm gemm;
  /// The result's columns in a tile. The accumulators have that many for each product in turn.
  const int64_t columns;
  std::optional<TmaAccess> access;
  mlir::Value map;
  /// Each warp has `slots` of its own there, so it needs no barrier with the others.
  kernel::BufferId buffer = 0;
  int64_t pieceColumns = 0, slots = 0;
};

} // namespace tw::gpu::nvidia
