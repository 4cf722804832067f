// Writes the loops of a LoopPlan: a task is some chunks, and a chunk some steps of the lanes.
#include "compiler/codegen/Summation.h"
#include "compiler/cpu/loops/ChooseLanes.h"
#include "compiler/cpu/loops/SlidingWindow.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

using Reduction = LoopPlan::Reduction;

/// A tensor up to this size is likely to be in the second cache already.
constexpr double cachedElements = 1 << 15;

/// Also makes the stores `kept` at each step, and prefetches the accesses `ahead`. Both are in
/// terms of the reduction's loops.
void reduceAlong(Evaluator &e, Expr reduce, ArrayRef<Expr> kept, ArrayRef<Expr> ahead,
                 const Cpu &cpu) {
  Combiner combiner = reduce->combiner();
  Loop along = densestLoop(reduce->loops, loadsOf(reduce));
  Loops others = reduce->loops;
  llvm::erase(others, along);
  int64_t width = reductionWidth(along, reduce->operands, cpu);
  Index whole = along.extent.floorDiv(width), lane = Evaluator::lanes(width);
  Expr step = reduce->operands[0], identity = e.pool.identity(combiner, reduce->type);

  Summation summation(e, combiner);
  auto sweep = [&](Rewriter &outer, ValueRange before) -> Values {
    Value partial =
        summation.loop(whole, before, [&](const Index &i, ValueRange carried) -> Values {
          for (Expr access : ahead)
            for (int64_t at = 0; at < width; at += cacheLineBytes * 8 / storageBits(access->type)) {
              Index offset = Rewriter(outer).set(along, i * width + at)(access->offset());
              LLVM::Prefetch::create(e.b, e.address(access->id, access->type, offset), 0, 2, 1);
            }
          Rewriter at = Rewriter(outer).set(along, i * width + lane);
          e.store(at(kept));
          return {e.accumulate(combiner, carried[0], at(step))};
        })[0];
    Rewriter tail = Rewriter(outer).setGuarded(along, whole * width + lane);
    if (tail.valid()->isFalse())
      return {partial};
    e.store(tail(kept));
    return {e.accumulate(combiner, partial, e.pool.select(tail.valid(), tail(step), identity))};
  };
  Value lanes =
      summation.around(whole).nest(others, Rewriter(e.pool), e.value(identity, width), sweep)[0];
  e.define(reduce, e.combineLanes(combiner, lanes));
}

/// A row's last reduction, where it runs over the same elements as the row's stores do.
class LastPass {
public:
  LastPass(Emission &emission, Expr reduce, const Loop &column)
      : emission(emission), pool(emission.e.pool), reduce(reduce), column(column),
        along(reduce->loops[0]) {}

  /// If the stores need a costly value that the reduction computes too, as a softmax's do, makes
  /// them load it, and returns the store that keeps it: in scratch memory, or else in the output.
  Exprs keep(Exprs &stores, const Kernel &kernel) {
    std::vector<Expr> needed = postOrder(stores), terms = postOrder(reduce->operands);
    Rewriter toColumn = Rewriter(pool).set(along, column.index());
    auto found = std::find_if(terms.rbegin(), terms.rend(), [&](Expr term) {
      return term->varies[along.id] && isCostly(term) && llvm::is_contained(needed, toColumn(term));
    });
    if (found == terms.rend())
      return {};
    Expr value = *found, output = stores[0];
    BufferId buffer = output->id;
    Index offset = output->offset();
    if (int64_t length = column.extent.valueOr(longestKept + 1); length <= longestKept) {
      buffer = emission.allocate(value->type, length);
      offset = column.index();
    } else if (output->type != value->type || !isPlainRow(output) || kernel.outputs[0].initial) {
      return {};
    }
    Expr loaded = pool.load(buffer, value->type, {emission.unknown}, {offset});
    stores = Rewriter(pool).replace(toColumn(value), loaded)(stores);
    return {pool.store(buffer, value, {emission.unknown},
                       {offset.substitute(column.id, along.index())})};
  }

  /// The output's row and the input's next one. This pass finds its own data in cache, so it has
  /// time to fetch them.
  Exprs ahead(ArrayRef<Expr> stores) {
    Exprs accesses;
    auto add = [&](Expr access, const Index &shift) {
      Index offset = access->offset().substitute(column.id, along.index()) + shift;
      accesses.push_back(pool.load(access->id, access->type, {emission.unknown}, {offset}));
    };
    if (isPlainRow(stores[0]))
      add(stores[0], 0);
    for (Expr load : loadsOf(stores))
      if (isPlainRow(load) && load->varies == stores[0]->varies)
        add(load, column.extent);
    return accesses;
  }

private:
  static constexpr int64_t longestKept = 1 << 13;

  static bool isCostly(Expr term) {
    return term->kind == Node::Op && costOf(term) - costOf(term->operands) > 10;
  }
  bool isPlainRow(Expr access) const {
    return isContiguous(access, column) && access->guard()->isTrue() && access->data().empty() &&
           storageBits(access->type) >= 8;
  }

  Emission &emission;
  Pool &pool;
  Expr reduce;
  Loop column, along;
};

void emitRow(Emission &emission, const Kernel &kernel, ArrayRef<Loop> columns, Rewriter position) {
  Exprs stores = position(kernel.stores);
  Exprs reductions = llvm::filter_to_vector<4>(
      postOrder(stores), [](Expr expr) { return expr->kind == Node::Reduce; });
  for (Expr reduce : reductions) {
    Exprs kept, ahead;
    if (reduce == reductions.back() && columns.size() == 1 &&
        extentsOf(reduce->loops) == extentsOf(columns)) {
      LastPass pass(emission, reduce, columns[0]);
      if (estimate(kernel.loops) > cachedElements)
        ahead = pass.ahead(stores);
      kept = pass.keep(stores, kernel);
    }
    reduceAlong(emission.e, reduce, kept, ahead, emission.cpu);
  }
  emitNest(emission.e, columns, stores, chooseLanes(columns, stores, emission.cpu));
}

} // namespace

void emitLoops(const Kernel &kernel, const LoopPlan &plan, Emission &emission) {
  Evaluator &e = emission.e;
  if (tripCount(kernel.loops) == 0)
    return;
  auto [outer, inner] = divideLoops(kernel);
  Lanes lanes = Lanes::parse(plan.lanes, outer);
  Exprs stores = plan.reduction == Reduction::Unrolled
                     ? unrollWindows(kernel.stores, e.pool, emission.cpu)
                     : kernel.stores;
  Rewriter position(e.pool);
  Loops units;
  for (const Loop &loop : lanes.stepsOf(outer)) {
    if (loop.extent == 1)
      position.set(loop, 0);
    else
      units.push_back(loop);
  }
  Loop run = units.empty() ? Loop{LoopId::probe(3), 1} : units.pop_back_val();
  int64_t chunk = plan.chunk, perTask = plan.chunksPerTask;
  Loop chunks{run.id, run.extent.ceilDiv(chunk)};
  units.insert(plan.isChunkOutermost ? units.begin() : units.end(), chunks);
  Index count = tripCount(units);
  emission.tasks = count.ceilDiv(perTask);

  auto smaller = [&](Value a, const Index &b) {
    return arith::MinSIOp::create(e.b, a, e.index(b));
  };
  auto scaled = [&](Value task) { return arith::MulIOp::create(e.b, task, e.constant(perTask)); };
  auto runUnit = [&](const Index &unit, ValueRange) {
    for (auto [loop, value] : llvm::zip_equal(units, delinearize(unit, extentsOf(units))))
      position.set(loop, e.variable(loop.extent, value));
    Index start = position(chunks.index()) * chunk;
    Value end = smaller(e.index(start + chunk), run.extent);
    return e.loop(run.extent, e.index(start), end, {}, [&](const Index &step, ValueRange) {
      position.set(run, step);
      if (plan.reduction == Reduction::Along)
        emitRow(emission, kernel, inner, position);
      else if (plan.reduction == Reduction::Sliding)
        emitSlidingStep(e, kernel, lanes, position);
      else
        emitStep(e, stores, lanes, position, inner);
      return Values();
    });
  };
  e.loop(count, scaled(emission.begin), smaller(scaled(emission.end), count), {}, runUnit);
}

} // namespace tw::cpu
