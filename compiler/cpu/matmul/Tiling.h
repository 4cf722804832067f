// How well a register tile covers a matmul's result.
#pragma once

#include "compiler/cpu/matmul/Microkernels.h"

namespace tw::cpu {

/// A microkernel's tile, and how the edges of the result use it.
struct Tiling {
  Tile tile;
  int64_t m0;
  /// The last panels may have a row less, and the last column of tiles fewer vectors.
  int64_t shortPanels = 0, lastVectors = 0;
  double cycles = 0;
};

/// Covers the result with `m0` of the tile's rows, or with fewer if that evens out the panels.
Tiling tilingOf(Tile tile, int64_t m0, const kernel::Gemm &gemm, int64_t vectorBytes);

/// How many blocks of that size the loop is expected to need.
double blocks(const kernel::Loop &loop, int64_t size);

} // namespace tw::cpu
