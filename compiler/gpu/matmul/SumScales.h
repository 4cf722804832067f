// fp8 operands whose scales hold for a whole step along K, as DeepSeek's for blocks of 128 do. No
// instruction takes such scales, and a scaled element fits no narrow type. So a step multiplies the
// elements as they are stored, into sums that start from zero, and adds those to the accumulators
// times the scales of their row and column.
//
// A step's scales wait in shared memory beside its elements.
#pragma once

#include "compiler/gpu/Emission.h"
#include "compiler/gpu/pipeline/Staging.h"

namespace tw::gpu {

/// One operand's.
class SumScales {
public:
  /// The value of `tile` is the scale of each element.
  SumScales(Emission &emission, OperandTile tile, const StageShape &shape);

  /// These are as in Stager.
  codegen::Values fetch(const kernel::Index &step);
  size_t fetchedValues() const { return rows.size(); }
  void deposit(mlir::ValueRange fetched, const kernel::Index &stage);

  /// The scales at `first + own` in the tile, where `first` starts a fragment and `own` varies with
  /// the lanes of an accumulator. It is one number if they are the same.
  mlir::Value read(const kernel::Index &stage, const kernel::Index &first,
                   const kernel::Index &own);

private:
  codegen::Evaluator &e;
  const OperandTile tile;
  const StageShape shape;
  const kernel::BufferId buffer;
  /// Those that this thread moves. The last may lie past the tile.
  kernel::Shape rows;
};

} // namespace tw::gpu
