// tw-reuse-buffers: the elementwise kernels that lead from the old value of an argument or a global
// to its new one all work in one buffer. After `x.mul_(2)` and fusion,
//
//   kernel.run ins(%x)     { new[i] = x[i] * 2 }
//
// becomes
//
//   kernel.run inits(%x)   { new[i] = new[i] * 2 }
//
// A kernel that overwrites an argument without reading it needs no change, as the runtime gives it
// the argument's memory if that is free by then. It only has to come after the old value's readers.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/host/Destinations.h"
#include "compiler/graph/host/Host.h"
#include "compiler/graph/update/InPlace.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

class BufferReuse {
public:
  explicit BufferReuse(func::FuncOp function) : function(function), pool(function.getContext()) {}

  void run() {
    moveUpdatesBehindReaders(function);
    for (RunOp op : kernelsIn(function))
      for (auto [i, init] : llvm::enumerate(op.getInits()))
        if (llvm::is_contained(op.getInputs(), init) && canReuse(op, i, init))
          reuse(op, i, init);

    for (auto store : llvm::to_vector(function.getOps<host::StoreArgumentOp>())) {
      Value old = bufferOfArgument(store.getArgument());
      if (!reuseAlong(store.getBuffer(), [&](Value value) { return value == old; }))
        if (RunOp first = overwriterOf(store.getBuffer()))
          moveBehindReaders(first, old);
    }
    SmallVector<host::StoreGlobalOp> stores;
    function.walk([&](host::StoreGlobalOp store) { stores.push_back(store); });
    for (host::StoreGlobalOp store : stores)
      reuseAlong(store.getValues().front(), [&](Value value) {
        auto load = value.getDefiningOp<host::LoadGlobalOp>();
        return load && load.getGlobal() == store.getGlobal();
      });
    writeBack();
  }

private:
  /// How the search came to a buffer: from `later`, which a kernel computes from it if `isRead`,
  /// and which otherwise has its memory already.
  struct Link {
    Value later;
    bool isRead = false;
  };

  Value bufferOfArgument(unsigned position) {
    auto signature = function->getAttrOfType<TypeAttr>(host::signatureAttrName).getValue();
    size_t parts = 0;
    for (Type type : cast<FunctionType>(signature).getInputs().take_front(position))
      parts += host::partsOf(type).size();
    return function.getArgument(parts);
  }

  Kernel &kernelOf(RunOp op) {
    auto [entry, isNew] = kernels.try_emplace(op);
    if (isNew)
      entry->second = readKernel(op, pool);
    return entry->second;
  }

  /// The buffer that the kernel's output starts as, if any.
  Value initialOf(OpResult output) {
    auto op = cast<RunOp>(output.getOwner());
    std::optional<BufferId> initial = kernelOf(op).outputs[output.getResultNumber()].initial;
    return initial ? pool.valueOf(*initial) : Value();
  }

  /// The kernel that starts the chain of updates which ends in `value`.
  RunOp overwriterOf(Value value) {
    while (value.getDefiningOp<RunOp>() && initialOf(cast<OpResult>(value)))
      value = initialOf(cast<OpResult>(value));
    return value.getDefiningOp<RunOp>();
  }

  bool canReuse(RunOp op, unsigned output, Value old) {
    const Kernel &kernel = kernelOf(op);
    return !op.getPlan() && llvm::is_contained(kernel.inputs(), pool.buffer(old)) &&
           readsOnlyWhatItWrites(kernel, pool.buffer(old), kernel.outputs[output]);
  }

  void reuse(RunOp op, unsigned position, Value old) {
    Kernel &kernel = kernelOf(op);
    Output &output = kernel.outputs[position];
    output.initial = pool.buffer(old);
    kernel.stores = Rewriter(pool).onNode([&](Node &node) {
      if (node.kind == Node::Load && node.id == output.initial)
        node.id = output.buffer;
    })(kernel.stores);
    changed.insert(op);
  }

  /// Searches back from `last` for every way that an old value leads to it through elementwise
  /// kernels, and has each of those reuse its input. Returns whether there is such a way.
  bool reuseAlong(Value last, function_ref<bool(Value)> isOld) {
    llvm::MapVector<Value, SmallVector<Link, 1>> links;
    links[last];
    llvm::SetVector<Value> onChain;
    for (size_t i = 0; i < links.size(); ++i) {
      Value value = links.begin()[i].first;
      if (isOld(value))
        onChain.insert(value);
      for (Value earlier : valuesFlowingInto(value))
        links[earlier].push_back({value});
      auto op = value.getDefiningOp<RunOp>();
      if (!op)
        continue;
      if (Value initial = initialOf(cast<OpResult>(value))) {
        links[initial].push_back({value});
        continue;
      }
      for (Value input : op.getInputs())
        if (canReuse(op, cast<OpResult>(value).getResultNumber(), input))
          links[input].push_back({value, true});
    }

    for (size_t i = 0; i < onChain.size(); ++i) {
      Value earlier = onChain[i];
      for (const Link &link : links[earlier]) {
        if (link.isRead && !tryReuse(cast<OpResult>(link.later), earlier))
          continue;
        onChain.insert(link.later);
      }
    }
    return onChain.contains(last);
  }

  bool tryReuse(OpResult output, Value old) {
    auto op = cast<RunOp>(output.getOwner());
    // In a loop, a value from outside is read again in the next round.
    auto loop = op->getParentOfType<LoopLikeOpInterface>();
    if (initialOf(output) || (loop && loop.isDefinedOutsideOfLoop(old)) ||
        !canReuse(op, output.getResultNumber(), old) || !moveBehindReaders(op, old))
      return false;
    reuse(op, output.getResultNumber(), old);
    return true;
  }

  /// In program order, so that the pool has the new values of the buffers that each kernel reads.
  void writeBack() {
    for (RunOp op : kernelsIn(function)) {
      if (!changed.contains(op))
        continue;
      Kernel &kernel = kernelOf(op);
      SmallVector<Output> unsorted(kernel.outputs);
      kernel.outputs.clear();
      for (bool hasInitial : {true, false})
        for (const Output &output : unsorted)
          if (output.initial.has_value() == hasInitial)
            kernel.outputs.push_back(output);
      OpBuilder builder(op);
      writeKernel(kernel, pool, builder);
      for (auto [result, output] : llvm::zip_equal(op.getOutputs(), unsorted))
        result.replaceAllUsesWith(pool.valueOf(output.buffer));
    }
    for (Operation *op : changed)
      op->erase();
  }

  func::FuncOp function;
  Pool pool;
  std::unordered_map<Operation *, Kernel> kernels;
  DenseSet<Operation *> changed;
};

LogicalResult run(ModuleOp module) {
  if (optLevelOf(module) >= 1)
    for (auto function : module.getOps<func::FuncOp>())
      if (function->hasAttr(host::signatureAttrName) && updatesState(function))
        BufferReuse(function).run();
  return success();
}

} // namespace

const PassInfo reuseBuffers{"tw-reuse-buffers",
                            "Have elementwise kernels update arguments and globals where they lie",
                            uses<KernelDialect>, run};

} // namespace tw::graph
