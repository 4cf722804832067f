// tw-fuse-kernels. A consumer takes in a producer by putting the producer's expression in place of
// each load of its output. The stages are ordered so that an op between two products ends up after
// the first, where it runs once per element, and not before the second, where it may run per tile.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/kernel/Weights.h"
#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/cores/Order.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

enum class Stage {
  /// Fills, views, padding and widening casts go into every consumer.
  Views,
  /// A producer goes into its only consumer, which uses each element at one point of its own space.
  SameSpace,
  /// The same, into reductions, broadcasts and slices.
  AnySpace,
  /// A producer that others need too becomes a second output of its first consumer.
  Shared,
};

// Bounds on a fused kernel, which keep compile time linear and the arguments few.
constexpr int64_t costLimit = 600;
constexpr size_t bufferLimit = 32;
constexpr size_t reductionLimit = 8;
/// The terms and divisions in the indices of one access. Each slice at a dynamic offset adds a
/// term, and each reshape of a transposed tensor multiplies the divisions.
constexpr int64_t addressLimit = 80;
/// What may be computed again for each use of a broadcast.
constexpr int64_t recomputeLimit = 12;
/// A row belongs to one workgroup or thread, so few rows must be short.
constexpr double manyRows = 32, shortRow = 1 << 15;

struct Entry {
  RunOp op;
  Kernel kernel;
  bool changed = false, erased = false;
  /// Whether it reads weights and nothing else, and so can run once, at load.
  bool isOnWeights = false;
  bool isAttention = false;
};

bool isView(const Kernel &kernel) {
  constexpr int64_t viewLimit = 24;
  return costOf(kernel.stores) <= viewLimit && llvm::all_of(postOrder(kernel.stores), [](Expr e) {
           if (e->kind == Node::Op)
             return e->is<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp, arith::SelectOp>() ||
                    (e->is<arith::AndIOp>() && e->type.isInteger(1)) || e->varies.none();
           return !e->isLoop() && (e->kind != Node::Load || e->data().empty());
         });
}

int64_t longestAddress(const Kernel &kernel) {
  int64_t most = 0;
  for (Expr expr : postOrder(kernel.stores)) {
    int64_t count = 0;
    for (const Index &index : expr->indices) {
      count += std::ssize(index.terms());
      index.walk([&](const Atom &atom) {
        count += atom.kind == Atom::Quotient && atom.numerator.loops().any();
      });
    }
    most = std::max(most, count);
  }
  return most;
}

bool isUniform(const Kernel &kernel) {
  return llvm::all_of(kernel.stores, [](Expr store) { return store->stored()->varies.none(); });
}

bool narrows(const Kernel &kernel) {
  return llvm::any_of(loadsOf(kernel.stores), [&](Expr load) {
    return storageBits(load->type) > storageBits(kernel.stores[0]->type);
  });
}

/// Whether keeping the result would take more memory than its inputs, as after a dequantisation.
bool grows(const Kernel &kernel) {
  double read = 0, written = 0;
  for (Expr expr : postOrder(kernel.stores))
    if (expr->isAccess())
      (expr->kind == Node::Load ? read : written) +=
          double(product(expr->shape).valueOr(0)) * storageBits(expr->type);
  return written > read && kernel.loops.size() > 1;
}

/// A cast's value where a gather reads it. Null unless the cast reads just where it writes.
Expr gatheredValue(Pool &pool, const Kernel &cast, Expr gather) {
  Expr store = cast.stores[0], source = narrowed(store->stored()).value;
  if (cast.stores.size() != 1 || source == store->stored() || source->kind != Node::Load ||
      !source->guard()->isTrue() || source->offset() != store->offset() ||
      llvm::any_of(loadsOf(gather->operands), [&](Expr load) { return load->id == store->id; }))
    return nullptr;
  Node moved = *gather;
  moved.id = source->id;
  moved.type = source->type;
  return Rewriter(pool).replace(source, pool.make(moved))(store->stored());
}

bool coversSpaceOnce(Expr load, const Kernel &kernel) {
  std::optional<Loops> digits = digitsOf(load->offset());
  return digits && load->guard()->isTrue() && setOf(*digits) == setOf(kernel.loops) &&
         tripCount(*digits) == product(load->shape);
}

/// Whether the kernel is attention, and every point of its space needs a result of its own.
bool isWholeAttention(const Kernel &kernel) {
  return matchAttentionCore(kernel) && rowsOf(kernel).columns.empty();
}

/// How many of `loads` are needed for `root`.
size_t countIn(Expr root, ArrayRef<Expr> loads) {
  return llvm::count_if(loadsOf(root), [&](Expr load) { return llvm::is_contained(loads, load); });
}

/// Attention's two matmuls and its mask each compute what they read, so a producer may go into only
/// one of them. Planners store a matmul's operand first where that is better.
bool isWorthInliningInSoftmax(int64_t cost, const AttentionCore &attention, ArrayRef<Expr> loads) {
  size_t inQk = countIn(attention.qk, loads);
  if (inQk == loads.size() || countIn(attention.v, loads) == loads.size())
    return true;
  if (inQk > 0 || countIn(attention.score, loads) < loads.size())
    return false;
  return llvm::all_of(loads, [&](Expr load) {
    bool isBroadcast = load->varies != attention.score->varies;
    return !isBroadcast || cost <= recomputeLimit || !inReduction(load->varies);
  });
}

class Fuser {
public:
  explicit Fuser(func::FuncOp function) : pool(function.getContext()) {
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
      track(i, true);
      for (Value init : entry.op.getInits())
        pinned.insert(pool.buffer(init));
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
          pullAll(i, stage);
    };
    // Of two products that are added, the one that is stored is then stored in its narrow type.
    sweep(Stage::SameSpace, narrows);
    sweep(Stage::SameSpace);
    // A norm becomes one kernel before the next product can take its last step away.
    sweep(Stage::AnySpace, [](const Kernel &kernel) {
      return !matchContraction(kernel) && !matchAttentionCore(kernel);
    });
    sweep(Stage::AnySpace);
    sweep(Stage::Shared);
    writeBack();
  }

private:
  void track(size_t consumer, bool add) {
    for (BufferId input : entries[consumer].kernel.inputs())
      add ? void(consumers[input].insert(consumer)) : void(consumers[input].erase(consumer));
  }

  bool isNeeded(const Output &output, std::optional<size_t> besides = {}) {
    return pinned.contains(output.buffer) ||
           llvm::any_of(consumers[output.buffer], [&](size_t i) { return i != besides; });
  }

  void pullAll(size_t consumer, Stage stage) {
    for (bool progress = !entries[consumer].erased; progress;) {
      std::set<size_t, std::greater<>> latestFirst;
      for (BufferId input : entries[consumer].kernel.inputs())
        if (auto found = producers.find(input); found != producers.end())
          latestFirst.insert(found->second);
      progress = llvm::any_of(latestFirst, [&](size_t i) { return pull(consumer, i, stage); });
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

  /// Whether an elementwise producer costs no more inside the consumer than it does stored.
  static bool isWorthInlining(const Kernel &producer, const Kernel &consumer,
                              ArrayRef<Expr> loads) {
    constexpr size_t copyLimit = 4;
    int64_t cost = costOf(producer.stores);
    if (loads.size() > copyLimit || !llvm::all_of(loads, visitsOnce))
      return false;
    if (std::optional<AttentionCore> attention = matchAttentionCore(consumer))
      if (countIn(attention->softmax, loads) > 0)
        return isWorthInliningInSoftmax(cost, *attention, loads);
    Loops rows = rowsOf(consumer).rows;
    return llvm::all_of(loads, [&](Expr load) {
      bool reduced = inReduction(load->varies);
      bool broadcast = (setOf(reduced ? rows : consumer.loops) & ~load->varies).any();
      // Planners store a product's operand first where that is better.
      return !broadcast || cost <= recomputeLimit || (reduced && matchContraction(consumer)) ||
             (!reduced && !load->varies[consumer.loops.back().id]);
    });
  }

  /// Whether the reductions that came from `producer` still run once each, in a form with a fast
  /// path.
  static bool keepsReductions(const Kernel &producer, const Kernel &fused) {
    Rows before = rowsOf(producer), after = rowsOf(fused);
    if (after.reductions.size() > reductionLimit || tripCount(after.rows) != tripCount(before.rows))
      return false;
    if (matchAttentionCore(producer))
      return isWholeAttention(fused);
    if (llvm::any_of(before.reductions, isMatmulReduction) ||
        llvm::any_of(after.reductions, isMatmulReduction))
      return matchContraction(fused).has_value();
    double longest = 0;
    for (Expr reduction : after.reductions) {
      if (reduction->varies != setOf(after.rows))
        return false;
      longest = std::max(longest, estimate(reduction->loops));
    }
    double columns = estimate(after.columns);
    if (after.columns.empty() && after.reductions.size() == before.reductions.size())
      return true;
    return columns <= 4 * std::max(longest, 16.0) &&
           (estimate(after.rows) >= manyRows || std::max(columns, longest) <= shortRow);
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

  bool pull(size_t consumerIndex, size_t producerIndex, Stage stage) {
    Entry &consumer = entries[consumerIndex], &producer = entries[producerIndex];
    const Kernel &source = producer.kernel;
    if (source.outputs[0].initial || (stage == Stage::Views && !isView(source)))
      return false;
    if (stage != Stage::Views && producer.isOnWeights && !consumer.isOnWeights && !grows(source))
      return false;
    // An update that also reads what it changes would have to copy all of it first.
    if (auto initial = consumer.kernel.outputs[0].initial;
        initial && llvm::is_contained(source.inputs(), *initial))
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
    if (!rows.reductions.empty()) {
      splitDividedLoops(fused, pool);
      if (!keepsReductions(source, fused))
        return false;
    }
    if (consumer.isAttention && !isWholeAttention(fused))
      return false;
    if (costOf(fused.stores) > std::max(costLimit, costOf(consumer.kernel.stores)) ||
        fused.inputs().size() + fused.outputs.size() > bufferLimit)
      return false;
    if (int64_t length = longestAddress(fused);
        length > addressLimit && length > longestAddress(consumer.kernel))
      return false;
    // A sort or scan takes in only what leaves it a form that has a plan, and runs only once.
    bool movesOnce = stage == Stage::SameSpace || stage == Stage::Shared;
    if (holdsOrder(fused) && (!matchOrder(fused) || (holdsOrder(source) && !movesOnce)))
      return false;

    fused.origins.insert(rows.reductions.empty() ? fused.origins.end() : fused.origins.begin(),
                         source.origins.begin(), source.origins.end());
    llvm::SetVector<Location, SmallVector<Location>> distinct(llvm::from_range, fused.origins);
    fused.origins = distinct.takeVector();
    track(consumerIndex, false);
    consumer.kernel = std::move(fused);
    consumer.changed = true;
    consumer.isAttention |= producer.isAttention;
    track(consumerIndex, true);
    if (stage == Stage::Shared)
      producers[loads[0]->id] = consumerIndex;
    if (stage == Stage::Shared || !shared) {
      track(producerIndex, false);
      producer.erased = true;
    }
    return true;
  }

  static bool isAllowed(Stage stage, const Kernel &producer, const Rows &rows,
                        const Kernel &consumer, ArrayRef<Expr> loads) {
    bool reduces = !rows.reductions.empty();
    if (loads.empty() || (reduces && consumer.ordered))
      return false;
    if (reduces && llvm::any_of(loads, [](Expr load) { return !load->guard()->isTrue(); }))
      return false;
    bool sameSpace = llvm::all_of(loads, [&](Expr load) {
      return coversSpaceOnce(load, consumer) && load->offset() == loads[0]->offset();
    });
    switch (stage) {
    case Stage::Views:
      return true;
    case Stage::SameSpace:
      return sameSpace;
    case Stage::AnySpace:
      return reduces || isWorthInlining(producer, consumer, loads);
    case Stage::Shared:
      return sameSpace && loads.size() == 1 && producer.outputs.size() == 1 && !consumer.ordered;
    }
    return false;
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
  size_t keptExpressions = 0;
  std::vector<Entry> entries;
  DenseMap<BufferId, size_t> producers;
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
