// A wave's share of a matmul, whichever loop takes it through K. A workgroup owns a tile of the
// result, in its waves' accumulators, and goes through K in steps.
//
// A step is cut along K into slices as deep as a fragment. For each slice, a wave reads a column of
// fragments of the left operand and a row of the right one, and multiplies every pair. With
// siblings, that row has as many fragments of each right operand, so a lane holds all the sums of
// its elements of the result.
#pragma once

#include "compiler/gpu/matmul/TileOrder.h"
#include "compiler/gpu/matmul/TiledMatmul.h"
#include "compiler/gpu/pipeline/ScaleStager.h"

#include <deque>

namespace tw::gpu {

class MatmulWave {
protected:
  /// Launches a workgroup for each tile, and reserves the stages.
  MatmulWave(const kernel::Kernel &kernel, const MatmulPlan &plan, Emission &emission);

  /// A wave's part of the tile along M or N.
  struct WavePart {
    kernel::Index first;
    int64_t fragments = 0, fragmentSize = 0;

    kernel::Index startOf(int64_t number) const { return first + number * fragmentSize; }
  };
  struct Operand {
    const TiledMatmul::Operand &source;
    const WavePart &part;
    std::optional<Stager> stager;
    /// An interleaved loop has none, as it takes scales straight to registers.
    std::optional<ScaleStager> scales;
    /// For each slice, where this lane reads each chunk of its wave's fragments.
    std::vector<kernel::Shape> offsets;
  };

  /// The fragments of all right operands that a wave has in a slice.
  int64_t fragmentsInRow() const { return columns.fragments * gemm.productCount(); }
  size_t slices() const { return operands[0].offsets.size(); }
  bool takesScales() const { return fragment.atom && fragment.atom->a.scales; }

  /// Row after row.
  codegen::Values zeroAccumulators();
  /// `start` is the offset of the stage.
  mlir::Value readFragment(Operand &operand, size_t slice, int64_t number,
                           const kernel::Index &start);
  mlir::Value multiplyFragments(mlir::Value left, mlir::Value right, mlir::Value accumulator,
                                mlir::ValueRange scales);
  void writeResults(mlir::ValueRange accumulators);

  const kernel::Kernel &kernel;
  const MatmulPlan &plan;
  Emission &emission;
  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  const TiledMatmul matmul;
  const kernel::Gemm &gemm;
  const Fragment &fragment;
  mlir::Type element;
  /// As much of a step as `offsets` cover.
  int64_t unrolledK;
  TilePosition tile;
  kernel::Index lane;
  WavePart rows, columns;
  /// The left operand, and then the right ones.
  std::deque<Operand> operands;

private:
  void prepare(const TiledMatmul::Operand &source, const WavePart &part,
               const kernel::Index &tileNumber, bool isCopied);
};

} // namespace tw::gpu
