// tw-update-through-views: an update of a view that is then written back becomes an update of the
// viewed buffer itself. A program on values spells `cache[layer][rows] = x` in three steps:
//
//   v  = cache[layer, :]                                  copies a layer
//   v' = v     with v'[rows[i]] = x[i]
//   c' = cache with c'[layer, :] = v'                     copies it back
//
// These become `c' = cache with c'[layer, rows[i]] = x[i]`, and v' becomes a view of c'. Views may
// nest, and may be transpositions, which are written back by transposing again.
//
// One walk describes each buffer, where it can, as a View of a base buffer. An update of a view is
// at once written a second time, as an update of its base, and its result is a view of that. If the
// walk later finds all of that base to be the program's own result, the second form is kept.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/update/InPlace.h"
#include "compiler/kernel/expr/Accesses.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// An element of a buffer that is seen under a shape.
struct Place {
  BufferId buffer;
  Shape shape, indices;

  Index offset() const { return linearize(indices, shape); }
};

/// The buffer's element at `loops` is the one at `base`. No two are the same one.
struct View {
  Loops loops;
  Place base;
  /// The base as it was before the updates that were made through this view. Outside the view, the
  /// two are equal.
  BufferId original;

  bool isWhole() const {
    return tripCount(loops) == product(base.shape) &&
           base.offset() == linearize(indicesOf(loops), extentsOf(loops));
  }
};

Loops loopsOver(const Shape &shape) {
  Loops loops;
  for (const Index &size : shape)
    loops.push_back({unsigned(loops.size()), size});
  return loops;
}

/// Whether each point of the kernel reaches an element of its own.
bool isOneToOne(Expr access, const Kernel &kernel) {
  return access->guard()->isTrue() && access->data().empty() && visitsOnce(access) &&
         access->offset().loops() == setOf(kernel.loops);
}

bool coversBuffer(Expr access, const Kernel &kernel) {
  return tripCount(kernel.loops) == product(access->shape);
}

/// The load of a kernel that only moves elements, one to one.
Expr movedLoad(const Kernel &kernel) {
  Expr store = kernel.stores[0], load = store->stored();
  bool moves = kernel.stores.size() == 1 && !kernel.ordered && load->kind == Node::Load &&
               load->id != store->id && isOneToOne(load, kernel) && isOneToOne(store, kernel);
  return moves ? load : nullptr;
}

class ViewUpdates {
public:
  explicit ViewUpdates(func::FuncOp function) : function(function), pool(function.getContext()) {}

  void run() {
    for (RunOp op : kernelsIn(function))
      if (op.getNumResults() == 1 && !op.getPlan())
        visit(op);
    for (BufferId buffer : replaced)
      replaceByView(buffer);
  }

private:
  /// An update of a base, which the program does not use yet.
  struct Step {
    BufferId before;
    /// The program's own updates and write-backs whose results are views of the updated base.
    SmallVector<BufferId> results;
  };

  void visit(RunOp op) {
    Kernel kernel = readKernel(op, pool);
    const Output &output = kernel.outputs[0];
    if (kernel.stores.empty() || storageBits(output.element) < 8)
      return;
    std::optional<View> view = output.initial ? afterWriteBack(op, kernel) : afterMove(kernel);
    if (!view && output.initial)
      view = afterUpdate(op, kernel);
    if (!view)
      return;
    views[output.buffer] = *view;
    if (auto step = steps.find(view->base.buffer); step != steps.end() && output.initial)
      step->second.results.push_back(output.buffer);
    if (!view->isWhole() || !isAvailableOnlyTo(op, view->base.buffer))
      return;
    replaced.insert(output.buffer);
    for (auto step = steps.find(view->base.buffer); step != steps.end();) {
      replaced.insert_range(step->second.results);
      BufferId before = step->second.before;
      steps.erase(step);
      step = steps.find(before);
    }
  }

  /// An update outside the branch or loop that writes it back must not touch the base.
  bool isAvailableOnlyTo(RunOp op, BufferId base) {
    return !steps.contains(base) || pool.valueOf(base).getParentBlock() == op->getBlock();
  }

  /// A buffer of which nothing is known is all of itself.
  View viewOf(BufferId buffer, const Shape &shape) {
    if (auto known = views.find(buffer); known != views.end())
      return known->second;
    Loops loops = loopsOver(shape);
    return {loops, {buffer, shape, indicesOf(loops)}, buffer};
  }

  /// Where an access to the view's buffer lies in the base.
  Place locate(const View &view, const Node &access) {
    Rewriter toAccess(pool);
    for (auto [loop, index] :
         llvm::zip_equal(view.loops, reshape(access.indices, access.shape, extentsOf(view.loops))))
      toAccess.set(loop, index);
    Place place = view.base;
    for (Index &index : place.indices)
      index = toAccess(index);
    return place;
  }

  /// A slice, a transposition or a copy.
  std::optional<View> afterMove(const Kernel &kernel) {
    Expr store = kernel.stores[0], load = movedLoad(kernel);
    if (!load || !coversBuffer(store, kernel))
      return std::nullopt;
    View source = viewOf(load->id, load->shape);
    View view{loopsOver(store->shape), locate(source, *load),
              coversBuffer(load, kernel) ? source.original : source.base.buffer};
    Rewriter toOwnLoops(pool);
    for (auto [index, loop] : llvm::zip_equal(store->indices, view.loops)) {
      std::optional<Loops> digits = digitsOf(index);
      if (!digits)
        return std::nullopt;
      toOwnLoops.set(*digits, loop.index());
    }
    for (Index &index : view.base.indices)
      index = toOwnLoops(index);
    return view;
  }

  /// An update that puts all of a view back where it was taken from.
  std::optional<View> afterWriteBack(RunOp op, const Kernel &kernel) {
    Expr store = kernel.stores[0], load = movedLoad(kernel);
    if (!load || !coversBuffer(load, kernel))
      return std::nullopt;
    View part = viewOf(load->id, load->shape);
    View whole = viewOf(*kernel.outputs[0].initial, store->shape);
    if (part.original != whole.base.buffer || !isAvailableOnlyTo(op, part.base.buffer) ||
        locate(part, *load).offset() != locate(whole, *store).offset())
      return std::nullopt;
    whole.base.buffer = part.base.buffer;
    return whole;
  }

  /// Any other update of a view.
  std::optional<View> afterUpdate(RunOp op, const Kernel &kernel) {
    const Output &output = kernel.outputs[0];
    auto known = views.find(*output.initial);
    if (known == views.end())
      return std::nullopt;
    View view = known->second;
    BufferId before = std::exchange(view.base.buffer, pool.buffer());
    Kernel onBase = kernel;
    onBase.outputs = {{view.base.buffer, output.element, view.base.shape, before}};
    onBase.stores = Rewriter(pool).onNode([&](Node &node) {
      if (!node.isAccess() || node.id != output.buffer)
        return;
      Place place = locate(view, node);
      node.id = place.buffer;
      node.shape = place.shape;
      node.indices = place.indices;
    })(kernel.stores);
    OpBuilder builder(op);
    writeKernel(onBase, pool, builder);
    steps[view.base.buffer] = {before};
    return view;
  }

  void replaceByView(BufferId buffer) {
    const View &view = views.at(buffer);
    Value old = pool.valueOf(buffer);
    BufferId replacement = view.base.buffer;
    if (!view.isWhole()) {
      Expr element = pool.load(view.base.buffer, getElementTypeOrSelf(old), view.base.shape,
                               view.base.indices);
      Kernel copy = Kernel::filling(pool, replacement = pool.buffer(), view.loops, element);
      copy.origins = readKernel(old.getDefiningOp<RunOp>(), pool).origins;
      OpBuilder builder(old.getDefiningOp());
      writeKernel(copy, pool, builder);
    }
    old.replaceAllUsesWith(pool.valueOf(replacement));
  }

  func::FuncOp function;
  Pool pool;
  DenseMap<BufferId, View> views;
  /// By the base that each gives.
  DenseMap<BufferId, Step> steps;
  llvm::SetVector<BufferId> replaced;
};

LogicalResult run(ModuleOp module) {
  auto functions = llvm::filter_to_vector(module.getOps<func::FuncOp>(), updatesState);
  if (optLevelOf(module) == 0 || functions.empty())
    return success();
  for (func::FuncOp function : functions)
    ViewUpdates(function).run();
  // The form that was not kept must not count as a reader.
  tidyHostProgram(module);
  for (func::FuncOp function : functions)
    moveUpdatesBehindReaders(function);
  return success();
}

} // namespace

const PassInfo updateThroughViews{"tw-update-through-views",
                                  "Apply the updates of a view to the buffer that it views",
                                  uses<KernelDialect>, run};

} // namespace tw::graph
