// tw-fuse-attention. After fusion, attention is a product, a few kernels of softmax, and a second
// product. This puts them all into the last, and keeps the outcome if the target has a plan for it.
#include "compiler/kernel/cores/Attention.h"

#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// The most kernels that are looked at on the way from one product to the other.
constexpr size_t searchLimit = 16;

bool takesMaximum(const Kernel &kernel) {
  return llvm::any_of(postOrder(kernel.stores),
                      [](Expr e) { return e->kind == Node::Reduce && isMaximum(e->combiner()); });
}

class Finder {
public:
  Finder(const Target &target, MLIRContext *context) : target(target), pool(context) {}

  void tryToFuse(RunOp last) {
    const Kernel &kernel = kernelOf(last);
    if (!matchContraction(kernel) ||
        llvm::any_of(kernel.outputs, [](const Output &o) { return storageBits(o.element) < 8; }))
      return;
    SmallVector<RunOp> before = kernelsBefore(last);
    if (llvm::none_of(before, [&](RunOp op) { return takesMaximum(kernelOf(op)); }))
      return;
    for (RunOp first : before)
      if (std::optional<Kernel> whole = joined(first, before, last))
        if (std::optional<Kernel> fused = toAttention(*whole, pool);
            fused && target.plan(*fused, pool).back().plan.path() == attentionPath)
          return replace(last, *fused);
    scaleAfterwards(last);
  }

private:
  const Kernel &kernelOf(RunOp op) {
    auto [entry, isNew] = kernels.try_emplace(op);
    if (isNew)
      entry->second = readKernel(op, pool);
    return entry->second;
  }

  /// The kernels that `last` depends on, as far back as a product, in the program's order.
  SmallVector<RunOp> kernelsBefore(RunOp last) {
    llvm::SetVector<RunOp, SmallVector<RunOp>> found;
    found.insert(last);
    for (size_t i = 0; i < std::min(found.size(), searchLimit); ++i) {
      RunOp user = found[i];
      if (user != last && isProduct(user))
        continue;
      for (Value input : user.getInputs())
        if (auto op = input.getDefiningOp<RunOp>();
            op && op->getBlock() == last->getBlock() && op.getInits().empty())
          found.insert(op);
    }
    SmallVector<RunOp> ops = found.takeVector();
    llvm::sort(ops, [](RunOp a, RunOp b) { return a->isBeforeInBlock(b); });
    ops.pop_back();
    return ops;
  }

  bool isProduct(RunOp op) {
    return llvm::any_of(rowsOf(kernelOf(op)).reductions, isMatmulReduction);
  }

  /// Numbers the product's loops so that it can stand inside the reductions of other kernels.
  Kernel asInnerProduct(Kernel kernel) {
    Expr sum = rowsOf(kernel).reductions[0];
    Loops loops = sum->loops;
    Rewriter renumbered(pool);
    for (auto [i, loop] : llvm::enumerate(loops)) {
      loop.id = LoopId::reduction(firstDepthLoop + i);
      renumbered.set(sum->loops[i], loop.index());
    }
    Expr inner = pool.reduce(Combiner::Add, loops, renumbered(sum->operands[0]));
    kernel.stores = Rewriter(pool).replace(sum, inner)(kernel.stores);
    return kernel;
  }

  /// `last` with all that lies between `first` and it put in place of its loads. Nothing if any of
  /// that has to be stored anyway.
  std::optional<Kernel> joined(RunOp first, ArrayRef<RunOp> before, RunOp last) {
    std::optional<Contraction> product = matchContraction(kernelOf(first));
    if (!product || product->k.size() > firstDepthLoop)
      return std::nullopt;
    llvm::MapVector<Operation *, Kernel> chain;
    chain[first] = asInnerProduct(kernelOf(first));
    for (RunOp op : llvm::concat<const RunOp>(before, ArrayRef(last))) {
      Kernel kernel = kernelOf(op);
      Rewriter inlined(pool);
      bool follows = false;
      for (Expr load : loadsOf(kernel.stores)) {
        auto *producer = chain.find(pool.valueOf(load->id).getDefiningOp());
        if (producer == chain.end())
          continue;
        // The inner product alone has loop numbers that no other reduction shares.
        LoopSet fixed = producer->first == first ? LoopSet() : rowLoopsOf(producer->first);
        Expr value = load->guard()->isTrue() && load->data().empty()
                         ? valueAt(pool, producer->second, load, fixed)
                         : nullptr;
        if (!value)
          return std::nullopt;
        inlined.replace(load, value);
        follows = true;
      }
      kernel.stores = inlined(kernel.stores);
      if (follows)
        chain[op] = kernel;
    }
    if (chain.back().first != last)
      return std::nullopt;
    Kernel whole = chain.back().second;
    llvm::SetVector<Location, SmallVector<Location>> origins(llvm::from_range, whole.origins);
    for (const auto &[op, kernel] : llvm::drop_end(chain)) {
      if (!llvm::all_of(op->getUsers(), [&](Operation *user) { return chain.contains(user); }))
        return std::nullopt;
      origins.insert_range(kernel.origins);
    }
    whole.origins = origins.takeVector();
    return whole;
  }

  /// The loops that the kernel's own reductions vary with, which another's must not replace.
  LoopSet rowLoopsOf(Operation *op) { return setOf(rowsOf(kernelOf(cast<RunOp>(op))).rows); }

  void replace(RunOp op, const Kernel &kernel) {
    OpBuilder builder(op);
    op->replaceAllUsesWith(writeKernel(kernel, pool, builder));
  }

  /// Where attention stays written out, the factor that normalises its weights would keep their
  /// product off the matrix instructions. This applies it after the sum.
  void scaleAfterwards(RunOp op) {
    Kernel kernel = kernelOf(op);
    Expr sum = matchContraction(kernel)->accumulator;
    Expr weight = sum->operands[0]->operands[0], value = sum->operands[0]->operands[1];
    if (!weight->is<arith::MulFOp>() || !weight->operands[0]->is<arith::ExtFOp>() ||
        inReduction(weight->operands[1]->varies))
      return;
    Expr unscaled = pool.reduce(Combiner::Add, sum->loops,
                                pool.combine(Combiner::Mul, weight->operands[0], value));
    kernel.stores = Rewriter(pool).replace(
        sum, pool.combine(Combiner::Mul, unscaled, weight->operands[1]))(kernel.stores);
    replace(op, kernel);
  }

  const Target &target;
  Pool pool;
  std::map<Operation *, Kernel> kernels;
};

LogicalResult run(ModuleOp module) {
  if (optLevelOf(module) < 2)
    return success();
  std::unique_ptr<Target> target = targetOf(module);
  Finder finder(*target, module.getContext());
  for (RunOp op : kernelsIn(module))
    finder.tryToFuse(op);
  tidyHostProgram(module);
  return success();
}

} // namespace

const PassInfo fuseAttention{"tw-fuse-attention",
                             "Make one kernel of two products and the softmax between them",
                             uses<KernelDialect>, run};

} // namespace tw::graph
