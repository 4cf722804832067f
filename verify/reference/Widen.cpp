// Every float becomes an f64, and the type it had becomes an argument of the call that rounds it:
//
//   %y = arith.mulf %a, %b : f16    becomes    %p = arith.mulf %a, %b : f64
//                                              %y = call @tw_reference_round(%p, <f16>, <site>)
#include "verify/reference/Model.h"

#include "mlir/Dialect/Arith/Utils/Utils.h"

using namespace mlir;

namespace tw::verify {
namespace {

using Builder = ImplicitLocOpBuilder;

Type widened(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    return tensor.clone(widened(tensor.getElementType()));
  if (isa<IntegerType>(type))
    return IntegerType::get(type.getContext(), type.getIntOrFloatBitWidth());
  return isa<FloatType>(type) ? Float64Type::get(type.getContext()) : type;
}

bool isNarrowFloat(Type type) { return isa<FloatType>(type) && type.getIntOrFloatBitWidth() < 32; }

Value kindOf(Builder &builder, Type type) {
  return indexConstant(builder,
                       APFloat::SemanticsToEnum(cast<FloatType>(type).getFloatSemantics()));
}

Value constant(Builder &builder, double value) {
  return arith::ConstantOp::create(builder, builder.getF64FloatAttr(value));
}

/// The ops that add terms to output `number` of `generic`, each by its operand that holds the sum
/// so far; none unless that is all that happens to it.
SmallVector<OpOperand *> findSum(linalg::GenericOp generic, unsigned number) {
  SmallVector<OpOperand *> steps;
  for (Value sum = generic.getRegionOutputArgs()[number]; sum.hasOneUse();) {
    OpOperand &use = *sum.use_begin();
    Operation *op = use.getOwner();
    if (isa<linalg::YieldOp>(op) && use.getOperandNumber() == number)
      return steps;
    if (!isa<arith::AddFOp>(op) && !(isa<arith::SubFOp>(op) && use.getOperandNumber() == 0) &&
        !(isa<math::FmaOp>(op) && use.getOperandNumber() == 2))
      break;
    steps.push_back(&use);
    sum = op->getResult(0);
  }
  return {};
}

class Widener {
public:
  explicit Widener(Model &model) : model(model) {}

  void run() {
    std::vector<Operation *> ops = collect(model.entry);
    for (Operation *op : ops) {
      Declared &types = declared[op];
      if (op->getNumOperands() > 0)
        types.operand = op->getOperand(0).getType();
      if (op->getNumResults() > 0)
        types.result = op->getResult(0).getType();
      if (auto generic = dyn_cast<linalg::GenericOp>(op))
        findSums(generic);
    }
    for (Operation *op : ops) {
      for (Value result : op->getResults())
        result.setType(widened(result.getType()));
      for (Region &region : op->getRegions())
        for (Block &block : region)
          for (Value argument : block.getArguments())
            argument.setType(widened(argument.getType()));
    }
    for (Operation *op : ops)
      rewrite(op);
    for (auto [result, type] : narrowSums)
      roundElements(result, type);
    for (linalg::GenericOp generic : collect<linalg::GenericOp>(model.entry)) {
      generic->setAttr(genericAttrName,
                       OpBuilder(generic).getIndexAttr(std::ssize(model.generics)));
      model.generics.push_back(generic);
      model.isSum.push_back(sums.contains(generic));
    }
  }

private:
  struct Declared {
    Type operand, result;
    /// For a step of a sum, the operand that is its accumulator.
    std::optional<unsigned> sumOperand;
    bool narrowInputs = false;
    /// The error of a product that only feeds a sum is part of that step's.
    bool isTerm = false;
  };

  void findSums(linalg::GenericOp generic) {
    if (generic.getNumReductionLoops() == 0)
      return;
    bool narrowInputs = llvm::any_of(generic.getRegionInputArgs(),
                                     [](Value input) { return isNarrowFloat(input.getType()); });
    bool onlySums = true;
    for (OpResult result : generic->getResults()) {
      SmallVector<OpOperand *> steps = findSum(generic, result.getResultNumber());
      Type element = getElementTypeOrSelf(result);
      onlySums &= !steps.empty();
      if (!steps.empty() && isNarrowFloat(element))
        narrowSums.emplace_back(result, element);
      for (OpOperand *step : steps) {
        declared[step->getOwner()].sumOperand = step->getOperandNumber();
        declared[step->getOwner()].narrowInputs = narrowInputs;
        for (Value term : step->getOwner()->getOperands())
          if (term.getDefiningOp<arith::MulFOp>() && term.hasOneUse() && !isNarrowFloat(element) &&
              term.getParentBlock() == generic.getBody())
            declared[term.getDefiningOp()].isTerm = true;
      }
    }
    if (onlySums)
      sums.insert(generic);
  }

  Value round(Builder &builder, Value value, Type type, StringRef how = "round") {
    return callHost(builder, how, {value, kindOf(builder, type), indexConstant(builder, ++site)},
                    value.getType());
  }

  /// A sum of f16 is rounded once, when it is complete.
  void roundElements(Value tensor, Type type) {
    Builder builder(tensor.getLoc(), tensor.getContext());
    builder.setInsertionPointAfterValue(tensor);
    int64_t rank = cast<ShapedType>(tensor.getType()).getRank();
    auto rounded = linalg::GenericOp::create(
        builder, tensor.getType(), ValueRange(), tensor, builder.getMultiDimIdentityMap(rank),
        SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
        [&](OpBuilder &nested, Location location, ValueRange arguments) {
          Builder inner(location, nested);
          linalg::YieldOp::create(inner, round(inner, arguments[0], type));
        });
    tensor.replaceAllUsesExcept(rounded.getResult(0), rounded);
  }

  static Value addTerm(Builder &builder, Operation *op, const Declared &types) {
    Value term = isa<math::FmaOp>(op)
                     ? arith::MulFOp::create(builder, op->getOperand(0), op->getOperand(1))
                     : op->getOperand(1 - *types.sumOperand);
    if (isa<arith::SubFOp>(op))
      term = arith::NegFOp::create(builder, term);
    return callHost(builder, "accumulate",
                    {op->getOperand(*types.sumOperand), term, kindOf(builder, types.result),
                     indexConstant(builder, types.narrowInputs)},
                    term.getType());
  }

  static Value bitcast(Builder &builder, Value value, Type from, Type to) {
    Type i64 = builder.getI64Type();
    if (widened(from) == widened(to) && !isa<FloatType>(from))
      return value;
    Value bits = isa<FloatType>(from)
                     ? callHost(builder, "toBits", {value, kindOf(builder, from)}, i64)
                     : convertScalarToDtype(builder, builder.getLoc(), value, i64, true);
    if (isa<FloatType>(to))
      return callHost(builder, "fromBits", {bits, kindOf(builder, to)}, builder.getF64Type());
    return convertScalarToDtype(builder, builder.getLoc(), bits, widened(to), true);
  }

  /// What replaces `op`, if it cannot stay.
  Value replacement(Builder &builder, Operation *op, const Declared &types) {
    Type f64 = builder.getF64Type();
    Value x = op->getNumOperands() > 0 ? op->getOperand(0) : Value();
    auto compare = [&](arith::CmpFPredicate predicate, Value a, double b) -> Value {
      return arith::CmpFOp::create(builder, predicate, a, constant(builder, b));
    };
    if (types.sumOperand)
      return addTerm(builder, op, types);
    if (auto value = op->getAttrOfType<FloatAttr>("value"); value && isa<arith::ConstantOp>(op))
      return constant(builder, value.getValueAsDouble());
    if (isa<arith::ExtFOp>(op))
      return x;
    if (isa<arith::TruncFOp>(op))
      return round(builder, x, types.result);
    if (isa<arith::BitcastOp, UnrealizedConversionCastOp>(op))
      return isa<TensorType>(types.result) ? x : bitcast(builder, x, types.operand, types.result);
    if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op)) {
      Value scale = round(builder, op->getOperand(1), builder.getType<Float8E8M0FNUType>());
      return round(builder,
                   isa<arith::ScalingExtFOp>(op) ? Value(arith::MulFOp::create(builder, x, scale))
                                                 : arith::DivFOp::create(builder, x, scale),
                   types.result);
    }
    if (isa<math::FPowIOp>(op)) {
      Value exponent = arith::SIToFPOp::create(builder, f64, op->getOperand(1));
      return round(builder, math::PowFOp::create(builder, x, exponent), types.result,
                   "approximate");
    }
    if (isa<math::ClampFOp>(op))
      return arith::MaximumFOp::create(
          builder, arith::MinimumFOp::create(builder, x, op->getOperand(2)), op->getOperand(1));
    if (isa<math::IsInfOp>(op))
      return compare(arith::CmpFPredicate::OEQ, math::AbsFOp::create(builder, x), INFINITY);
    if (isa<math::IsNormalOp>(op)) {
      auto smallest =
          APFloat::getSmallestNormalized(cast<FloatType>(types.operand).getFloatSemantics());
      Value magnitude = math::AbsFOp::create(builder, x);
      return arith::AndIOp::create(
          builder, compare(arith::CmpFPredicate::OGE, magnitude, smallest.convertToDouble()),
          compare(arith::CmpFPredicate::OLT, magnitude, INFINITY));
    }
    return {};
  }

  void rewrite(Operation *op) {
    if (!isa<arith::ArithDialect, math::MathDialect, BuiltinDialect>(op->getDialect()))
      return;
    Declared types = declared.lookup(op);
    Builder builder(op->getLoc(), op);
    // These flags turn results that kernels do compute into poison.
    if (auto flags = dyn_cast<arith::ArithFastMathInterface>(op))
      op->setAttr(flags.getFastMathAttrName(),
                  builder.getAttr<arith::FastMathFlagsAttr>(arith::FastMathFlags::none));
    if (auto flags = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
      op->setAttr(
          flags.getIntegerOverflowAttrName(),
          builder.getAttr<arith::IntegerOverflowFlagsAttr>(arith::IntegerOverflowFlags::none));
    op->removeAttr("isExact");
    if (Value value = replacement(builder, op, types))
      return replace(op, value);

    bool isRounded = isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
                         arith::SIToFPOp, arith::UIToFPOp, math::FmaOp, math::SqrtOp>(op);
    bool isExact = isa<math::AbsFOp, math::CopySignOp, math::CeilOp, math::FloorOp, math::RoundOp,
                       math::RoundEvenOp, math::TruncOp>(op) ||
                   (isa<arith::ArithDialect>(op->getDialect()) && !isRounded);
    if (types.isTerm && types.result.isF32() && model.allowsTf32)
      for (OpOperand &factor : op->getOpOperands())
        factor.set(round(builder, factor.get(), builder.getTF32Type()));
    if (isExact || types.isTerm || !isa<FloatType>(types.result))
      return;
    builder.setInsertionPointAfter(op);
    for (Value result : op->getResults()) {
      Value rounded = round(builder, result, types.result, isRounded ? "round" : "approximate");
      result.replaceAllUsesExcept(rounded, rounded.getDefiningOp());
    }
  }

  Model &model;
  DenseMap<Operation *, Declared> declared;
  DenseSet<Operation *> sums;
  std::vector<std::pair<Value, Type>> narrowSums;
  int64_t site = 0;
};

} // namespace

void widen(Model &model) { Widener(model).run(); }

} // namespace tw::verify
