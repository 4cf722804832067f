// tw-hoist-epilogues. A batch norm after a convolution has a factor for each channel, which takes a
// square root and a division. Fused into the convolution, every thread computes that again for each
// of its columns. If the statistics are weights, fusion has left the factors in a kernel that runs
// at load. If they are arguments, this gives them a small kernel of their own, and tw-batch-kernels
// then makes a few launches of all such kernels.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/plan/Target.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// A value is stored only if this many elements of the result use each of its own.
constexpr double leastUses = 256;

bool isCostly(Expr value) {
  return llvm::any_of(postOrder(value), [](Expr part) {
    return part->is<arith::DivFOp, math::SqrtOp, math::RsqrtOp, math::ExpOp, math::TanhOp>();
  });
}

/// The largest parts of the epilogue that are costly, and made of arguments that vary along
/// `columns` and nothing else. Each comes after those that it is made of.
Exprs factorsOf(const Kernel &kernel, const Pool &pool, LoopSet columns) {
  DenseSet<Expr> inSums(llvm::from_range, postOrder(loopsIn(kernel.stores))), ofColumns;
  DenseSet<Expr> factors;
  for (Expr expr : postOrder(kernel.stores)) {
    bool isOwn =
        expr->kind == Node::Op || expr->kind == Node::Constant ||
        (expr->kind == Node::Load && expr->data().empty() && isArgument(pool.valueOf(expr->id)));
    if (isOwn && (expr->varies & ~columns).none() &&
        llvm::all_of(expr->operands, [&](Expr operand) { return ofColumns.contains(operand); }))
      ofColumns.insert(expr);
    else if (!inSums.contains(expr))
      for (Expr operand : expr->operands)
        if (ofColumns.contains(operand) && operand->varies == columns && isCostly(operand))
          factors.insert(operand);
  }
  return llvm::filter_to_vector<4>(postOrder(kernel.stores),
                                   [&](Expr expr) { return factors.contains(expr); });
}

/// The loop along which the result is contiguous, then that with the next one out, and so on while
/// each element is used often. The channels of a grouped convolution are two loops.
SmallVector<Loops> columnsOf(const Kernel &kernel) {
  Index offset = kernel.stores[0]->offset();
  SmallVector<Loops> choices;
  for (Loops columns;; choices.push_back(columns)) {
    const Loop *next = llvm::find_if(kernel.loops, [&](const Loop &loop) {
      return loop.extent.valueOr(0) > 1 && offset.stride(loop.id) == tripCount(columns);
    });
    if (next == kernel.loops.end())
      return choices;
    columns.insert(columns.begin(), *next);
    if (estimate(kernel.loops) < leastUses * estimate(columns))
      return choices;
  }
}

void hoist(RunOp op, Kernel &kernel, Pool &pool, ArrayRef<Expr> factors, ArrayRef<Loop> columns) {
  // Storing a factor rewrites those that are made of it, so the last goes first.
  Kernel first;
  for (Expr factor : llvm::reverse(factors)) {
    Kernel own = storeFirst(kernel, pool, factor, columns);
    llvm::append_range(own.outputs, first.outputs);
    llvm::append_range(own.stores, first.stores);
    first = own;
  }
  OpBuilder builder(op);
  writeKernel(first, pool, builder);
  op->replaceAllUsesWith(writeKernel(kernel, pool, builder).getOutputs());
  op.erase();
}

void hoistFrom(RunOp op) {
  Pool pool(op.getContext());
  Kernel kernel = readKernel(op, pool);
  if (!matchContractionOrSiblings(kernel))
    return;
  for (const Loops &columns : columnsOf(kernel))
    if (Exprs factors = factorsOf(kernel, pool, setOf(columns)); !factors.empty())
      return hoist(op, kernel, pool, factors, columns);
}

LogicalResult run(ModuleOp module) {
  if (optLevelOf(module) >= 3)
    for (RunOp op : kernelsIn(module))
      // A matmul has two inputs of its own.
      if (!op.getPlan() && op.getInputs().size() > 2 && llvm::any_of(op.getInputs(), isArgument))
        hoistFrom(op);
  return success();
}

} // namespace

const PassInfo hoistEpilogues{"tw-hoist-epilogues",
                              "Compute a matmul's costly factors for each column only once",
                              uses<KernelDialect>, run};

} // namespace tw::graph
