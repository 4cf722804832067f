// From a Kernel to a `kernel.run` op. Each expression goes in the outermost region that it can.
#include "compiler/kernel/Kernel.h"
#include "compiler/kernel/cores/Scan.h"
#include "compiler/kernel/expr/Tuples.h"
#include "compiler/kernel/index/IndexText.h"

using namespace mlir;

namespace tw::kernel {
namespace {

class Writer {
public:
  Writer(Pool &pool, Location location) : pool(pool), b(location, pool.context) {}

  RunOp write(const Kernel &kernel, OpBuilder &builder) {
    auto body = std::make_unique<Block>();
    SmallVector<Value> inputs, inits;
    SmallVector<Type> types;
    SmallVector<Attribute> shapes;
    std::string loops = text.print(kernel.loops);
    for (BufferId input : kernel.inputs()) {
      inputs.push_back(pool.valueOf(input));
      buffers[input] = body->addArgument(inputs.back().getType(), b.getLoc());
    }
    for (const Output &output : kernel.outputs) {
      types.push_back(UnrankedTensorType::get(output.element));
      shapes.push_back(b.getStringAttr(text.print(output.shape)));
      buffers[output.buffer] = body->addArgument(types.back(), b.getLoc());
      if (output.initial)
        inits.push_back(pool.valueOf(*output.initial));
    }
    b.setInsertionPointToEnd(body.get());
    for (Expr store : kernel.stores)
      valuesOf(store->operands, store->guard()->isTrue());
    for (Expr store : kernel.stores)
      create(store);

    auto symbols = llvm::map_to_vector(text.symbols(), [&](unsigned s) { return pool.valueOf(s); });
    auto run = RunOp::create(builder, kernel.location(), types, inputs, inits, symbols, loops,
                             b.getArrayAttr(shapes), kernel.ordered,
                             kernel.plan.empty() ? nullptr : kernel.plan.toAttribute(pool.context));
    run.getRegion().push_back(body.release());
    for (auto [output, result] : llvm::zip_equal(kernel.outputs, run.getOutputs()))
      pool.assign(output.buffer, result);
    return run;
  }

private:
  SmallVector<Value> valuesOf(ArrayRef<Expr> exprs, bool skipFirst = false) {
    return llvm::map_to_vector(exprs.drop_front(skipFirst), [&](Expr e) { return valueOf(e); });
  }

  Value valueOf(Expr expr) {
    if (Value known = values.lookup(expr))
      return known;
    Value value = create(expr);
    values[expr] = value;
    return value;
  }

  Value writeAccess(Expr expr) {
    Value guard = expr->guard()->isTrue() ? Value() : valueOf(expr->guard());
    SmallVector<Value> data = valuesOf(expr->data());
    std::string shape = text.print(expr->shape), indices = text.print(expr->indices);
    if (expr->kind == Node::Load)
      return LoadOp::create(b, expr->type, buffers[expr->id], indices, shape, guard, data);
    StoreOp::create(b, valueOf(expr->stored()), buffers[expr->id], indices, shape, guard, data);
    return {};
  }

  /// Writes what `expr` needs that does not vary with `inner`.
  void hoist(Expr expr, LoopSet inner, DenseSet<Expr> &seen) {
    if (!seen.insert(expr).second || expr->kind == Node::Constant)
      return;
    if ((expr->varies & inner).none()) {
      valueOf(expr);
      return;
    }
    for (Expr operand : expr->operands)
      hoist(operand, inner | expr->bound(), seen);
  }

  /// The block of a loop node. Its arguments, the node's carries, have the types of `carried`.
  Block *writeBody(Expr loop, ArrayRef<Expr> yielded, ArrayRef<Expr> carried = {}) {
    DenseSet<Expr> seen;
    for (Expr expr : yielded)
      hoist(expr, loop->bound(), seen);
    auto *block = new Block;
    for (Expr value : carried)
      block->addArgument(value->type, b.getLoc());
    OpBuilder::InsertionGuard restore(b);
    b.setInsertionPointToEnd(block);
    auto outerValues = values;
    auto outerLevels = levels;
    for (auto [expr, value] : outerValues)
      if ((expr->varies & loop->bound()).any())
        values.erase(expr);
    if (!carried.empty())
      levels[loop->level] = block;
    YieldOp::create(b, valuesOf(yielded));
    values = std::move(outerValues);
    levels = std::move(outerLevels);
    return block;
  }

  /// Returns its first result.
  Value writeReduce(Expr reduce, StringRef combiner) {
    Block *body = writeBody(reduce, reduce->operands);
    auto op =
        ReduceOp::create(b, body->back().getOperandTypes(), combiner, text.print(reduce->loops),
                         cast_if_present<TypeAttr>(reduce->attribute));
    op.getRegion().push_back(body);
    return op.getResult(0);
  }

  /// Returns its first result.
  Value writeScan(Expr node) {
    SmallVector<Value> identities = valuesOf(Scan::of(node).identities);
    // The terms and their combination: two tuples, as the carries are.
    ArrayRef<Expr> yielded = ArrayRef(node->operands).drop_front(identities.size());
    Block *body = writeBody(node, yielded, yielded);
    std::string loops = text.print(node->loops);
    auto op = ScanOp::create(b, ValueRange(identities).getTypes(), loops,
                             text.print(node->indices[0]), node->level.position(), identities);
    op.getRegion().push_back(body);
    return op.getResult(0);
  }

  Value create(Expr expr) {
    switch (expr->kind) {
    case Node::Constant:
      return arith::ConstantOp::create(b, cast<TypedAttr>(expr->attribute));
    case Node::Scalar:
      return ScalarOp::create(b, expr->type, text.numberOf(expr->id));
    case Node::IndexOf:
      return IndexOp::create(b, expr->type, text.print(expr->indices[0]));
    case Node::Within: {
      std::string index = text.print(expr->indices[0]);
      return WithinOp::create(b, expr->type, index, text.print(expr->indices[1]));
    }
    case Node::Op: {
      OperationState state(b.getLoc(), *expr->name, valuesOf(expr->operands), expr->type);
      if (expr->attribute)
        state.addAttribute("predicate", expr->attribute);
      return b.insert(Operation::create(state))->getResult(0);
    }
    case Node::Load:
    case Node::Store:
      return writeAccess(expr);
    case Node::Report:
      ReportOp::create(b, TypeRange(), valuesOf(expr->operands));
      return {};
    case Node::Reduce:
      return writeReduce(expr, opNameOf(expr->combiner(), expr->type));
    case Node::TupleReduce:
      return writeReduce(expr, rulesOf(expr->tupleCombiner()).name);
    case Node::Fold: {
      SmallVector<Value> initial = valuesOf(expr->initial());
      Block *body =
          writeBody(expr, ArrayRef(expr->operands).drop_front(expr->carried()), expr->initial());
      auto op = FoldOp::create(b, ValueRange(initial).getTypes(), text.print(expr->loops),
                               expr->level.position(), initial);
      op.getRegion().push_back(body);
      return op.getResult(0);
    }
    case Node::Scan:
      return writeScan(expr);
    case Node::Sort: {
      Block *body = writeBody(expr, expr->operands);
      std::string loops = text.print(expr->loops);
      auto op = SortOp::create(b, expr->type, loops, text.print(expr->indices[0]));
      op.getRegion().push_back(body);
      return op;
    }
    case Node::Carry:
      return levels[expr->level]->getArgument(expr->position);
    case Node::Result:
      return valueOf(expr->operands[0]).getDefiningOp()->getResult(expr->position);
    }
    llvm_unreachable("every kind returns");
  }

  Pool &pool;
  ImplicitLocOpBuilder b;
  IndexPrinter text;
  DenseMap<BufferId, Value> buffers;
  DenseMap<Expr, Value> values;
  std::map<LoopId, Block *> levels;
};

} // namespace

RunOp writeKernel(const Kernel &kernel, Pool &pool, OpBuilder &builder) {
  return Writer(pool, kernel.origins.front()).write(kernel, builder);
}

} // namespace tw::kernel
