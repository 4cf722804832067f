// The TOSA ops of one tensor whose values depend on the ranges of its types.
#include "compiler/input/tosa/Numbers.h"
#include "compiler/input/tosa/Rules.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

/// Replaces `op` by `body`, applied to each element of its first operand.
void replaceWithMap(Operation *op, function_ref<Value(Builder &, Value)> body) {
  auto builder = before(op);
  replaceWith(op, map(builder, op->getOperand(0), storedElement(op->getResult(0)), body));
}

bool holdsFloats(Value tensor) { return isa<FloatType>(getElementTypeOrSelf(tensor)); }

/// Rounds to nearest even and saturates. A NaN becomes 0.
Value floatToInteger(Builder &b, Value x, Type type, bool toUnsigned) {
  Type real = atLeastF32(x.getType());
  unsigned width = type.getIntOrFloatBitWidth();
  // The largest integer may not be a float, but the power of two after it is.
  double end = std::ldexp(1.0, static_cast<int>(toUnsigned ? width : width - 1));
  x = math::RoundEvenOp::create(b, convert(b, x, real));
  Value limit = floatConstant(b, real, end);
  Value fits = arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, x, limit);
  Value raised = arith::MaxNumFOp::create(b, x, floatConstant(b, real, toUnsigned ? 0 : -end));
  Value safe = arith::SelectOp::create(b, fits, raised, floatConstant(b, real, 0));
  Value integer = createNamed(b, toUnsigned ? "arith.fptoui" : "arith.fptosi", safe, type);
  APInt largest = toUnsigned ? APInt::getMaxValue(width) : APInt::getSignedMaxValue(width);
  Value overflows = arith::CmpFOp::create(b, arith::CmpFPredicate::OGE, x, limit);
  return arith::SelectOp::create(
      b, overflows, arith::ConstantOp::create(b, b.getIntegerAttr(type, largest)), integer);
}

void lower(tosa::CastOp op) {
  Type to = storedElement(op.getOutput());
  bool fromFloat = holdsFloats(op.getInput()), fromUnsigned = isUnsigned(op.getInput());
  replaceWithMap(op, [&](Builder &b, Value x) -> Value {
    if (to.isInteger(1) && fromFloat)
      return arith::CmpFOp::create(b, arith::CmpFPredicate::UNE, x,
                                   floatConstant(b, x.getType(), 0));
    if (to.isInteger(1))
      return arith::CmpIOp::create(b, arith::CmpIPredicate::ne, x,
                                   integerConstant(b, x.getType(), 0));
    if (fromFloat == isa<FloatType>(to))
      return convert(b, x, to, fromUnsigned);
    if (fromFloat)
      return floatToInteger(b, x, to, isUnsigned(op.getOutput()));
    return createNamed(b, fromUnsigned ? "arith.uitofp" : "arith.sitofp", x, to);
  });
}

void lower(tosa::ClampOp op) {
  Type element = storedElement(op.getInput());
  auto bound = [&](Attribute given) -> TypedAttr {
    if (auto real = dyn_cast<FloatAttr>(given); real && real.getType() == element)
      return real;
    auto integer = dyn_cast<IntegerAttr>(given);
    if (!integer || !element.isInteger(integer.getValue().getBitWidth()))
      refuse(op, "needs bounds of its element type");
    return IntegerAttr::get(element, integer.getValue());
  };
  TypedAttr low = bound(op.getMinVal()), high = bound(op.getMaxVal());
  std::string kind = isUnsigned(op.getInput())                             ? "ui"
                     : !isa<FloatType>(element)                            ? "si"
                     : op.getNanMode() == tosa::NanPropagationMode::IGNORE ? "numf"
                                                                           : "imumf";
  replaceWithMap(op, [&](Builder &b, Value x) {
    x = createNamed(b, "arith.max" + kind, {x, arith::ConstantOp::create(b, low)}, element);
    return createNamed(b, "arith.min" + kind, {x, arith::ConstantOp::create(b, high)}, element);
  });
}

void lower(tosa::NegateOp op) {
  bool noSign = isUnsigned(op.getInput1());
  if (noSign && widthOf(op.getInput1()) == 64)
    refuse(op, "is not supported on " + describe(op.getInput1().getType()));
  replaceWithMap(op, [&](Builder &b, Value x) -> Value {
    if (isa<FloatType>(x.getType()))
      return arith::NegFOp::create(b, x);
    Int inputZero = Int::read(b, op.getInput1Zp(), noSign);
    Int zeros = inputZero + Int::read(b, op.getOutputZp(), noSign);
    return (zeros - Int(b, x, noSign)).saturated(storedElement(op.getOutput()), noSign);
  });
}

/// In f16, exp(-x) overflows while the result is still above 0.
void lower(tosa::SigmoidOp op) {
  if (!holdsFloats(op.getInput()))
    refuse(op, "is not supported on " + describe(op.getInput().getType()));
  replaceWithMap(op, [&](Builder &b, Value x) {
    Type wide = atLeastF32(x.getType());
    Value power = math::ExpOp::create(b, arith::NegFOp::create(b, convert(b, x, wide)));
    Value one = floatConstant(b, wide, 1);
    return convert(b, arith::DivFOp::create(b, one, arith::AddFOp::create(b, power, one)),
                   x.getType());
  });
}

void lower(tosa::RescaleOp op) {
  // The product must fit in 64 bits.
  if (holdsFloats(op.getInput()) || holdsFloats(op.getOutput()) ||
      widthOf(op.getInput()) + widthOf(op.getMultiplier()) > 64)
    refuse(op, "cannot scale a " + describe(op.getInput().getType()) + " by a " +
                   describe(op.getMultiplier().getType()));
  // Either the attribute or the type may say so.
  bool fromUnsigned = op.getInputUnsigned() || isUnsigned(op.getInput());
  bool toUnsigned = op.getOutputUnsigned() || isUnsigned(op.getOutput());
  bool roundsTwice = op.getScale32() && op.getRoundingMode() == tosa::RoundingMode::DOUBLE_ROUND;
  int64_t rank = op.getInput().getType().getRank();

  auto builder = before(op);
  SmallVector<Value> inputs{signless(builder, op.getInput())};
  SmallVector<AffineMap> maps{builder.getMultiDimIdentityMap(rank)};
  bool perChannel = op.getPerChannel() && rank > 0;
  if (perChannel) {
    inputs.append({op.getMultiplier(), op.getShift()});
    maps.append(2, maps[0].getMinorSubMap(1));
  }
  maps.push_back(maps[0]);
  Type element = storedElement(op.getOutput());
  auto body = [&](Builder &b, ValueRange x) -> SmallVector<Value> {
    Int multiplier = perChannel ? Int(b, x[1], false) : Int::read(b, op.getMultiplier(), false);
    Int shift = perChannel ? Int(b, x[2], false) : Int::read(b, op.getShift(), false);
    Int inputZero = Int::read(b, op.getInputZp(), fromUnsigned);
    Int scaled =
        applyScale(b, Int(b, x[0], fromUnsigned) - inputZero, multiplier, shift, roundsTwice);
    return {(scaled + Int::read(b, op.getOutputZp(), toUnsigned)).saturated(element, toUnsigned)};
  };
  Value empty =
      emptyLike(builder, cast<RankedTensorType>(inputs[0].getType()).clone(element), inputs[0]);
  replaceWith(op, createGeneric(builder, rank, inputs, empty, body, maps).getResult(0));
}

/// The table's first entry is for the input type's lowest value. 16-bit inputs interpolate between
/// entries, by their low 7 bits.
void lower(tosa::TableOp op) {
  Value input = op.getInput1(), table = op.getTable();
  unsigned width = widthOf(input);
  int64_t entries = width == 8 ? 256 : 513, size = op.getTable().getType().getDimSize(0);
  if (holdsFloats(input) || holdsFloats(table) || holdsFloats(op.getOutput()) ||
      (width != 8 && width != 16) || widthOf(table) != width ||
      widthOf(op.getOutput()) != (width == 8 ? 8 : 32))
    refuse(op, "maps 8-bit integers to 8-bit ones, or 16-bit ones to 32-bit ones");
  if (ShapedType::isDynamic(size)) {
    auto builder = before(op);
    table = tensor::CastOp::create(builder, op.getTable().getType().clone({entries}), table);
  } else if (size != entries) {
    refuse(op, "needs a table of " + Twine(entries) + " entries, not " + Twine(size));
  }
  replaceWithMap(op, [&](Builder &b, Value x) {
    Int position = Int(b, x, isUnsigned(input)) - (isUnsigned(input) ? 0 : llvm::minIntN(width));
    auto entry = [&](const Int &number) { return Int::read(b, table, number, isUnsigned(table)); };
    if (width == 8)
      return entry(position).as(b.getI8Type());
    Int number = position >> 7, base = entry(number), slope = entry(number + 1) - base;
    Int part = slope * (position & 127);
    return ((base << 7) + part).as(b.getI32Type());
  });
}

} // namespace

bool lowerElementwise(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<tosa::CastOp, tosa::ClampOp, tosa::NegateOp, tosa::RescaleOp, tosa::SigmoidOp,
            tosa::TableOp>([](auto typed) {
        lower(typed);
        return true;
      })
      .Default(false);
}

} // namespace tw::input::tosa_rules
