// Which tile of a matmul a workgroup takes.
#pragma once

#include "compiler/gpu/Emission.h"

namespace tw::gpu {

struct TilePosition {
  kernel::Index batch, m, n;
};

/// Tile `number` of `tiles` (batch, M, N), in an order that lets tiles that run together share
/// their operands in cache.
TilePosition placeTile(Emission &emission, const kernel::Index &number, const kernel::Shape &tiles);

} // namespace tw::gpu
