// Scopes, control flow and expressions. EvaluatorIndices.cpp has indices and addresses,
// EvaluatorVectors.cpp the moving of lanes, and Accessor.cpp the loads and stores.
//
// A value is remembered in the scope that it was emitted in, which is the deepest of its operands'.
// So it is found from every scope that it dominates, and forgotten when its own is left.
#include "compiler/codegen/Evaluator.h"

#include "compiler/codegen/Accessor.h"
#include "compiler/codegen/Report.h"
#include "compiler/codegen/Summation.h"
#include "compiler/kernel/cores/WhileLoops.h"
#include "compiler/kernel/expr/Tuples.h"
#include "support/Error.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::codegen {

Evaluator::Evaluator(ImplicitLocOpBuilder &b, Pool &pool, Type indexType, MemoryModel memory,
                     ValueRange values)
    : b(b), pool(pool), indexType(indexType), memory(std::move(memory)), scopes(1),
      argumentCount(values.size()) {
  for (auto [number, value] : llvm::enumerate(values))
    arguments[number] = {value, 0};
}

BufferId Evaluator::scratch(Value pointer) {
  BufferId buffer = pool.buffer();
  arguments[buffer] = {pointer, depth()};
  markWritten(buffer);
  return buffer;
}

Index Evaluator::variable(const Index &extent, Value value, bool perThread) {
  Scope &scope = scopes.back();
  if (scope.variableCount == LoopId::capacity(LoopRole::Emitter))
    throw Error("", "the kernel has too many loops");
  LoopId id(LoopRole::Emitter, scope.variableCount++);
  scope.loops[id] = value;
  divergent.set(id, perThread);
  return Index::loop(id, extent);
}

Index Evaluator::variable(const Index &extent, const Index &value) {
  if (extent == 1)
    return 0;
  return value.isConstant() ? value
                            : variable(extent, index(value), (value.loops() & divergent).any());
}

void Evaluator::define(Expr expr, Value value) { scopes.back().exprs[expr] = value; }

Expr Evaluator::placeholder(Value value) {
  Expr expr = pool.load(pool.buffer(), getElementTypeOrSelf(value), {widthOf(value)},
                        {lanes(widthOf(value))});
  define(expr, value);
  return expr;
}

Evaluator::Placed Evaluator::at(unsigned wanted, function_ref<Value()> emit) {
  unsigned level = depth();
  while (level > wanted && !scopes[level].isBarrier)
    --level;
  if (level == depth())
    return {emit(), level};
  OpBuilder::InsertionGuard restore(b);
  OpBuilder::InsertPoint resume = scopes[level].resume;
  b.restoreInsertionPoint(resume);
  std::vector<Scope> deeper(std::make_move_iterator(scopes.begin() + level + 1),
                            std::make_move_iterator(scopes.end()));
  scopes.resize(level + 1);
  Value value = emit();
  scopes[level].resume = resume;
  std::move(deeper.begin(), deeper.end(), std::back_inserter(scopes));
  return {value, level};
}

void Evaluator::inside(Operation *owner, Block &block, bool isBarrier, function_ref<void()> emit) {
  OpBuilder::InsertionGuard restore(b);
  scopes.back().resume = {owner->getBlock(), owner->getIterator()};
  unsigned variableCount = scopes.back().variableCount;
  Scope &scope = scopes.emplace_back();
  scope.isBarrier = isBarrier;
  scope.variableCount = variableCount;
  b.setInsertionPointToEnd(&block);
  emit();
  scopes.pop_back();
}

Values Evaluator::loop(const Index &extent, Value begin, Value end, ValueRange initial,
                       LoopBody body, int64_t step) {
  auto op = scf::ForOp::create(b, begin, end, constant(step), initial,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  inside(op, *op.getBody(), false, [&] {
    Values next = body(variable(extent, op.getInductionVar()), op.getRegionIterArgs());
    scf::YieldOp::create(b, next);
  });
  return op.getResults();
}

Values Evaluator::loop(const Index &extent, ValueRange initial, LoopBody body) {
  if (extent.valueOr(2) <= 1)
    return extent == 1 ? body(0, initial) : Values(initial);
  return loop(extent, constant(0), index(extent), initial, body);
}

void Evaluator::loop(const Index &extent, function_ref<void(const Index &)> body) {
  loop(extent, {}, [&](const Index &position, ValueRange) {
    body(position);
    return Values();
  });
}

Values Evaluator::nest(ArrayRef<Loop> loops, Rewriter outer, ValueRange initial, NestBody body) {
  if (loops.empty())
    return body(outer, initial);
  return loop(loops[0].extent, initial, [&](const Index &position, ValueRange carried) {
    return nest(loops.drop_front(), outer.set(loops[0], position), carried, body);
  });
}

Values Evaluator::branch(Value condition, TypeRange types, function_ref<Values()> whenTrue,
                         function_ref<Values()> whenFalse) {
  if (std::optional<int64_t> known = getConstantIntValue(condition)) {
    function_ref<Values()> taken = *known ? whenTrue : whenFalse;
    return taken ? taken() : Values();
  }
  auto op = scf::IfOp::create(b, types, condition, true, bool(whenFalse));
  inside(op, *op.thenBlock(), true, [&] { scf::YieldOp::create(b, whenTrue()); });
  if (whenFalse)
    inside(op, *op.elseBlock(), true, [&] { scf::YieldOp::create(b, whenFalse()); });
  return op.getResults();
}

void Evaluator::branch(Value condition, function_ref<void()> whenTrue,
                       function_ref<void()> whenFalse) {
  auto withoutValues = [](function_ref<void()> emit) {
    return [emit] {
      emit();
      return Values();
    };
  };
  auto first = withoutValues(whenTrue), second = withoutValues(whenFalse);
  branch(condition, {}, first, whenFalse ? function_ref<Values()>(second) : nullptr);
}

Value Evaluator::constant(int64_t value) { return index(value); }

Evaluator::Placed Evaluator::apply(ArrayRef<Placed> operands,
                                   function_ref<Value(ValueRange)> make) {
  unsigned level = 0;
  int64_t width = 1;
  for (const Placed &operand : operands) {
    level = std::max(level, operand.depth);
    width = std::max(width, widthOf(operand.value));
  }
  return at(level, [&] {
    return make(llvm::map_to_vector(operands, [&](Placed p) { return broadcast(p.value, width); }));
  });
}

Evaluator::Placed Evaluator::evaluate(Expr expr) {
  if (auto known = lookup(&Scope::exprs, expr))
    return *known;
  Placed result = evaluateNode(expr);
  scopes[result.depth].exprs[expr] = result.value;
  return result;
}

Evaluator::Placed Evaluator::evaluateNode(Expr expr) {
  switch (expr->kind) {
  case Node::Constant:
    return at(0, [&] { return arith::ConstantOp::create(b, cast<TypedAttr>(expr->attribute)); });
  case Node::Scalar:
    return arguments.at(expr->id);
  case Node::IndexOf:
    return apply(evaluate(expr->indices[0], expr->data()),
                 [&](ValueRange v) { return resize(v[0], expr->type); });
  case Node::Within:
    return evaluateWithin(expr);
  case Node::Op:
    return apply(llvm::map_to_vector(expr->operands, [&](Expr e) { return evaluate(e); }),
                 [&](ValueRange operands) {
                   OperationState state(b.getLoc(), *expr->name, operands,
                                        vectorOf(expr->type, widthOf(operands[0])));
                   if (expr->attribute)
                     state.addAttribute("predicate", expr->attribute);
                   return b.create(state)->getResult(0);
                 });
  case Node::Load:
    return Accessor(*this, expr).load();
  case Node::Reduce:
  case Node::TupleReduce:
  case Node::Fold:
    return evaluateLoop(expr);
  case Node::Result: {
    Placed first = evaluate(expr->operands[0]);
    return {first.value.getDefiningOp()->getResult(expr->position), first.depth};
  }
  default:
    throw InternalError("the kernel uses a value outside the loop that carries it");
  }
}

Evaluator::Placed Evaluator::evaluateLoop(Expr expr) {
  unsigned level = 0;
  for (unsigned i = 0; i <= depth(); ++i)
    for (auto [id, value] : scopes[i].loops)
      level = expr->varies[id] ? i : level;
  for (Expr part : postOrder(expr)) {
    if (part->kind == Node::Load && written.contains(part->id))
      level = depth();
    else if (part->isLoop() || part->kind == Node::Load)
      if (auto known = lookup(&Scope::exprs, part); known && (part->varies & expr->bound()).none())
        level = std::max(level, known->depth);
  }
  return at(level, [&] {
    int64_t width = expr->varies[laneLoop] ? expr->width : 1;
    if (expr->kind == Node::Reduce)
      return runReduction(expr, expr->loops,
                          value(pool.identity(expr->combiner(), expr->type), width));
    if (expr->kind == Node::TupleReduce) {
      Exprs identity = rulesOf(expr->tupleCombiner()).identity(pool, expr->operands);
      Values initial = llvm::map_to_vector(identity, [&](Expr e) { return value(e, width); });
      return runTupleReduction(expr, expr->loops, initial)[0];
    }
    // An enclosing fold may carry vectors, and then so does this one.
    for (Expr part : postOrder(expr))
      if (part->kind == Node::Carry && expr->varies[part->level])
        width = std::max(width, widthOf(value(part)));
    Values initial;
    for (auto [first, isSteering] : llvm::zip_equal(expr->initial(), steeringOf(expr).isSteering))
      initial.push_back(value(first, isSteering ? 1 : width));
    return expr->loops.empty() ? runWhile(expr, initial) : runFold(expr, expr->loops, initial)[0];
  });
}

void Evaluator::defineCarries(Expr fold, ValueRange values) {
  scopes.back().loops[fold->level] = nullptr;
  for (auto [i, value] : llvm::enumerate(values))
    define(pool.carry(fold->level, i, fold->initial()[i]->type), value);
}

Value Evaluator::runReduction(Expr reduce, ArrayRef<Loop> loops, Value accumulator) {
  if (loops.empty())
    return accumulate(reduce->combiner(), accumulator, reduce->operands[0]);
  // A GPU's thread hides the latency of a matvec's loads only in a long loop.
  constexpr int64_t matvecBlock = 128;
  Expr term = reduce->operands[0];
  bool isMatvec = memory.maxAccessBytes && term->is<arith::MulFOp>() &&
                  term->operands[0]->varies != term->operands[1]->varies;
  return Summation(*this, reduce->combiner(), isMatvec ? matvecBlock : Summation::usualBlock)
      .around(extentsOf(loops.drop_front()))
      .loop(loops[0].extent, accumulator, [&](const Index &position, ValueRange before) -> Values {
        scopes.back().loops[loops[0].id] = index(position);
        return {runReduction(reduce, loops.drop_front(), before[0])};
      })[0];
}

Values Evaluator::runTupleReduction(Expr reduce, ArrayRef<Loop> loops, ValueRange accumulators) {
  const Loop &loop = loops[0];
  if (loops.size() > 1)
    return runLoop(loop, accumulators, [&](ValueRange inner) {
      return runTupleReduction(reduce, loops.drop_front(), inner);
    });
  // Each step reads several tuples before it combines any, so that their latencies overlap.
  constexpr int64_t mostTuplesInStep = 16;
  int64_t unrolled = loopsIn(reduce->operands).empty() ? mostTuplesInStep : 1;
  while (!loop.extent.exactDiv(unrolled))
    --unrolled;
  Loop step{loop.id, *loop.extent.exactDiv(unrolled)};
  int64_t width = widthOf(accumulators[0]);
  auto valuesOf = [&](ArrayRef<Expr> tuple) {
    return llvm::map_to_vector(tuple, [&](Expr expr) { return value(expr, width); });
  };
  auto placeholdersFor = [&](ValueRange values) {
    return llvm::map_to_vector<4>(values, [&](Value value) { return placeholder(value); });
  };
  return runLoop(step, accumulators, [&](ValueRange before) {
    SmallVector<Values> terms;
    for (int64_t i = 0; i < unrolled; ++i)
      terms.push_back(
          valuesOf(Rewriter(pool).set(loop, step.index() * unrolled + i)(reduce->operands)));
    Values running = before;
    for (const Values &term : terms)
      running = valuesOf(rulesOf(reduce->tupleCombiner())
                             .combine(pool, placeholdersFor(running), placeholdersFor(term)));
    return running;
  });
}

Values Evaluator::runFold(Expr fold, ArrayRef<Loop> loops, ValueRange carried) {
  if (loops.empty()) {
    defineCarries(fold, carried);
    Values next;
    for (auto [expr, before] : llvm::zip_equal(fold->next(), carried))
      next.push_back(value(expr, widthOf(before)));
    return next;
  }
  return runLoop(loops[0], carried,
                 [&](ValueRange inner) { return runFold(fold, loops.drop_front(), inner); });
}

Values Evaluator::runLoop(const Loop &loop, ValueRange initial,
                          function_ref<Values(ValueRange)> body) {
  auto op = scf::ForOp::create(b, constant(0), index(loop.extent), constant(1), initial,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  inside(op, *op.getBody(), false, [&] {
    scopes.back().loops[loop.id] = op.getInductionVar();
    scf::YieldOp::create(b, body(op.getRegionIterArgs()));
  });
  return op.getResults();
}

Value Evaluator::runWhile(Expr fold, ValueRange initial) {
  auto op = scf::WhileOp::create(b, initial.getTypes(), initial, nullptr, nullptr);
  inside(op, *op.getBeforeBody(), false, [&] {
    defineCarries(fold, op.getBeforeArguments());
    scf::ConditionOp::create(b, value(fold->condition()), op.getBeforeArguments());
  });
  inside(op, *op.getAfterBody(), false,
         [&] { scf::YieldOp::create(b, runFold(fold, {}, op.getAfterArguments())); });
  return op.getResult(0);
}

Value Evaluator::combine(Combiner combiner, Value x, Value y) {
  StringRef name = opNameOf(combiner, getElementTypeOrSelf(x));
  return b.create(OperationState(b.getLoc(), name, {x, y}, x.getType()))->getResult(0);
}

Value Evaluator::accumulate(Combiner combiner, Value accumulator, Expr step) {
  int64_t width = widthOf(accumulator);
  if (memory.hasFma && combiner == Combiner::Add && step->is<arith::MulFOp>())
    return math::FmaOp::create(b, value(step->operands[0], width), value(step->operands[1], width),
                               accumulator);
  return combine(combiner, accumulator, value(step, width));
}

void Evaluator::store(ArrayRef<Expr> stores) {
  if (!stores.empty() && stores.back()->kind == Node::Report) {
    store(stores.drop_back());
    return emitReport(*this, stores.back());
  }
  Values values = llvm::map_to_vector(stores, [&](Expr s) { return value(s->stored(), s->width); });
  for (auto [store, value] : llvm::zip_equal(stores, values))
    if (!store->guard()->isFalse())
      Accessor(*this, store).store(value);
}

} // namespace tw::codegen
