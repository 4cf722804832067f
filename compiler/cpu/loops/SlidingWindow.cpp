#include "compiler/cpu/loops/SlidingWindow.h"

#include "compiler/codegen/Summation.h"
#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::cpu {
namespace {

constexpr int64_t mostTaps = 49, longestSide = 32, cheapTap = 16;

/// A loop over taps, and how far a load moves with a position and with a tap.
struct Slide {
  Loop tap;
  int64_t stride, step;
};

/// The taps that move a load about as far as `position` does, so along the same dimension.
std::optional<Slide> slideAlong(Expr reduce, const Loop &position) {
  constexpr int64_t widestRatio = 4;
  for (Expr load : loadsOf(reduce))
    for (const Loop &tap : llvm::reverse(reduce->loops)) {
      auto strideOf = [&](const Loop &loop) {
        return load->offset().stride(loop.id).value_or(0).valueOr(0);
      };
      int64_t stride = strideOf(position), step = strideOf(tap);
      auto [least, most] = std::minmax({std::abs(stride), std::abs(step)});
      if (least != 0 && most / widestRatio <= least &&
          tap.extent.valueOr(longestSide + 1) <= longestSide)
        return Slide{tap, stride, step};
    }
  return std::nullopt;
}

/// Runs the kernel at a step of `along`. `position` has set all other loops, with `width` lanes.
void slideWindow(Evaluator &e, const Kernel &kernel, const Lanes::Part &along, int64_t width,
                 const Rewriter &position) {
  Expr reduce = rowsOf(kernel).reductions[0];
  std::optional<Slide> slide = slideAlong(reduce, along.loop);
  if (!slide)
    throw InternalError("the kernel's plan is for a sliding window, and it holds none");
  Index first = position(along.loop.index()) * along.width;
  auto at = [&](Rewriter rewriter, int64_t point) {
    return Rewriter(rewriter.setGuarded(along.loop, first + point));
  };
  // Terms that read the same element stand together, so that it does not stay in a register.
  SmallVector<std::tuple<int64_t, int64_t, int64_t>> terms;
  for (int64_t point = 0; point < along.width; ++point)
    for (int64_t tap = 0; tap < slide->tap.extent.offset(); ++tap)
      terms.emplace_back(point * slide->stride + tap * slide->step, point, tap);
  llvm::sort(terms);

  Loops others = reduce->loops;
  llvm::erase(others, slide->tap);
  Values sums(along.width, e.value(e.pool.identity(reduce->combiner(), reduce->type), width));
  Summation rows = Summation(e, reduce->combiner()).around(slide->tap.extent);
  sums = rows.nest(others, position, sums, [&](Rewriter &outer, ValueRange before) {
    Values next = before;
    for (auto [place, point, tap] : terms)
      next[point] = e.accumulate(reduce->combiner(), next[point],
                                 at(outer, point).set(slide->tap, tap)(reduce->operands[0]));
    return next;
  });
  for (auto [point, sum] : llvm::enumerate(sums))
    e.store(at(position, int64_t(point)).replace(reduce, e.placeholder(sum))(kernel.stores));
}

} // namespace

bool isWindowSum(Expr expr) {
  return expr->kind == Node::Reduce && tripCount(expr->loops).valueOr(mostTaps + 1) <= mostTaps &&
         costOf(expr->operands) <= cheapTap && !llvm::all_of(loadsOf(expr), visitsOnce);
}

Exprs unrollWindows(ArrayRef<Expr> stores, Pool &pool, const Cpu &cpu) {
  Rewriter unrolled(pool);
  for (Expr reduce : llvm::filter_to_vector(postOrder(stores), isWindowSum)) {
    Expr total = pool.identity(reduce->combiner(), reduce->type);
    for (int64_t tap = 0; tap < tripCount(reduce->loops).offset(); ++tap) {
      Expr term = Rewriter(pool).set(reduce->loops, tap)(reduce->operands[0]);
      total = cpu.hasFma && reduce->combiner() == Combiner::Add && term->is<arith::MulFOp>()
                  ? pool.op<math::FmaOp>(term->type, {term->operands[0], term->operands[1], total})
                  : pool.combine(reduce->combiner(), total, term);
    }
    unrolled.replace(reduce, total);
  }
  return unrolled(stores);
}

std::optional<Lanes::Part> slidingPart(const Kernel &kernel, const Loop &channels) {
  Rows rows = rowsOf(kernel);
  Expr reduce = rows.reductions[0];
  if (rows.reductions.size() != 1 || !rows.columns.empty() || rows.hasNested ||
      reduce->kind != Node::Reduce || costOf(reduce->operands) > cheapTap ||
      !isContiguous(kernel.stores[0], channels) || slideAlong(reduce, channels))
    return std::nullopt;
  for (const Loop &position : llvm::reverse(rows.rows)) {
    if (position.extent.valueOr(2) < 2 || !slideAlong(reduce, position))
      continue;
    // Eight sums hide each other's latency, and leave sixteen registers room for the taps.
    int64_t extent = position.extent.valueOr(8);
    return Lanes::Part{position, llvm::divideCeilSigned(extent, llvm::divideCeilSigned(extent, 8))};
  }
  return std::nullopt;
}

void emitSlidingStep(Evaluator &e, const Kernel &kernel, const Lanes &lanes,
                     const Rewriter &position) {
  const Lanes::Part &along = lanes.parts.front(), &channels = lanes.parts.back();
  const Index &extent = channels.loop.extent;
  Index first = position(channels.loop.index()) * channels.width;
  auto emit = [&](const Index &start, int64_t width, bool mayEnd) {
    Rewriter at = position;
    Index channel = start + Evaluator::lanes(width);
    if (mayEnd)
      at.setGuarded(channels.loop, channel);
    else
      at.set(channels.loop, channel);
    slideWindow(e, kernel, along, width, at);
  };
  // A mask on each tap costs more than the tap, so a known remainder gets narrower vectors.
  int64_t rest = extent.valueOr(0) % channels.width;
  auto emitRest = [&] {
    if (rest > 1)
      emit(extent - rest, rest, /*mayEnd=*/false);
    else
      emit(first, channels.width, /*mayEnd=*/true);
  };
  e.branch(
      e.value(e.pool.within(first + channels.width - 1, extent)),
      [&] { emit(first, channels.width, /*mayEnd=*/false); }, emitRest);
}

} // namespace tw::cpu
