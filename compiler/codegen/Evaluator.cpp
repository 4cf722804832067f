// Scopes, indices and arithmetic. Accessor.cpp has the loads and stores.
#include "compiler/codegen/Evaluator.h"

#include "compiler/codegen/Accessor.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::codegen {
namespace {

constexpr auto noWrap = arith::IntegerOverflowFlags::nsw;

bool hasData(const Index &index) {
  bool found = false;
  index.walk([&](const Atom &atom) { found |= atom.kind == Atom::Data; });
  return found;
}

Value splat(ImplicitLocOpBuilder &b, Type type, int64_t number) {
  TypedAttr value = b.getIntegerAttr(getElementTypeOrSelf(type), number);
  if (auto vector = dyn_cast<VectorType>(type))
    value = DenseElementsAttr::get(vector, value);
  return arith::ConstantOp::create(b, value);
}

Value floorDivide(ImplicitLocOpBuilder &b, const Atom &atom, Value numerator, Value divisor) {
  Type type = numerator.getType();
  if (int64_t known = atom.bound.valueOr(0); llvm::isPowerOf2_64(known))
    return b.createOrFold<arith::ShRSIOp>(numerator, splat(b, type, llvm::Log2_64(known)));
  // The divisor is zero only in a space that is empty, but the division may have moved out of it.
  if (!atom.bound.isConstant())
    divisor = arith::MaxSIOp::create(b, divisor, splat(b, type, 1));
  if (atom.numerator.isNonNegative())
    return b.createOrFold<arith::DivUIOp>(numerator, divisor);
  // floor(n / d) is ~(~n / d) for negative n.
  Value sign = arith::ShRSIOp::create(
      b, numerator, splat(b, type, getElementTypeOrSelf(type).getIntOrFloatBitWidth() - 1));
  Value quotient = arith::DivUIOp::create(b, arith::XOrIOp::create(b, numerator, sign), divisor);
  return arith::XOrIOp::create(b, quotient, sign);
}

/// LLVM's strength reduction rebuilds addresses from their formulas, and leaves any that hold a
/// division by a variable inside the innermost loop. This ends the formula.
Value opaque(ImplicitLocOpBuilder &b, Value value) {
  return LLVM::InlineAsmOp::create(b, value.getType(), value, "", "=r,0", false, false,
                                   LLVM::tailcallkind::TailCallKind::None, nullptr, nullptr)
      .getResult(0);
}

/// Whether 0 <= first + stride * lane < bound. Clamping the scalars lets lanes compare in 32 bits.
Value lanesWithin(ImplicitLocOpBuilder &b, Value first, int64_t stride, int64_t width,
                  Value bound) {
  Type word = b.getI32Type();
  auto type = VectorType::get(width, word);
  SmallVector<int32_t> places;
  for (int64_t lane = 0; lane < width; ++lane)
    places.push_back(int32_t(lane * stride));
  auto compare = [&](arith::CmpIPredicate predicate, Value limit) -> Value {
    Value distance = arith::SubIOp::create(b, limit, first);
    distance = arith::MaxSIOp::create(b, distance, splat(b, first.getType(), 0));
    distance = arith::MinSIOp::create(b, distance, splat(b, first.getType(), stride * width));
    Value all = vector::BroadcastOp::create(b, type, arith::TruncIOp::create(b, word, distance));
    return arith::CmpIOp::create(
        b, predicate, arith::ConstantOp::create(b, DenseIntElementsAttr::get(type, places)), all);
  };
  return arith::AndIOp::create(b, compare(arith::CmpIPredicate::sge, splat(b, first.getType(), 0)),
                               compare(arith::CmpIPredicate::slt, bound));
}

} // namespace

int64_t widthOf(Value value) {
  auto vector = dyn_cast<VectorType>(value.getType());
  return vector ? vector.getNumElements() : 1;
}

Type vectorOf(Type element, int64_t width) {
  return width == 1 ? element : VectorType::get(width, element);
}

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
  if (scope.nextVariable == laneLoop)
    throw std::invalid_argument("the kernel has too many loops");
  scope.loops[scope.nextVariable] = value;
  divergent[scope.nextVariable] = perThread;
  return Index::loop(scope.nextVariable++, extent);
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

template <typename Map, typename Key>
std::optional<Evaluator::Placed> Evaluator::lookup(Map Scope::*table, const Key &key) {
  for (unsigned level = scopes.size(); level-- > 0;)
    if (auto found = (scopes[level].*table).find(key); found != (scopes[level].*table).end())
      return Placed{found->second, level};
  return std::nullopt;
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
  unsigned nextVariable = scopes.back().nextVariable;
  Scope &scope = scopes.emplace_back();
  scope.isBarrier = isBarrier;
  scope.nextVariable = nextVariable;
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

Values Evaluator::nest(ArrayRef<Loop> loops, Rewriter outer, ValueRange initial,
                       function_ref<Values(Rewriter &, ValueRange)> body) {
  if (loops.empty())
    return body(outer, initial);
  return loop(loops[0].extent, initial, [&](const Index &position, ValueRange carried) {
    return nest(loops.drop_front(), outer.set(loops[0], position), carried, body);
  });
}

Values Evaluator::branch(Value condition, TypeRange types, function_ref<Values()> whenTrue,
                         function_ref<Values()> whenFalse) {
  if (std::optional<int64_t> known = getConstantIntValue(condition))
    return *known ? whenTrue() : whenFalse ? whenFalse() : Values();
  auto op = scf::IfOp::create(b, types, condition, true, bool(whenFalse));
  inside(op, *op.thenBlock(), true, [&] { scf::YieldOp::create(b, whenTrue()); });
  if (whenFalse)
    inside(op, *op.elseBlock(), true, [&] { scf::YieldOp::create(b, whenFalse()); });
  return op.getResults();
}

void Evaluator::branch(Value condition, function_ref<void()> whenTrue,
                       function_ref<void()> whenFalse) {
  auto first = [&] { return whenTrue(), Values(); };
  auto second = [&] { return whenFalse(), Values(); };
  branch(condition, {}, first, whenFalse ? function_ref<Values()>(second) : nullptr);
}

Value Evaluator::constant(int64_t value) { return index(value); }

Value Evaluator::broadcast(Value value, int64_t width) {
  if (widthOf(value) == width)
    return value;
  return b.createOrFold<vector::BroadcastOp>(vectorOf(value.getType(), width), value);
}

Value Evaluator::slice(Value vector, int64_t first, int64_t count) {
  if (count == widthOf(vector))
    return vector;
  if (count == 1)
    return b.createOrFold<vector::ExtractOp>(vector, first);
  return vector::ShuffleOp::create(b, vector, vector,
                                   llvm::to_vector(llvm::seq(first, first + count)));
}

Value Evaluator::concatenate(ValueRange parts) {
  if (parts.size() == 1)
    return parts[0];
  if (llvm::all_of(parts, [](Value part) { return widthOf(part) == 1; })) {
    Value result = broadcast(parts[0], parts.size());
    for (auto [i, part] : llvm::drop_begin(llvm::enumerate(parts)))
      result = vector::InsertOp::create(b, part, result, i);
    return result;
  }
  size_t half = llvm::bit_ceil(parts.size()) / 2;
  Value sides[] = {concatenate(parts.take_front(half)), concatenate(parts.drop_front(half))};
  int64_t widths[] = {widthOf(sides[0]), widthOf(sides[1])},
          common = std::max(widths[0], widths[1]);
  // LLVM shuffles only vectors of one width.
  SmallVector<int64_t> mask;
  for (int side : {0, 1}) {
    auto own = llvm::to_vector(llvm::seq(widths[side]));
    for (int64_t lane : own)
      mask.push_back(side * common + lane);
    own.resize(common, 0);
    if (widths[side] == 1)
      sides[side] = broadcast(sides[side], common);
    else if (widths[side] < common)
      sides[side] = vector::ShuffleOp::create(b, sides[side], sides[side], own);
  }
  return vector::ShuffleOp::create(b, sides[0], sides[1], mask);
}

Value Evaluator::resize(Value value, Type element) {
  Type from = getElementTypeOrSelf(value), to = vectorOf(element, widthOf(value));
  if (from == element)
    return value;
  if (from.getIntOrFloatBitWidth() < element.getIntOrFloatBitWidth())
    return b.createOrFold<arith::ExtSIOp>(to, value);
  return b.createOrFold<arith::TruncIOp>(to, value);
}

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

Evaluator::Placed Evaluator::evaluate(const Atom &atom, ArrayRef<Expr> data) {
  switch (atom.kind) {
  case Atom::Symbol:
    return apply(arguments.at(atom.id), [&](ValueRange v) { return resize(v[0], indexType); });
  case Atom::Loop:
    if (atom.id == laneLoop)
      return at(0, [&]() -> Value {
        SmallVector<Attribute> numbers;
        for (int64_t lane = 0; lane < atom.bound.offset(); ++lane)
          numbers.push_back(b.getIntegerAttr(indexType, lane));
        return arith::ConstantOp::create(
            b, DenseElementsAttr::get(VectorType::get(numbers.size(), indexType), numbers));
      });
    if (auto bound = lookup(&Scope::loops, atom.id))
      return *bound;
    throw std::invalid_argument("the kernel uses a loop that its plan does not run");
  case Atom::Data:
    return apply({evaluate(data[atom.id]), evaluate(atom.bound - 1, {})}, [&](ValueRange v) {
      Value below = arith::MinSIOp::create(b, v[0], resize(v[1], b.getI64Type()));
      return resize(arith::MaxSIOp::create(b, below, splat(b, below.getType(), 0)), indexType);
    });
  case Atom::Quotient:
    break;
  }
  return apply({evaluate(atom.numerator, data), evaluate(atom.bound, {})}, [&](ValueRange v) {
    Value quotient = floorDivide(b, atom, v[0], v[1]);
    bool hides = !memory.maxAccessBytes && !atom.bound.isConstant();
    return hides && widthOf(quotient) == 1 ? opaque(b, quotient) : quotient;
  });
}

Evaluator::Placed Evaluator::evaluate(const Index &index, ArrayRef<Expr> data) {
  bool remember = data.empty() || !hasData(index);
  if (auto known = remember ? lookup(&Scope::indices, index) : std::nullopt)
    return *known;
  auto add = [&](ValueRange v) { return b.createOrFold<arith::AddIOp>(v[0], v[1], noWrap); };
  auto multiply = [&](ValueRange v) { return b.createOrFold<arith::MulIOp>(v[0], v[1], noWrap); };
  // The part that changes most often goes in last, so that the rest is shared and hoisted.
  auto latest = [&](ArrayRef<Index> parts) {
    auto rank = [&](const Index &part) {
      return std::pair(part.uses(laneLoop), evaluate(part, data).depth);
    };
    return *llvm::max_element(parts, [&](auto &x, auto &y) { return rank(x) < rank(y); });
  };

  Placed result;
  if (index.isConstant()) {
    result = at(0, [&] { return splat(b, indexType, index.offset()); });
  } else if (const Atom *atom = index.asAtom()) {
    result = evaluate(*atom, data);
  } else if (index.offset() != 0) {
    result = apply({evaluate(index - index.offset(), data), evaluate(index.offset(), {})}, add);
  } else if (index.terms().size() > 1) {
    Index last = latest(llvm::map_to_vector(index.terms(), Index::of));
    result = apply({evaluate(index - last, data), evaluate(last, data)}, add);
  } else {
    Term term = index.terms()[0];
    Index last = latest(llvm::map_to_vector(term.factors, std::mem_fn(&Atom::index)));
    term.factors.erase(llvm::find(term.factors, *last.asAtom()));
    result = apply({evaluate(last, data), evaluate(Index::of(term), data)}, multiply);
  }
  if (remember)
    scopes[result.depth].indices[index] = result.value;
  return result;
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
    if (int64_t stride = expr->indices[0].stride(laneLoop).value_or(0).valueOr(0);
        memory.maxAccessBytes == 0 && stride > 0 && stride < (1 << 16) &&
        !expr->indices[1].uses(laneLoop))
      return apply(
          {evaluate(expr->indices[0].substitute(laneLoop, 0), {}), evaluate(expr->indices[1], {})},
          [&](ValueRange v) { return lanesWithin(b, v[0], stride, expr->width, v[1]); });
    return apply({evaluate(expr->indices[0], {}), evaluate(expr->indices[1], {})},
                 [&](ValueRange v) {
                   return b.createOrFold<arith::CmpIOp>(arith::CmpIPredicate::ult, v[0], v[1]);
                 });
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
  case Node::Fold:
    return evaluateLoop(expr);
  case Node::Result: {
    Placed first = evaluate(expr->operands[0]);
    return {first.value.getDefiningOp()->getResult(expr->position), first.depth};
  }
  default:
    throw std::invalid_argument("the kernel uses a value outside the loop that carries it");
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
      return runLoops(expr, expr->loops,
                      value(pool.identity(expr->combiner(), expr->type), width))[0];
    // An enclosing fold may carry vectors, and then so does this one.
    for (Expr part : postOrder(expr))
      if (part->kind == Node::Carry && expr->varies[part->id])
        width = std::max(width, widthOf(value(part)));
    Values initial = llvm::map_to_vector(expr->initial(), [&](Expr e) { return value(e, width); });
    return expr->loops.empty() ? runWhile(expr, initial) : runLoops(expr, expr->loops, initial)[0];
  });
}

void Evaluator::defineCarries(Expr fold, ValueRange values) {
  scopes.back().loops[fold->id] = nullptr;
  for (auto [i, value] : llvm::enumerate(values))
    define(pool.make({.kind = Node::Carry,
                      .type = fold->initial()[i]->type,
                      .id = fold->id,
                      .position = unsigned(i)}),
           value);
}

Values Evaluator::runLoops(Expr expr, ArrayRef<Loop> loops, ValueRange carried) {
  if (loops.empty() && expr->kind == Node::Reduce)
    return {accumulate(expr->combiner(), carried[0], expr->operands[0])};
  if (loops.empty()) {
    defineCarries(expr, carried);
    return llvm::map_to_vector(expr->next(), [&](Expr e) { return value(e, widthOf(carried[0])); });
  }
  auto op = scf::ForOp::create(b, constant(0), index(loops[0].extent), constant(1), carried,
                               [](OpBuilder &, Location, Value, ValueRange) {});
  inside(op, *op.getBody(), false, [&] {
    scopes.back().loops[loops[0].id] = op.getInductionVar();
    scf::YieldOp::create(b, runLoops(expr, loops.drop_front(), op.getRegionIterArgs()));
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
         [&] { scf::YieldOp::create(b, runLoops(fold, {}, op.getAfterArguments())); });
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

Value Evaluator::combineLanes(Combiner combiner, Value vector) {
  int64_t width = widthOf(vector), half = width / 2;
  if (width == 1)
    return vector;
  Value result =
      combineLanes(combiner, combine(combiner, slice(vector, 0, half), slice(vector, half, half)));
  return width % 2 ? combine(combiner, result, slice(vector, width - 1, 1)) : result;
}

Evaluator::Placed Evaluator::locate(BufferId buffer, Type element, const Index &offset,
                                    ArrayRef<Expr> data) {
  std::tuple key(buffer, element.getAsOpaquePointer(), offset);
  if (auto known = data.empty() ? lookup(&Scope::addresses, key) : std::nullopt)
    return *known;
  if (offset == 0)
    return arguments.at(buffer);
  // A constant goes in last, where it becomes the instruction's own offset.
  Index last = offset.offset() != 0 ? offset.offset() : offset;
  Placed base = locate(buffer, element, offset - last, data), step = evaluate(last, data);
  Placed result = at(std::max(base.depth, step.depth), [&] {
    return LLVM::GEPOp::create(b, base.value.getType(), element, base.value, step.value);
  });
  if (data.empty())
    scopes[result.depth].addresses[key] = result.value;
  return result;
}

Value Evaluator::address(BufferId buffer, Type element, const Index &offset) {
  return locate(buffer, element, offset, {}).value;
}

std::optional<SplitAddress> Evaluator::splitAddress(BufferId buffer, Type element,
                                                    const Index &offset) {
  if (buffer >= argumentCount || hasData(offset))
    return std::nullopt;
  int64_t bytes = storageBits(element) / 8;
  Index own;
  for (const Term &term : offset.terms())
    if (Index part = Index::of(term); (part.loops() & divergent).any())
      own = own + part;
  // With 32-bit indices every buffer is below 2 GiB, and so is any offset that its guard lets pass.
  bool small = indexType.isInteger(32), separate = own.isNonNegative();
  int64_t constant = separate && llvm::isUInt<24>(offset.offset()) ? offset.offset() : 0;
  if (!small && !(separate && own.interval().high < (int64_t(1) << 30) / bytes))
    return std::nullopt;
  if (!separate)
    own = offset;
  return SplitAddress{address(buffer, element, offset - own - constant),
                      resize(index(own * bytes), b.getI32Type()), constant * bytes};
}

void Evaluator::store(ArrayRef<Expr> stores) {
  Values values = llvm::map_to_vector(stores, [&](Expr s) { return value(s->stored(), s->width); });
  for (auto [store, value] : llvm::zip_equal(stores, values))
    if (!store->guard()->isFalse())
      Accessor(*this, store).store(value);
}

} // namespace tw::codegen
