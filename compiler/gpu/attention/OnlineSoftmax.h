// All that happens between and after attention's two matmuls, for one fragment's rows of queries.
//
// Its values are a lane's items of fragments that lie side by side, in the accumulator's layout. So
// a lane holds some keys of one or more rows, and shares each row with a few other lanes. The state
// that the loop over the keys carries is
//
//   the accumulators of the result | for each row, the total of this lane's weights | each maximum
#pragma once

#include "compiler/gpu/attention/AttentionTile.h"

namespace tw::gpu {

class OnlineSoftmax {
public:
  /// The key or the result's column that a column of the fragments stands for. Both count from the
  /// tile's first.
  using Renumbering = llvm::function_ref<kernel::Index(const kernel::Index &column)>;

  /// The powers of two by which things are too large, to keep them clear of the denormals.
  struct Exponents {
    int products, weights, values;
  };

  OnlineSoftmax(const AttentionTile &tile, const Fragment &fragment, kernel::Index firstQuery,
                Exponents exponents = {});

  /// The state before the first key, with the accumulators of that many fragments.
  codegen::Values start(int64_t fragments) const;
  /// Gives the weights of one step's dot products of queries and keys, and scales the accumulators
  /// in `state` to match them.
  codegen::Values weigh(llvm::MutableArrayRef<mlir::Value> state, mlir::ValueRange products,
                        const kernel::Index &step, Renumbering keyOf = nullptr) const;

  // The same in pieces, for an emitter that places each instruction.

  /// Gives the step's scores. A row's maximum stays as it is while no weight in the wave would pass
  /// 2^8, so the accumulators are seldom scaled.
  codegen::Values raiseMaxima(llvm::MutableArrayRef<mlir::Value> state, mlir::ValueRange products,
                              const kernel::Index &step, Renumbering keyOf) const;
  /// How far one of those scores lies above its row's maximum, and the weight that this makes.
  mlir::Value gapOf(mlir::ValueRange state, size_t item, mlir::Value score) const;
  mlir::Value weightOfGap(mlir::Value gap, int exponent = 0) const;
  void addToTotal(llvm::MutableArrayRef<mlir::Value> state, size_t item, mlir::Value weight) const;

  /// Ends a block of a long sum (LongSums.h). `totals` is a state too.
  void endBlock(llvm::MutableArrayRef<mlir::Value> totals,
                llvm::MutableArrayRef<mlir::Value> state) const;
  /// Takes the exponents out of the last state.
  void scaleBack(llvm::MutableArrayRef<mlir::Value> state) const;
  /// Runs the kernel's stores. `layout` is that of a fragment of the accumulators, whose rows must
  /// be as in the scores.
  void finish(mlir::ValueRange state, const Layout &layout) const;

private:
  /// Which of the lane's rows an item is in.
  int64_t rowOf(size_t item) const { return ownTile.at({.item = int64_t(item)}).row; }
  codegen::Values scoresOf(mlir::ValueRange products, const kernel::Index &firstKey,
                           Renumbering keyOf, bool allSeen) const;
  /// With the masks that this step needs.
  codegen::Values scoresIn(const kernel::Index &step, mlir::ValueRange products,
                           Renumbering keyOf) const;
  /// `first` combined with those of `values` that are in one of the lane's rows.
  mlir::Value alongRow(kernel::Combiner combiner, mlir::Value first, mlir::ValueRange values,
                       int64_t row) const;
  mlir::Value acrossLanes(kernel::Combiner combiner, mlir::Value value) const;
  /// 2^exponent exp(factor (score - maximum))
  mlir::Value weightOf(mlir::Value score, mlir::Value maximum, int exponent) const;
  mlir::Value real(double value) const;

  const AttentionTile &tile;
  const Fragment &fragment;
  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  kernel::Index firstQuery;
  Exponents exponents;
  /// A lane's share of a fragment.
  Layout ownTile;
  int64_t items, rows;
};

} // namespace tw::gpu
