// Emits one operand's way from global memory through the stages of shared memory to the registers
// of a fragment. Staging.h says which thread moves what, and layout/StageLayout.h where it goes.
#pragma once

#include "compiler/gpu/Emission.h"
#include "compiler/gpu/pipeline/Staging.h"

#include <map>

namespace tw::gpu {

/// How a wave reads one operand of a fragment from a stage.
struct FragmentRead {
  /// `wanted` is the operand's layout in the fragment. If the operand `liesAlongSide` in memory, it
  /// is staged that way where a read can transpose it.
  FragmentRead(const Chip &chip, const Fragment &fragment, const Layout &wanted,
               bool liesAlongSide);

  /// The shape of stages that suit this read.
  StageShape stages(int64_t side, int64_t k, int64_t count) const;

  const CopyAtom *atom;
  /// From each Lane to the start of the chunk that it names: the Row along the side, and the Column
  /// along K.
  Layout addresses;
  bool isKMajor;

private:
  /// The chunks that cover all banks once.
  int64_t bankChunks;
};

class Stager {
public:
  /// The threads that fill the stages, where those are not all of the workgroup's.
  struct Producers {
    kernel::Index thread;
    int64_t threads;
    kernel::BufferId buffer;
  };
  /// `copy` must suit the tile (Staging::suits); without one it goes through registers. Without
  /// `producers`, all threads fill stages that this reserves.
  Stager(Emission &emission, const OperandTile &tile, const StageShape &shape, const CopyAtom *copy,
         const std::optional<Producers> &producers = {});

  /// Whether `fetch` writes the stage itself, in the background.
  bool copies() const { return copy != nullptr; }
  /// Starts on one step of K. Returns the registers that `deposit` must then write.
  codegen::Values fetch(const kernel::Index &step, const kernel::Index &stage);
  size_t fetchedValues() const { return copy ? 0 : moves.size(); }
  void deposit(mlir::ValueRange fetched, const kernel::Index &stage);
  /// The same for one of a thread's blocks. A copy is always exactly one instruction, even past the
  /// end of K, and gives no value.
  size_t blocks() const { return moves.size(); }
  mlir::Value fetchBlock(size_t block, const kernel::Index &step, const kernel::Index &stage);
  void depositBlock(size_t block, mlir::Value fetched, const kernel::Index &stage);

  /// The offset in a stage of the chunk whose first element is at these positions in the tile.
  /// Swizzles become variables of the scope that first asks for them, so ask before any loop.
  kernel::Index offsetOf(const kernel::Index &alongSide, const kernel::Index &alongK);
  /// The same for the chunk that `lane` names, to read the fragment that starts there.
  kernel::Index offsetOf(const FragmentRead &read, const kernel::Index &lane,
                         const kernel::Index &alongSide, int64_t alongK);
  /// Reads the chunk at an offset from the first stage.
  mlir::Value read(const CopyAtom &atom, const kernel::Index &offset);

  const Staging staging;
  const int64_t stageElements;
  const kernel::BufferId buffer;

private:
  struct Move {
    Staging::Block block;
    /// Where in a stage each of its rows goes.
    kernel::Shape destinations;
  };
  kernel::Index swizzled(const kernel::Index &row, const kernel::Index &chunk);
  kernel::Index reordered(const kernel::Index &row);
  kernel::Index elementOffset(const kernel::Index &row, const kernel::Index &place) const;
  void writeRows(const Move &move, mlir::Value fetched, const kernel::Index &stage);
  void startCopy(const Move &move, const kernel::Index &step, const kernel::Index &stage);

  Emission &emission;
  codegen::Evaluator &e;
  const CopyAtom *copy;
  kernel::Index thread, wave;
  std::vector<Move> moves;
  std::map<std::pair<kernel::Index, kernel::Index>, kernel::Index> xors;
  std::map<kernel::Index, kernel::Index> reorderedRows;
};

} // namespace tw::gpu
