// tw-merge-checks: turns each group of checks into one kernel, which reports the first that fails.
// Checks.h has the whole picture.
//
// The kernel has no parallel loops. It reduces each check to its greatest offender, so the same
// inputs give the same error however threads are scheduled, and one thread makes the report:
//
//   worst = max over r0 < 128 of select(0 <= ids[r0] < 30522, 0, ids[r0]), unsigned
//   store worst == 0 to %passed
//   report assertion(worst, 30522) to status if worst != 0
//
// If the program has such a kernel there already, as the sum of a loss is, the checks join it and
// cost no launch. A GPU goes on after a failure, so later updates in place depend on `%passed`.
// The runtime holds back the writes that it makes itself, and on the CPU it stops at once.
#include "compiler/graph/Kernels.h"
#include "compiler/graph/Passes.h"
#include "compiler/graph/check/Checks.h"
#include "compiler/kernel/Weights.h"
#include "compiler/kernel/cores/Contraction.h"
#include "compiler/kernel/expr/Rewriter.h"
#include "compiler/kernel/plan/Target.h"
#include "compiler/kernel/transform/Transforms.h"

#include "mlir/IR/Dominance.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// The elements that one workgroup or task looks at. A longer check has a parallel kernel first.
constexpr int64_t chunk = 1 << 14;
/// The checks of one kernel, which keeps its arguments few.
constexpr size_t checkLimit = 8;
/// How many kernels back one is looked for that the checks can join.
constexpr int searchLimit = 8;

/// A check's element at each point of `loops`.
struct Offenders {
  Loops loops;
  Expr element;
};

class CheckKernel {
public:
  /// `passed` is the output of the last such kernel that has run by then, if there is any.
  CheckKernel(ArrayRef<host::AssertZeroOp> checks, Operation *before, Value passed,
              const StateWriters &writers)
      : checks(checks), before(before), earlierPassed(passed), writers(writers),
        pool(before->getContext()), b(checks.front()->getLoc(), before) {}

  /// Returns its own `passed`.
  Value write() {
    SmallVector<Offenders> all;
    for (host::AssertZeroOp check : checks)
      all.push_back(offendersOf(check));
    RunOp joined = findKernelToJoin(all);
    Kernel kernel = joined ? readKernel(joined, pool) : Kernel();
    Rewriter fromJoined(pool);
    for (const Offenders &offenders : all)
      for (Expr load : loadsOf(offenders.element))
        for (Expr store : kernel.stores)
          if (store->id == load->id)
            fromJoined.replace(load,
                               pool.select(load->guard(), store->stored(), pool.zero(load->type)));

    Expr zero = pool.zero(word), assertion = zero, value = zero, bound = zero;
    for (auto [check, offenders] : llvm::reverse(llvm::zip_equal(checks, all))) {
      b.setLoc(check->getLoc());
      Expr worst = greatestOf({offenders.loops, fromJoined(offenders.element)});
      Expr holds = isZero(worst);
      host::AssertZeroOp op = check;
      Value number = host::AssertionOp::create(b, word, op.getMessage(), bool(op.getBound()));
      assertion = pool.select(holds, assertion, scalar(number));
      value = pool.select(holds, value, worst);
      bound = pool.select(holds, bound, op.getBound() ? scalar(op.getBound()) : zero);
    }
    Expr status = scalar(host::StatusOp::create(b, word));
    Expr passes = pool.combine(Combiner::Or, isZero(assertion), isZero(status));
    Expr fails = pool.combine(Combiner::Xor, passes, pool.truth(true));
    if (earlierPassed)
      passes = pool.both(passes, pool.load(pool.buffer(earlierPassed), passes->type, {}, {}));

    BufferId passed = pool.buffer();
    kernel.outputs.push_back({passed, passes->type, {}});
    kernel.stores.push_back(pool.store(passed, passes, {}, {}));
    kernel.stores.push_back(
        pool.make({.kind = Node::Report, .operands = {fails, status, assertion, value, bound}}));
    for (host::AssertZeroOp check : checks)
      if (!llvm::is_contained(kernel.origins, check.getLoc()))
        kernel.origins.push_back(check.getLoc());
    ValueRange outputs = writeKernel(kernel, pool, b).getOutputs();
    host::KeepOp::create(b, outputs.back());

    for (host::AssertZeroOp check : checks)
      check.erase();
    for (RunOp op : absorbed)
      if (op != joined)
        op.erase();
    if (joined) {
      joined->replaceAllUsesWith(outputs.drop_back());
      joined.erase();
    }
    return outputs.back();
  }

private:
  Expr scalar(Value host) {
    return pool.make({.kind = Node::Scalar, .type = word, .id = pool.number(host)});
  }

  Expr isZero(Expr value) {
    return pool.op<arith::CmpIOp>(
        pool.intType(1), {value, pool.zero(value->type)},
        arith::CmpIPredicateAttr::get(pool.context, arith::CmpIPredicate::eq));
  }

  /// An elementwise kernel that serves only the check is absorbed. Of any other, it reads the
  /// output.
  Offenders offendersOf(host::AssertZeroOp check) {
    RunOp op = producerOf(check);
    Kernel producer = readKernel(op, pool);
    if (op->hasOneUse() && op.getInits().empty() && producer.stores.size() == 1 &&
        producer.stores[0]->guard()->isTrue() && loopsIn(producer.stores).empty()) {
      absorbed.push_back(op);
      flatten(producer, pool);
      return {producer.loops, producer.stores[0]->stored()};
    }
    const Output &output = producer.outputs[cast<OpResult>(check.getOffenders()).getResultNumber()];
    Loop each{0, product(output.shape)};
    return {{each}, pool.load(output.buffer, output.element, {each.extent}, {each.index()})};
  }

  /// As an i64. The parallel kernel of a long check takes whole chunks, so at a dynamic size it is
  /// not even launched unless there is one.
  Expr greatestOf(const Offenders &offenders) {
    Expr element = offenders.element;
    if (element->type.isInteger(1))
      element = pool.resize(element, pool.intType(32), /*isSigned=*/false);
    auto over = [&](const Index &first, const Index &count) {
      Loop step{LoopId::reduction(0), count};
      return pool.reduce(Combiner::MaxU, {step},
                         Rewriter(pool).set(offenders.loops, first + step.index())(element));
    };
    Index count = tripCount(offenders.loops);
    if (count.valueOr(INT64_MAX) <= 2 * chunk)
      return pool.resize(over(0, count), word);

    Loop part{0, count.floorDiv(chunk)}, eachPart{LoopId::reduction(0), part.extent};
    Kernel parts = Kernel::filling(pool, pool.buffer(), {part}, over(part.index() * chunk, chunk));
    parts.origins = {b.getLoc()};
    writeKernel(parts, pool, b);
    Expr ofParts = pool.reduce(
        Combiner::MaxU, {eachPart},
        pool.load(parts.outputs[0].buffer, element->type, {part.extent}, {eachPart.index()}));
    return pool.resize(
        pool.combine(Combiner::MaxU, ofParts, over(part.extent * chunk, count.mod(chunk))), word);
  }

  /// Whether the kernel keeps its path and its tuning key with these checks in it.
  bool canJoin(RunOp op, ArrayRef<Offenders> all) {
    Kernel kernel = readKernel(op, pool);
    Rows rows = rowsOf(kernel);
    if (!kernel.loops.empty() || kernel.reports() || rows.hasFold || rows.hasNested ||
        matchContraction(kernel) || isWeight(pool, kernel.outputs[0].buffer))
      return false;
    auto isScalar = [](const Output &output) {
      return product(output.shape) == 1 && storageBits(output.element) >= 8;
    };
    double longest = 1;
    for (Expr reduction : rows.reductions)
      longest = std::max(longest, estimate(reduction->loops));
    auto fits = [&](const Offenders &offenders) {
      // The kernel's result can take the place of a load only outside the check's loops.
      bool readsResult = llvm::any_of(loadsOf(offenders.element), [&](Expr load) {
        return pool.valueOf(load->id).getDefiningOp() == op;
      });
      return estimate(offenders.loops) <= longest &&
             (!readsResult || tripCount(offenders.loops) == 1);
    };
    auto canWait = [&](Operation *user) {
      Operation *own = before->getBlock()->findAncestorOpInBlock(*user);
      return llvm::is_contained(checks, user) || llvm::is_contained(absorbed, user) ||
             !own->isBeforeInBlock(before);
    };
    return llvm::all_of(kernel.outputs, isScalar) && llvm::all_of(all, fits) &&
           llvm::all_of(op->getUsers(), canWait);
  }

  RunOp findKernelToJoin(ArrayRef<Offenders> all) {
    int seen = 0;
    for (Operation *op = before->getPrevNode(); op && seen < searchLimit; op = op->getPrevNode()) {
      if (isa<host::AssertZeroOp>(op) || llvm::is_contained(absorbed, op))
        continue;
      auto kernel = dyn_cast<RunOp>(op);
      if (awaitsChecks(op, writers) || (kernel && !kernel.getInits().empty()))
        break;
      if (kernel && canJoin(kernel, all))
        return kernel;
      seen += bool(kernel);
    }
    return nullptr;
  }

  ArrayRef<host::AssertZeroOp> checks;
  Operation *before;
  Value earlierPassed;
  const StateWriters &writers;
  SmallVector<RunOp> absorbed;
  Pool pool;
  ImplicitLocOpBuilder b;
  Type word = b.getI64Type();
};

/// Makes the kernel leave the memory that it updates as it is, unless the checks have `passed`.
void guardUpdate(RunOp op, Value passed) {
  Pool pool(op.getContext());
  Kernel kernel = readKernel(op, pool);
  Expr hasPassed = pool.load(pool.buffer(passed), pool.intType(1), {}, {});
  for (const Output &output : kernel.outputs)
    for (Expr &store : kernel.stores)
      if (output.initial && store->id == output.buffer)
        store = pool.store(store->id, store->stored(), store->shape, store->indices,
                           pool.both(store->guard(), hasPassed), store->data());
  OpBuilder builder(op);
  RunOp guarded = writeKernel(kernel, pool, builder);
  guarded->setDiscardableAttrs(op->getDiscardableAttrDictionary());
  op->replaceAllUsesWith(guarded);
  op.erase();
}

/// For a verdict in a branch or a loop, which later kernels cannot read. The host then waits for
/// it.
void awaitOnHost(Value passed) {
  ImplicitLocOpBuilder b(passed.getLoc(), passed.getContext());
  b.setInsertionPointAfterValue(passed);
  host::RequireOp::create(b, host::ReadOp::create(b, b.getI1Type(), passed),
                          "a check of data has failed", ValueRange());
}

void mergeIn(func::FuncOp function, bool goesOnAfterFailure) {
  StateWriters writers = findStateWriters(function);
  DominanceInfo dominance;
  SmallVector<Value> verdicts;
  auto lastBefore = [&](Operation *op) {
    auto found = llvm::find_if(llvm::reverse(verdicts), [&](Value passed) {
      return dominance.properlyDominates(passed, op);
    });
    return found == verdicts.rend() ? Value() : *found;
  };
  for (const CheckGroup &group : groupChecks(function, writers))
    for (size_t first = 0; first < group.checks.size(); first += checkLimit) {
      auto some = ArrayRef(group.checks).drop_front(first).take_front(checkLimit);
      verdicts.push_back(
          CheckKernel(some, group.before, lastBefore(group.before), writers).write());
    }
  if (!goesOnAfterFailure || writers.empty())
    return;
  for (RunOp op : kernelsIn(function))
    if (!op.getInits().empty() && writers.contains(op))
      if (Value passed = lastBefore(op))
        guardUpdate(op, passed);
  for (Value passed : verdicts)
    if (passed.getParentRegion() != &function.getBody())
      awaitOnHost(passed);
}

LogicalResult run(ModuleOp module) {
  bool isGpu = !settingsOf(module).chip.empty();
  for (auto function : module.getOps<func::FuncOp>())
    mergeIn(function, isGpu);
  return success();
}

} // namespace

const PassInfo mergeChecks{"tw-merge-checks",
                           "Make the checks of data into few kernels that report a failure",
                           uses<KernelDialect, host::HostDialect>, run};

} // namespace tw::graph
