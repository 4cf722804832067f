// A kernel: an iteration space, and the stores that happen at each of its points.
#pragma once

#include "compiler/kernel/dialect/Dialect.h"
#include "compiler/kernel/expr/Expr.h"
#include "compiler/kernel/plan/Plan.h"

namespace tw::kernel {

struct Output {
  BufferId buffer;
  mlir::Type element;
  Shape shape;
  /// The buffer whose contents the output starts with. Outputs that have one come first.
  std::optional<BufferId> initial;
};

struct Kernel {
  /// Independent iterations, except for the last `ordered` loops.
  Loops loops;
  unsigned ordered = 0;
  llvm::SmallVector<Output, 1> outputs;
  /// At each point every value is computed before the first store happens. In a kernel without
  /// `loops`, the last may be a Report.
  Exprs stores;
  /// The user's ops that went into it, the one that it is built around first.
  llvm::SmallVector<mlir::Location> origins;
  Plan plan;

  mlir::Location location() const;
  /// The buffers that it loads and does not write, in order of first use.
  llvm::SmallVector<BufferId> inputs() const;
  bool reports() const { return !stores.empty() && stores.back()->kind == Node::Report; }
  /// A kernel that gives every element of a new `buffer` the value at its point of `loops`.
  static Kernel filling(Pool &pool, BufferId buffer, Loops loops, Expr value);
};

/// The kernel's loop of that id. A kernel leaves out its loops of extent 1.
Loop loopNumbered(const Kernel &kernel, LoopId id);

/// Reads `op`. Buffers and symbols get the pool's numbers for the op's operands and results, and
/// symbols that are constants are folded.
Kernel readKernel(RunOp op, Pool &pool);
/// Reads `op` with its inputs, outputs and symbols numbered from 0 in that order, so that kernels
/// which differ only in their operands are equal.
Kernel readAnonymousKernel(RunOp op, Pool &pool);
/// Writes the kernel, and makes the op's results the pool's values for its outputs.
RunOp writeKernel(const Kernel &kernel, Pool &pool, mlir::OpBuilder &builder);

} // namespace tw::kernel
