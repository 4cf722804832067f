// The plain and vector paths: each thread takes one step of the space, and runs whatever loops lie
// inside it. Neighbouring threads take neighbouring steps, so their accesses coalesce.
#include "compiler/gpu/elementwise/Elementwise.h"

#include "compiler/codegen/Lanes.h"
#include "compiler/kernel/cores/WhileLoops.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

/// When a thread transposes a tile, this many neighbours continue its writes, and then its reads.
constexpr int64_t writersInARow = 8, readersInARow = 4;
/// Further waves continue the reads, as memory is fastest in runs of at least 256 bytes.
constexpr int64_t wavesInARow = 4;

Lanes chooseLanes(const Kernel &kernel, const Rows &rows, const Chip &chip) {
  Lanes lanes;
  if (!rows.reductions.empty()) {
    if (std::optional<Loop> across =
            (rows.hasWhile ? loopInLockstep : loopAcrossRows)(kernel, rows)) {
      int64_t width = threadWidth(kernel.stores, *across);
      while (width > 1 && estimate(rows.rows) < double(width * chip.computeUnits * 256))
        width /= 2;
      lanes.parts = {{*across, width}};
    }
    return lanes;
  }
  if (kernel.loops.empty())
    return lanes;
  const Loop &written = densestLoop(kernel.loops, kernel.stores);
  lanes.parts = {{written, kernel.loops.size() == 1 ? threadWidth(kernel.stores, {0, 1 << 20})
                                                    : threadWidth(kernel.stores, written)}};
  if (Exprs loads = loadsOf(kernel.stores); !loads.empty()) {
    Expr largest = largestLoad(loads, kernel.loops);
    const Loop &read = densestLoop(kernel.loops, largest);
    if (read != written && isContiguous(largest, read) && largest->varies[written.id]) {
      lanes.parts[0].width = std::min<int64_t>(lanes.parts[0].width, 8);
      lanes.parts.insert(lanes.parts.begin(),
                         {read, std::min<int64_t>(threadWidth(largest, read), 8)});
    }
  }
  return lanes;
}

} // namespace

int64_t threadWidth(ArrayRef<Expr> roots, const Loop &loop) {
  int64_t narrowest = 64, widest = 8;
  for (Expr expr : postOrder(roots))
    if (expr->isAccess()) {
      narrowest = std::min<int64_t>(narrowest, storageBits(expr->type));
      widest = std::max<int64_t>(widest, storageBits(expr->type));
    }
  // One full access of the narrowest type, unless that is more than two of the widest.
  int64_t width = std::min({chunkElements(narrowest), 2 * chunkBytes * 8 / widest, int64_t(16)});
  return loop.extent.isConstant() ? std::gcd(width, loop.extent.offset()) : width;
}

void planElementwise(Kernel &kernel, const GpuTarget &target) {
  Rows rows = rowsOf(kernel);
  std::string whyPlain;
  if (target.optLevel < 2)
    whyPlain = "-O" + std::to_string(target.optLevel) + " asks for it";
  else if (kernel.ordered)
    whyPlain = "its iterations must run in order";
  else if (rows.hasWhile && !loopInLockstep(kernel, rows))
    whyPlain = "its body holds a loop";
  bool isPlain = !whyPlain.empty();
  Lanes lanes = isPlain ? Lanes() : chooseLanes(kernel, rows, target.chip);

  double steps = estimate(lanes.stepsOf(divideLoops(kernel).first));
  int64_t threads = 256;
  while (threads > smallWorkgroup && steps < double(threads * target.chip.computeUnits))
    threads /= 2;
  std::string whyVector =
      rows.reductions.empty() ? "it is elementwise" : "each thread reduces rows of its own";
  kernel.plan =
      Plan(ElementwisePlan{isPlain, lanes.toString(), threads}, isPlain ? whyPlain : whyVector);
}

void emitElementwise(const Kernel &kernel, const ElementwisePlan &plan, Emission &emission) {
  Evaluator &e = emission.e;
  auto [outer, inner] = divideLoops(kernel);
  Lanes lanes = Lanes::parse(plan.lanes, outer);
  Loops steps = lanes.stepsOf(outer);
  Shape shape = extentsOf(steps);
  bool transposes = lanes.parts.size() == 2;
  size_t read = steps.size() - 2, written = read + 1;
  // The tiles of a block, which is small where a large one would hang far over an edge.
  Shape block{1, 1, readersInARow};
  if (transposes) {
    auto fit = [&](size_t i, int64_t wanted) {
      int64_t count = shape[i].valueOr(assumedExtent / 8);
      return count >= 8 * wanted ? wanted : std::gcd(count, wanted);
    };
    shape[read] = shape[read].ceilDiv(readersInARow);
    if (fit(written, writersInARow) == writersInARow &&
        shape[written].valueOr(assumedExtent) > 2 * writersInARow)
      block = {fit(read, wavesInARow), writersInARow, readersInARow};
    shape[read] = shape[read].ceilDiv(block[0]);
    shape[written] = shape[written].ceilDiv(block[1]);
    llvm::append_range(shape, block);
  }
  int64_t threads = plan.threads;
  emission.launch(product(shape).ceilDiv(threads), threads);

  Index own = emission.workgroup * threads + emission.thread;
  Shape at = delinearize(own, shape);
  Expr active = e.pool.within(own, product(shape));
  if (transposes) {
    Index reader = at.pop_back_val(), writer = at.pop_back_val(), wave = at.pop_back_val();
    at[read] = (at[read] * block[0] + wave) * readersInARow + reader;
    at[written] = at[written] * block[1] + writer;
    for (size_t i : {read, written})
      active = e.pool.both(active, e.pool.within(at[i], steps[i].extent));
  }
  e.branch(e.value(active), [&] {
    Rewriter position(e.pool);
    for (auto [loop, value] : llvm::zip_equal(steps, at))
      position.set(loop, value.isWithin(loop.extent) ? value : e.variable(loop.extent, value));
    emitStep(e, kernel.stores, lanes, position, inner);
  });
}

} // namespace tw::gpu
