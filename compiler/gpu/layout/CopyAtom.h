// An instruction that moves bytes, as a row of a chip's table.
#pragma once

#include "compiler/gpu/layout/Layout.h"

#include "llvm/ADT/StringRef.h"

namespace tw::gpu {

/// The widest access of one lane. Tiles move in chunks of this size.
inline constexpr int64_t chunkBytes = 16;
inline constexpr int64_t chunkElements(int64_t elementBits) { return chunkBytes * 8 / elementBits; }

struct CopyAtom {
  enum class Kind : uint8_t {
    /// A lane's own chunk goes to its registers.
    Load,
    /// A wave's chunks go from shared memory to registers, dealt out among the lanes: `ldmatrix`,
    /// or `ds_read_b64_tr_b16`, which takes half a chunk from each lane.
    MatrixLoad,
    /// A lane's chunk goes from global to shared memory in the background: `cp.async`, or a buffer
    /// load to LDS.
    Async,
    /// One thread has a whole tile moved between global and shared memory: TMA.
    Tensor,
  };
  enum class Addressing : uint8_t {
    Pointer,
    /// A base that the lanes share, and a 32-bit offset each. A lane is masked by replacing its
    /// offset with one that is out of range.
    Buffer,
    /// Coordinates in a tensor that the host has described.
    TensorMap,
  };

  Kind kind;
  llvm::StringLiteral mnemonic;
  Addressing addressing = Addressing::Pointer;

  // For reads of shared memory.

  /// Which byte of the wave's chunks each lane receives as each of its own bytes: from Item and
  /// Lane to the lane that gave the chunk's address, and the byte in that chunk as the Item.
  Layout source = {};
  /// The lanes that shared memory serves in the same cycle as lane 0. Only those of one such phase
  /// can have a bank conflict.
  Layout phase = {};
  /// If not zero, it transposes elements of this many bits.
  int64_t transposedBits = 0;

  // For copies to shared memory.

  /// Whether a masked lane writes zeros. Otherwise only tiles without padding can be copied.
  bool fillsZeros = false;
  /// Whether the wave gives one destination, after which its lanes' chunks follow each other.
  bool hasOneDestination = false;
  /// Whether a read of any shared memory waits for the copies that were started before it, unless
  /// the kernel is scheduled (simt/Simt.h).
  bool delaysReads = false;
  /// How many groups of copies are worth having on their way at once.
  int64_t groupsInFlight = 1;

  /// A read of shared memory in which each lane gets the chunk that it names.
  static CopyAtom plainRead(llvm::StringLiteral mnemonic, int64_t waveSize, Layout phase);

  /// For a read that is to leave an operand in the layout `wanted`: from each Lane to the Row and
  /// Column at which the chunk that it must name starts.
  Layout addressesFor(const Layout &wanted) const;
};

} // namespace tw::gpu
