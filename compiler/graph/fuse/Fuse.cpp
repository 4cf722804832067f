// tw-fuse-kernels. A consumer takes in a producer by putting the producer's expression in place of
// each load of its output. The stages are ordered so that an op between two matmuls ends up after
// the first, where it runs once per element, and not before the second, where it may run per tile.
// FusionRules.h says which fusions each stage makes.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/fuse/FusionRules.h"
#include "compiler/graph/update/InPlace.h"
#include "compiler/kernel/Weights.h"
#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

struct Entry {
  RunOp op;
  Kernel kernel;
  bool changed = false, erased = false;
  /// Whether it reads weights and nothing else, and so can run once, at load.
  bool isOnWeights = false;
  bool isAttention = false;
};

bool isUniform(const Kernel &kernel) {
  return llvm::all_of(kernel.stores, [](Expr store) { return store->stored()->varies.none(); });
}

/// A view's value where a gather reads it. Null unless the view is one load, perhaps widened.
Expr gatheredValue(Pool &pool, const Kernel &view, Expr gather) {
  Expr store = view.stores[0], source = narrowed(store->stored()).value;
  if (view.stores.size() != 1 || source->kind != Node::Load || !source->guard()->isTrue() ||
      !source->data().empty() || !store->guard()->isTrue() ||
      llvm::any_of(loadsOf(gather->operands), [&](Expr load) { return load->id == store->id; }))
    return nullptr;
  Node moved = *gather;
  moved.id = source->id;
  moved.type = source->type;
  if (source == store->stored() || source->offset() != store->offset()) {
    Rewriter toGather(pool);
    for (auto [own, index] :
         llvm::zip_equal(store->indices, reshape(gather->indices, gather->shape, store->shape))) {
      std::optional<Loops> digits = digitsOf(own);
      if (!digits)
        return nullptr;
      toGather.set(*digits, index);
    }
    moved.shape = source->shape;
    moved.indices.clear();
    for (const Index &index : source->indices)
      moved.indices.push_back(toGather(index));
  }
  return Rewriter(pool).replace(source, pool.make(moved))(store->stored());
}

class Fuser {
public:
  explicit Fuser(func::FuncOp function)
      : pool(function.getContext()), inPlace(updatesState(function)) {
    function.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (!isa<RunOp>(op))
        return WalkResult::advance();
      entries.push_back({cast<RunOp>(op)});
      return WalkResult::skip();
    });
    for (auto [i, entry] : llvm::enumerate(entries)) {
      entry.kernel = readKernel(entry.op, pool);
      entry.isOnWeights = !entry.op.getInputs().empty() && !entry.kernel.outputs.empty() &&
                          isWeight(pool, entry.kernel.outputs[0].buffer);
      entry.isAttention = matchAttentionCore(entry.kernel).has_value();
      addConsumer(i);
      for (Value init : entry.op.getInits()) {
        pinned.insert(pool.buffer(init));
        updaters.try_emplace(pool.buffer(init), i);
      }
      for (Value output : entry.op.getOutputs()) {
        producers[pool.buffer(output)] = i;
        if (!llvm::all_of(output.getUsers(), llvm::IsaPred<RunOp>))
          pinned.insert(pool.buffer(output));
      }
    }
  }

  void run() {
    for (size_t i = 0; i < entries.size(); ++i)
      pullAll(i, Stage::Views);
    auto sweep = [&](Stage stage, function_ref<bool(const Kernel &)> takesPart = nullptr) {
      for (size_t i = entries.size(); i-- > 0;)
        if (!entries[i].erased && (!takesPart || takesPart(entries[i].kernel)))
          pullAll(i, stage, stage == Stage::AnySpace ? takesPart : nullptr);
    };
    // Of two matmuls that are added, the one that is stored is then stored in its narrow type.
    sweep(Stage::SameSpace, narrows);
    sweep(Stage::SameSpace);
    // A norm becomes one kernel before the next matmul can take its last step away.
    sweep(Stage::AnySpace, [](const Kernel &kernel) {
      return !matchContractionOrSiblings(kernel) && !matchAttentionCore(kernel);
    });
    sweep(Stage::AnySpace);
    sweep(Stage::Shared);
    writeBack();
  }

private:
  void addConsumer(size_t consumer) {
    for (BufferId input : entries[consumer].kernel.inputs())
      consumers[input].insert(consumer);
  }

  void removeConsumer(size_t consumer) {
    for (BufferId input : entries[consumer].kernel.inputs())
      consumers[input].erase(consumer);
  }

  bool isNeeded(const Output &output, std::optional<size_t> besides = {}) {
    return pinned.contains(output.buffer) ||
           llvm::any_of(consumers[output.buffer], [&](size_t i) { return i != besides; });
  }

  /// Stops early once the consumer has become a kernel that `goesOn` rejects.
  void pullAll(size_t consumer, Stage stage, function_ref<bool(const Kernel &)> goesOn = nullptr) {
    for (bool progress = !entries[consumer].erased; progress;) {
      std::set<size_t, std::greater<>> latestFirst;
      for (BufferId input : entries[consumer].kernel.inputs())
        if (auto found = producers.find(input); found != producers.end())
          latestFirst.insert(found->second);
      progress = llvm::any_of(latestFirst, [&](size_t i) { return pull(consumer, i, stage); }) &&
                 (!goesOn || goesOn(entries[consumer].kernel));
      freeUnusedExpressions();
    }
  }

  /// Each fusion makes a new copy of most of its consumer, which would otherwise stay in the pool.
  void freeUnusedExpressions() {
    if (pool.size() < 2 * keptExpressions + entries.size() + (1 << 14))
      return;
    std::vector<Expr> roots;
    for (const Entry &entry : entries)
      llvm::append_range(roots, entry.kernel.stores);
    pool.keepOnly(roots);
    keptExpressions = pool.size();
  }

  /// Whether the producer's outputs may come into being as late as the consumer.
  bool canDelay(const Entry &producer, size_t consumer) {
    Operation *late = entries[consumer].op;
    return llvm::all_of(producer.kernel.outputs, [&](const Output &output) {
      auto comesLater = [&](Operation *user) {
        Operation *own = late->getBlock()->findAncestorOpInBlock(*user);
        return own && late->isBeforeInBlock(own);
      };
      Value value = pool.valueOf(output.buffer);
      return *consumers[output.buffer].begin() == consumer &&
             llvm::all_of(value.getUses(), [&](OpOperand &use) {
               return readerOf(use) || comesLater(use.getOwner());
             });
    });
  }

  /// Whether the producer reads a buffer that is updated before the consumer runs. Reading it there
  /// would take a copy of the whole buffer, where the producer's result is no larger.
  bool readsBeforeUpdate(size_t producer, size_t consumer) {
    const Kernel &source = entries[producer].kernel;
    auto isUpdatedBetween = [&](BufferId input) {
      auto updater = updaters.find(input);
      return updater != updaters.end() && producer < updater->second && updater->second < consumer;
    };
    return llvm::any_of(source.inputs(), isUpdatedBetween) && !grows(source);
  }

  /// An update that also reads what it changes would have to copy all of it first, unless it reads
  /// only the elements that it writes.
  bool copiesWhatItUpdates(const Kernel &kernel) const {
    const Output &output = kernel.outputs[0];
    return output.initial && llvm::is_contained(kernel.inputs(), *output.initial) &&
           !(inPlace && readsOnlyWhatItWrites(kernel, *output.initial, output));
  }

  bool pull(size_t consumerIndex, size_t producerIndex, Stage stage) {
    Entry &consumer = entries[consumerIndex], &producer = entries[producerIndex];
    const Kernel &source = producer.kernel;
    if (source.outputs[0].initial || (stage == Stage::Views && !isView(source)))
      return false;
    if (stage != Stage::Views && producer.isOnWeights && !consumer.isOnWeights && !grows(source))
      return false;
    if (inPlace && readsBeforeUpdate(producerIndex, consumerIndex))
      return false;
    bool shared = llvm::any_of(source.outputs, [&](auto &o) { return isNeeded(o, consumerIndex); });
    if (stage != Stage::Views &&
        (producer.op->getBlock() != consumer.op->getBlock() || shared != (stage == Stage::Shared)))
      return false;

    Kernel fused = consumer.kernel;
    if (stage != Stage::Views)
      splitDividedLoops(fused, pool);
    Exprs loads = llvm::filter_to_vector<4>(loadsOf(fused.stores), [&](Expr load) {
      return llvm::any_of(source.outputs, [&](const Output &o) { return o.buffer == load->id; });
    });
    Rows rows = rowsOf(source);
    if (!isAllowed(stage, source, rows, fused, loads) ||
        (stage == Stage::Shared && !canDelay(producer, consumerIndex)))
      return false;

    Rewriter rewriter(pool);
    for (Expr load : loads) {
      Expr value = load->data().empty() || isUniform(source)
                       ? valueAt(pool, source, load, setOf(rows.rows))
                       : gatheredValue(pool, source, load);
      if (!value)
        return false;
      rewriter.replace(load, value);
    }
    fused.stores = rewriter(fused.stores);
    if (stage == Stage::Shared) {
      fused.outputs.push_back(source.outputs[0]);
      fused.stores.push_back(
          pool.store(loads[0]->id, rewriter(loads[0]), loads[0]->shape, loads[0]->indices));
    }
    if (!rows.reductions.empty())
      splitDividedLoops(fused, pool);
    if (copiesWhatItUpdates(fused) && !copiesWhatItUpdates(consumer.kernel))
      return false;
    if ((consumer.isAttention && !isWholeAttention(fused)) ||
        !isWorthKeeping(stage, source, consumer.kernel, fused))
      return false;

    fused.origins.insert(rows.reductions.empty() ? fused.origins.end() : fused.origins.begin(),
                         source.origins.begin(), source.origins.end());
    llvm::SetVector<Location, SmallVector<Location>> distinct(llvm::from_range, fused.origins);
    fused.origins = distinct.takeVector();
    removeConsumer(consumerIndex);
    consumer.kernel = std::move(fused);
    consumer.changed = true;
    consumer.isAttention |= producer.isAttention;
    addConsumer(consumerIndex);
    if (stage == Stage::Shared)
      producers[loads[0]->id] = consumerIndex;
    if (stage == Stage::Shared || !shared) {
      removeConsumer(producerIndex);
      producer.erased = true;
    }
    return true;
  }

  void writeBack() {
    for (Entry &entry : entries) {
      if (entry.erased || !entry.changed)
        continue;
      auto old = llvm::map_to_vector(entry.kernel.outputs,
                                     [&](const Output &o) { return pool.valueOf(o.buffer); });
      OpBuilder builder(entry.op);
      ValueRange outputs = writeKernel(entry.kernel, pool, builder).getOutputs();
      for (auto [from, to] : llvm::zip_equal(old, outputs))
        from.replaceAllUsesWith(to);
    }
    for (Entry &entry : llvm::reverse(entries))
      if (entry.erased || entry.changed) {
        entry.op->dropAllUses();
        entry.op.erase();
      }
  }

  Pool pool;
  /// Whether the function writes an argument or a global.
  bool inPlace;
  size_t keptExpressions = 0;
  std::vector<Entry> entries;
  DenseMap<BufferId, size_t> producers;
  /// The first kernel that starts from each buffer.
  DenseMap<BufferId, size_t> updaters;
  std::map<BufferId, std::set<size_t>> consumers;
  /// Buffers that something other than a kernel's load needs.
  DenseSet<BufferId> pinned;
};

LogicalResult run(ModuleOp module) {
  if (optLevelOf(module) >= 1)
    for (auto function : module.getOps<func::FuncOp>())
      Fuser(function).run();
  tidyHostProgram(module);
  return success();
}

} // namespace

const PassInfo fuseKernels{"tw-fuse-kernels", "Fuse producers into their consumers",
                           uses<KernelDialect>, run};

} // namespace tw::graph
