// Whether Hopper's copy engine can move the tiles of an access, and how.
//
// The engine moves a box of a strided tensor, and fills what lies outside the tensor with zeros. So
// a tile qualifies if each index of the access is a start plus one digit of the position in the
// tile, and the access has no guard but the tensor's own bounds. That takes in matrices in any
// batch, heads split off a dimension, and the padded, strided windows of a channels-last
// convolution.
#pragma once

#include "compiler/gpu/Gpu.h"

namespace tw::gpu::nvidia {

struct Box {
  codegen::TensorMap map;
  /// The tensor's sizes and then its strides, as a launch passes them.
  kernel::Shape layout;
  /// The access's indices, fastest first. At a tile's first element they are the box's coordinates.
  kernel::Shape indices;
};

/// One side of a box.
struct Side {
  kernel::Loop loop;
  int64_t size;
  /// If not zero: boxes go on to the next multiple of this, and what lies past the loop's end must
  /// then be outside the tensor.
  int64_t clippedAt = 0;
};

/// `columns` must be contiguous in memory, and span 32, 64 or 128 bytes.
std::optional<Box> boxOf(kernel::Pool &pool, kernel::Expr access, const Side &rows,
                         const Side &columns);

/// Adds the box's map to the kernel's arguments, and returns it.
mlir::Value addTensorMap(Emission &emission, const Box &box);

} // namespace tw::gpu::nvidia
