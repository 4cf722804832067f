// From a `kernel.run` op to a Kernel.
#include "compiler/ir/Pass.h"
#include "compiler/kernel/Kernel.h"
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

  Expr readReduce(ReduceOp op) {
    auto [loops, yielded] = readRegion(op.getRegion(), op.getLoops(), 1);
    for (unsigned i = 0; i <= unsigned(Combiner::MaxNum); ++i)
      if (opNameOf(Combiner(i), op.getType()) == op.getCombiner())
        return pool.reduce(Combiner(i), loops, yielded[0]);
    throw Refusal(op.getLoc(), "'" + op.getCombiner() + "' cannot combine a reduction");
  }

  void readFold(FoldOp op) {
    unsigned level = firstCarryLevel + op.getLevel() % (firstEmitterLoop - firstCarryLevel);
    for (BlockArgument carry : op.getRegion().getArguments())
      exprs[carry] = pool.make({.kind = Node::Carry,
                                .type = carry.getType(),
                                .id = level,
                                .position = carry.getArgNumber()});
    auto [loops, yielded] = readRegion(op.getRegion(), op.getLoops(), op.getNumResults() + 1);
    Exprs operands = exprsOf(op.getInitial());
    llvm::append_range(operands, yielded);
    Expr fold = pool.make({.kind = Node::Fold, .operands = operands, .id = level, .loops = loops});
    for (OpResult result : op.getResults())
      exprs[result] = pool.make({.kind = Node::Result,
                                 .type = result.getType(),
                                 .operands = {fold},
                                 .position = result.getResultNumber()});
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
    Expr expr =
        llvm::TypeSwitch<Operation *, Expr>(op)
            .Case([&](arith::ConstantOp constant) { return pool.constant(constant.getValue()); })
            .Case([&](LoadOp load) { return access(load, nullptr); })
            .Case([&](IndexOp index) { return pool.indexOf(indexOf(index.getIndex())); })
            .Case([&](ScalarOp scalar) { return readScalar(scalar); })
            .Case([&](WithinOp within) {
              return pool.within(indexOf(within.getIndex()), indexOf(within.getBound()));
            })
            .Case([&](ReduceOp reduce) { return readReduce(reduce); })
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
