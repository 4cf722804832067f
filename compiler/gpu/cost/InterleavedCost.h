// The cycles that an interleaved matmul is expected to take. This is the emulator's time model in
// closed form: a step takes as long as the busiest of the matrix units, LDS and the loads.
#pragma once

#include "compiler/gpu/Chip.h"

namespace tw::gpu {

/// How an operand's tiles reach shared memory.
enum class Route : uint8_t { Copied, ThroughRegisters, TransposedInRegisters };

struct InterleavedSide {
  /// The rows of the whole operand, and of a tile. Siblings' count together.
  double size;
  int64_t tile, waves, stages;
  Route route;
  /// Of one row in one step: its elements, and its block scales.
  int64_t rowBytes, scaleBytes;
  bool hasShuffledScales;
  /// What its buffer holds, which for a convolution's image is less than is loaded.
  double bufferBytes;
};

struct InterleavedMatmul {
  /// `steps` are those of one part of the split.
  double batch, steps;
  int64_t tileK, split, resident;
  /// Whether it scales the sums of each block (matmul/BlockFactors.h).
  bool hasFactors;
  InterleavedSide lhs, rhs;
  /// What the kernel stores for each element of the tile, and how many of them a store of one wave
  /// has side by side.
  double resultBytes;
  int64_t storedRun;
  /// The vector instructions' cycles for each of a lane's results.
  double epilogueCycles;
};

/// With the kernel that adds up the parts of a split.
double interleavedCycles(const Chip &chip, const MmaAtom &atom, const InterleavedMatmul &matmul);

/// A kernel that only moves these bytes.
double streamingCycles(const Chip &chip, double read, double written);

} // namespace tw::gpu
