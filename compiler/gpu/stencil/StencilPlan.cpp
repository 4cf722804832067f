// Recognises the convolutions of Stencil.h, and shares their outputs among threads.
#include "compiler/gpu/stencil/Stencil.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::gpu {
namespace {

/// A thread adds all of K in a row, which docs/reference/numerics.md allows up to this length.
constexpr int64_t longestK = 512;
/// The taps along a thread's outputs are unrolled.
constexpr int64_t mostTaps = 16;
/// With more output channels in a group, a tiled matmul is faster: with a matrix instruction for
/// the type, and without one.
constexpr double mostChannelsWithMma = 8, mostChannelsWithFma = 16;
/// A thread's most channels and outputs, and the most inputs of a row that it should hold.
constexpr int64_t mostWidth = 4, mostOutputs = 8, mostInputs = 64;
/// The shared memory for the filters, which leaves room for several workgroups.
constexpr int64_t filterBytes = 32 << 10;
constexpr int64_t mostThreads = 256;

/// Orders `loops` as the dimensions of `access` use them, slowest first.
Loops inOrderOf(Expr access, Loops loops) {
  auto placeOf = [&](const Loop &loop) {
    auto uses = [&](const Index &index) { return index.uses(loop.id); };
    return std::pair(llvm::find_if(access->indices, uses), loop.id);
  };
  llvm::sort(loops, [&](const Loop &a, const Loop &b) { return placeOf(a) < placeOf(b); });
  return loops;
}

/// The loop of `k` that indexes the same dimension of the image as `position` does.
std::optional<Loop> tapOf(Expr image, const Loop &position, ArrayRef<Loop> k) {
  for (const Index &index : image->indices)
    if (Loops taps = filter(k, index.loops()); index.uses(position.id) && taps.size() == 1)
      return taps[0];
  return std::nullopt;
}

/// As many channels as are one access of the image, or else share their inputs.
int64_t widthOf(const Stencil &stencil) {
  const Loop &last = stencil.channels.back();
  bool sharesInputs = !stencil.image->varies[last.id];
  bool liesTogether = stencil.hasChannelsLast && !stencil.depth;
  return sharesInputs || liesTogether ? std::gcd(mostWidth, last.extent.offset()) : 1;
}

/// More outputs share more loads, but leave fewer threads, and may hang over the edge.
int64_t outputsOf(const Stencil &stencil, int64_t width, const Chip &chip) {
  constexpr double overheadInOutputs = 2;
  constexpr int64_t assumedSide = 28;
  int64_t side = stencil.slide.extent.valueOr(assumedSide);
  double rows = estimate(stencil.channels) / double(width) * estimate(stencil.positions);
  auto time = [&](int64_t outputs) {
    double threads = rows * double(llvm::divideCeil(side, outputs));
    return std::max(threads, double(chip.computeUnits * mostThreads)) *
           (double(outputs) + overheadInOutputs);
  };
  int64_t best = 1;
  for (int64_t outputs = 2; outputs <= std::min(side, mostOutputs); ++outputs)
    best = time(outputs) < time(best) ? outputs : best;
  return best;
}

/// With the channels last, more threads along them read longer runs of memory, unless they are left
/// idle. Otherwise threads lie along the positions, as far as there are any.
int64_t channelThreadsOf(const Stencil &stencil, const StencilPlan &plan, double positionSteps) {
  int64_t steps = tripCount(stencil.channels).offset() / plan.width;
  int64_t stepBytes =
      tripCount(stencil.k).offset() * plan.width * storageBits(stencil.accumulator->type) / 8;
  auto most = int64_t(llvm::bit_floor(uint64_t(filterBytes / stepBytes)));
  if (!stencil.hasChannelsLast) {
    auto alongPositions = int64_t(llvm::bit_ceil(uint64_t(positionSteps)));
    return std::clamp<int64_t>(plan.threads / alongPositions, 1, most);
  }
  auto time = [&](int64_t threads) { return llvm::divideCeil(steps, threads) * (threads + 1); };
  int64_t best = 1;
  for (int64_t threads = 2; threads <= std::min(most, smallWorkgroup / plan.width); threads *= 2)
    best = time(threads) <= time(best) ? threads : best;
  return best;
}

} // namespace

std::optional<Stencil> matchStencil(const Kernel &kernel) {
  std::optional<Contraction> c = matchContraction(kernel);
  if (!c || c->batch.empty())
    return std::nullopt;
  if (llvm::all_of(loadsOf(c->lhs), visitsOnce)) {
    std::swap(c->lhs, c->rhs);
    std::swap(c->m, c->n);
  }
  Exprs imageLoads = loadsOf(c->lhs), filterLoads = loadsOf(c->rhs);
  Loops channels = c->batch;
  llvm::append_range(channels, c->n);
  if (imageLoads.empty() || filterLoads.empty() || !llvm::all_of(filterLoads, visitsOnce) ||
      llvm::any_of(imageLoads, [](Expr load) { return !load->data().empty(); }) ||
      !(tripCount(channels) * tripCount(c->k)).isConstant() || tripCount(kernel.loops) == 0)
    return std::nullopt;

  Loops all = kernel.loops;
  llvm::append_range(all, c->k);
  Expr image = largestLoad(imageLoads, all);
  Loops positions = inOrderOf(image, c->m), sliding, depths = c->k;
  for (const Loop &position : positions)
    if (std::optional<Loop> tap = tapOf(image, position, c->k)) {
      sliding.push_back(position);
      llvm::erase(depths, *tap);
    }
  llvm::erase_if(depths, [&](const Loop &loop) { return !isContiguous(image, loop); });
  bool hasChannelsLast = !depths.empty() || isContiguous(image, c->batch.back());
  // With the channels first, neighbouring threads must read along the last dimension.
  if (!hasChannelsLast && !positions.empty())
    llvm::erase(sliding, positions.back());
  if (sliding.empty())
    return std::nullopt;

  Loop slide = sliding.back();
  llvm::erase(positions, slide);
  return Stencil{.accumulator = c->accumulator,
                 .image = c->lhs,
                 .filter = c->rhs,
                 .channels = channels,
                 .slide = slide,
                 .positions = positions,
                 .k = inOrderOf(largestLoad(filterLoads, all), c->k),
                 .tap = *tapOf(image, slide, c->k),
                 .depth = depths.empty() ? std::nullopt : std::optional(depths[0]),
                 .hasChannelsLast = hasChannelsLast};
}

bool planStencil(Kernel &kernel, const GpuTarget &target) {
  std::optional<Stencil> stencil = target.forced.stencil == 0 ? std::nullopt : matchStencil(kernel);
  if (!stencil || estimate(stencil->k) > longestK || estimate(stencil->tap) > mostTaps ||
      storageBits(stencil->accumulator->type) < 32)
    return false;
  const Chip &chip = target.chip;
  bool hasMma = chip.mmaFor(narrowed(stencil->image).value->type) != nullptr;
  double channelsInGroup = estimate(filter(stencil->channels, ~stencil->image->varies));
  if (channelsInGroup > (hasMma ? mostChannelsWithMma : mostChannelsWithFma) &&
      target.forced.stencil != 1)
    return false;

  StencilPlan plan{.width = widthOf(*stencil), .threads = mostThreads};
  plan.outputs = std::clamp<int64_t>(
      target.forced.outputs.value_or(outputsOf(*stencil, plan.width, chip)), 1, 2 * mostOutputs);
  if (stencil->depth) {
    plan.depth = std::gcd(mostWidth, stencil->depth->extent.offset());
    while (plan.depth > 1 &&
           plan.depth * (plan.outputs + stencil->tap.extent.offset()) > mostInputs)
      plan.depth /= 2;
  }
  double positionSteps =
      estimate(stencil->positions) * std::ceil(estimate(stencil->slide) / double(plan.outputs));
  double steps = positionSteps * estimate(stencil->channels) / double(plan.width);
  while (plan.threads > smallWorkgroup && steps < double(2 * plan.threads * chip.computeUnits))
    plan.threads /= 2;
  plan.channelThreads = channelThreadsOf(*stencil, plan, positionSteps);
  kernel.plan = Plan(plan, "its groups have too few channels for a tiled matmul");
  return true;
}

} // namespace tw::gpu
