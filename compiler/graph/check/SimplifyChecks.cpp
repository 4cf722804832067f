// tw-simplify-checks: drops the checks that cannot fail or that were made before, and keeps the
// rest out of fusion's way. Checks.h has the whole picture.
#include "compiler/graph/Passes.h"
#include "compiler/graph/check/Checks.h"
#include "compiler/graph/check/Ranges.h"
#include "compiler/kernel/expr/Accesses.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"
#include "compiler/kernel/transform/Transforms.h"

#include "mlir/IR/Dominance.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// Bounds on what a check computes again for itself.
constexpr int64_t costLimit = 64;
constexpr int roundLimit = 16;

class Simplifier {
public:
  explicit Simplifier(MLIRContext *context) : pool(context), ranges(pool) {}

  void simplify(host::AssertZeroOp check) {
    RunOp producer = producerOf(check);
    Kernel kernel = readKernel(producer, pool);
    if (kernel.stores.size() != 1 || !producer->hasOneUse())
      return;
    for (int round = 0; round < roundLimit && inlineIndexArithmetic(kernel); ++round) {
    }
    if (ranges.of(kernel.stores[0]->stored()).umax().isZero() || tripCount(kernel.loops) == 0 ||
        isRepeated(check, kernel))
      return check.erase();
    Kernel copy = Kernel::filling(pool, pool.buffer(), kernel.loops, kernel.stores[0]->stored());
    copy.origins = kernel.origins;
    OpBuilder builder(check);
    check.getOffendersMutable().assign(writeKernel(copy, pool, builder).getResult(0));
  }

private:
  /// The check of `x[i + 1]` adds for itself. If it read the sum, that would have two readers, and
  /// could no longer be fused into the gather. Returns whether anything changed.
  bool inlineIndexArithmetic(Kernel &check) {
    Rewriter rewriter(pool);
    for (Expr load : loadsOf(check.stores)) {
      auto op = pool.valueOf(load->id).getDefiningOp<RunOp>();
      if (!op || !op.getInits().empty() || !load->data().empty() || !load->type.isInteger() ||
          !llvm::all_of(op.getInputs(),
                        [](Value x) { return getElementTypeOrSelf(x).isInteger(); }))
        continue;
      if (Kernel source = readKernel(op, pool); loopsIn(source.stores).empty())
        if (Expr value = valueAt(pool, source, load, {}))
          rewriter.replace(load, value);
    }
    Exprs inlined = rewriter(check.stores);
    if (inlined == check.stores || costOf(inlined) > costLimit)
      return false;
    check.stores = inlined;
    return true;
  }

  /// As where each layer writes its key-value cache at the same positions.
  bool isRepeated(host::AssertZeroOp check, Kernel kernel) {
    flatten(kernel, pool);
    auto &alike = made[kernel.stores[0]->stored()];
    for (auto &[earlier, loops] : alike)
      if (loops == kernel.loops && dominance.properlyDominates(earlier, check.getOperation()))
        return true;
    alike.emplace_back(check, kernel.loops);
    return false;
  }

  Pool pool;
  Ranges ranges;
  DominanceInfo dominance;
  DenseMap<Expr, SmallVector<std::pair<Operation *, Loops>, 1>> made;
};

LogicalResult run(ModuleOp module) {
  if (optLevelOf(module) == 0)
    return success();
  bool hasChecks = false;
  for (auto function : module.getOps<func::FuncOp>()) {
    SmallVector<host::AssertZeroOp> checks;
    function.walk([&](host::AssertZeroOp check) { checks.push_back(check); });
    if (checks.empty())
      continue;
    hasChecks = true;
    Simplifier simplifier(module.getContext());
    for (host::AssertZeroOp check : checks)
      simplifier.simplify(check);
    // Fusion gives a tensor with several readers to the first, which should not be a check.
    for (const CheckGroup &group : groupChecks(function, findStateWriters(function)))
      for (host::AssertZeroOp check : group.checks) {
        if (RunOp producer = producerOf(check); producer->hasOneUse())
          producer->moveBefore(group.before);
        check->moveBefore(group.before);
      }
  }
  if (hasChecks)
    tidyHostProgram(module);
  return success();
}

} // namespace

const PassInfo simplifyChecks{"tw-simplify-checks",
                              "Drop the checks of data that cannot fail, and delay the others",
                              uses<KernelDialect>, run};

} // namespace tw::graph
