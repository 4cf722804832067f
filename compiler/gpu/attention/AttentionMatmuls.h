// Attention's operands and its two matmuls, in the emitters that chips share.
//
// Queries go straight to registers. Keys and values pass through shared memory. A wave's
// queries are one or more blocks, each a fragment high, and lists of values hold the blocks' shares
// one after another.
#pragma once

#include "compiler/gpu/attention/AttentionTile.h"
#include "compiler/gpu/matmul/Denormals.h"
#include "compiler/gpu/pipeline/Stager.h"

namespace tw::gpu {

class AttentionMatmuls {
public:
  /// `firstQueries` has the start of each block, and is read at every use.
  static std::unique_ptr<AttentionMatmuls> create(const AttentionTile &tile,
                                                  const Fragment &fragment, DenormalGuard &guard,
                                                  const kernel::Shape &firstQueries);
  virtual ~AttentionMatmuls() = default;

  /// Adds the dot products of the queries and the staged keys, over one part of the head.
  virtual void multiplyKeys(const kernel::Index &part, codegen::Values &products) = 0;
  /// Adds the weights times the staged values to the accumulators in the softmaxes' `states`.
  virtual void multiplyValues(codegen::Values &states, codegen::Values &weights) = 0;
  /// The layout of a fragment of those accumulators.
  virtual Layout resultLayout() const = 0;

  /// The key of a step that a column of its scores stands for.
  kernel::Index keyOf(const kernel::Index &column) const;
  /// Shows the guard all the wave's queries in one part of the head.
  void watchQueries(const kernel::Index &part);
  llvm::MutableArrayRef<mlir::Value> shareOf(llvm::MutableArrayRef<mlir::Value> all,
                                             size_t block) const;

  /// How many stages of keys a head takes. Stager::fetch counts all parts of all steps.
  const kernel::Index parts;
  /// The fragments of a block's scores in a step, and of its result.
  const int64_t keyFragments, columnFragments;
  std::optional<Stager> keys, values;

protected:
  AttentionMatmuls(const AttentionTile &tile, const Fragment &fragment, DenormalGuard &guard,
                   const kernel::Shape &firstQueries);
  void stage(StageShape ofKeys, const StageShape &ofValues);
  /// A chunk's worth of a block's queries, at positions that vary with the vector's lanes.
  mlir::Value query(size_t block, const kernel::Index &row, const kernel::Index &depth);
  /// This lane's part of a fragment's left operand, from `first` along the head.
  mlir::Value queryOperand(size_t block, const kernel::Index &first);

  const AttentionTile &tile;
  const kernel::Attention &attention;
  const Fragment &fragment;
  DenormalGuard &guard;
  const kernel::Shape &firstQueries;
  codegen::Evaluator &e;
  const int64_t chunk, items;
  /// Stages are padded for their swizzle, and what is only padding is not multiplied.
  const int64_t usedDepth;
  /// From a Column of the scores to its key, over one period.
  Layout keyOrder;
};

/// The weights come out of the first matmul in the accumulator's layout, and must go into the
/// second in the left operand's. Both give a lane the same rows, but maybe other columns. No value
/// need move for that: the keys are staged in the order that makes a lane's columns the right ones.
///
/// With a 16 x 16 MFMA, lane 0 holds columns 0-3 and 16-19 of the scores, and must give keys 0-7 of
/// the weights. So columns 16-19 stand for keys 4-7.
class MatmulsByInstructions final : public AttentionMatmuls {
public:
  /// Several `stages` are for the interleaved emitter. The methods here use only the first.
  MatmulsByInstructions(const AttentionTile &tile, const Fragment &fragment, DenormalGuard &guard,
                        const kernel::Shape &firstQueries, int64_t stages);

  void multiplyKeys(const kernel::Index &part, codegen::Values &products) override;
  void multiplyValues(codegen::Values &states, codegen::Values &weights) override;
  Layout resultLayout() const override { return result; }

  using AttentionMatmuls::queryOperand, AttentionMatmuls::usedDepth;
  FragmentRead keyRead, valueRead;
  /// For each slice of K as deep as a fragment, where this lane reads each fragment.
  std::vector<kernel::Shape> keyOffsets, valueOffsets;

private:
  std::vector<kernel::Shape> offsetsIn(Stager &stager, const FragmentRead &read, int64_t k,
                                       int64_t fragments);
  /// Adds to one fragment of `accumulators`, which are scalars.
  void multiply(llvm::MutableArrayRef<mlir::Value> accumulators, size_t number, mlir::Value left,
                mlir::Value right);

  Layout result;
};

} // namespace tw::gpu
