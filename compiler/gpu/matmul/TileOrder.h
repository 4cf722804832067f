// Which tile of a matmul a workgroup takes.
#pragma once

#include "compiler/gpu/Emission.h"

namespace tw::gpu {

struct TilePosition {
  kernel::Index batch, m, n;
};

/// Chiplets take workgroups in turn. This renumbers `count` of them so that each gets a run.
kernel::Index inRunsForChiplets(Emission &emission, const kernel::Index &workgroup,
                                const kernel::Index &count);

/// The rows of tiles that are numbered together.
inline constexpr int64_t groupRows = 8;

/// Tile `number` of `tiles` (batch, M, N), in an order that lets tiles that run together share
/// their operands in cache.
TilePosition placeTile(Emission &emission, const kernel::Index &number, const kernel::Shape &tiles);

} // namespace tw::gpu
