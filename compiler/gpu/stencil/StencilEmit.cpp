// A thread runs through K but for the taps along its outputs, which are unrolled. Equal loads are
// one expression, so the outputs share their inputs without any bookkeeping here.
#include "compiler/gpu/stencil/Stencil.h"

#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;
using namespace tw::codegen;

namespace tw::gpu {
namespace {

class StencilEmitter {
public:
  StencilEmitter(const Kernel &kernel, const Stencil &stencil, const StencilPlan &plan,
                 Emission &emission)
      : kernel(kernel), stencil(stencil), plan(plan), emission(emission), e(emission.e),
        pool(e.pool), terms(tripCount(stencil.k).offset()),
        channelSteps(tripCount(stencil.channels).offset() / plan.width),
        filterRow((plan.channelThreads + 1) * plan.width) {}

  void emit() {
    Shape steps = extentsOf(stencil.positions);
    // Neighbouring threads go along the image's last dimension but for the channels.
    size_t slideAt = steps.size() - (stencil.hasChannelsLast ? 0 : 1);
    steps.insert(steps.begin() + slideAt, stencil.slide.extent.ceilDiv(plan.outputs));
    int64_t positionThreads = plan.threads / plan.channelThreads;
    Shape blocks{product(steps).ceilDiv(positionThreads),
                 Index(channelSteps).ceilDiv(plan.channelThreads)};
    emission.launch(product(blocks), plan.threads);
    Shape block = delinearize(emission.workgroup, blocks);
    Index firstChannelStep = e.variable(blocks[1], block[1]) * plan.channelThreads;
    stageFilters(firstChannelStep);

    Index thread = emission.thread;
    Index ofChannels = stencil.hasChannelsLast ? thread.mod(plan.channelThreads)
                                               : thread.floorDiv(positionThreads);
    Index ofPositions = stencil.hasChannelsLast ? thread.floorDiv(plan.channelThreads)
                                                : thread.mod(positionThreads);
    Index channelStep = firstChannelStep + ofChannels,
          position = block[0] * positionThreads + ofPositions;
    Expr isActive =
        pool.both(pool.within(channelStep, channelSteps), pool.within(position, product(steps)));
    e.branch(e.value(isActive), [&] {
      Shape own = delinearize(position, steps);
      for (auto [value, extent] : llvm::zip_equal(own, steps))
        value = e.variable(extent, value);
      firstOutput = own[slideAt] * plan.outputs;
      own.erase(own.begin() + slideAt);
      filterColumn = e.variable(plan.channelThreads, ofChannels) * plan.width;

      Rewriter at(pool);
      at.set(stencil.channels, channelsOf(e.variable(channelSteps, channelStep)));
      for (auto [loop, value] : llvm::zip_equal(stencil.positions, own))
        at.set(loop, value);
      writeResults(at, accumulate(at));
    });
  }

private:
  Index channelsOf(const Index &step) const {
    return step * plan.width + Evaluator::lanes(plan.width);
  }
  Index inFilters(const Index &term, const Index &column) const {
    return term * filterRow + column + Evaluator::lanes(plan.width);
  }

  /// Neighbouring threads read along the filter's memory, and write a vector of channels each.
  void stageFilters(const Index &firstChannelStep) {
    filters = emission.shared(terms * filterRow * storageBits(stencil.filter->type) / 8);
    bool liesAlongChannels = llvm::any_of(loadsOf(stencil.filter), [&](Expr load) {
      return isContiguous(load, stencil.channels.back());
    });
    int64_t count = terms * plan.channelThreads;
    Exprs stores;
    for (int64_t done = 0; done < count; done += plan.threads) {
      Index number = emission.thread + done;
      Expr exists = pool.within(number, count);
      Index term = liesAlongChannels ? number.floorDiv(plan.channelThreads) : number.mod(terms);
      Index step = liesAlongChannels ? number.mod(plan.channelThreads) : number.floorDiv(terms);
      Rewriter at(pool);
      at.set(stencil.k, term).setGuarded(stencil.channels, channelsOf(firstChannelStep + step));
      at.guard(setOf(stencil.k) | setOf(stencil.channels), exists);
      stores.push_back(pool.store(filters, at(stencil.filter), {terms * filterRow},
                                  {inFilters(term, step * plan.width)}, exists));
    }
    e.store(stores);
    emission.barrier();
  }

  /// The image for one output. That may lie past the end, and must still share its loads with the
  /// others, so it is the loads' own bounds that guard them.
  Expr imageAt(Rewriter at, int64_t output) const {
    at.set(stencil.slide, firstOutput + output);
    if (stencil.slide.extent.exactDiv(plan.outputs))
      return at(stencil.image);
    Rewriter bounded(pool);
    for (Expr load : loadsOf(stencil.image)) {
      Node node = *at(load);
      if (node.kind != Node::Load)
        continue;
      for (auto [before, index, size] : llvm::zip_equal(load->indices, node.indices, node.shape))
        if (before.uses(stencil.slide.id))
          node.operands[0] = pool.both(node.guard(), pool.within(index, size));
      bounded.replace(at(load), pool.make(node));
    }
    return bounded(at(stencil.image));
  }

  Values accumulate(const Rewriter &own) {
    Loops rolled = filter(stencil.k, ~setOf(stencil.tap));
    if (stencil.depth) {
      llvm::erase(rolled, *stencil.depth);
      rolled.push_back({stencil.depth->id, stencil.depth->extent.floorDiv(plan.depth)});
    }
    Values zeros(plan.outputs, e.value(pool.zero(stencil.accumulator->type), plan.width));
    return e.nest(rolled, own, zeros, [&](Rewriter &outer, ValueRange carried) {
      Values sums = carried;
      for (int64_t tap = 0; tap < stencil.tap.extent.offset(); ++tap)
        addTap(Rewriter(outer).set(stencil.tap, tap), sums);
      return sums;
    });
  }

  /// With a depth, the image does not vary with a thread's channels, so its lanes can be the depth.
  void addTap(Rewriter at, Values &sums) {
    Index firstDepth = stencil.depth ? at(stencil.depth->index()) * plan.depth : 0;
    Rewriter forImage = at;
    if (stencil.depth)
      forImage.set(*stencil.depth, firstDepth + Evaluator::lanes(plan.depth));
    Values inputs;
    for (int64_t output = 0; output < plan.outputs; ++output)
      inputs.push_back(e.value(imageAt(forImage, output), stencil.depth ? plan.depth : plan.width));

    for (int64_t depth = 0; depth < plan.depth; ++depth) {
      if (stencil.depth)
        at.set(*stencil.depth, firstDepth + depth);
      Index term = at(linearize(indicesOf(stencil.k), extentsOf(stencil.k)));
      Expr weights = pool.load(filters, stencil.filter->type, {terms * filterRow},
                               {inFilters(term, filterColumn)});
      for (auto [sum, input] : llvm::zip_equal(sums, inputs)) {
        Expr factor = e.placeholder(stencil.depth ? e.slice(input, depth, 1) : input);
        sum = e.accumulate(Combiner::Add, sum, pool.combine(Combiner::Mul, factor, weights));
      }
    }
  }

  void writeResults(const Rewriter &own, ValueRange sums) {
    Exprs stores;
    for (auto [output, sum] : llvm::enumerate(sums)) {
      Rewriter at = own;
      at.setGuarded(stencil.slide, firstOutput + int64_t(output));
      llvm::append_range(stores,
                         at.replace(stencil.accumulator, e.placeholder(sum))(kernel.stores));
    }
    e.store(stores);
  }

  const Kernel &kernel;
  const Stencil &stencil;
  const StencilPlan &plan;
  Emission &emission;
  Evaluator &e;
  Pool &pool;
  const int64_t terms, channelSteps;
  /// Shared memory has a row of the workgroup's channels for each term of K. A row is one vector
  /// longer than that, so that those who write a column meet no bank conflicts.
  const int64_t filterRow;
  BufferId filters = 0;
  /// Where this thread's part starts in such a row, and along the image.
  Index filterColumn, firstOutput;
};

} // namespace

void emitStencil(const Kernel &kernel, const StencilPlan &plan, Emission &emission) {
  std::optional<Stencil> stencil = matchStencil(kernel);
  if (!stencil)
    throw InternalError("the kernel's plan is for a grouped convolution, and it holds none");
  StencilEmitter(kernel, *stencil, plan, emission).emit();
}

} // namespace tw::gpu
