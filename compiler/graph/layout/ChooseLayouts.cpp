// tw-choose-layouts. Matmuls want their K dimension to be contiguous, so a
// temporary that a convolution reads as [n, c, h, w] is stored as [n, h, w, c]. The choice spreads
// through the kernels around it, norms and residual sums among them, so that none has to transpose.
// Where nothing else decides, a convolution that reads its channels last writes them last too.
//
// No kernel is added for a temporary: its accesses only list their dimensions in another order.
// Arguments and results keep their layout. A filter is copied to match, which for a weight happens
// once, at load.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/kernel/Weights.h"
#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"
#include "compiler/kernel/transform/Transforms.h"

#include <deque>

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// Fewer channels than this do not fill one vector access.
constexpr double leastChannels = 8;
/// A filter with more taps along one dimension is an image itself, as in a filter's gradient.
constexpr int64_t mostTaps = 16;
/// The GPUs' path for depthwise convolutions, which reorders a filter on its way to shared memory.
constexpr llvm::StringLiteral stencilPath = "stencil";

/// A buffer seen as [outer, extent, stride], whose middle dimension is to come last.
struct Channels {
  Index extent, stride;
};

/// The dimensions [first, end) of an access.
struct Span {
  size_t first, end;
};

std::optional<Span> spanOf(Expr access, const Channels &channels) {
  ArrayRef<Index> shape = access->shape;
  for (size_t end = shape.size(); end > 0; --end)
    if (product(shape.drop_front(end)) == channels.stride)
      for (size_t first = end; first-- > 0;)
        if (product(shape.slice(first, end - first)) == channels.extent)
          return Span{first, end};
  return std::nullopt;
}

/// The neighbouring dimensions that `loops` index, if no other loop has a part in them.
std::optional<Span> spanOf(Expr access, LoopSet loops) {
  std::optional<Span> span;
  for (auto [i, index] : llvm::enumerate(access->indices))
    if ((index.loops() & loops).any())
      span = {span ? span->first : i, i + 1};
  for (size_t i = span ? span->first : 0; span && i < span->end; ++i)
    if ((access->indices[i].loops() & ~loops).any())
      return std::nullopt;
  return span;
}

Channels channelsOf(Expr access, Span span) {
  ArrayRef<Index> shape = access->shape;
  return {product(shape.slice(span.first, span.end - span.first)),
          product(shape.drop_front(span.end))};
}

Exprs accessesOf(ArrayRef<Expr> roots) {
  return llvm::filter_to_vector<4>(postOrder(roots), [](Expr e) { return e->isAccess(); });
}

/// Orders `loops` as the dimensions of `access` use them, slowest first.
void follow(Loops &loops, Expr access) {
  auto lastUse = [&](const Loop &loop) {
    size_t i = access->indices.size();
    while (i > 0 && !access->indices[i - 1].uses(loop.id))
      --i;
    return i;
  };
  Loops ordered;
  for (size_t i = 0; i <= access->indices.size(); ++i)
    llvm::copy_if(loops, std::back_inserter(ordered),
                  [&](auto &loop) { return lastUse(loop) == i; });
  loops = ordered;
}

/// A contraction of an image, or of activations, with a filter.
struct Filtering {
  Expr image, filter;
  /// The K loops that are not the filter's taps, and the groups. None if they are too few.
  LoopSet channels;
  bool hasTaps;
  /// Its filter has taps, or dimensions of size 1 for them.
  bool isConvolution;
  /// Each channel has a filter of its own, and K has only taps.
  bool isDepthwise = false;
};

class Chooser {
public:
  Chooser(func::FuncOp function, const Target &target)
      : target(target), pool(function.getContext()) {
    function.walk<WalkOrder::PreOrder>([&](RunOp op) {
      entries.push_back({op, readKernel(op, pool)});
      return WalkResult::skip();
    });
    for (Entry &entry : entries) {
      splitDividedLoops(entry.kernel, pool);
      for (Expr access : accessesOf(entry.kernel.stores))
        accesses[access->id].emplace_back(&entry, access);
    }
  }

  void run() {
    for (Entry &entry : entries)
      if (std::optional<Filtering> filtering = filteringOf(entry.kernel))
        for (Expr load : loadsOf(filtering->image))
          propose(load, filtering->channels);
    spreadAll();
    for (Entry &entry : entries)
      if (std::optional<Filtering> filtering = filteringOf(entry.kernel);
          filtering && filtering->isConvolution && readsChannelsLast(entry.kernel, *filtering)) {
        for (Expr store : entry.kernel.stores)
          propose(store, filtering->filter->varies & setOf(entry.kernel.loops));
        spreadAll();
      }
    for (Entry &entry : entries)
      apply(entry);
  }

private:
  struct Entry {
    RunOp op;
    Kernel kernel;
  };

  std::optional<Filtering> filteringOf(const Kernel &kernel) {
    std::optional<Contraction> c = matchContractionOrSiblings(kernel);
    if (!c)
      return std::nullopt;
    for (auto [image, filter] : {std::pair(c->lhs, c->rhs), {c->rhs, c->lhs}}) {
      LoopSet taps, own = image->varies & ~filter->varies;
      for (Expr load : loadsOf(image))
        for (const Index &index : load->indices)
          if ((index.loops() & own).any())
            taps |= index.loops() & setOf(c->k);
      Loops channels = kernel::filter(c->k, ~taps);
      auto isShort = [](const Loop &tap) { return tap.extent.valueOr(1) <= mostTaps; };
      auto readsWeight = [&](Expr load) { return isWeight(pool, load->id); };
      if (channels.empty() && taps.any() && estimate(c->batch) >= leastChannels && !c->isMatmul() &&
          !loadsOf(filter).empty() && llvm::all_of(c->k, isShort))
        return Filtering{image, filter, setOf(c->batch), true, true, true};
      Exprs filterLoads = loadsOf(filter);
      if (!c->isMatmul() || filterLoads.empty() ||
          !llvm::all_of(kernel::filter(c->k, taps), isShort))
        continue;
      auto isOneByOne = [&](Expr load) {
        return load->shape.size() > 2 && load->shape.back() == 1 &&
               (readsWeight(load) || isArgument(pool.valueOf(load->id)));
      };
      bool isConvolution = taps.any() || llvm::all_of(filterLoads, isOneByOne);
      if (!isConvolution && !llvm::all_of(filterLoads, readsWeight))
        continue;
      if (isConvolution)
        llvm::append_range(channels, c->batch);
      return Filtering{image, filter,
                       estimate(channels) >= leastChannels ? setOf(channels) : LoopSet(),
                       taps.any(), isConvolution};
    }
    return std::nullopt;
  }

  bool readsChannelsLast(const Kernel &kernel, const Filtering &filtering) const {
    LoopSet positions = setOf(kernel.loops) & ~filtering.filter->varies;
    return llvm::any_of(loadsOf(filtering.image), [&](Expr load) {
      return chosen.contains(load->id) || ((load->varies & positions).any() &&
                                           (load->indices.back().loops() & positions).none());
    });
  }

  /// Whether only kernels see the buffer, and none updates it in place.
  bool isTemporary(BufferId buffer) {
    Value value = pool.valueOf(buffer);
    auto producer = value.getDefiningOp<RunOp>();
    return producer && producer.getInits().empty() && !producer.getPlan() &&
           llvm::all_of(value.getUses(), [](OpOperand &use) {
             RunOp user = readerOf(use);
             return user && !user.getPlan();
           });
  }

  /// Makes what `loops` index the buffer's last dimension, if every access can say so.
  void propose(Expr access, LoopSet loops) {
    std::optional<Span> span = spanOf(access, loops);
    if (!span || chosen.contains(access->id) || storageBits(access->type) < 8)
      return;
    Channels channels = channelsOf(access, *span);
    if (channels.stride == 1 || !isTemporary(access->id) ||
        !llvm::all_of(accesses[access->id], [&](auto use) { return spanOf(use.second, channels); }))
      return;
    chosen[access->id] = channels;
    pending.push_back(access->id);
  }

  void spreadAll() {
    for (; !pending.empty(); pending.pop_front())
      for (auto [entry, access] : accesses[pending.front()])
        spread(entry->kernel, access);
  }

  void spread(const Kernel &kernel, Expr access) {
    Span span = *spanOf(access, chosen.at(access->id));
    LoopSet loops;
    for (size_t i = span.first; i < span.end; ++i)
      loops |= access->indices[i].loops();
    // A matmul's operands are staged apart from each other and from its result.
    Exprs operands;
    if (std::optional<Contraction> c = matchContractionOrSiblings(kernel); c && c->isMatmul())
      operands = loadsOf(loopsIn(kernel.stores));
    else if (std::optional<AttentionCore> attention = matchAttentionCore(kernel))
      operands = loadsOf(attention->softmax);
    if (llvm::is_contained(operands, access))
      return;
    for (Expr other : accessesOf(kernel.stores))
      if (!llvm::is_contained(operands, other))
        propose(other, loops);
  }

  /// Returns whether any access changed.
  bool reorderAccesses(Kernel &kernel) {
    auto isChosen = [&](Expr access) { return chosen.contains(access->id); };
    if (llvm::none_of(accessesOf(kernel.stores), isChosen))
      return false;
    kernel.stores = Rewriter(pool).onNode([&](Node &node) {
      if (node.isAccess() && isChosen(&node)) {
        Span span = *spanOf(&node, chosen.at(node.id));
        for (Shape *list : {&node.indices, &node.shape})
          std::rotate(list->begin() + span.first, list->begin() + span.end, list->end());
      } else if (node.kind == Node::Reduce) {
        if (Exprs loads = llvm::filter_to_vector<4>(loadsOf(node.operands), isChosen);
            !loads.empty())
          follow(node.loops, largestLoad(loads, node.loops));
      }
    })(kernel.stores);
    if (!kernel.ordered && isChosen(kernel.stores[0]))
      follow(kernel.loops, kernel.stores[0]);
    return true;
  }

  bool readsFilterInAnyOrder(const Kernel &kernel) {
    return target.plan(kernel, pool).back().plan.path() == stencilPath;
  }

  /// A copy of a convolution's filter with the channels last, if its image has them last.
  std::optional<Kernel> matchFilter(Kernel &kernel) {
    std::optional<Filtering> filtering = filteringOf(kernel);
    if (!filtering || !filtering->hasTaps)
      return std::nullopt;
    Contraction c = *matchContractionOrSiblings(kernel);
    Expr image = largestLoad(loadsOf(filtering->image), c.k);
    Expr filter = largestLoad(loadsOf(filtering->filter), c.k);
    if (!c.batch.empty() && !isWeight(pool, filter->id) && readsFilterInAnyOrder(kernel))
      return std::nullopt;
    follow(c.k, image);
    if (filtering->isDepthwise) {
      follow(c.batch, image);
      if (!isContiguous(image, c.batch.back()) || isContiguous(filter, c.batch.back()) ||
          storageBits(filter->type) < 8 ||
          (filter->varies & setOf(kernel.loops) & ~filtering->channels).any())
        return std::nullopt;
      Loops loops = kernel::filter(c.k, filter->varies);
      llvm::append_range(loops, kernel::filter(c.batch, filter->varies));
      return storeFirst(kernel, pool, filter, loops);
    }
    const Loop &channel = c.k.back();
    // A filter that is contiguous across its outputs is as good, and need not be copied each call.
    bool suits =
        llvm::any_of(kernel.loops, [&](const Loop &loop) { return isContiguous(filter, loop); });
    if (!filtering->channels[channel.id] || !isContiguous(image, channel) ||
        isContiguous(filter, channel) || storageBits(filter->type) < 8 ||
        (!isWeight(pool, filter->id) &&
         (suits || target.packsFilters() || !chosen.contains(image->id))))
      return std::nullopt;
    Loops loops = kernel::filter(kernel.loops, filter->varies);
    llvm::append_range(loops, kernel::filter(c.k, filter->varies));
    return storeFirst(kernel, pool, filter, loops);
  }

  void apply(Entry &entry) {
    if (entry.op.getPlan())
      return;
    bool changed = reorderAccesses(entry.kernel);
    OpBuilder builder(entry.op);
    if (std::optional<Kernel> copy = matchFilter(entry.kernel)) {
      writeKernel(*copy, pool, builder);
      changed = true;
    }
    if (!changed)
      return;
    entry.op->replaceAllUsesWith(writeKernel(entry.kernel, pool, builder).getOutputs());
    entry.op.erase();
  }

  const Target &target;
  Pool pool;
  std::deque<Entry> entries;
  std::map<BufferId, SmallVector<std::pair<Entry *, Expr>>> accesses;
  std::map<BufferId, Channels> chosen;
  std::deque<BufferId> pending;
};

LogicalResult run(ModuleOp module) {
  if (optLevelOf(module) >= 2)
    for (auto function : module.getOps<func::FuncOp>())
      Chooser(function, *targetOf(module)).run();
  return success();
}

} // namespace

const PassInfo chooseLayouts{"tw-choose-layouts",
                             "Store temporaries and filters with their channels last",
                             uses<KernelDialect>, run};

} // namespace tw::graph
