// From a `kernel.run` op to a Kernel.
#include "compiler/ir/Pass.h"
#include "compiler/kernel/Kernel.h"
#include "compiler/kernel/cores/Scan.h"
#include "compiler/kernel/cores/Sort.h"
#include "compiler/kernel/expr/Tuples.h"
#include "compiler/kernel/index/IndexText.h"
#include "support/Error.h"

using namespace mlir;

namespace tw::kernel {
namespace {

class Reader {
public:
  /// `numbers` are those of the op's inputs, inits and outputs.
  Reader(RunOp run, Pool &pool, Shape symbols, ArrayRef<BufferId> numbers)
      : run(run), pool(pool), text(std::move(symbols)), numbers(numbers) {}

  Kernel read() {
    try {
      return readParts();
    } catch (const Error &error) {
      throw Refusal(run.getLoc(), error.cause());
    }
  }

private:
  Kernel readParts() {
    Kernel kernel;
    kernel.loops = text.parseLoops(run.getLoops());
    kernel.ordered = std::min<uint64_t>(run.getOrdered(), kernel.loops.size());
    kernel.plan = Plan(run.getPlanAttr());
    if (auto fused = dyn_cast<FusedLoc>(run.getLoc()); fused && !fused.getLocations().empty())
      llvm::append_range(kernel.origins, fused.getLocations());
    else
      kernel.origins = {run.getLoc()};

    size_t inputs = run.getInputs().size(), inits = run.getInits().size();
    for (size_t i = 0; i < inputs; ++i)
      buffers[run.getBody()->getArgument(i)] = numbers[i];
    for (auto [i, shape] : llvm::enumerate(run.getShapes().getAsValueRange<StringAttr>())) {
      Value argument = run.getBody()->getArgument(inputs + i);
      buffers[argument] = numbers[inputs + inits + i];
      kernel.outputs.push_back({buffers[argument], getElementTypeOrSelf(argument),
                                text.parseIndices(shape),
                                i < inits ? std::optional(numbers[inputs + i]) : std::nullopt});
    }
    for (Operation &op : *run.getBody()) {
      if (auto store = dyn_cast<StoreOp>(op))
        kernel.stores.push_back(access(store, exprOf(store.getValue())));
      else if (isa<ReportOp>(op))
        kernel.stores.push_back(
            pool.make({.kind = Node::Report, .operands = exprsOf(op.getOperands())}));
      else
        readOp(&op);
    }
    return kernel;
  }

  Expr exprOf(Value value) {
    if (Expr expr = exprs.lookup(value))
      return expr;
    throw Refusal(value.getLoc(), "a kernel uses a buffer as a number");
  }

  Exprs exprsOf(ValueRange values) {
    return llvm::map_to_vector<4>(values, [&](Value value) { return exprOf(value); });
  }

  Index indexOf(StringRef source) {
    Shape indices = text.parseIndices(source);
    if (indices.size() != 1)
      throw Error("", "expected one index in \"" + source.str() + "\"");
    return indices[0];
  }

  template <typename AccessOp>
  Expr access(AccessOp op, Expr stored) {
    Shape shape = text.parseIndices(op.getShape()), indices = text.parseIndices(op.getIndices());
    if (shape.size() != indices.size())
      throw Error("", "an access needs an index for each dimension of its shape");
    BufferId buffer = buffers.lookup(op.getBuffer());
    Expr guard = op.getGuard() ? exprOf(op.getGuard()) : nullptr;
    if (stored)
      return pool.store(buffer, stored, shape, indices, guard, exprsOf(op.getData()));
    return pool.load(buffer, op->getResult(0).getType(), shape, indices, guard,
                     exprsOf(op.getData()));
  }

  /// What the region yields, with `declaration`'s loops in scope.
  std::pair<Loops, Exprs> readRegion(Region &region, StringRef declaration, size_t count) {
    auto outer = text.extents;
    Loops loops = text.parseLoops(declaration);
    for (Operation &op : region.front().without_terminator())
      readOp(&op);
    text.extents = outer;
    Exprs yielded = exprsOf(region.front().getTerminator()->getOperands());
    if (yielded.size() != count)
      throw Error("", "a kernel's loop yields the wrong number of values");
    return {loops, yielded};
  }

  void defineResults(Operation *op, Expr loop) {
    for (OpResult result : op->getResults())
      exprs[result] = pool.result(loop, result.getResultNumber());
  }

  void readReduce(ReduceOp op) {
    auto [loops, terms] = readRegion(op.getRegion(), op.getLoops(), op.getNumResults());
    for (const TupleRules &rules : tupleRules())
      if (rules.name == op.getCombiner() && rules.accepts(terms) && !loops.empty()) {
        Type precision = op.getPrecision().value_or(Type());
        return defineResults(op, pool.reduce(rules.combiner, loops, terms, precision));
      }
    for (unsigned i = 0; terms.size() == 1 && i <= unsigned(Combiner::MaxNum); ++i)
      if (opNameOf(Combiner(i), terms[0]->type) == op.getCombiner()) {
        exprs[op.getResult(0)] = pool.reduce(Combiner(i), loops, terms[0]);
        return;
      }
    throw Refusal(op.getLoc(), "'" + op.getCombiner() + "' cannot combine this reduction");
  }

  /// Makes the arguments of the op's region the carries of its level.
  template <typename Op>
  LoopId defineCarries(Op op) {
    if (op.getLevel() >= LoopId::capacity(LoopRole::Carry))
      throw Refusal(op.getLoc(), "the kernel nests its folds too deeply");
    LoopId level = LoopId::carry(op.getLevel());
    for (BlockArgument carry : op.getRegion().getArguments())
      exprs[carry] = pool.carry(level, carry.getArgNumber(), carry.getType());
    return level;
  }

  void readFold(FoldOp op) {
    LoopId level = defineCarries(op);
    auto [loops, yielded] = readRegion(op.getRegion(), op.getLoops(), op.getNumResults() + 1);
    Exprs body = exprsOf(op.getInitial());
    llvm::append_range(body, yielded);
    defineResults(op, pool.fold(level, loops, body));
  }

  void readScan(ScanOp op) {
    size_t members = op.getNumResults();
    Scan scan{.identities = exprsOf(op.getIdentities()), .level = defineCarries(op)};
    auto [loops, yielded] = readRegion(op.getRegion(), op.getLoops(), 2 * members);
    if (members == 0 || scan.identities.size() != members)
      throw Error("", "a scan needs an identity for each of its results");
    scan.terms.assign(yielded.begin(), yielded.begin() + members);
    scan.combined.assign(yielded.begin() + members, yielded.end());
    defineResults(op, scan.upTo(pool, loops, indexOf(op.getPosition())));
  }

  Expr readSort(SortOp op) {
    auto [loops, keys] = readRegion(op.getRegion(), op.getLoops(), 1);
    if (!keys[0]->type.isInteger() || keys[0]->type.getIntOrFloatBitWidth() < 8)
      throw Error("", "a sort's key must be an integer of at least 8 bits");
    return sortedPlace(pool, loops, keys[0], indexOf(op.getPosition()));
  }

  Expr readScalar(ScalarOp op) {
    Index symbol = indexOf("s" + std::to_string(op.getPosition()));
    if (symbol.isConstant())
      return pool.integer(op.getType(), symbol.offset());
    return pool.make({.kind = Node::Scalar, .type = op.getType(), .id = symbol.asAtom()->id});
  }

  void readOp(Operation *op) {
    if (auto fold = dyn_cast<FoldOp>(op))
      return readFold(fold);
    if (auto reduce = dyn_cast<ReduceOp>(op))
      return readReduce(reduce);
    if (auto scan = dyn_cast<ScanOp>(op))
      return readScan(scan);
    Expr expr =
        llvm::TypeSwitch<Operation *, Expr>(op)
            .Case([&](arith::ConstantOp constant) { return pool.constant(constant.getValue()); })
            .Case([&](LoadOp load) { return access(load, nullptr); })
            .Case([&](IndexOp index) { return pool.indexOf(indexOf(index.getIndex())); })
            .Case([&](ScalarOp scalar) { return readScalar(scalar); })
            .Case([&](SortOp sort) { return readSort(sort); })
            .Case([&](WithinOp within) {
              return pool.within(indexOf(within.getIndex()), indexOf(within.getBound()));
            })
            .Default([&](Operation *) {
              if (!isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()) ||
                  op->getNumResults() != 1)
                throw Refusal(op->getLoc(),
                              "'" + op->getName().getStringRef() + "' cannot be part of a kernel");
              return pool.op(op->getName().getStringRef(), op->getResult(0).getType(),
                             exprsOf(op->getOperands()), op->getAttr("predicate"));
            });
    exprs[op->getResult(0)] = expr;
  }

  RunOp run;
  Pool &pool;
  IndexParser text;
  ArrayRef<BufferId> numbers;
  DenseMap<Value, BufferId> buffers;
  DenseMap<Value, Expr> exprs;
};

} // namespace

Kernel readKernel(RunOp op, Pool &pool) {
  SmallVector<BufferId> numbers;
  for (ValueRange range :
       {ValueRange(op.getInputs()), ValueRange(op.getInits()), ValueRange(op.getOutputs())})
    for (Value buffer : range)
      numbers.push_back(pool.buffer(buffer));
  Shape symbols;
  for (Value symbol : op.getSymbols()) {
    std::optional<int64_t> known = getConstantIntValue(symbol);
    symbols.push_back(known ? Index(*known) : pool.symbol(symbol));
  }
  return Reader(op, pool, symbols, numbers).read();
}

Kernel readAnonymousKernel(RunOp op, Pool &pool) {
  unsigned inputs = op.getInputs().size(), buffers = inputs + op.getNumResults();
  auto numbers = llvm::to_vector(llvm::seq(inputs));
  llvm::append_range(numbers, llvm::seq<unsigned>(inputs, inputs + op.getInits().size()));
  llvm::append_range(numbers, llvm::seq(inputs, buffers));
  Shape symbols;
  for (unsigned i = 0; i < op.getSymbols().size(); ++i)
    symbols.push_back(Index::symbol(buffers + i));
  // Fresh numbers must come after these.
  while (pool.buffer() < buffers + symbols.size()) {
  }
  return Reader(op, pool, symbols, numbers).read();
}

} // namespace tw::kernel
