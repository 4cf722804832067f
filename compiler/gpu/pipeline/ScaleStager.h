// Emits the way of an operand's block scales from global memory, through shared memory, to the
// lanes that give them to a matrix instruction.
//
// A row of a tile has only a few scales in a step, a byte each, so one thread moves them all. A
// stage holds them row after row. Lanes that read them from global memory themselves would touch
// more cache lines than the operand's own loads do.
#pragma once

#include "compiler/gpu/Emission.h"
#include "compiler/gpu/pipeline/Staging.h"

namespace tw::gpu {

class ScaleStager {
public:
  /// The value of `tile` is the scale of each element, and `shape` is in elements too.
  ScaleStager(Emission &emission, OperandTile tile, const StageShape &shape,
              const MmaScales &scales);

  /// These are as in Stager.
  codegen::Values fetch(const kernel::Index &step);
  size_t fetchedValues() const { return rows.size(); }
  void deposit(mlir::ValueRange fetched, const kernel::Index &stage);

  /// The scale that `lane` gives for the fragment that starts at these positions in the tile.
  mlir::Value read(const kernel::Index &stage, const kernel::Index &lane,
                   const kernel::Index &alongSide, int64_t alongK);

private:
  codegen::Evaluator &e;
  const OperandTile tile;
  const StageShape shape;
  const MmaScales &scales;
  /// Those of one row in one step.
  const int64_t blocks;
  const kernel::BufferId buffer;
  /// Those that this thread moves. The last may lie past the tile.
  kernel::Shape rows;
};

} // namespace tw::gpu
