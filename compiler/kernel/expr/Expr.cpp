#include "compiler/kernel/expr/Expr.h"

#include "compiler/ir/SmallFloats.h"
#include "compiler/kernel/expr/Tuples.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "llvm/ADT/DenseSet.h"
#include "llvm/ADT/SetVector.h"

using namespace mlir;

namespace tw::kernel {
namespace {

struct CombinerRow {
  Combiner combiner;
  llvm::StringLiteral integerOp, floatOp;
};

constexpr CombinerRow combiners[] = {
    {Combiner::Add, "arith.addi", "arith.addf"}, {Combiner::Mul, "arith.muli", "arith.mulf"},
    {Combiner::And, "arith.andi", ""},           {Combiner::Or, "arith.ori", ""},
    {Combiner::Xor, "arith.xori", ""},           {Combiner::MinS, "arith.minsi", ""},
    {Combiner::MinU, "arith.minui", ""},         {Combiner::MaxS, "arith.maxsi", ""},
    {Combiner::MaxU, "arith.maxui", ""},         {Combiner::Minimum, "", "arith.minimumf"},
    {Combiner::Maximum, "", "arith.maximumf"},   {Combiner::MinNum, "", "arith.minnumf"},
    {Combiner::MaxNum, "", "arith.maxnumf"},
};

auto keyOf(const Node &n) {
  return std::tie(n.kind, n.type, n.operands, n.id, n.level, n.position, n.attribute, n.name,
                  n.indices, n.shape, n.loops);
}

size_t hashOf(const Node &n) {
  return llvm::hash_combine(n.kind, n.type, llvm::hash_combine_range(n.operands), n.id, n.position,
                            n.attribute, n.name ? n.name->getAsOpaquePointer() : nullptr,
                            llvm::hash_combine_range(n.indices), llvm::hash_combine_range(n.shape));
}

void derive(Node &node) {
  node.varies = {};
  node.width = 1;
  for (Expr operand : node.operands) {
    node.varies |= operand->varies;
    node.width = std::max(node.width, operand->width);
  }
  for (const Index &index : node.indices) {
    node.varies |= index.loops();
    if (index.uses(laneLoop))
      index.walk([&](const Atom &atom) {
        if (atom.is(laneLoop))
          node.width = atom.bound.offset();
      });
  }
  if (node.kind == Node::Carry)
    node.varies.set(node.level);
  node.varies &= ~node.bound();
}

/// How many parts of a conjunction are looked at, so that long chains of them take linear time.
constexpr size_t conjunctLimit = 64;
using Conjuncts = llvm::SmallSetVector<Expr, 16>;

/// Whether `condition` is true only where `consequence` is, as far as is cheap to tell.
bool implies(Expr condition, Expr consequence) {
  Conjuncts given, needed;
  given.insert(condition);
  for (size_t i = 0; i < given.size() && i < conjunctLimit; ++i)
    if (given[i]->is<arith::AndIOp>())
      given.insert_range(given[i]->operands);
  needed.insert(consequence);
  for (size_t i = 0; i < needed.size(); ++i) {
    if (needed[i]->isTrue() || given.contains(needed[i]))
      continue;
    if (!needed[i]->is<arith::AndIOp>() || i >= conjunctLimit)
      return false;
    needed.insert_range(needed[i]->operands);
  }
  return true;
}

bool isZeroUnless(Expr value, Expr condition) {
  while (value->is<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp, arith::TruncFOp>())
    value = value->operands[0];
  bool masked =
      value->kind == Node::Load || (value->is<arith::SelectOp>() && value->operands[2]->isZero());
  return masked && implies(value->operands[0], condition);
}

int64_t costOfNode(Expr expr) {
  if (expr->kind != Node::Op)
    return expr->kind == Node::Constant ? 0 : 1;
  if (expr->is<arith::DivFOp, arith::DivSIOp, arith::DivUIOp, arith::RemSIOp, arith::RemUIOp,
               math::SqrtOp, math::RsqrtOp>())
    return 5;
  if (expr->is<arith::TruncFOp>() && ir::isSmallFloat(expr->type))
    return 12;
  bool polynomial = expr->name->getDialectNamespace() == "math" &&
                    !expr->is<math::AbsFOp, math::AbsIOp, math::FmaOp, math::FloorOp, math::CeilOp,
                              math::RoundEvenOp, math::CopySignOp>();
  return polynomial || expr->is<arith::RemFOp>() ? 20 : 1;
}

} // namespace

bool Node::isTrue() const { return kind == Constant && type.isInteger(1) && !isZero(); }

bool Node::isZero() const {
  if (kind != Constant)
    return false;
  auto real = dyn_cast<FloatAttr>(attribute);
  return real ? real.getValue().isPosZero() : cast<IntegerAttr>(attribute).getValue().isZero();
}

ArrayRef<Expr> Node::data() const {
  // After the guard, and a store's value.
  return ArrayRef(operands).drop_front(isAccess() + (kind == Store));
}

LoopSet Node::bound() const {
  LoopSet set = setOf(loops);
  return kind == Fold || kind == Scan ? set.set(level) : set;
}

Expr Pool::make(Node node) {
  if (Expr simpler = simplify(node))
    return simpler;
  size_t hash = hashOf(node);
  for (auto [entry, end] = unique.equal_range(hash); entry != end; ++entry)
    if (keyOf(entry->second) == keyOf(node))
      return &entry->second;
  derive(node);
  return &unique.emplace(hash, std::move(node))->second;
}

void Pool::keepOnly(ArrayRef<Expr> roots) {
  llvm::DenseSet<Expr> needed(llvm::from_range, postOrder(roots));
  std::erase_if(unique, [&](const auto &entry) { return !needed.contains(&entry.second); });
}

Expr Pool::simplify(Node &node) {
  switch (node.kind) {
  case Node::IndexOf:
    return node.indices[0].isConstant() ? integer(node.type, node.indices[0].offset()) : nullptr;
  case Node::Within: {
    auto [index, bound] = node.indices[0].coarsen(node.indices[1]);
    node.indices = {index, bound};
    if (index.isWithin(bound))
      return truth(true);
    return bound == 0 || index.isBelow(0) || (index - bound).isNonNegative() ? truth(false)
                                                                             : nullptr;
  }
  case Node::Load:
    return node.guard()->isFalse() || product(node.shape) == 0 ? zero(node.type) : nullptr;
  case Node::Reduce: {
    llvm::erase_if(node.loops, [](const Loop &loop) { return loop.extent == 1; });
    Expr term = node.operands[0], neutral = identity(node.combiner(), node.type);
    if (node.loops.empty())
      return term;
    bool addsZeros = node.combiner() == Combiner::Add && combinerOf(term) == Combiner::Mul &&
                     term->operands[0]->isZero() && term->operands[1]->isZero();
    return tripCount(node.loops) == 0 || term == neutral || addsZeros ? neutral : nullptr;
  }
  case Node::Result: {
    Expr loop = node.operands[0];
    if (tripCount(loop->loops) != 0)
      return nullptr;
    if (loop->kind != Node::TupleReduce)
      return loop->operands[node.position];
    return rulesOf(loop->tupleCombiner()).identity(*this, loop->operands)[node.position];
  }
  case Node::Op:
    return simplifyOp(node);
  default:
    return nullptr;
  }
}

Expr Pool::simplifyOp(const Node &node) {
  Expr first = node.operands[0], last = node.operands.back();
  if (node.is<arith::AndIOp>() && node.type.isInteger(1)) {
    if (first->isFalse() || implies(first, last))
      return first;
    return last->isFalse() || implies(last, first) ? last : nullptr;
  }
  if (node.is<arith::SelectOp>()) {
    Expr chosen = node.operands[1];
    if (first->kind == Node::Constant || chosen == last)
      return first->isTrue() ? chosen : last;
    if (last->isZero() && isZeroUnless(chosen, first))
      return chosen;
    if (chosen->is<arith::SelectOp>() && implies(first, chosen->operands[0]))
      return select(first, chosen->operands[1], last);
    return nullptr;
  }
  // A sum starts at zero, so the usual zero that it is added to can go.
  if (node.is<arith::AddFOp, arith::AddIOp>() && first->isZero() && last->kind == Node::Reduce &&
      last->combiner() == Combiner::Add)
    return last;
  if (node.is<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp>()) {
    if (first->isZero())
      return zero(node.type);
    if (first->name == node.name || (node.is<arith::ExtSIOp>() && first->is<arith::ExtUIOp>()))
      return op(first->name->getStringRef(), node.type, first->operands);
  }
  bool undoes = (node.is<arith::TruncFOp>() && first->is<arith::ExtFOp>()) ||
                (node.is<arith::TruncIOp>() && first->is<arith::ExtSIOp, arith::ExtUIOp>());
  return undoes && first->operands[0]->type == node.type ? first->operands[0] : nullptr;
}

Expr Pool::constant(TypedAttr value) {
  return make({.kind = Node::Constant, .type = value.getType(), .attribute = value});
}

Expr Pool::integer(Type type, int64_t value) {
  return constant(
      IntegerAttr::get(type, APInt(64, value).sextOrTrunc(type.getIntOrFloatBitWidth())));
}

Expr Pool::real(Type type, double value) { return constant(FloatAttr::get(type, value)); }

Expr Pool::zero(Type type) { return constant(Builder(context).getZeroAttr(type)); }

Expr Pool::indexOf(const Index &index, ArrayRef<Expr> data) {
  return make(
      {.kind = Node::IndexOf, .type = intType(64), .operands = Exprs(data), .indices = {index}});
}

Expr Pool::within(const Index &index, const Index &bound) {
  return make({.kind = Node::Within, .type = intType(1), .indices = {index, bound}});
}

Expr Pool::op(StringRef name, Type type, ArrayRef<Expr> operands, Attribute predicate) {
  return make({.kind = Node::Op,
               .type = type,
               .operands = Exprs(operands),
               .attribute = predicate,
               .name = OperationName(name, context)});
}

Expr Pool::both(Expr a, Expr b) { return op<arith::AndIOp>(a->type, {a, b}); }

Expr Pool::select(Expr condition, Expr whenTrue, Expr whenFalse) {
  return op<arith::SelectOp>(whenTrue->type, {condition, whenTrue, whenFalse});
}

Expr Pool::resize(Expr value, Type type, bool isSigned) {
  if (value->type == type)
    return value;
  bool widens = type.getIntOrFloatBitWidth() > value->type.getIntOrFloatBitWidth();
  if (isa<FloatType>(type))
    return widens ? op<arith::ExtFOp>(type, value) : op<arith::TruncFOp>(type, value);
  if (!widens)
    return op<arith::TruncIOp>(type, value);
  return isSigned ? op<arith::ExtSIOp>(type, value) : op<arith::ExtUIOp>(type, value);
}

Expr Pool::load(BufferId buffer, Type type, Shape shape, Shape indices, Expr guard,
                ArrayRef<Expr> data) {
  Exprs operands{guard ? guard : truth(true)};
  llvm::append_range(operands, data);
  return make({.kind = Node::Load,
               .type = type,
               .operands = operands,
               .id = buffer,
               .indices = std::move(indices),
               .shape = std::move(shape)});
}

Expr Pool::store(BufferId buffer, Expr value, Shape shape, Shape indices, Expr guard,
                 ArrayRef<Expr> data) {
  Exprs operands{guard ? guard : truth(true), value};
  llvm::append_range(operands, data);
  return make({.kind = Node::Store,
               .type = value->type,
               .operands = operands,
               .id = buffer,
               .indices = std::move(indices),
               .shape = std::move(shape)});
}

Expr Pool::reduce(Combiner combiner, Loops loops, Expr value) {
  return make({.kind = Node::Reduce,
               .type = value->type,
               .operands = {value},
               .id = unsigned(combiner),
               .loops = std::move(loops)});
}

Expr Pool::reduce(TupleCombiner combiner, Loops loops, ArrayRef<Expr> terms, Type precision) {
  return make({.kind = Node::TupleReduce,
               .operands = Exprs(terms),
               .id = unsigned(combiner),
               .attribute = precision ? TypeAttr::get(precision) : nullptr,
               .loops = std::move(loops)});
}

Expr Pool::fold(LoopId level, Loops loops, ArrayRef<Expr> body) {
  return make(
      {.kind = Node::Fold, .operands = Exprs(body), .level = level, .loops = std::move(loops)});
}

Expr Pool::carry(LoopId level, unsigned position, Type type) {
  return make({.kind = Node::Carry, .type = type, .level = level, .position = position});
}

Expr Pool::result(Expr loop, unsigned position) {
  return make({.kind = Node::Result,
               .type = loop->operands[position]->type,
               .operands = {loop},
               .position = position});
}

Expr Pool::combine(Combiner combiner, Expr a, Expr b) {
  return op(opNameOf(combiner, a->type), a->type, {a, b});
}

Expr Pool::identity(Combiner combiner, Type type) {
  if (auto real = dyn_cast<FloatType>(type)) {
    const llvm::fltSemantics &format = real.getFloatSemantics();
    if (combiner == Combiner::Add || combiner == Combiner::Mul)
      return constant(FloatAttr::get(type, combiner == Combiner::Mul ? 1.0 : 0.0));
    if (combiner == Combiner::MinNum || combiner == Combiner::MaxNum)
      return constant(FloatAttr::get(type, APFloat::getQNaN(format)));
    return constant(FloatAttr::get(type, APFloat::getInf(format, combiner == Combiner::Maximum)));
  }
  unsigned bits = type.getIntOrFloatBitWidth();
  switch (combiner) {
  case Combiner::Mul:
    return integer(type, 1);
  case Combiner::And:
  case Combiner::MinU:
    return integer(type, -1);
  case Combiner::MinS:
    return constant(IntegerAttr::get(type, APInt::getSignedMaxValue(bits)));
  case Combiner::MaxS:
    return constant(IntegerAttr::get(type, APInt::getSignedMinValue(bits)));
  default:
    return zero(type);
  }
}

unsigned Pool::number(Value value) {
  if (auto known = numbers.find(value); known != numbers.end())
    return known->second;
  values.emplace_back();
  if (value)
    assign(values.size() - 1, value);
  return values.size() - 1;
}

void Pool::assign(unsigned number, Value value) {
  numbers.erase(values[number]);
  values[number] = value;
  numbers[value] = number;
}

StringRef opNameOf(Combiner combiner, Type type) {
  const CombinerRow &row = combiners[unsigned(combiner)];
  return isa<FloatType>(type) ? row.floatOp : row.integerOp;
}

std::optional<Combiner> combinerOf(Expr expr) {
  if (expr->kind == Node::Op)
    for (const CombinerRow &row : combiners)
      if (expr->name->getStringRef() == opNameOf(row.combiner, expr->type))
        return row.combiner;
  return std::nullopt;
}

std::vector<Expr> postOrder(ArrayRef<Expr> roots) {
  std::vector<Expr> order;
  llvm::DenseSet<Expr> seen;
  auto visit = [&](auto &self, Expr expr) -> void {
    if (!seen.insert(expr).second)
      return;
    for (Expr operand : expr->operands)
      self(self, operand);
    order.push_back(expr);
  };
  for (Expr root : roots)
    visit(visit, root);
  return order;
}

Exprs loopsIn(ArrayRef<Expr> roots) {
  return llvm::filter_to_vector<4>(postOrder(roots), [](Expr e) { return e->isLoop(); });
}

int64_t costOf(ArrayRef<Expr> roots) {
  int64_t cost = 0;
  for (Expr expr : postOrder(roots))
    cost += costOfNode(expr);
  return cost;
}

unsigned storageBits(Type type) {
  if (type.isIndex())
    return 64;
  return type.isInteger(1) ? 8 : type.getIntOrFloatBitWidth();
}

} // namespace tw::kernel
