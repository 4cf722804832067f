// Matmuls of a few rows with weights of four bits, which are read once, in whatever layout they
// have. A vector holds consecutive *units*, which are words or bytes, and a shift brings each of a
// unit's nibbles down in turn. The strides of the matmul's loops say what those nibbles are:
//
//   layout             nibbles of a unit    lanes
//   rows along K       8 of K               along K
//   GPTQ               8 of K               along N
//   AWQ, PyTorch's     2 of N               along N
#pragma once

#include "compiler/cpu/Cpu.h"

namespace tw::cpu {

struct NibbleDotsPlan {
  /// The nibbles in a unit.
  int64_t perUnit = 8;
  /// The rows, and the vectors along N, whose sums are taken together.
  int64_t m0 = 1, vectors = 1;
  /// The tiles along M and along N in a unit of work.
  int64_t rowTiles = 1, strip = 1;
  /// The steps along K that share their scales and zero points.
  int64_t run = 1;
  /// The runs that a tile takes before the strip's next tile does.
  int64_t block = 1;

  static constexpr llvm::StringLiteral kind = "nibble_dots";
  llvm::StringRef path() const { return "dots"; }
  static void fields(auto &self, auto &&field) {
    field("per_unit", self.perUnit);
    field("m0", self.m0);
    field("vectors", self.vectors);
    field("row_tiles", self.rowTiles);
    field("strip", self.strip);
    field("run", self.run);
    field("block", self.block);
  }
};

/// A matmul with the weights on the right. Its `n` and `k` are only the loops that go from vector
/// to vector, and all loops are in the order of their strides, slowest first.
struct NibbleMatmul : kernel::Contraction {
  /// Nothing unless the loops within a vector are dense, and split between units and lanes.
  static std::optional<NibbleMatmul> match(const kernel::Kernel &kernel, int64_t perUnit,
                                           int64_t lanes);

  kernel::Expr nibbles = nullptr;
  kernel::Loops inUnit, inLanes;
  bool unitIsAlongK = false, lanesAreAlongK = false;

  /// In nibbles.
  int64_t strideOf(const kernel::Loop &loop) const;
  /// Whether memory goes through N before it goes on along K.
  bool liesAlongN(int64_t vectors) const;
  /// The loops that a part of `rhs` varies with, other than through the nibbles.
  kernel::LoopSet otherLoops(kernel::Expr part) const;
};

/// Returns nothing for other kernels.
std::vector<kernel::Kernel> planNibbleDots(kernel::Kernel kernel, kernel::Pool &pool,
                                           const Cpu &cpu);
void emitNibbleDots(const kernel::Kernel &kernel, const NibbleDotsPlan &plan, Emission &emission);

} // namespace tw::cpu
