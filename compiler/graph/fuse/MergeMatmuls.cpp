// tw-merge-matmuls. Layers that apply different weights to the same activations, as attention's
// query, key and value do, become one wider matmul. Its weights are stacked at load, and each
// layer's readers see their own columns of its result.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/host/Host.h"
#include "compiler/kernel/cores/Attention.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"
#include "compiler/kernel/transform/Transforms.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// A larger weight fills a chip alone, and its copy would add much to the memory needed at load.
constexpr double largestWeight = 1 << 22;
/// The stacking kernel takes a buffer for each layer.
constexpr size_t mostLayers = 12;
/// A result of up to this many elements may be made long before it is needed.
constexpr double smallResult = 1 << 18;

struct Layer {
  RunOp op;
  Kernel kernel;
  Loop columns;
  /// The K loops.
  Loops depth;
  /// The loads that vary with the columns.
  Exprs weights;
  /// How many matmuls and attentions come before it.
  size_t position;
};

/// The first of the last dimensions that hold one row of `width` elements.
std::optional<size_t> rowStart(Expr access, const Index &width) {
  for (size_t i = access->shape.size(); i-- > 0;)
    if (product(ArrayRef(access->shape).drop_front(i)) == width)
      return i;
  return std::nullopt;
}

class Merger {
public:
  explicit Merger(MLIRContext *context) : pool(context), anyOutput(pool.buffer()) {}

  void run(Block &block) {
    llvm::MapVector<Expr, SmallVector<SmallVector<Layer, 0>, 0>> families;
    size_t position = 0;
    for (RunOp op : block.getOps<RunOp>()) {
      Kernel kernel = readKernel(op, pool);
      std::optional<Contraction> matmul = matchContraction(kernel);
      if (!matmul) {
        position += matchAttentionCore(kernel).has_value();
        continue;
      }
      std::optional<Layer> layer = asLayer(op, kernel, *matmul, position++);
      if (!layer)
        continue;
      auto &groups = families[signatureOf(*layer)];
      if (groups.empty() || groups.back().size() == mostLayers ||
          (groups.back().back().position + 1 != layer->position &&
           estimate(kernel.loops) > smallResult))
        groups.emplace_back();
      groups.back().push_back(*layer);
    }
    // Later groups go first: they may read what an earlier one makes, and are rewritten with it.
    SmallVector<ArrayRef<Layer>> all;
    for (auto &[signature, groups] : families)
      for (const auto &group : groups)
        if (group.size() > 1)
          all.push_back(group);
    llvm::sort(all, [](auto a, auto b) { return a[0].position > b[0].position; });
    for (ArrayRef<Layer> group : all)
      merge(group);
  }

private:
  std::optional<Layer> asLayer(RunOp op, const Kernel &kernel, const Contraction &matmul,
                               size_t position) {
    if (op.getPlan() || !op.getInits().empty() || kernel.stores.size() != 1 ||
        matmul.n.size() != 1 || !matmul.batch.empty() ||
        !(tripCount(matmul.k) * matmul.n[0].extent).isConstant() ||
        estimate(matmul.k) * estimate(matmul.n) > largestWeight)
      return std::nullopt;
    Layer layer{op, kernel, matmul.n[0], matmul.k, {}, position};
    Expr store = kernel.stores[0];
    if (store->indices.back() != layer.columns.index() || !store->guard()->isTrue() ||
        storageBits(store->type) < 8)
      return std::nullopt;
    LoopSet own = setOf(matmul.n) | setOf(matmul.k);
    for (Expr expr : postOrder(store->stored())) {
      if (!expr->varies[layer.columns.id] || expr->kind == Node::Op || expr == matmul.accumulator)
        continue;
      if (expr->kind != Node::Load || (expr->varies & ~own).any() || !expr->data().empty() ||
          !expr->guard()->isTrue() || storageBits(expr->type) < 8 ||
          !pool.valueOf(expr->id).getDefiningOp<host::ConstantOp>())
        return std::nullopt;
      layer.weights.push_back(expr);
    }
    for (OpOperand &use : op->getUses()) {
      RunOp reader = readerOf(use);
      if (!reader || reader.getPlan())
        return std::nullopt;
      for (Expr load : loadsOf(readKernel(reader, pool).stores))
        if (load->id == store->id && !rowStart(load, layer.columns.extent))
          return std::nullopt;
    }
    return layer;
  }

  /// One expression for all layers that differ only in which weights they read.
  Expr signatureOf(const Layer &layer) {
    while (anyWeights.size() < layer.weights.size())
      anyWeights.push_back(pool.buffer());
    Rewriter rewriter(pool);
    for (auto [load, buffer] : llvm::zip(layer.weights, anyWeights))
      rewriter.replace(load, pool.load(buffer, load->type, load->shape, load->indices));
    Expr store = layer.kernel.stores[0];
    return pool.store(anyOutput, rewriter(store->stored()), store->shape, store->indices);
  }

  /// Writes the kernel that stacks each layer's weight `which`, and returns a load from the stack.
  Expr stack(ArrayRef<Layer> layers, size_t which, const Loop &columns, OpBuilder &builder) {
    const Layer &first = layers[0];
    Loops depth = filter(first.depth, first.weights[which]->varies);
    Loops loops{{0, int64_t(layers.size())}, {1, first.columns.extent}};
    Rewriter toParallel(pool);
    toParallel.set(first.columns, loops[1].index());
    for (const Loop &loop : depth) {
      loops.push_back({unsigned(loops.size()), loop.extent});
      toParallel.set(loop, loops.back().index());
    }
    Expr value = pool.zero(first.weights[which]->type);
    for (auto [i, layer] : llvm::enumerate(layers)) {
      Expr load = toParallel(layer.weights[which]);
      Expr here = pool.within(loops[0].index() - int64_t(i), 1);
      value = pool.select(here, pool.load(load->id, load->type, load->shape, load->indices, here),
                          value);
      Operation *constant = pool.valueOf(load->id).getDefiningOp();
      if (constant->getBlock() == first.op->getBlock() && first.op->isBeforeInBlock(constant))
        constant->moveBefore(first.op);
    }
    Kernel stacking = Kernel::filling(pool, pool.buffer(), loops, value);
    stacking.origins = first.kernel.origins;
    writeKernel(stacking, pool, builder);
    depth.insert(depth.begin(), columns);
    return pool.load(stacking.outputs[0].buffer, value->type, extentsOf(depth), indicesOf(depth));
  }

  void merge(ArrayRef<Layer> layers) {
    const Layer &first = layers[0];
    auto count = int64_t(layers.size());
    Loop columns{first.columns.id, first.columns.extent * count};
    OpBuilder builder(first.op);
    Rewriter widened(pool);
    for (auto [which, load] : llvm::enumerate(first.weights))
      widened.replace(load, stack(layers, which, columns, builder));

    Kernel merged = first.kernel;
    Node store = *merged.stores[0];
    store.id = pool.buffer();
    store.indices.back() = columns.index();
    store.shape.back() = columns.extent;
    store.operands[1] = widened(store.stored());
    merged.stores = {pool.make(store)};
    merged.outputs = {{store.id, store.type, store.shape}};
    llvm::replace(merged.loops, first.columns, columns);
    writeKernel(merged, pool, builder);

    for (auto [i, layer] : llvm::enumerate(layers)) {
      for (Operation *user : llvm::SetVector<Operation *>(llvm::from_range, layer.op->getUsers())) {
        Kernel reader = readKernel(cast<RunOp>(user), pool);
        reader.stores = Rewriter(pool).onNode([&](Node &node) {
          if (node.kind != Node::Load || node.id != layer.kernel.outputs[0].buffer)
            return;
          size_t start = *rowStart(&node, first.columns.extent);
          node.id = store.id;
          node.shape.insert(node.shape.begin() + start, count);
          node.indices.insert(node.indices.begin() + start, int64_t(i));
        })(reader.stores);
        OpBuilder here(user);
        user->replaceAllUsesWith(writeKernel(reader, pool, here).getOutputs());
        user->erase();
      }
    }
    for (Layer layer : layers)
      layer.op.erase();
  }

  Pool pool;
  BufferId anyOutput;
  SmallVector<BufferId> anyWeights;
};

LogicalResult run(ModuleOp module) {
  if (optLevelOf(module) < 3)
    return success();
  for (auto function : module.getOps<func::FuncOp>())
    Merger(module.getContext()).run(function.front());
  return success();
}

} // namespace

const PassInfo mergeMatmuls{"tw-merge-matmuls",
                            "Make one matmul of layers that read the same activations",
                            uses<KernelDialect>, run};

} // namespace tw::graph
