// Takes the place of Stager::fetch for quantised weights. That would compute them at once, and so
// wait for memory. This only loads, and the arithmetic follows the current step's multiplications.
#pragma once

#include "compiler/gpu/Emission.h"
#include "compiler/gpu/pipeline/Staging.h"

namespace tw::gpu {

class Dequantiser {
public:
  Dequantiser(Emission &emission, const Staging &staging);

  codegen::Values fetch(const kernel::Index &step);
  size_t fetchedValues() const { return inputs.size(); }
  /// What Stager::deposit takes.
  codegen::Values decode(mlir::ValueRange fetched);

private:
  void findInputs(kernel::Expr part, llvm::DenseSet<kernel::Expr> &seen);

  codegen::Evaluator &e;
  /// It stands for any step in `blocks`.
  const kernel::Loop step;
  /// The elements of a block.
  const int64_t width;
  /// A thread's blocks, and all that they load or test in each step.
  kernel::Exprs blocks, inputs;
};

} // namespace tw::gpu
