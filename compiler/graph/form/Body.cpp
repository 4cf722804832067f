// Scalar ops as kernel expressions.
#include "compiler/graph/form/Lowering.h"
#include "compiler/ir/Pass.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {

std::optional<Index> polynomialOf(Expr expr) {
  if (!expr->type || !expr->type.isInteger(64))
    return std::nullopt;
  if (expr->kind == Node::Constant) {
    int64_t value = cast<IntegerAttr>(expr->attribute).getValue().getSExtValue();
    return llvm::isInt<48>(value) ? std::optional<Index>(value) : std::nullopt;
  }
  return expr->kind == Node::IndexOf ? std::optional(expr->indices[0]) : std::nullopt;
}

namespace {

/// Arithmetic on loop positions stays in the index algebra, where ranges can be proved.
std::optional<Index> applyToPolynomials(StringRef name, ArrayRef<Expr> operands) {
  if (operands.size() != 2)
    return std::nullopt;
  std::optional<Index> a = polynomialOf(operands[0]), b = polynomialOf(operands[1]);
  constexpr size_t termLimit = 8;
  if (!a || !b || a->terms().size() + b->terms().size() > termLimit)
    return std::nullopt;
  auto degree = [](const Index &index) {
    size_t atoms = 0;
    index.walk([&](const Atom &) { ++atoms; });
    return atoms;
  };
  if (degree(*a) + degree(*b) > 4 * termLimit)
    return std::nullopt;
  std::optional<Index> result;
  bool divides = b->loops().none() && b->valueOr(1) > 0 && b->isNonNegative();
  if (name == "arith.addi")
    result = *a + *b;
  else if (name == "arith.subi")
    result = *a - *b;
  else if (name == "arith.muli")
    result = *a * *b;
  else if (!divides || (name != "arith.floordivsi" && !a->isNonNegative()))
    return std::nullopt;
  else if (name == "arith.floordivsi" || name == "arith.divsi" || name == "arith.divui")
    result = a->floorDiv(*b);
  else if (name == "arith.ceildivsi" || name == "arith.ceildivui")
    result = a->ceilDiv(*b);
  else if (name == "arith.remsi" || name == "arith.remui")
    result = a->mod(*b);
  // The algebra's own numbers must not wrap.
  auto isSmall = [](const Index &index) {
    return llvm::isInt<32>(index.offset()) && llvm::all_of(index.terms(), [](const Term &t) {
             return llvm::isInt<32>(t.coefficient);
           });
  };
  return result && isSmall(*a) && isSmall(*b) && isSmall(*result) ? result : std::nullopt;
}

Expr compare(Pool &pool, arith::CmpIPredicate predicate, Expr a, Expr b) {
  return pool.op<arith::CmpIOp>(pool.intType(1), {a, b},
                                arith::CmpIPredicateAttr::get(pool.context, predicate));
}

Expr negated(Pool &pool, Expr condition) {
  return pool.combine(Combiner::Xor, condition, pool.truth(true));
}

} // namespace

/// Sums and products are right modulo 2^64 whatever their size. A division is not, so it joins the
/// polynomial only if nothing that it divides can have wrapped.
std::optional<Index> Body::polynomial(StringRef name, ArrayRef<Expr> operands) {
  std::optional<Index> result = applyToPolynomials(name, operands);
  if (!result || assumesNoWrap ||
      llvm::is_contained({"arith.addi", "arith.subi", "arith.muli"}, name))
    return result;
  Shape divided{*polynomialOf(operands[0]), *polynomialOf(operands[1])};
  result->walk([&](const Atom &atom) {
    if (atom.kind == Atom::Quotient)
      divided.append({atom.numerator, atom.bound});
  });
  return lowering.sizes.proveNoWrap(divided) ? result : std::nullopt;
}

Expr Body::arithmetic(StringRef name, Type type, ArrayRef<Expr> operands, Attribute predicate) {
  if (std::optional<Index> result = polynomial(name, operands))
    return pool.indexOf(*result);
  return pool.op(name, type, operands, predicate);
}

std::optional<Index> Body::formAsSize(Lowering &lowering, Operation *op) {
  Body body(lowering);
  body.assumesNoWrap = true;
  for (Value operand : op->getOperands())
    if (const std::optional<Index> &form = lowering.scalar(operand).formAsSize)
      body.exprs[operand] = lowering.pool.indexOf(*form);
  return polynomialOf(body.translate(op)[0]);
}

Body::Body(Lowering &lowering, Shape position)
    : lowering(lowering), pool(lowering.pool), position(std::move(position)),
      reached(pool.truth(true)) {}

Exprs Body::exprsOf(ValueRange values) {
  return llvm::map_to_vector<4>(values, [&](Value value) {
    Expr local = exprs.lookup(value);
    return local ? local : lowering.scalar(value).expr;
  });
}

Exprs Body::translate(Block &block, ArrayRef<Expr> arguments) {
  for (auto [argument, expr] : llvm::zip_equal(block.getArguments(), arguments))
    exprs[argument] = expr;
  for (Operation &op : block.without_terminator()) {
    Exprs results = translate(&op);
    for (auto [result, expr] : llvm::zip_equal(op.getResults(), results))
      exprs[result] = expr;
  }
  return exprsOf(block.getTerminator()->getOperands());
}

Exprs Body::translateOn(Expr condition, Block &block, ArrayRef<Expr> arguments) {
  Expr outer = std::exchange(reached, pool.both(reached, condition));
  size_t earlier = assertions.size();
  Exprs results = translate(block, arguments);
  reached = outer;
  for (const Assertion &assertion : ArrayRef(assertions).drop_front(earlier))
    reached = pool.both(reached, goesOnAfter(assertion.fails));
  return results;
}

/// An assertion may be all that makes a loop end, and the kernel runs before its check is known. So
/// no loop goes on after a failure, unless the call ignores failures.
Expr Body::goesOnAfter(Expr fails) {
  Type word = pool.intType(64);
  Expr status = pool.make({.kind = Node::Scalar,
                           .type = word,
                           .id = pool.number(host::StatusOp::create(lowering.b, word))});
  return pool.combine(Combiner::Or, negated(pool, fails),
                      compare(pool, arith::CmpIPredicate::eq, status, pool.zero(word)));
}

/// `step` gives the next values and then the condition for going on to them. The loop also carries,
/// for each assertion in it, whether that has failed.
Exprs Body::repeat(ArrayRef<Expr> initial, function_ref<Exprs(ArrayRef<Expr>)> step) {
  if (level == LoopId::capacity(LoopRole::Carry))
    throw Refusal(lowering.b.getLoc(), "{op} nests its loops too deeply");
  LoopId own = LoopId::carry(level++);
  Exprs carries, results;
  for (auto [i, value] : llvm::enumerate(initial))
    carries.push_back(pool.carry(own, i, value->type));
  size_t earlier = assertions.size();
  Expr entered = reached;
  Exprs operands(initial), next = step(carries);
  reached = entered;
  --level;
  Expr condition = pool.both(reached, next.pop_back_val());
  if (condition->isTrue())
    throw Refusal(lowering.b.getLoc(), "{op} holds a loop that never ends");
  MutableArrayRef<Assertion> inside = MutableArrayRef(assertions).drop_front(earlier);
  for (const Assertion &assertion : inside) {
    Expr hasFailed = pool.carry(own, next.size(), pool.intType(1));
    operands.push_back(pool.truth(false));
    next.push_back(pool.combine(Combiner::Or, hasFailed, assertion.fails));
    condition = pool.both(condition, goesOnAfter(hasFailed));
  }
  llvm::append_range(operands, next);
  operands.push_back(condition);
  Expr fold = pool.fold(own, {}, operands);
  for (auto [i, assertion] : llvm::enumerate(inside)) {
    assertion.fails = pool.result(fold, carries.size() + i);
    reached = pool.both(reached, goesOnAfter(assertion.fails));
  }
  for (Expr carry : carries)
    results.push_back(pool.result(fold, carry->position));
  return results;
}

Expr Body::translateAffine(AffineExpr expr, ArrayRef<Expr> operands, unsigned dimensions) {
  Type type = pool.intType(64);
  if (auto constant = dyn_cast<AffineConstantExpr>(expr))
    return pool.integer(type, constant.getValue());
  if (auto dimension = dyn_cast<AffineDimExpr>(expr))
    return operands[dimension.getPosition()];
  if (auto symbol = dyn_cast<AffineSymbolExpr>(expr))
    return operands[dimensions + symbol.getPosition()];
  auto binary = cast<AffineBinaryOpExpr>(expr);
  Expr a = translateAffine(binary.getLHS(), operands, dimensions);
  Expr b = translateAffine(binary.getRHS(), operands, dimensions);
  auto apply = [&](StringRef name, Expr x, Expr y) { return arithmetic(name, type, {x, y}); };
  switch (expr.getKind()) {
  case AffineExprKind::Add:
    return apply("arith.addi", a, b);
  case AffineExprKind::Mul:
    return apply("arith.muli", a, b);
  case AffineExprKind::FloorDiv:
    return apply("arith.floordivsi", a, b);
  case AffineExprKind::CeilDiv:
    return apply("arith.ceildivsi", a, b);
  default:
    return apply("arith.subi", a, apply("arith.muli", apply("arith.floordivsi", a, b), b));
  }
}

Exprs Body::translateArithmetic(Operation *op, const Exprs &operands) {
  Type type = host::storedType(op->getResult(0).getType());
  if (isa<arith::IndexCastOp, arith::IndexCastUIOp>(op))
    return {pool.resize(operands[0], type, isa<arith::IndexCastOp>(op))};
  if (isa<math::SincosOp>(op))
    return {pool.op<math::SinOp>(type, operands), pool.op<math::CosOp>(type, operands)};
  if (isa<arith::AddUIExtendedOp>(op)) {
    Expr sum = pool.op<arith::AddIOp>(type, operands);
    return {sum, compare(pool, arith::CmpIPredicate::ult, sum, operands[0])};
  }
  if (isa<arith::MulSIExtendedOp, arith::MulUIExtendedOp>(op)) {
    unsigned bits = type.getIntOrFloatBitWidth();
    Type wide = pool.intType(2 * bits);
    bool isSigned = isa<arith::MulSIExtendedOp>(op);
    Expr whole = pool.op<arith::MulIOp>(
        wide, {pool.resize(operands[0], wide, isSigned), pool.resize(operands[1], wide, isSigned)});
    Expr high = pool.op<arith::ShRUIOp>(wide, {whole, pool.integer(wide, bits)});
    return {pool.resize(whole, type), pool.resize(high, type)};
  }
  if (auto narrowing = dyn_cast<arith::TruncFOp>(op))
    if (auto mode = narrowing.getRoundingmode();
        mode && mode != arith::RoundingMode::to_nearest_even)
      throw Refusal(op->getLoc(), "'arith.truncf' can only round to nearest even");
  return {arithmetic(op->getName().getStringRef(), type, operands, op->getAttr("predicate"))};
}

Exprs Body::translate(Operation *op) {
  auto refuse = [&]() -> Exprs {
    throw Refusal(op->getLoc(), "'" + userNameOf(op) + "' is not supported here");
  };
  if (!llvm::all_of(op->getResultTypes(), [](Type type) { return type.isIntOrIndexOrFloat(); }))
    return refuse();
  return llvm::TypeSwitch<Operation *, Exprs>(op)
      .Case([&](arith::ConstantOp constant) -> Exprs {
        if (constant.getType().isIndex())
          return {pool.integer(pool.intType(64), cast<IntegerAttr>(constant.getValue()).getInt())};
        return {pool.constant(constant.getValue())};
      })
      .Case(
          [&](linalg::IndexOp index) -> Exprs { return {pool.indexOf(position[index.getDim()])}; })
      .Case([&](affine::AffineApplyOp apply) -> Exprs {
        AffineMap map = apply.getAffineMap();
        return {translateAffine(map.getResult(0), exprsOf(op->getOperands()), map.getNumDims())};
      })
      .Case([&](tensor::ExtractOp extract) -> Exprs {
        return {lowering.clampedAccess(lowering.tensor(extract.getTensor()),
                                       exprsOf(extract.getIndices()))};
      })
      .Case([&](tensor::DimOp dim) -> Exprs {
        Expr which = exprsOf(dim.getIndex())[0], size = pool.zero(which->type);
        Shape shape = lowering.tensor(dim.getSource()).shape;
        for (auto [i, extent] : llvm::enumerate(shape)) {
          Expr here = pool.integer(which->type, i);
          Expr matches = which->kind == Node::Constant
                             ? pool.truth(which == here)
                             : compare(pool, arith::CmpIPredicate::eq, which, here);
          size = pool.select(matches, pool.indexOf(extent), size);
        }
        return {size};
      })
      .Case([&](cf::AssertOp assertion) {
        Expr fails = pool.both(reached, negated(pool, exprsOf(assertion.getArg())[0]));
        assertions.push_back({op, fails});
        reached = pool.both(reached, goesOnAfter(fails));
        return Exprs();
      })
      .Case([&](scf::IfOp branch) {
        Expr taken = exprsOf(branch.getCondition())[0];
        Exprs results = translateOn(taken, *branch.thenBlock(), {});
        if (!branch.elseBlock())
          return results;
        Exprs otherwise = translateOn(negated(pool, taken), *branch.elseBlock(), {});
        for (auto [result, alternative] : llvm::zip_equal(results, otherwise))
          result = pool.select(taken, result, alternative);
        return results;
      })
      .Case([&](scf::ForOp loop) {
        Exprs bounds = exprsOf({loop.getUpperBound(), loop.getStep()});
        Exprs initial = exprsOf(loop.getLowerBound());
        llvm::append_range(initial, exprsOf(loop.getInitArgs()));
        auto below = loop.getUnsignedCmp() ? arith::CmpIPredicate::ult : arith::CmpIPredicate::slt;
        Exprs results = repeat(initial, [&](ArrayRef<Expr> carries) {
          Expr more = compare(pool, below, carries[0], bounds[0]);
          Exprs next{pool.combine(Combiner::Add, carries[0], bounds[1])};
          llvm::append_range(next, translateOn(more, *loop.getBody(), carries));
          next.push_back(more);
          return next;
        });
        return Exprs(ArrayRef(results).drop_front());
      })
      .Case([&](scf::WhileOp loop) {
        Exprs last = repeat(exprsOf(loop.getInits()), [&](ArrayRef<Expr> carries) {
          Exprs tested = translate(*loop.getBeforeBody(), carries);
          Exprs next = translateOn(tested[0], *loop.getAfterBody(), ArrayRef(tested).drop_front());
          next.push_back(tested[0]);
          return next;
        });
        Exprs tested = translate(*loop.getBeforeBody(), last);
        return Exprs(ArrayRef(tested).drop_front());
      })
      .Default([&](Operation *) {
        if (!isa_and_present<arith::ArithDialect, math::MathDialect>(op->getDialect()))
          return refuse();
        return translateArithmetic(op, exprsOf(op->getOperands()));
      });
}

} // namespace tw::graph
