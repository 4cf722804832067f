#include "compiler/graph/check/Ranges.h"

#include "compiler/graph/form/Lowering.h"

#include "mlir/Interfaces/Utils/InferIntRangeCommon.h"

using namespace mlir;
using namespace tw::kernel;

namespace tw::graph {
namespace {

using Range = ConstantIntRanges;

/// Nothing is assumed of what was computed further back, or of a larger constant.
constexpr unsigned depthLimit = 24;
constexpr int64_t constantLimit = 1 << 20;

Range anything(Type type) { return Range::maxRange(type.getIntOrFloatBitWidth()); }
Range truth(bool value) { return Range::constant(APInt(1, value)); }

Range between(int64_t low, int64_t high) {
  return Range::fromSigned(APInt(64, low, true), APInt(64, high, true));
}

/// The index algebra's numbers do not wrap, so only small ones are what a kernel computes.
Range ofIndex(const Index &index) {
  Interval interval = index.interval();
  if (interval.isInside(Interval::unbounded) && interval.low <= interval.high)
    return between(interval.low, interval.high);
  return index.asAtom() && interval.low >= 0 ? between(0, INT64_MAX) : Range::maxRange(64);
}

Range ofConstant(Attribute value, Type element) {
  auto dense = dyn_cast<DenseIntElementsAttr>(value);
  if (!dense || dense.getElementType() != element || dense.empty() || dense.size() > constantLimit)
    return anything(element);
  APInt least = *dense.begin(), greatest = least;
  for (const APInt &number : dense) {
    least = llvm::APIntOps::smin(least, number);
    greatest = llvm::APIntOps::smax(greatest, number);
  }
  return Range::fromSigned(least, greatest);
}

/// Whether this compares a position with a size that it is below, whatever that size is.
bool isPositionBelowSize(Expr comparison, arith::CmpIPredicate predicate) {
  std::optional<Index> position = polynomialOf(comparison->operands[0]);
  std::optional<Index> size = polynomialOf(comparison->operands[1]);
  return predicate == arith::CmpIPredicate::slt && position && size && size->asAtom() &&
         position->isWithin(*size);
}

} // namespace

Range Ranges::of(Expr expr) {
  if (auto found = known.find(expr); found != known.end())
    return found->second;
  Range range = infer(expr);
  known.try_emplace(expr, range);
  return range;
}

Range Ranges::infer(Expr expr) {
  switch (expr->kind) {
  case Node::Constant:
    return Range::constant(cast<IntegerAttr>(expr->attribute).getValue());
  case Node::IndexOf:
    return ofIndex(expr->indices[0]);
  case Node::Sort:
    return between(0, std::max<int64_t>(tripCount(expr->loops).valueOr(INT64_MAX) - 1, 0));
  case Node::Op:
    return ofOp(expr);
  case Node::Load: {
    Range held = ofBuffer(pool.valueOf(expr->id), expr->type);
    return expr->guard()->isTrue() ? held : held.rangeUnion(of(pool.zero(expr->type)));
  }
  default:
    return anything(expr->type);
  }
}

Range Ranges::ofOp(Expr op) {
  if (!llvm::all_of(op->operands, [](Expr operand) { return operand->type.isInteger(); }))
    return anything(op->type);
  auto operands = llvm::map_to_vector<3>(op->operands, [&](Expr operand) { return of(operand); });
  if (op->is<arith::SelectOp>()) {
    std::optional<APInt> condition = operands[0].getConstantValue();
    return condition ? operands[condition->isZero() ? 2 : 1] : operands[1].rangeUnion(operands[2]);
  }
  if (op->is<arith::CmpIOp>()) {
    arith::CmpIPredicate predicate = cast<arith::CmpIPredicateAttr>(op->attribute).getValue();
    if (isPositionBelowSize(op, predicate))
      return truth(true);
    std::optional<bool> outcome =
        intrange::evaluatePred(intrange::CmpPredicate(predicate), operands[0], operands[1]);
    return outcome ? truth(*outcome) : anything(op->type);
  }
  unsigned width = op->type.getIntOrFloatBitWidth();
  if (op->is<arith::ExtSIOp>())
    return intrange::extSIRange(operands[0], width);
  if (op->is<arith::ExtUIOp>())
    return intrange::extUIRange(operands[0], width);
  if (op->is<arith::TruncIOp>())
    return intrange::truncRange(operands[0], width);
  if (op->is<arith::DivSIOp, arith::FloorDivSIOp, arith::RemSIOp>() &&
      !operands[1].smin().isStrictlyPositive())
    return anything(op->type);

  using Rule = Range (*)(ArrayRef<Range>);
  Rule rule = llvm::StringSwitch<Rule>(op->name->getStringRef())
                  .Case("arith.addi", [](ArrayRef<Range> x) { return intrange::inferAdd(x); })
                  .Case("arith.subi", [](ArrayRef<Range> x) { return intrange::inferSub(x); })
                  .Case("arith.muli", [](ArrayRef<Range> x) { return intrange::inferMul(x); })
                  .Case("arith.divsi", intrange::inferDivS)
                  .Case("arith.floordivsi", intrange::inferFloorDivS)
                  .Case("arith.remsi", intrange::inferRemS)
                  .Case("arith.minsi", intrange::inferMinS)
                  .Case("arith.maxsi", intrange::inferMaxS)
                  .Case("arith.andi", intrange::inferAnd)
                  .Case("arith.ori", intrange::inferOr)
                  .Case("arith.xori", intrange::inferXor)
                  .Default(nullptr);
  return rule ? rule(operands) : anything(op->type);
}

Range Ranges::ofBuffer(Value buffer, Type element) {
  if (!buffer || getElementTypeOrSelf(buffer) != element || depth == depthLimit)
    return anything(element);
  if (auto constant = buffer.getDefiningOp<host::ConstantOp>())
    return ofConstant(constant.getValue(), element);
  auto producer = buffer.getDefiningOp<RunOp>();
  if (!producer || producer.getOrdered() != 0)
    return anything(element);

  ++depth;
  std::optional<Range> range;
  if (size_t number = cast<OpResult>(buffer).getResultNumber(); number < producer.getInits().size())
    range = ofBuffer(producer.getInits()[number], element);
  for (Expr store : readKernel(producer, pool).stores)
    if (store->kind == Node::Store && store->id == pool.buffer(buffer))
      range = range ? range->rangeUnion(of(store->stored())) : of(store->stored());
  --depth;
  return range.value_or(anything(element));
}

} // namespace tw::graph
