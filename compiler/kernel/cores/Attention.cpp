#include "compiler/kernel/cores/Attention.h"

#include "compiler/kernel/expr/Floats.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/transform/Transforms.h"
#include "support/Error.h"

using namespace mlir;

namespace tw::kernel {
namespace {

constexpr LoopId batchLoop = 0, queryLoop = 1, columnLoop = 2;
constexpr LoopId keyLoop = LoopId::reduction(0), depthLoop = LoopId::reduction(1);

/// Queries of several heads share a tile only while one head has fewer than this.
constexpr double enoughQueries = 256;

/// A kernel's loops by what they are to attention, each group slowest first.
struct Groups {
  Loops batch, m, n;
};

Loops columnsOf(const Kernel &kernel, const AttentionCore &core) {
  return filter(kernel.loops, core.v->varies & ~core.score->varies);
}

Groups groupsOf(const Kernel &kernel, const AttentionCore &core) {
  Loops n = columnsOf(kernel, core);
  Loops m = filter(kernel.loops, core.score->varies & ~core.k->varies & ~core.v->varies);
  if (Exprs loads = loadsOf(core.q); !loads.empty()) {
    Index offset = largestLoad(loads, m)->offset();
    auto stride = [&](const Loop &loop) {
      return offset.stride(loop.id).value_or(0).valueOr(Interval::unbounded);
    };
    llvm::sort(m, [&](const Loop &a, const Loop &b) {
      return std::pair(stride(b), a.id) < std::pair(stride(a), b.id);
    });
  }
  while (m.size() > 1 && estimate(ArrayRef(m).drop_front()) >= enoughQueries)
    m.erase(m.begin());
  return {filter(kernel.loops, ~setOf(m) & ~setOf(n)), m, n};
}

Attention mergeLoops(Kernel &kernel, Pool &pool, const AttentionCore &core, const Groups &groups) {
  Loop batch{batchLoop, tripCount(groups.batch)}, m{queryLoop, tripCount(groups.m)};
  Loop n{columnLoop, tripCount(groups.n)};
  Loop key{keyLoop, tripCount(core.softmax->loops)}, depth{depthLoop, tripCount(core.qk->loops)};
  Rewriter inEpilogue(pool);
  inEpilogue.set(groups.batch, batch.index()).set(groups.m, m.index()).set(groups.n, n.index());
  Rewriter inSoftmax = Rewriter(inEpilogue).set(core.softmax->loops, key.index());
  Rewriter inMatmul = Rewriter(inSoftmax).set(core.qk->loops, depth.index());

  // Exporters scale the widened operands, which would keep them off the matrix instructions.
  double scale = 1;
  Exprs operands{core.q, core.k};
  for (Expr &operand : operands)
    if (auto scaled = asScaled(operand)) {
      operand = scaled->first;
      scale *= scaled->second;
    }
  Expr term = inMatmul(pool.combine(Combiner::Mul, operands[0], operands[1]));
  Expr qk = pool.reduce(Combiner::Add, {depth}, term);
  if (scale != 1)
    qk = pool.combine(Combiner::Mul, qk, pool.real(qk->type, scale));

  Node softmax = *core.softmax;
  softmax.loops = {key};
  softmax.operands = inSoftmax.replace(core.qk, qk)(softmax.operands);
  kernel.stores = inEpilogue.replace(core.softmax, pool.make(softmax))(kernel.stores);
  kernel.loops = {batch, m, n};
  llvm::erase_if(kernel.loops, [](const Loop &loop) { return loop.extent == 1; });
  return attentionOf(kernel);
}

bool hasOneLoopOfEachKind(const Kernel &kernel, const AttentionCore &core) {
  auto isOnly = [](const Loops &loops, LoopId id) {
    return loops.size() == 1 && loops[0].id == id;
  };
  LoopSet others = ~LoopSet().set(batchLoop).set(queryLoop).set(columnLoop);
  return isOnly(core.softmax->loops, keyLoop) && isOnly(core.qk->loops, depthLoop) &&
         isOnly(columnsOf(kernel, core), columnLoop) && (setOf(kernel.loops) & others).none() &&
         !(core.k->varies | core.v->varies)[queryLoop];
}

Type elementOf(const AttentionCore &core) {
  auto precision = cast_if_present<TypeAttr>(core.softmax->attribute);
  bool isNarrow = precision && llvm::all_of(Exprs{core.q, core.k, core.v}, [&](Expr operand) {
                    return narrowed(operand).value->type == precision.getValue();
                  });
  return isNarrow ? precision.getValue() : core.qk->type;
}

} // namespace

std::optional<AttentionCore> matchAttentionCore(const Kernel &kernel) {
  Exprs loops;
  llvm::SmallDenseMap<unsigned, Expr> results;
  for (Expr expr : postOrder(kernel.stores)) {
    if (expr->isLoop())
      loops.push_back(expr);
    else if (expr->kind == Node::Result)
      results[expr->position] = expr;
  }
  if (kernel.ordered || loops.size() != 2)
    return std::nullopt;
  // Operands come first.
  Expr qk = loops[0], softmax = loops[1];
  if (softmax->kind != Node::TupleReduce || softmax->tupleCombiner() != TupleCombiner::Softmax ||
      qk->kind != Node::Reduce || qk->combiner() != Combiner::Add ||
      !qk->operands[0]->is<arith::MulFOp>() || numberOf(softmax->operands[1]) != 1)
    return std::nullopt;

  AttentionCore core{.softmax = softmax,
                     .qk = qk,
                     .q = qk->operands[0]->operands[0],
                     .k = qk->operands[0]->operands[1],
                     .v = softmax->operands[2],
                     .score = softmax->operands[0]};
  auto variesWithKeys = [&](Expr expr) { return (expr->varies & softmax->bound()).any(); };
  if (variesWithKeys(core.q))
    std::swap(core.q, core.k);
  core.maximum = results.lookup(0);
  core.total = results.lookup(1);
  core.weighted = results.lookup(2);
  if (variesWithKeys(core.q) || !variesWithKeys(core.k) || !variesWithKeys(core.v) ||
      qk->type != core.score->type || !loopsIn(core.v).empty() || columnsOf(kernel, core).empty() ||
      !core.total || !core.weighted)
    return std::nullopt;
  return core;
}

Attention toAttention(Kernel &kernel, Pool &pool) {
  std::optional<AttentionCore> core = matchAttentionCore(kernel);
  if (!core)
    throw InternalError("the kernel has no attention core");
  return mergeLoops(kernel, pool, *core, groupsOf(kernel, *core));
}

std::optional<Attention> matchAttention(const Kernel &kernel) {
  std::optional<AttentionCore> core = matchAttentionCore(kernel);
  if (!core || !hasOneLoopOfEachKind(kernel, *core))
    return std::nullopt;
  return Attention{*core,
                   loopNumbered(kernel, batchLoop),
                   loopNumbered(kernel, queryLoop),
                   loopNumbered(kernel, columnLoop),
                   core->softmax->loops[0],
                   core->qk->loops[0],
                   elementOf(*core)};
}

Attention attentionOf(const Kernel &kernel) {
  if (std::optional<Attention> attention = matchAttention(kernel))
    return *attention;
  throw InternalError("the kernel's plan is for attention, and it holds none");
}

Kernel storeOperand(Kernel &kernel, Pool &pool, Expr Attention::*which) {
  Attention a = attentionOf(kernel);
  Expr value = narrowed(a.*which).value;
  return storeFirst(kernel, pool, value,
                    filter({a.batch, a.m, a.key, a.depth, a.n}, value->varies));
}

std::optional<Kernel> splitKeys(Kernel &kernel, Pool &pool, int64_t parts, int64_t granule) {
  Attention whole = attentionOf(kernel);
  if (parts < 2 || whole.key.extent.isBelow(granule + 1))
    return std::nullopt;
  Kernel partial = splitReduction(kernel, pool, whole.softmax, parts, granule, /*partsLast=*/false);
  // Its loops are the parts, and then those of the whole.
  Groups groups{.batch = partial.loops};
  groups.n = {groups.batch.pop_back_val()};
  if (whole.softmax->varies[queryLoop])
    groups.m = {groups.batch.pop_back_val()};
  mergeLoops(partial, pool, *matchAttentionCore(partial), groups);
  return partial;
}

} // namespace tw::kernel
