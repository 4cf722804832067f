// tw-plan-kernels: the target plans each kernel, and may put others before it.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/plan/Candidates.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// Contractions with more multiply-adds than this are worth a remark on the plain path.
constexpr double largeContraction = 1 << 24;

void remarkIfSlow(const Kernel &kernel) {
  std::optional<Contraction> contraction = matchContraction(kernel);
  if (kernel.plan.path() == "plain" && contraction &&
      contraction->multiplyAdds() > largeContraction)
    emitRemark(kernel.origins.front())
        << "this contraction takes the plain path: " << kernel.plan.reason;
}

LogicalResult plan(ModuleOp module) {
  std::unique_ptr<Target> target = targetOf(module);
  for (RunOp op : kernelsIn(module)) {
    if (op.getPlan())
      continue;
    Pool pool(module.getContext());
    Kernel whole = readKernel(op, pool);
    OpBuilder builder(op);
    for (const Kernel &planned : planKernel(op, whole, pool, *target)) {
      remarkIfSlow(planned);
      writeKernel(planned, pool, builder);
    }
    op->replaceAllUsesWith(llvm::map_to_vector(
        whole.outputs, [&](const Output &output) { return pool.valueOf(output.buffer); }));
    op.erase();
  }
  tidyHostProgram(module);
  return success();
}

} // namespace

const PassInfo planKernels{"tw-plan-kernels",
                           "Choose how each kernel runs, adding kernels that pack or split",
                           uses<KernelDialect>, plan};

} // namespace tw::graph
