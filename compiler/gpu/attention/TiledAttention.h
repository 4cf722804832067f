// Attention in one pass over the keys; kernel/Attention.h has its form. A workgroup takes a tile of
// queries, and each of its waves keeps the scores and sums of whole rows in registers.
#pragma once

#include "compiler/gpu/Gpu.h"
#include "compiler/kernel/cores/Attention.h"

namespace tw::gpu {

/// Returns nothing for any other kernel, and for attention that is better off written out.
std::vector<kernel::Kernel> planAttention(kernel::Kernel kernel, kernel::Pool &pool,
                                          const GpuTarget &target);
void emitAttention(const kernel::Kernel &kernel, Emission &emission);

class OnlineSoftmax;

/// The queries and the columns of the result that a workgroup takes.
struct AttentionTile {
  /// Launches a workgroup for each tile.
  AttentionTile(const kernel::Kernel &kernel, Emission &emission, int64_t threads);

  /// The first key that `query` does not see.
  kernel::Index keyLimitOf(const kernel::Index &query) const;
  /// Runs `body` on each block of keys that any of the queries sees. The loop carries the states of
  /// `softmaxes`, one after another, and then `others`.
  codegen::Values forEachStep(llvm::ArrayRef<OnlineSoftmax> softmaxes, int64_t fragments,
                              mlir::ValueRange others, codegen::Evaluator::LoopBody body) const;

  const kernel::Kernel &kernel;
  Emission &emission;
  const kernel::Attention a;
  const kernel::Scoring scoring;
  const int64_t queries, keys, columns;
  const kernel::Index allSteps;
  kernel::Index batch, firstQuery, firstColumn, lane, wave;
  /// How many of `allSteps` the tile takes.
  mlir::Value steps;
};

/// The online softmax of 16 queries. Its values are a lane's items of 16 x 16 fragments that lie
/// side by side, in the layout of the chip's matrix instructions.
class OnlineSoftmax {
public:
  /// The key or result column that a column of a fragment stands for, counted from the tile's
  /// first.
  using Place = llvm::function_ref<kernel::Index(int64_t fragment, const kernel::Index &column)>;

  /// The powers of two by which things are too large, to keep them clear of the denormals.
  struct Exponents {
    int products, weights, values;
  };

  OnlineSoftmax(const AttentionTile &tile, kernel::Index firstQuery, Exponents exponents = {});

  /// The state is the sums of `fragments` fragments, and then what else this class carries.
  codegen::Values start(int64_t fragments) const;
  /// Gives the weights of one step's products, and scales the sums in `state` to match them.
  codegen::Values weigh(llvm::MutableArrayRef<mlir::Value> state, mlir::ValueRange products,
                        const kernel::Index &step, Place keyOf = inOrder) const;
  /// Ends a block of a long sum (LongSums.h). `totals` is a state too.
  void endBlock(llvm::MutableArrayRef<mlir::Value> totals,
                llvm::MutableArrayRef<mlir::Value> state) const;
  /// Takes the exponents out of the last state.
  void scaleBack(llvm::MutableArrayRef<mlir::Value> state) const;
  /// Runs the kernel's stores.
  void finish(mlir::ValueRange state, Place columnOf = inOrder) const;

  static kernel::Index inOrder(int64_t fragment, const kernel::Index &column) {
    return column + fragment * matrixSide;
  }
  /// Which of the lane's rows an item is in.
  int64_t rowOf(size_t item) const { return itemRows[item % items]; }

  /// A lane's share of a fragment.
  const int64_t items;
  const ResultLayout layout;

private:
  codegen::Values scoresOf(mlir::ValueRange products, const kernel::Index &firstKey, Place keyOf,
                           bool allSeen) const;
  mlir::Value acrossLanes(kernel::Combiner combiner, mlir::Value value) const;
  /// 2^bias exp(factor (score - maximum))
  mlir::Value weightOf(mlir::Value score, mlir::Value maximum, int bias) const;
  mlir::Value real(double value) const;

  const AttentionTile &tile;
  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  kernel::Index firstQuery;
  llvm::SmallVector<int64_t> itemRows;
  int64_t rows = 0;
  Exponents exponents;
};

} // namespace tw::gpu
