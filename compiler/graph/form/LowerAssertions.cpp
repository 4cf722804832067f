#include "compiler/graph/form/LowerAssertions.h"

#include "compiler/kernel/expr/Accesses.h"
#include "compiler/kernel/expr/Rewriter.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// For assertions about the running values of outputs: runs the op once more, in order, and keeps
/// for each element of the first output whether they have failed on the way to it.
void checkInOrder(Lowering &lowering, Kernel kernel, const Loops &loops,
                  ArrayRef<Assertion> assertions) {
  Pool &pool = lowering.pool;
  LoopSet parallel = setOf(loops);
  for (Expr store : kernel.stores) {
    LoopSet separating;
    for (const Index &index : store->indices)
      if (isInjective(index))
        separating |= index.loops();
    parallel &= separating;
  }
  Loops ordered = filter(loops, ~parallel);
  kernel.loops = filter(loops, parallel);
  llvm::append_range(kernel.loops, ordered);
  kernel.ordered = ordered.size();

  Shape shape = kernel.stores[0]->shape, place = kernel.stores[0]->indices;
  Loops elements = lowering.loopsOver(shape);
  SmallVector<Tensor> flags;
  for (const Assertion &assertion : assertions) {
    Tensor none = lowering.fill(elements, pool.truth(false));
    const Tensor &failed = flags.emplace_back(Tensor{pool.buffer(), none.element, shape});
    kernel.outputs.push_back({failed.buffer, failed.element, shape, none.buffer});
    Expr soFar = pool.combine(Combiner::Or, lowering.load(failed, place), assertion.fails);
    kernel.stores.push_back(pool.store(failed.buffer, soFar, shape, place));
  }
  lowering.run(std::move(kernel));
  for (auto [assertion, failed] : llvm::zip_equal(assertions, flags))
    lowerAssertion(lowering, {assertion.op, lowering.load(failed, indicesOf(elements))}, elements,
                   pool.truth(true));
}

} // namespace

void lowerAssertZero(Lowering &lowering, ir::AssertZeroOp op) {
  Tensor given = lowering.tensor(op.getOffenders());
  Loops loops = lowering.loopsOver(given.shape);
  Tensor offenders = lowering.fill(loops, lowering.load(given, indicesOf(loops)));
  host::AssertZeroOp::create(lowering.b, lowering.pool.valueOf(offenders.buffer), op.getMessage(),
                             op.getBound() ? lowering.hostValue(op.getBound()) : Value());
}

void lowerAssertion(Lowering &lowering, const Assertion &assertion, const Loops &loops, Expr runs) {
  Pool &pool = lowering.pool;
  // An assertion about a gather's index is checked once, not for each element of the row. But if
  // the rows are empty it is never reached, and its loads may be out of bounds.
  Expr fails = pool.both(runs, assertion.fails);
  Loops own = filter(loops, fails->varies);
  Expr isReached = pool.within(0, tripCount(filter(loops, ~fails->varies)));
  fails = Rewriter(pool).onNode([&](Node &node) {
    if (node.kind == Node::Load)
      node.operands[0] = pool.both(node.guard(), isReached);
  })(fails);
  Tensor offenders = lowering.fill(own, pool.both(isReached, fails));
  host::AssertZeroOp::create(
      lowering.b, assertion.op->getLoc(), pool.valueOf(offenders.buffer),
      ("assertion failed: " + cast<cf::AssertOp>(assertion.op).getMsg()).str(), Value());
}

void lowerAssertions(Lowering &lowering, linalg::GenericOp op, const Loops &loops,
                     ArrayRef<Expr> inputs, ArrayRef<Shape> places) {
  Pool &pool = lowering.pool;
  Kernel again;
  Exprs arguments(inputs), running;
  Rewriter toInitial(pool);
  for (auto [value, place] : llvm::zip_equal(op.getDpsInits(), places)) {
    Tensor initial = lowering.tensor(value), copy{pool.buffer(), initial.element, initial.shape};
    again.outputs.push_back({copy.buffer, copy.element, copy.shape, initial.buffer});
    Expr element = arguments.emplace_back(lowering.load(copy, place));
    bool isVisitedOnce = visitsOnce(element) && llvm::all_of(loops, [&](const Loop &loop) {
                           return loop.extent == 1 || element->varies[loop.id];
                         });
    if (isVisitedOnce)
      toInitial.replace(element, lowering.load(initial, place));
    else
      running.push_back(element);
  }
  Body body(lowering, indicesOf(loops));
  Exprs next = body.translate(*op.getBody(), arguments);

  SmallVector<Assertion> aboutRunning;
  for (const Assertion &assertion : body.assertions) {
    if (llvm::any_of(loadsOf(assertion.fails),
                     [&](Expr load) { return llvm::is_contained(running, load); }))
      aboutRunning.push_back(assertion);
    else
      lowerAssertion(lowering, {assertion.op, toInitial(assertion.fails)}, loops, pool.truth(true));
  }
  if (aboutRunning.empty())
    return;
  for (auto [output, value, place] : llvm::zip_equal(again.outputs, next, places))
    again.stores.push_back(pool.store(output.buffer, value, output.shape, place));
  checkInOrder(lowering, std::move(again), loops, aboutRunning);
}

} // namespace tw::graph
