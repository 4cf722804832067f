#include "compiler/graph/form/LowerOrder.h"

#include "compiler/ir/Pass.h"
#include "compiler/ir/Tw.h"
#include "compiler/kernel/cores/Scan.h"
#include "compiler/kernel/cores/Sort.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

/// A signed integer that rises with the float `x`: its magnitude's bits, with its sign. So -0 is 0.
/// All NaNs get the greatest.
Expr keyOfFloat(Pool &pool, Expr x) {
  Type type = pool.intType(x->type.getIntOrFloatBitWidth());
  auto compare = [&](arith::CmpIPredicate predicate, Expr a, Expr b) {
    return pool.op<arith::CmpIOp>(pool.intType(1), {a, b},
                                  arith::CmpIPredicateAttr::get(pool.context, predicate));
  };
  APInt infinity = APFloat::getInf(cast<FloatType>(x->type).getFloatSemantics()).bitcastToAPInt();
  Expr bits = pool.op<arith::BitcastOp>(type, x), greatest = pool.identity(Combiner::MinS, type);
  Expr magnitude = pool.combine(Combiner::And, bits, greatest);
  Expr isNan =
      compare(arith::CmpIPredicate::sgt, magnitude, pool.integer(type, infinity.getSExtValue()));
  Expr isNegative = compare(arith::CmpIPredicate::slt, bits, pool.zero(type));
  Expr negated = pool.op<arith::SubIOp>(type, {pool.zero(type), magnitude});
  return pool.select(isNan, greatest, pool.select(isNegative, negated, magnitude));
}

/// Targets sort only signed integers of at least a byte, and only upwards.
Expr keyOf(Pool &pool, Expr x, bool descending) {
  Expr key = x;
  if (isa<FloatType>(x->type))
    key = keyOfFloat(pool, x);
  else if (x->type.getIntOrFloatBitWidth() < 8)
    key = pool.resize(x, pool.intType(8), /*isSigned=*/!x->type.isInteger(1));
  return descending ? pool.combine(Combiner::Xor, key, pool.integer(key->type, -1)) : key;
}

/// The element of `tensor` in the row that `loops` are at, and at `term` along it.
Expr loadAlong(Lowering &lowering, const Tensor &tensor, const Loops &loops, size_t axis,
               const Loop &term) {
  Shape indices = indicesOf(loops);
  indices[axis] = term.index();
  return lowering.load(tensor, indices);
}

/// One kernel that gives those results of `op` that are used their `values`.
void defineResults(Lowering &lowering, Operation *op, const Loops &loops, ArrayRef<Expr> values) {
  Kernel kernel{.loops = loops};
  SmallVector<std::pair<Value, Tensor>> results;
  for (auto [result, value] : llvm::zip_equal(op->getResults(), values)) {
    if (result.use_empty())
      continue;
    Tensor made{lowering.pool.buffer(), value->type, extentsOf(loops)};
    kernel.outputs.push_back({made.buffer, made.element, made.shape});
    kernel.stores.push_back(lowering.pool.store(made.buffer, value, made.shape, indicesOf(loops)));
    results.emplace_back(result, made);
  }
  if (results.empty())
    return;
  lowering.run(std::move(kernel));
  for (const auto &[result, made] : results)
    lowering.define(result, made);
}

/// The first `count` results of sorting the op's first operand.
void lowerSort(Lowering &lowering, Operation *op, size_t axis, const Index &count,
               bool descending) {
  Pool &pool = lowering.pool;
  Tensor input = lowering.tensor(op->getOperand(0));
  Shape shape = input.shape;
  shape[axis] = count;
  Loops loops = lowering.loopsOver(shape);
  Loop term{LoopId::reduction(0), input.shape[axis]};
  Expr place = pool.zero(pool.intType(64));
  if (term.extent != 1 && tripCount(loops) != 0) {
    Expr key = keyOf(pool, loadAlong(lowering, input, loops, axis, term), descending);
    place = sortedPlace(pool, {term}, key, loops[axis].index());
  }
  Shape indices = indicesOf(loops);
  indices[axis] = Index::data(0, term.extent);
  Expr value = pool.load(input.buffer, input.element, input.shape, indices, nullptr, place);
  defineResults(lowering, op, loops, {value, place});
}

void lower(Lowering &lowering, ir::SortOp op) {
  Index length = lowering.tensor(op.getInput()).shape[op.getDimension()];
  lowerSort(lowering, op, op.getDimension(), length, op.getDescending());
}

void lower(Lowering &lowering, ir::TopKOp op) {
  Index k = lowering.sizesOf({op.getK()})[0];
  lowering.sizes.requireAtMost(k, lowering.tensor(op.getInput()).shape[op.getDimension()],
                               "{op} cannot take {} of {} elements");
  lowerSort(lowering, op, op.getDimension(), k, !op.getSmallest());
}

void lower(Lowering &lowering, ir::ScanOp op) {
  Pool &pool = lowering.pool;
  Value first = op.getInputs()[0];
  for (Value input : op.getInputs().drop_front())
    for (size_t i = 0; i < lowering.tensor(first).shape.size(); ++i)
      lowering.sizes.requireEqual(lowering.tensor(input).shape[i], lowering.tensor(first).shape[i],
                                  "sizes disagree: dimension " + Twine(i) +
                                      " of an input of {op} has size {}, where the first has {}");
  Loops loops = lowering.loopsOver(lowering.tensor(first).shape);
  size_t axis = op.getDimension();
  Loop term{LoopId::reduction(0), loops[axis].extent};

  // Emitters keep tuples in memory, where a member may not share its byte.
  auto widened = [&](Expr member) {
    return storageBits(member->type) < 8 ? pool.resize(member, pool.intType(8)) : member;
  };
  Scan scan{.level = LoopId::carry(0)};
  SmallVector<Type> elements;
  for (auto [input, identity] : llvm::zip_equal(op.getInputs(), op.getIdentities())) {
    Tensor tensor = lowering.tensor(input);
    elements.push_back(tensor.element);
    scan.identities.push_back(widened(lowering.scalar(identity).expr));
    scan.terms.push_back(widened(loadAlong(lowering, tensor, loops, axis, term)));
  }
  Exprs arguments;
  for (unsigned position = 0; position < 2 * elements.size(); ++position) {
    size_t member = position % elements.size();
    Expr carry = pool.carry(scan.level, position, scan.terms[member]->type);
    arguments.push_back(pool.resize(carry, elements[member]));
  }
  Body body(lowering);
  scan.combined =
      llvm::map_to_vector<4>(body.translate(op.getCombiner().front(), arguments), widened);
  if (!body.assertions.empty())
    throw Refusal(op.getLoc(),
                  "{op} groups its terms freely, so its body cannot hold an assertion");

  Exprs totals = term.extent == 1 || tripCount(loops) == 0
                     ? scan.combine(pool, scan.identities, scan.terms)
                     : scan.resultsOf(pool, scan.upTo(pool, {term}, loops[axis].index()));
  for (auto [total, element] : llvm::zip_equal(totals, elements))
    total = pool.resize(total, element);
  defineResults(lowering, op, loops, totals);
}

} // namespace

bool lowerOrderOp(Lowering &lowering, Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<ir::SortOp, ir::TopKOp, ir::ScanOp>([&](auto typed) {
        lower(lowering, typed);
        return true;
      })
      .Default(false);
}

} // namespace tw::graph
