// An interleaved loop takes block scales straight to registers, a byte for each fragment in each
// lane. In their usual order, every row's few bytes of a step lie in another cache line. So a
// kernel may first copy them into the order in which they are used, which for weights is done once:
//
//   [batch][wave's part of the side][step][lane][slice][fragment]
//
// A lane then gets all its scales of a step with one load, and the instructions pick their bytes.
#pragma once

#include "compiler/gpu/matmul/TiledMatmul.h"

namespace tw::gpu {

/// The scales of one operand that a wave needs in a step.
class WaveScales {
public:
  WaveScales(const TiledMatmul &matmul, const MatmulPlan &plan, bool isLhs);

  /// Whether the scales are just an array of bytes, which a copy can stand for.
  static bool canShuffle(const TiledMatmul::Operand &operand);
  /// Returns the kernel that makes the copy, which `kernel` reads from then on.
  kernel::Kernel shuffle(kernel::Kernel &kernel, kernel::Pool &pool) const;

  /// `first` is where the wave's part starts along the side.
  codegen::Values fetch(codegen::Evaluator &e, const kernel::Index &batch,
                        const kernel::Index &first, const kernel::Index &step,
                        const kernel::Index &lane) const;
  /// One fragment's byte of what `fetch` gave.
  mlir::Value pick(codegen::Evaluator &e, mlir::ValueRange fetched, int64_t slice, int64_t number,
                   const kernel::Index &lane) const;

private:
  /// The scale that a lane gives for the fragment `item`, counted through all slices.
  kernel::Expr scaleAt(kernel::Pool &pool, kernel::Expr scale, const kernel::Index &batch,
                       const kernel::Index &first, const kernel::Index &step,
                       const kernel::Index &lane, const kernel::Index &item) const;
  kernel::Shape shuffledShape() const;
  /// Whether a row's unshuffled scales of a step are aligned words of memory. Each lane then loads
  /// them all, which takes fewer transactions than its own bytes would.
  bool liesInWords(kernel::Pool &pool) const;

  const TiledMatmul &matmul;
  const TiledMatmul::Operand &operand;
  const MmaScales &layout;
  const bool isShuffled;
  const int64_t tileK, waves, fragments, slices;
};

} // namespace tw::gpu
