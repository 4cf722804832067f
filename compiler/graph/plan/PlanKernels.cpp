// tw-plan-kernels: the target plans each kernel, and may put others before it.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/form/Sizes.h"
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

/// Returns the values of the outputs of `whole`, whose work `planned` do.
SmallVector<Value> write(ArrayRef<Kernel> planned, const Kernel &whole, Pool &pool,
                         OpBuilder &builder) {
  for (const Kernel &kernel : planned) {
    remarkIfSlow(kernel);
    writeKernel(kernel, pool, builder);
  }
  return llvm::map_to_vector(whole.outputs,
                             [&](const Output &output) { return pool.valueOf(output.buffer); });
}

/// The same, in a branch of the host program that takes the detour at the sizes that suit it.
SmallVector<Value> writeEither(const Detour &detour, ArrayRef<Kernel> planned, const Kernel &whole,
                               TypeRange types, Pool &pool, ImplicitLocOpBuilder &b) {
  auto valueOf = [&](const Index &index) {
    return materialize(index, b, [&](unsigned symbol) { return pool.valueOf(symbol); });
  };
  Value staysOn =
      arith::CmpIOp::create(b, arith::CmpIPredicate::ne, valueOf(detour.mismatch), valueOf(0));
  auto branch = scf::IfOp::create(b, types, staysOn, true, true);
  b.setInsertionPointToEnd(branch.thenBlock());
  scf::YieldOp::create(b, write(planned, whole, pool, b));
  b.setInsertionPointToEnd(branch.elseBlock());
  scf::YieldOp::create(b, write(detour.kernels, whole, pool, b));
  return branch.getResults();
}

LogicalResult plan(ModuleOp module) {
  std::unique_ptr<Target> target = targetOf(module);
  for (RunOp op : kernelsIn(module)) {
    if (op.getPlan())
      continue;
    Pool pool(module.getContext());
    Kernel whole = readKernel(op, pool);
    std::vector<Kernel> planned = planKernel(op, whole, pool, *target);
    std::optional<Detour> detour =
        op.getSymbols().empty() ? std::nullopt : target->planDetour(whole, pool);
    ImplicitLocOpBuilder b(op.getLoc(), op);
    op->replaceAllUsesWith(detour
                               ? writeEither(*detour, planned, whole, op.getResultTypes(), pool, b)
                               : write(planned, whole, pool, b));
    op.erase();
  }
  tidyHostProgram(module);
  return success();
}

} // namespace

const PassInfo planKernels{"tw-plan-kernels",
                           "Choose how each kernel runs, adding kernels that pack or split",
                           uses<KernelDialect, arith::ArithDialect, scf::SCFDialect>, plan};

} // namespace tw::graph
