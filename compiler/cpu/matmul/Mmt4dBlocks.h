// How a planned matmul is cut into blocks, and where its emitter stands among them.
#pragma once

#include "compiler/cpu/matmul/RegisterTile.h"

namespace tw::cpu {

struct Mmt4dBlocks {
  using Packing = Mmt4dPlan::Packing;

  Mmt4dBlocks(const kernel::Kernel &kernel, const Mmt4dPlan &plan, codegen::Evaluator &e);

  /// The least or greatest of two numbers, which must not be negative.
  kernel::Index smaller(const kernel::Index &x, const kernel::Index &y);
  kernel::Index larger(const kernel::Index &x, const kernel::Index &y);
  /// Where `load` has term `k` of a row or column of the current batch.
  kernel::Index offsetOf(kernel::Expr load, const kernel::Loop &side, const kernel::Index &position,
                         const kernel::Index &k);

  /// What a tile prefetches, `atOnce` lines at a time. A chunk's first tiles fetch the next block
  /// of the right operand. Each of the others fetches some of the rows from `nextRow` on.
  RegisterTile::Ahead lookahead(const kernel::Index &firstRow, const kernel::Index &nextRow,
                                const kernel::Index &column, const kernel::Index &segment,
                                int64_t atOnce, mlir::Value harmless);

  const Mmt4dPlan &plan;
  codegen::Evaluator &e;
  mlir::ImplicitLocOpBuilder &b;
  kernel::Pool &pool;
  kernel::Gemm gemm;
  /// The factors in their packed types.
  kernel::Expr lhs, rhs;
  int64_t m0 = plan.m0, n0 = plan.n0, k0 = plan.k0;
  int64_t mc = plan.mc, nc = plan.nc, kc = plan.kc;
  /// The terms that lie side by side in the left operand, unless all do.
  int64_t run = plan.run;
  int64_t segmentsPerBlock = run && run <= kc ? kc / run : 1;
  Packing packLeft = plan.packLhs, packRight = plan.packRhs;
  kernel::Index unknown = pool.symbol({});

  // The current strip, chunk and block of K.
  kernel::Index batch, nBlock, chunkRow;
  kernel::Index firstTerm, segments, steps;
  kernel::Expr isFirstBlock = nullptr, isLastBlock = nullptr;
};

} // namespace tw::cpu
