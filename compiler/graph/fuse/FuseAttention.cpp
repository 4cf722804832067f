// tw-fuse-attention. After fusion, attention that the program wrote out is a matmul, a few kernels
// of softmax, and a second matmul. This puts them all into the last, raises that to the attention
// core, and keeps the outcome if the target has a plan for it. Every kernel with that core, from
// `tw.attention` too, leaves with one loop of each kind.
#include "compiler/graph/Attention.h"
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/fuse/FusionRules.h"
#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// The most kernels that are looked at on the way from one matmul to the other.
constexpr size_t searchLimit = 16;

bool takesMaximum(const Kernel &kernel) {
  return llvm::any_of(loopsIn(kernel.stores), [](Expr loop) {
    return loop->kind == Node::TupleReduce ||
           (loop->kind == Node::Reduce && isMaximum(loop->combiner()));
  });
}

/// Whether the kernel only leaves the normalised accumulators for other kernels, with no cast or
/// epilogue after its second matmul and nothing computed on the values before it.
bool isBare(RunOp op, const Kernel &kernel, const AttentionCore &core) {
  Expr stored = kernel.stores[0]->stored();
  // With a dynamic number of keys there is a case for none.
  if (stored->is<arith::SelectOp>())
    stored = stored->operands[1];
  return kernel.stores.size() == 1 && stored->is<arith::MulFOp>() &&
         llvm::is_contained(stored->operands, core.weighted) && isView({.stores = {core.v}}) &&
         llvm::all_of(op->getUsers(), llvm::IsaPred<RunOp>);
}

/// The kernel with one loop for each dimension of its result, where fusion has split some.
Kernel withWholeLoops(Kernel kernel, Pool &pool) {
  Rewriter joined(pool);
  for (const Index &index : kernel.stores[0]->indices) {
    std::optional<Loops> digits = digitsOf(index);
    if (!digits || digits->size() < 2)
      continue;
    Loop whole{digits->front().id, tripCount(*digits)};
    joined.set(*digits, whole.index());
    *llvm::find(kernel.loops, digits->front()) = whole;
    kernel.loops = filter(kernel.loops, ~setOf(ArrayRef(*digits).drop_front()));
  }
  kernel.stores = joined(kernel.stores);
  return kernel;
}

class Finder {
public:
  Finder(const Target &target, MLIRContext *context) : target(target), pool(context) {}

  void visit(RunOp op) {
    Kernel kernel = kernelOf(op);
    if (std::optional<AttentionCore> core = matchAttentionCore(kernel))
      replace(op, withMergedLoops(op, kernel, *core));
    else if (matchContraction(kernel))
      tryToRaise(op);
  }

private:
  /// Splitting the loop over heads by groups lets the heads of a group share tiles. Raising leaves
  /// that loop whole in a bare kernel, and so does this, as it decides the tuning key. The
  /// exception is a head with too few queries for a plan of its own.
  Kernel withMergedLoops(RunOp op, const Kernel &kernel, const AttentionCore &core) {
    Kernel grouped = kernel;
    splitDividedLoops(grouped, pool);
    toAttention(grouped, pool);
    if (!isBare(op, kernel, core))
      return grouped;
    Kernel byHead = withWholeLoops(kernel, pool);
    if (!matchAttentionCore(byHead))
      return grouped;
    toAttention(byHead, pool);
    bool differs = byHead.loops != grouped.loops;
    return differs && hasAttentionPlan(target, byHead, pool) ? byHead : grouped;
  }

  void tryToRaise(RunOp last) {
    auto isSubByte = [](const Output &output) { return storageBits(output.element) < 8; };
    if (llvm::any_of(kernelOf(last).outputs, isSubByte))
      return;
    SmallVector<RunOp> before = kernelsBefore(last);
    if (llvm::none_of(before, [&](RunOp op) { return takesMaximum(kernelOf(op)); }))
      return;
    LoopSet used;
    for (RunOp op : llvm::concat<const RunOp>(before, ArrayRef(last)))
      for (Expr loop : loopsIn(kernelOf(op).stores))
        used |= loop->bound();
    for (RunOp first : before) {
      Kernel inner = kernelOf(first);
      std::optional<LoopSet> depth = renumberMatmul(inner, used);
      std::optional<Kernel> whole = depth ? joined(first, inner, before, last) : std::nullopt;
      std::optional<Kernel> raised = whole ? raiseAttention(*whole, pool, *depth) : std::nullopt;
      if (!raised)
        continue;
      toAttention(*raised, pool);
      if (hasAttentionPlan(target, *raised, pool))
        return replace(last, *raised);
    }
    scaleAfterwards(last);
  }

  const Kernel &kernelOf(RunOp op) {
    auto [entry, isNew] = kernels.try_emplace(op);
    if (isNew)
      entry->second = readKernel(op, pool);
    return entry->second;
  }

  /// The kernels that `last` depends on, as far back as a matmul, in the program's order.
  SmallVector<RunOp> kernelsBefore(RunOp last) {
    llvm::SetVector<RunOp, SmallVector<RunOp>> found;
    found.insert(last);
    for (size_t i = 0; i < std::min(found.size(), searchLimit); ++i) {
      RunOp user = found[i];
      if (user != last && holdsMatmul(user))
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

  bool holdsMatmul(RunOp op) {
    const Kernel &kernel = kernelOf(op);
    return llvm::any_of(rowsOf(kernel).reductions, isMatmulReduction) || matchAttentionCore(kernel);
  }

  /// Gives a matmul K loops that are not `used`, so that it can stand inside the reductions of
  /// other kernels, and returns them. Nothing for any other kernel.
  std::optional<LoopSet> renumberMatmul(Kernel &kernel, LoopSet used) {
    std::optional<Contraction> matmul = matchContraction(kernel);
    if (!matmul)
      return std::nullopt;
    Loops loops;
    Rewriter renumbered(pool);
    for (const Loop &loop : matmul->accumulator->loops) {
      std::optional<LoopId> id = (used | setOf(loops)).firstUnused(LoopRole::Reduction);
      if (!id)
        return std::nullopt;
      loops.push_back({*id, loop.extent});
      renumbered.set(loop, loops.back().index());
    }
    Expr inner = pool.reduce(Combiner::Add, loops, renumbered(matmul->accumulator->operands[0]));
    kernel.stores = Rewriter(pool).replace(matmul->accumulator, inner)(kernel.stores);
    return setOf(loops);
  }

  /// `last` with all that lies between `first` and it put in place of its loads, and `inner` as the
  /// kernel of `first`. Nothing if any of that has to be stored anyway.
  std::optional<Kernel> joined(RunOp first, const Kernel &inner, ArrayRef<RunOp> before,
                               RunOp last) {
    llvm::MapVector<Operation *, Kernel> chain;
    chain[first] = inner;
    for (RunOp op : llvm::concat<const RunOp>(before, ArrayRef(last))) {
      Kernel kernel = kernelOf(op);
      Rewriter inlined(pool);
      bool follows = false;
      for (Expr load : loadsOf(kernel.stores)) {
        auto *producer = chain.find(pool.valueOf(load->id).getDefiningOp());
        if (producer == chain.end())
          continue;
        // The inner matmul alone has loops that no other reduction shares.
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
  /// matmul off the matrix instructions. This applies it after the sum.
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
    finder.visit(op);
  tidyHostProgram(module);
  return success();
}

} // namespace

bool hasAttentionPlan(const Target &target, const Kernel &attention, Pool &pool) {
  if (tripCount(attention.loops) == 0)
    return false;
  return llvm::any_of(target.plan(attention, pool),
                      [](const Kernel &part) { return part.plan.path() == attentionPath; });
}

const PassInfo fuseAttention{"tw-fuse-attention",
                             "Make one kernel of two matmuls and the softmax between them",
                             uses<KernelDialect>, run};

} // namespace tw::graph
