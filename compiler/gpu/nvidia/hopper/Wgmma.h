// A `wgmma` atom as its planners and emitters see it, and the descriptors of its operands.
#pragma once

#include "compiler/gpu/layout/StageLayout.h"
#include "compiler/gpu/nvidia/hopper/HopperWriter.h"

namespace tw::gpu::nvidia {

/// The longest row that TMA swizzles, which is what a stage holds of each row where it can.
inline constexpr int64_t lineBytes = lineChunks * chunkBytes;

struct Wgmma {
  /// Throws an Error if the chip has none for such operands.
  Wgmma(const Chip &chip, mlir::Type element);

  /// The instruction that gives `n` columns.
  std::string mnemonic(int64_t n) const { return llvm::formatv(atom.mnemonic.str().c_str(), n); }
  /// A thread's accumulators for that many.
  int64_t items(int64_t n) const { return n / fragment.n * fragment.items(); }

  const MmaAtom &atom;
  /// One warp's square of the result, and of a left operand in registers.
  const Fragment fragment;
  /// Those of a warpgroup.
  const int64_t warps, threads;
  const int64_t elementBytes, lineElements;
};

/// The PTX ISA's matrix descriptor, which tells `wgmma` how a swizzled tile lies in shared memory:
///
///   bits 0-13   its address        bits 32-45   the distance between groups of eight rows
///   bits 16-29  `panelBytes`       bits 62-63   the swizzle
///
/// Addresses and distances are in chunks.
struct MatrixDescriptor {
  /// 32, 64 or 128, which is also the width of the swizzle.
  int64_t rowBytes = lineBytes;
  /// From one panel to the next, for a tile whose rows run along M or N. Otherwise unused.
  int64_t panelBytes = chunkBytes;

  mlir::Value lowWord(HopperWriter &writer, mlir::Value address, int64_t offset = 0) const;
  uint32_t highWord() const;
  /// The whole descriptor, for the tile that starts `offset` bytes after `address`.
  mlir::Value at(HopperWriter &writer, mlir::Value address, int64_t offset) const;
  /// The same as PTX that leaves it in the register `name`, where `operand` is the number of the
  /// tile's lowWord. It needs a register `low`, and keeps the descriptors out of LLVM's hands.
  std::string inPtx(llvm::StringRef name, size_t operand, int64_t offset) const;
};

} // namespace tw::gpu::nvidia
