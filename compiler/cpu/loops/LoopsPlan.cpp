// The plain and vector paths. Lanes lie either across rows, where each lane reduces on its own, or
// along the reductions of one row, which end by combining their lanes.
#include "compiler/cpu/loops/ChooseLanes.h"
#include "compiler/cpu/loops/SlidingWindow.h"
#include "compiler/kernel/cores/WhileLoops.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

using Reduction = LoopPlan::Reduction;

/// Operations on elements that make a task worth handing to another thread.
constexpr double taskWork = 1 << 18;
/// Fewer rows than this leave cores idle, so long reductions over them are split.
constexpr int64_t fewRows = 8, splitParts = 32;
/// Rows that a strided read keeps in cache while it comes back for their next elements.
constexpr int64_t cachedRows = 32;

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

/// How a kernel's loops lie over the lanes, and why.
struct Vectorization {
  bool isVector;
  Lanes lanes;
  Reduction reduction;
  std::string reason;
};

Vectorization vectorizeReductions(const Kernel &kernel, const Rows &rows, const Cpu &cpu) {
  std::optional<Loop> across = loopAcrossRows(kernel, rows);
  if (!across && !rows.hasFold)
    return {true, {}, Reduction::Along, "its reductions read along their own loops"};
  Lanes lanes;
  if (std::optional<Lanes::Part> sliding = across ? slidingPart(kernel, *across) : std::nullopt) {
    int64_t width =
        std::min<int64_t>(naturalWidth(kernel.stores, cpu),
                          llvm::bit_ceil(uint64_t(across->extent.valueOr(assumedExtent))));
    lanes.parts = {*sliding, {*across, width}};
    return {true, lanes, Reduction::Sliding, "each lane slides a window over a channel of its own"};
  }
  if (!across)
    return {false, {}, Reduction::Across, "its one reduction must run in order"};
  bool unrolls = rows.reductions.size() == 1 && isWindowSum(rows.reductions[0]);
  lanes.parts = {{*across, reductionWidth(*across, kernel.stores, cpu)}};
  // Where padding cuts across the lanes, narrow steps leave fewer of them masked.
  if (unrolls && llvm::any_of(loadsOf(kernel.stores),
                              [&](Expr load) { return load->guard()->varies[across->id]; }))
    lanes.parts[0].width = std::min(lanes.parts[0].width, naturalWidth(kernel.stores, cpu));
  return {true, lanes, unrolls ? Reduction::Unrolled : Reduction::Across,
          "each lane reduces a row of its own"};
}

Vectorization vectorize(const Kernel &kernel, const Rows &rows, const Cpu &cpu) {
  auto plain = [](std::string reason) {
    return Vectorization{false, {}, Reduction::None, std::move(reason)};
  };
  if (cpu.optLevel < 2)
    return plain("-O" + std::to_string(cpu.optLevel) + " asks for it");
  if (kernel.ordered)
    return plain("its iterations must run in order");
  if (rows.hasWhile) {
    std::optional<Loop> shared = loopInLockstep(kernel, rows);
    if (!shared)
      return plain("its body holds a loop");
    Lanes lanes;
    lanes.parts = {{*shared, reductionWidth(*shared, kernel.stores, cpu)}};
    return {true, lanes, Reduction::Across, "all lanes take the same steps through its loops"};
  }
  if (!rows.reductions.empty())
    return vectorizeReductions(kernel, rows, cpu);
  return {true, chooseLanes(kernel.loops, kernel.stores, cpu), Reduction::None,
          "it is elementwise"};
}

/// Sizes the units of work, each a chunk of one loop, and the number of them in a task.
void planTasks(LoopPlan &plan, const Kernel &kernel, const Lanes &lanes) {
  auto [outer, inner] = divideLoops(kernel);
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
  plan.chunk = int64_t(chunk);
  plan.isChunkOutermost = jumps;
  plan.chunksPerTask = int64_t(std::ceil(taskWork / (stepWork * std::floor(chunk))));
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
    // tw-merge-checks has cut a long check into parts already.
    bool isCheck = kernel.reports() && reduce->combiner() == Combiner::MaxU;
    if (!isCheck && tripCount(reduce->loops).valueOr(taskWork) >= taskWork)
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

  Vectorization chosen = vectorize(kernel, rows, cpu);
  LoopPlan plan{chosen.isVector, chosen.lanes.toString(), chosen.reduction};
  planTasks(plan, kernel, chosen.lanes);
  kernel.plan = Plan(plan, chosen.reason);
  return {kernel};
}

} // namespace tw::cpu
