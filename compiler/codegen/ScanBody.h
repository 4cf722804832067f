// What the emitters of scans share: a kernel's terms, its combiner and its stores, on tuples of
// values. A value may be a vector over the lanes.
#pragma once

#include "compiler/codegen/Evaluator.h"
#include "compiler/kernel/cores/Scan.h"

namespace tw::codegen {

class ScanBody {
public:
  ScanBody(Evaluator &e, const kernel::Kernel &kernel);

  Values identities(int64_t width);
  Values combine(mlir::ValueRange earlier, mlir::ValueRange later);

  // `at` sets the rows and `along`.
  Values terms(kernel::Rewriter at, int64_t width);
  /// Makes the stores for the running `totals`, which follow those of `earlierBlocks`, if any. Does
  /// nothing in a kernel that gives only each row's total.
  void storeRunning(const kernel::Rewriter &at, mlir::ValueRange earlierBlocks,
                    mlir::ValueRange totals);
  /// Makes the stores of such a kernel, and does nothing in any other.
  void storeTotal(const kernel::Rewriter &at, mlir::ValueRange totals);

  /// Takes the total of its block so far, and returns it with the step's own terms.
  using Step = llvm::function_ref<Values(const kernel::Index &step, mlir::ValueRange earlierBlocks,
                                         mlir::ValueRange total)>;
  /// Runs `steps` in order, in blocks of `block` or with 0 in one. Returns the total of them all.
  Values sweep(const kernel::Index &steps, int64_t block, int64_t width, Step step);

  /// The terms and the stores.
  kernel::Exprs roots() const;

  const kernel::Order order;
  /// Stands for both the node's loops and the kernel's positions.
  const kernel::Loop along;

private:
  kernel::Exprs placeholders(mlir::ValueRange tuple);
  void store(kernel::Rewriter at, mlir::ValueRange totals);

  Evaluator &e;
  kernel::Scan scan;
  /// What `stores` have in place of the node's results.
  kernel::Exprs results;
  kernel::Exprs stores;
};

} // namespace tw::codegen
