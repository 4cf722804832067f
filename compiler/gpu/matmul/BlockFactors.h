// The scales of SumScales.h in an interleaved loop, where they go straight to registers. The matrix
// instruction sums each block of K from zero. A multiply-add for each element of the result then
// adds that to the accumulator, times the factors of its row and its column.
#pragma once

#include "compiler/gpu/matmul/TiledMatmul.h"

namespace tw::gpu {

inline constexpr int64_t factorBlock = 128;

class BlockFactors {
public:
  /// The positions in the result of a lane's items, for each of its wave's rows and columns of
  /// fragments.
  BlockFactors(codegen::Evaluator &e, const TiledMatmul &matmul, int64_t tileK, kernel::Index batch,
               kernel::Shape rows, kernel::Shape columns);

  /// The distinct factors of a step. All columns of a tile often share one.
  codegen::Values fetch(const kernel::Index &step) const;
  /// What one fragment's sums over a block of that step are to be multiplied by.
  mlir::Value pick(mlir::ValueRange fetched, int64_t block, size_t row, size_t column);
  mlir::Value addScaled(mlir::Value accumulator, mlir::Value sums, mlir::Value factor) const;

private:
  /// For each block, those of the rows and then those of the columns.
  kernel::Exprs allOf(const kernel::Index &step) const;

  codegen::Evaluator &e;
  const TiledMatmul &matmul;
  const int64_t tileK;
  const kernel::Index batch;
  const kernel::Shape rows, columns;
  /// From a position in `allOf` to one in `fetch`, and back.
  llvm::SmallVector<size_t> places, firsts;
  llvm::DenseMap<std::pair<mlir::Value, mlir::Value>, mlir::Value> products;
};

} // namespace tw::gpu
