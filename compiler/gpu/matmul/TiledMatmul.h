// What follows from a matmul's plan: its fragments, its tiles, and how each operand is staged.
#pragma once

#include "compiler/gpu/matmul/MatmulPlan.h"
#include "compiler/gpu/matmul/QuantisedMma.h"
#include "compiler/gpu/pipeline/Stager.h"

namespace tw::gpu {

/// That of `atom`, or of outer products if that is null.
Fragment matmulFragment(const Chip &chip, const MmaAtom *atom, mlir::Type element);

/// The result's layout in two neighbouring fragments, under a plan that `pairsFragments`.
Layout pairedLayout(const Fragment &fragment);

struct TiledMatmul {
  TiledMatmul(const kernel::Kernel &kernel, const MatmulPlan &plan, kernel::Pool &pool,
              const Chip &chip);

  struct Operand {
    kernel::Expr value;
    /// `k` counts what is staged, which for small floats is bytes.
    kernel::Loop side, k;
    FragmentRead read;
    StageShape stages;
    /// These are as in QuantisedMma.h.
    llvm::SmallVector<int64_t, 2> chunkDistances{0};
    kernel::Expr scale = nullptr;
    bool isRecoded = false;
  };
  /// The operand's part in a batch, and in the tile of that number along its side.
  OperandTile tileOf(const Operand &operand, const kernel::Index &batch,
                     const kernel::Index &number) const {
    kernel::Gemm staged = gemm;
    staged.k = operand.k;
    return {staged, operand.value, operand.side, batch, number * operand.stages.side};
  }

  const std::optional<BlockScaled> blockScaled;
  /// Its operands lack the scales that `blockScaled` has.
  const kernel::Gemm gemm;
  const std::optional<QuantisedMma> quantised;
  /// What the stages hold.
  const mlir::Type element;
  const Fragment fragment;
  /// The result's columns in a tile. Siblings (kernel/cores/Siblings.h) share the plan's equally.
  const int64_t columns;
  const Operand lhs;
  /// One for each product.
  const llvm::SmallVector<Operand, 1> rights;
  /// How many there are along the batch, M and N.
  const kernel::Shape tiles;
  const int64_t threads;
};

} // namespace tw::gpu
