// Whether TMA can move the tiles of an access, and with what tensor map.
//
// TMA moves a rectangular part of a strided tensor, which CUDA calls the map's box, and fills what
// lies outside the tensor with zeros. So a tile qualifies if each index of the access is a start
// plus one digit of the position in the tile, and the access has no guard but the tensor's own
// bounds. That takes in matrices in any batch, heads split off a dimension, and the padded, strided
// image of a channels-last convolution.
#pragma once

#include "compiler/gpu/Emission.h"

namespace tw::gpu::nvidia {

struct TmaAccess {
  codegen::TensorMap map;
  /// The tensor's sizes and then its strides, as a launch passes them.
  kernel::Shape layout;
  /// The access's indices, fastest first. At a tile's first element they are TMA's coordinates.
  kernel::Shape indices;

  /// The bytes from one row of the tensor to the next.
  const kernel::Index &rowStride() const { return layout[indices.size()]; }
};

/// One side of a tile.
struct TileSide {
  kernel::Loop loop;
  int64_t size;
  /// If not zero: tiles go on to the next multiple of this, and what lies past the loop's end must
  /// then be outside the tensor.
  int64_t clippedAt = 0;
};

/// `columns` must be contiguous in memory, and span 32, 64 or 128 bytes.
std::optional<TmaAccess> tmaAccessOf(kernel::Pool &pool, kernel::Expr access, const TileSide &rows,
                                     const TileSide &columns);

/// TMA's coordinates have 32 bits, which only sizes known to be small are sure to fit. `reduced` is
/// the kernel's longest loop besides its own.
bool fitsCoordinates(const kernel::Kernel &kernel, const kernel::Loop &reduced, bool narrowIndices);

/// Adds the tensor map to the kernel's arguments, and returns it.
mlir::Value addTensorMap(Emission &emission, const TmaAccess &tma);

} // namespace tw::gpu::nvidia
