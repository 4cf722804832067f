// How threads divide the loading of an operand's tile. Nothing here emits code, so planners can ask
// it as well as the Stager can.
//
// A stage is rows of chunks. It is K-major if its rows run along K, which they do unless the
// operand's reads can take them along its own side, M or N. Each thread moves a few blocks, and a
// block is one chunk of one row. Where memory runs across the rows, it is that chunk of several
// rows, which the thread loads the other way and so transposes in its registers.
#pragma once

#include "compiler/gpu/Chip.h"
#include "compiler/gpu/layout/StageLayout.h"
#include "compiler/kernel/cores/Contraction.h"

namespace tw::gpu {

/// Whether neighbours along `loop` are neighbours in the memory that `value` mostly reads.
bool readsAlong(kernel::Expr value, const kernel::Gemm &gemm, const kernel::Loop &loop);

/// Whether each chunk of `value` along `loop` is an aligned chunk of memory, or else all zeros.
bool isMadeOfChunks(kernel::Pool &pool, kernel::Expr value, const kernel::Loop &loop);

/// The part of an operand that a workgroup takes.
struct OperandTile {
  kernel::Gemm gemm;
  kernel::Expr value;
  /// The operand's loop besides the batch and K.
  kernel::Loop side;
  /// The tile's batch, and where it starts along `side`.
  kernel::Index batch, first;
};

struct StageShape {
  /// The elements along the operand's side, and along K.
  int64_t side, k;
  int64_t stages;
  bool isKMajor;
  /// As in StageLayout::Options.
  int64_t spreadRows = lineChunks;
  bool inPanels = false;
  int64_t phaseRowBits = 0, phaseChunks = 1;
  /// From a row of a K-major stage to the position along the side that it holds, both as Columns,
  /// over one period. Rows that are loaded across may not be reordered.
  Layout sideOrder = {};
};

class Staging {
public:
  struct Block {
    kernel::Index row, chunk;
    /// False where the last round of blocks has more threads than blocks.
    kernel::Expr exists;
  };

  Staging(kernel::Pool &pool, const Chip &chip, OperandTile tile, const StageShape &shape,
          int64_t threads);

  std::vector<Block> blocksOf(const kernel::Index &thread) const;
  /// The elements of a block in one step of K, row after row, as the lanes of a vector.
  kernel::Expr source(const Block &block, const kernel::Index &step) const;
  /// Whether `copy` can move every block of every step.
  bool suits(const CopyAtom &copy, bool narrowIndices) const;

  const OperandTile tile;
  const StageShape shape;
  const int64_t threads, chunkElements;
  /// The rows of a stage, the chunks of a row, and the rows of a block.
  const int64_t rows, chunks, blockRows;
  /// As in StageLayout::Options.
  const int64_t swappedRuns;
  const StageLayout layout;

private:
  int64_t rowsInBlock() const;
  int64_t swappedRunsOn(const Chip &chip) const;

  kernel::Pool &pool;
};

} // namespace tw::gpu
