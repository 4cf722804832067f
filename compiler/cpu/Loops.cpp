// The plain and vector paths. Lanes lie either across rows, where each lane reduces on its own, or
// along the reductions of one row, which end by combining their lanes.
#include "compiler/codegen/Summation.h"
#include "compiler/cpu/ChooseLanes.h"
#include "compiler/cpu/Windows.h"
#include "compiler/kernel/Transforms.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

/// Operations on elements that make a task worth handing to another thread.
constexpr double taskWork = 1 << 18;
/// Independent vectors that hide the latency of a reduction's steps.
constexpr int64_t accumulators = 4;
/// Fewer rows than this leave cores idle, so long reductions over them are split.
constexpr int64_t fewRows = 8, splitParts = 32;
/// Rows that a strided read keeps in cache while it comes back for their next elements.
constexpr int64_t cachedRows = 32;
/// A tensor up to this size is likely to be in the second cache already.
constexpr double cachedElements = 1 << 15;

/// Several registers' worth, unless the loop is too short to fill them well.
int64_t reductionWidth(const Loop &loop, ArrayRef<Expr> roots, const Cpu &cpu) {
  int64_t natural = naturalWidth(roots, cpu), extent = loop.extent.valueOr(assumedExtent);
  int64_t width = std::min<int64_t>(natural * (costOf(roots) > 16 ? 2 : accumulators), 64);
  while (width > natural && extent % width != 0 && extent < 4 * width)
    width /= 2;
  return std::min<int64_t>(width, llvm::bit_ceil(uint64_t(extent)));
}

double workPerPoint(const Kernel &kernel) {
  auto work = double(costOf(kernel.stores));
  for (Expr expr : postOrder(kernel.stores))
    if (expr->isLoop())
      work += estimate(expr->loops) * double(costOf(expr->operands));
  return work;
}

/// Whether a row's reduction reads along its own loop, while its many results lie far apart: as
/// where a small layer scales the channels of an image.
bool storesAcrossRows(const Kernel &kernel, const Rows &rows) {
  auto isDense = [&](const Loop &loop) { return isContiguous(kernel.stores[0], loop); };
  return rows.reductions.size() == 1 && !rows.hasNested && estimate(rows.columns) >= 16 &&
         llvm::any_of(rows.rows, isDense) && llvm::none_of(rows.columns, isDense) &&
         !loopAcrossRows(kernel, rows);
}

void planReduction(Kernel &kernel, const Rows &rows, const Cpu &cpu) {
  std::optional<Loop> across = loopAcrossRows(kernel, rows);
  if (!across && !rows.hasFold) {
    kernel.plan = Plan("vector", "its reductions read along their own loops");
    kernel.plan.set("lanes", "none").set("reduce", "along");
    return;
  }
  Lanes lanes;
  if (std::optional<Lanes::Part> sliding = across ? slidingPart(kernel, *across) : std::nullopt) {
    int64_t width =
        std::min<int64_t>(naturalWidth(kernel.stores, cpu),
                          llvm::bit_ceil(uint64_t(across->extent.valueOr(assumedExtent))));
    lanes.parts = {*sliding, {*across, width}};
    kernel.plan = Plan("vector", "each lane slides a window over a channel of its own");
    kernel.plan.set("lanes", lanes.toString()).set("reduce", "sliding");
    return;
  }
  bool unrolls = across && rows.reductions.size() == 1 && isWindowSum(rows.reductions[0]);
  if (across)
    lanes.parts = {{*across, reductionWidth(*across, kernel.stores, cpu)}};
  // Where padding cuts across the lanes, narrow steps leave fewer of them masked.
  if (unrolls && llvm::any_of(loadsOf(kernel.stores),
                              [&](Expr load) { return load->guard()->varies[across->id]; }))
    lanes.parts[0].width = std::min(lanes.parts[0].width, naturalWidth(kernel.stores, cpu));
  kernel.plan = across ? Plan("vector", "each lane reduces a row of its own")
                       : Plan("plain", "its one reduction must run in order");
  kernel.plan.set("lanes", lanes.toString()).set("reduce", unrolls ? "unrolled" : "across");
}

/// Sizes the units of work, each a chunk of one loop, and the number of them in a task.
void planTasks(Kernel &kernel) {
  auto [outer, inner] = divideLoops(kernel);
  Lanes lanes = Lanes::parse(kernel.plan.word("lanes"), outer);
  Loops steps = lanes.stepsOf(outer);
  llvm::erase_if(steps, [](const Loop &loop) { return loop.extent == 1; });
  double stepWork =
      double(lanes.width()) *
      (kernel.ordered ? workPerPoint(kernel) * estimate(inner)
                      : workPerPoint(kernel) + estimate(inner) * double(costOf(kernel.stores)));
  double length = steps.empty() ? 1 : std::max(estimate(steps.back()), 1.0);
  double chunk = std::clamp(taskWork / 8 / stepWork, 1.0, length);
  // If the reads jump along the chunk, keep it short, and go through the other loops before the
  // next one.
  bool jumps = steps.size() > 1 && rowsOf(kernel).reductions.empty() &&
               llvm::any_of(loadsOf(kernel.stores), [&](Expr load) {
                 auto stride = [&](const Loop &loop) {
                   return std::abs(load->offset().stride(loop.id).value_or(0).valueOr(1 << 20));
                 };
                 int64_t before = stride(steps[steps.size() - 2]);
                 return before != 0 && before < stride(steps.back());
               });
  if (jumps) {
    int64_t rowsPerStep = 1;
    for (const Lanes::Part &part : lanes.parts)
      rowsPerStep = part.loop.id == steps.back().id ? part.width : rowsPerStep;
    chunk = std::min(length, double(llvm::divideCeil(cachedRows, rowsPerStep)));
  }
  kernel.plan.set("chunk", int64_t(chunk)).set("chunk_outermost", jumps);
  kernel.plan.set("chunks_per_task", int64_t(std::ceil(taskWork / (stepWork * std::floor(chunk)))));
}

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
    if (int64_t length = column.extent.valueOr(longestKept + 1); length <= longestKept)
      buffer = emission.allocate(value->type, length), offset = column.index();
    else if (output->type != value->type || !isPlainRow(output) || kernel.outputs[0].initial)
      return {};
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

std::vector<Kernel> planLoops(Kernel kernel, Pool &pool, const Cpu &cpu) {
  flatten(kernel, pool);
  Rows rows = rowsOf(kernel);
  std::optional<Kernel> first;
  bool isLong =
      !rows.reductions.empty() && !kernel.ordered && !rows.hasFold && estimate(rows.rows) < fewRows;
  if (isLong && cpu.optLevel >= 3) {
    Expr reduce = rows.reductions[0];
    if (tripCount(reduce->loops).valueOr(taskWork) >= taskWork)
      first = splitReduction(kernel, pool, reduce, splitParts, 64, true);
  }
  if (!first && !kernel.ordered && !rows.reductions.empty() &&
      rows.reductions[0]->kind == Node::Reduce &&
      ((estimate(rows.rows) < fewRows && estimate(rows.columns) >= taskWork) ||
       (cpu.optLevel >= 2 && storesAcrossRows(kernel, rows))))
    first = storeFirst(kernel, pool, rows.reductions[0],
                       filter(kernel.loops, rows.reductions[0]->varies));
  if (first) {
    std::vector<Kernel> kernels = planLoops(*first, pool, cpu);
    llvm::append_range(kernels, planLoops(kernel, pool, cpu));
    return kernels;
  }

  if (cpu.optLevel < 2 || kernel.ordered || rows.hasWhile) {
    kernel.plan =
        Plan("plain", cpu.optLevel < 2 ? "-O" + std::to_string(cpu.optLevel) + " asks for it"
                      : kernel.ordered ? "its iterations must run in order"
                                       : "its body holds a loop");
    kernel.plan.set("lanes", "none");
  } else if (rows.reductions.empty()) {
    kernel.plan = Plan("vector", "it is elementwise");
    kernel.plan.set("lanes", chooseLanes(kernel.loops, kernel.stores, cpu).toString());
  } else {
    planReduction(kernel, rows, cpu);
  }
  planTasks(kernel);
  return {kernel};
}

void emitLoops(const Kernel &kernel, Emission &emission) {
  Evaluator &e = emission.e;
  const Plan &plan = kernel.plan;
  if (tripCount(kernel.loops) == 0)
    return;
  auto [outer, inner] = divideLoops(kernel);
  Lanes lanes = Lanes::parse(plan.word("lanes"), outer);
  StringRef reduction = plan.has("reduce") ? StringRef(plan.word("reduce")) : "";
  Exprs stores =
      reduction == "unrolled" ? unrollWindows(kernel.stores, e.pool, emission.cpu) : kernel.stores;
  Rewriter position(e.pool);
  Loops units;
  for (const Loop &loop : lanes.stepsOf(outer))
    loop.extent == 1 ? void(position.set(loop, 0)) : units.push_back(loop);
  Loop run = units.empty() ? Loop{laneLoop - 1, 1} : units.pop_back_val();
  int64_t chunk = plan.number("chunk"), perTask = plan.number("chunks_per_task");
  Loop chunks{run.id, run.extent.ceilDiv(chunk)};
  units.insert(plan.number("chunk_outermost") ? units.begin() : units.end(), chunks);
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
      if (reduction == "along")
        emitRow(emission, kernel, inner, position);
      else if (reduction == "sliding")
        emitSlidingStep(e, kernel, lanes, position);
      else
        emitStep(e, stores, lanes, position, inner);
      return Values();
    });
  };
  e.loop(count, scaled(emission.begin), smaller(scaled(emission.end), count), {}, runUnit);
}

} // namespace tw::cpu
