// What follows from a matmul's plan: its fragments, its tiles, and how each operand is staged.
#pragma once

#include "compiler/gpu/matmul/MatmulPlan.h"
#include "compiler/gpu/pipeline/Stager.h"

namespace tw::gpu {

/// That of `atom`, or of outer products if that is null.
Fragment matmulFragment(const Chip &chip, const MmaAtom *atom, mlir::Type element);

struct TiledMatmul {
  TiledMatmul(const kernel::Kernel &kernel, const MatmulPlan &plan, kernel::Pool &pool,
              const Chip &chip);

  struct Operand {
    kernel::Expr value;
    kernel::Loop side;
    FragmentRead read;
    StageShape stages;
  };
  /// The operand's part in a batch, and in the tile of that number along its side.
  OperandTile tileOf(const Operand &operand, const kernel::Index &batch,
                     const kernel::Index &number) const {
    return {gemm, operand.value, operand.side, batch, number * operand.stages.side};
  }

  const kernel::Gemm gemm;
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
