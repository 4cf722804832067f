// The TOSA ops of one tensor whose values depend on the ranges of its types.
#include "compiler/input/tosa/Extremum.h"
#include "compiler/input/tosa/FixedPoint.h"
#include "compiler/input/tosa/Rules.h"

using namespace mlir;

namespace tw::input::tosa_rules {
namespace {

/// Replaces `op` by `formula`, applied to the signless bits of each element of its first operand.
void replaceWithMap(Tensors &t, Operation *op, function_ref<Num(const Num &)> formula) {
  Value input = signless(t, op->getOperand(0));
  replaceWith(op, t.mapStored(input, storedElement(op->getResult(0)), formula));
}

bool holdsFloats(Value tensor) { return isa<FloatType>(getElementTypeOrSelf(tensor)); }

/// Rounds to nearest even and saturates. A NaN becomes 0.
Num floatToInteger(Tensors &t, const Num &x, Type type, bool toUnsigned) {
  unsigned width = type.getIntOrFloatBitWidth();
  // The largest integer may not be a float, but the power of two after it is.
  double end = std::ldexp(1.0, static_cast<int>(toUnsigned ? width : width - 1));
  Num whole = math("roundeven", x.to(computeType(x.type())));
  Num fits = whole < end;
  Num raised = Num::apply("", "arith.maxnumf", {whole, toUnsigned ? 0 : -end});
  Value safe = select(fits, raised, 0).as(whole.type(), t.b);
  Num integer(t.b, createNamed(t.b, toUnsigned ? "arith.fptoui" : "arith.fptosi", safe, type));
  return select(whole >= end, toUnsigned ? -1 : highest(type), integer);
}

void lower(Tensors &t, tosa::CastOp op) {
  Type to = storedElement(op.getOutput());
  bool fromUnsigned = isUnsigned(op.getInput());
  replaceWithMap(t, op, [&](const Num &x) -> Num {
    if (to.isInteger(1))
      return differs(x, 0);
    if (x.isFloat() == isa<FloatType>(to))
      return converted(x, to, fromUnsigned);
    if (x.isFloat())
      return floatToInteger(t, x, to, isUnsigned(op.getOutput()));
    StringRef conversion = fromUnsigned ? "arith.uitofp" : "arith.sitofp";
    return {t.b, createNamed(t.b, conversion, x.as(x.type(), t.b), to)};
  });
}

void lower(Tensors &t, tosa::ClampOp op) {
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
  Extremum maximum(op.getInput(), /*isMaximum=*/true, op.getNanMode());
  Extremum minimum(op.getInput(), /*isMaximum=*/false, op.getNanMode());
  replaceWithMap(t, op, [&](const Num &x) {
    Num raised = maximum.combine(x, Num(t.b, arith::ConstantOp::create(t.b, low)));
    return minimum.combine(raised, Num(t.b, arith::ConstantOp::create(t.b, high)));
  });
}

void lower(Tensors &t, tosa::NegateOp op) {
  bool noSign = isUnsigned(op.getInput1());
  if (noSign && widthOf(op.getInput1()) == 64)
    refuse(op, "is not supported on " + describe(op.getInput1().getType()));
  replaceWithMap(t, op, [&](const Num &x) {
    if (x.isFloat())
      return -x;
    Num inputZero = readInteger(t, op.getInput1Zp(), noSign);
    Num zeros = inputZero + readInteger(t, op.getOutputZp(), noSign);
    return saturated(zeros - widened(t, x, noSign), storedElement(op.getOutput()), noSign);
  });
}

/// In f16, exp(-x) overflows while the result is still above 0.
void lower(Tensors &t, tosa::SigmoidOp op) {
  if (!holdsFloats(op.getInput()))
    refuse(op, "is not supported on " + describe(op.getInput().getType()));
  replaceWithMap(t, op, [&](const Num &x) {
    return (1 / (exp(-x.to(computeType(x.type()))) + 1)).to(x.type());
  });
}

void lower(Tensors &t, tosa::RescaleOp op) {
  // The product must fit in 64 bits.
  if (holdsFloats(op.getInput()) || holdsFloats(op.getOutput()) ||
      widthOf(op.getInput()) + widthOf(op.getMultiplier()) > 64)
    refuse(op, "cannot scale a " + describe(op.getInput().getType()) + " by a " +
                   describe(op.getMultiplier().getType()));
  // Either the attribute or the type may say so.
  bool fromUnsigned = op.getInputUnsigned() || isUnsigned(op.getInput());
  bool toUnsigned = op.getOutputUnsigned() || isUnsigned(op.getOutput());
  bool roundsTwice = op.getScale32() && op.getRoundingMode() == tosa::RoundingMode::DOUBLE_ROUND;

  Value input = signless(t, op.getInput());
  int64_t rank = rankOf(input);
  Subscripts all = t.loops(0, rank);
  SmallVector<Access> inputs{{input, all}};
  bool perChannel = op.getPerChannel() && rank > 0;
  if (perChannel)
    inputs.append({{op.getMultiplier(), {all.back()}}, {op.getShift(), {all.back()}}});
  Type element = storedElement(op.getOutput());
  auto body = [&](const Nums &x) {
    Num multiplier =
        perChannel ? widened(t, x[1], false) : readInteger(t, op.getMultiplier(), false);
    Num shift = perChannel ? widened(t, x[2], false) : readInteger(t, op.getShift(), false);
    Num inputZero = readInteger(t, op.getInputZp(), fromUnsigned);
    Num centered = widened(t, x[0], fromUnsigned) - inputZero;
    Num scaled = applyScale(centered, multiplier, shift, roundsTwice);
    return saturated(scaled + readInteger(t, op.getOutputZp(), toUnsigned), element, toUnsigned);
  };
  replaceWith(op, t.generic(rank, inputs, {t.empty(t.shapeOf(input), element), all}, body));
}

/// The table's first entry is for the input type's lowest value. 16-bit inputs interpolate between
/// entries, by their low 7 bits.
void lower(Tensors &t, tosa::TableOp op) {
  Value input = op.getInput1(), table = op.getTable();
  unsigned width = widthOf(input);
  int64_t entries = width == 8 ? 256 : 513, size = op.getTable().getType().getDimSize(0);
  if (holdsFloats(input) || holdsFloats(table) || holdsFloats(op.getOutput()) ||
      (width != 8 && width != 16) || widthOf(table) != width ||
      widthOf(op.getOutput()) != (width == 8 ? 8 : 32))
    refuse(op, "maps 8-bit integers to 8-bit ones, or 16-bit ones to 32-bit ones");
  if (ShapedType::isStatic(size) && size != entries)
    refuse(op, "needs a table of " + Twine(entries) + " entries, not " + Twine(size));
  table = t.cast(table, typeOf(table).clone({entries}));
  replaceWithMap(t, op, [&](const Num &x) {
    Num position = widened(t, x, isUnsigned(input)) - (isUnsigned(input) ? 0 : lowest(x.type()));
    auto entry = [&](const Num &number) {
      return readInteger(t, table, isUnsigned(table), number);
    };
    if (width == 8)
      return entry(position);
    Num number = position >> 7, base = entry(number), slope = entry(number + 1) - base;
    Num part = slope * (position & 127);
    return (base << 7) + part;
  });
}

} // namespace

bool lowerElementwise(Operation *op) {
  return llvm::TypeSwitch<Operation *, bool>(op)
      .Case<tosa::CastOp, tosa::ClampOp, tosa::NegateOp, tosa::RescaleOp, tosa::SigmoidOp,
            tosa::TableOp>([](auto typed) {
        Tensors t(typed);
        lower(t, typed);
        return true;
      })
      .Default(false);
}

} // namespace tw::input::tosa_rules
