#include "compiler/input/build/Num.h"

#include "compiler/input/Rewriting.h"

#include <cmath>

using namespace mlir;

namespace tw::input {
namespace {

unsigned bitsOf(Type type) { return type.isIndex() ? 64 : type.getIntOrFloatBitWidth(); }

Value retyped(ImplicitLocOpBuilder &b, Value value, Type type) {
  return UnrealizedConversionCastOp::create(b, type, value).getResult(0);
}

Value convert(ImplicitLocOpBuilder &b, Value value, Type to) {
  Type from = value.getType(), i64 = b.getI64Type();
  if (from == to)
    return value;
  if (Operation *source = value.getDefiningOp();
      isa_and_present<arith::ExtFOp, arith::ExtSIOp, arith::ExtUIOp, arith::IndexCastOp>(source) &&
      source->getOperand(0).getType() == to)
    return source->getOperand(0);
  auto by = [&](StringRef name) { return createNamed(b, name, value, to); };
  if (to.isIndex() || from.isIndex()) {
    if (from == i64 || to == i64)
      return by("arith.index_cast");
    return convert(b, convert(b, value, i64), to);
  }
  if (to.isUnsignedInteger() || to.isSignedInteger()) {
    Value whole = isa<FloatType>(from) ? convert(b, value, i64) : value;
    return retyped(b, convert(b, whole, signlessOf(to)), to);
  }
  bool isUnsigned = from.isUnsignedInteger() || from.isInteger(1);
  if (from != signlessOf(from))
    value = retyped(b, value, signlessOf(from));
  if (to.isInteger(1))
    return differs(Num(b, value), 0).as(to, b);
  if (isa<FloatType>(from) && isa<FloatType>(to)) {
    if (bitsOf(from) == bitsOf(to))
      return convert(b, convert(b, value, b.getF32Type()), to);
    return by(bitsOf(from) > bitsOf(to) ? "arith.truncf" : "arith.extf");
  }
  if (isa<FloatType>(from))
    return by("arith.fptosi");
  if (isa<FloatType>(to))
    return by(isUnsigned ? "arith.uitofp" : "arith.sitofp");
  if (bitsOf(from) == bitsOf(to))
    return value;
  if (bitsOf(from) > bitsOf(to))
    return by("arith.trunci");
  return by(isUnsigned ? "arith.extui" : "arith.extsi");
}

/// A float before an integer, and then the wider. A literal counts only for its kind.
Type commonType(ArrayRef<Num> operands, Builder &b) {
  Type common;
  auto rank = [](Type type) { return std::pair(isa<FloatType>(type), bitsOf(type)); };
  for (const Num &operand : operands)
    if (!operand.isLiteral() && (!common || rank(operand.type()) > rank(common)))
      common = operand.type();
  if (llvm::any_of(operands, [](const Num &x) { return x.isFloat(); }))
    return isa_and_present<FloatType>(common) ? common : b.getF64Type();
  return common ? common : b.getI64Type();
}

int64_t wholePart(double value) {
  if (std::abs(value) < 0x1p63)
    return int64_t(value);
  return value > 0 ? INT64_MAX : INT64_MIN;
}

/// Folds two literals, integers wrapping around, or else emits the op.
template <typename Fold>
Num arithmetic(StringRef integerOp, StringRef floatOp, const Num &a, const Num &b, Fold fold) {
  if (a.integer() && b.integer())
    return int64_t(fold(__int128(*a.integer()), __int128(*b.integer())));
  if (a.real() && b.real())
    return fold(*a.real(), *b.real());
  return Num::apply(integerOp, floatOp, {a, b});
}

template <typename Fold>
Num bitwise(StringRef op, const Num &a, const Num &b, Fold fold) {
  if (a.integer() && b.integer())
    return fold(*a.integer(), *b.integer());
  return Num::apply(op, "", {a, b});
}

template <typename Fold>
Num shift(StringRef op, const Num &a, const Num &distance, Fold fold) {
  // A distance out of range gives any value, but must not be the compiler's own undefined shift.
  return bitwise(op, a, distance,
                 [&](int64_t bits, int64_t count) { return int64_t(fold(bits, count & 63)); });
}

/// Whether `literal` is `value`, and leaves the kind of `other` as it is.
bool isNeutral(const Num &literal, double value, const Num &other) {
  return literal.is(value) && (other.isFloat() || !literal.isFloat());
}

} // namespace

Num::Num(ImplicitLocOpBuilder &b, Value value) {
  auto constant = value.getDefiningOp<arith::ConstantOp>();
  Type type = value.getType();
  if (constant && type.isF64()) {
    held = cast<FloatAttr>(constant.getValue()).getValueAsDouble();
  } else if (constant && (type.isSignlessInteger(64) || type.isSignlessInteger(1))) {
    held = int64_t(cast<IntegerAttr>(constant.getValue()).getValue().getZExtValue());
  } else {
    held = value;
    builder = &b;
  }
}

bool Num::isFloat() const {
  return builder ? isa<FloatType>(type()) : std::holds_alternative<double>(held);
}

std::optional<int64_t> Num::integer() const {
  const int64_t *literal = std::get_if<int64_t>(&held);
  return literal ? std::optional(*literal) : std::nullopt;
}

std::optional<double> Num::real() const {
  if (builder)
    return std::nullopt;
  return isFloat() ? std::get<double>(held) : double(std::get<int64_t>(held));
}

Value Num::as(Type type, ImplicitLocOpBuilder &b) const {
  if (builder)
    return convert(b, std::get<Value>(held), type);
  if (isa<FloatType>(type))
    return arith::ConstantOp::create(b, b.getFloatAttr(type, *real()));
  if (type.isUnsignedInteger())
    return retyped(b, as(signlessOf(type), b), type);
  APInt bits(64, *to(type).integer());
  return arith::ConstantOp::create(b, b.getIntegerAttr(type, bits.sextOrTrunc(bitsOf(type))));
}

Num Num::to(Type type) const {
  if (builder)
    return {*builder, as(type, *builder)};
  if (isa<FloatType>(type))
    return *real();
  if (type.isInteger(1))
    return !is(0);
  return isFloat() ? wholePart(*real()) : *this;
}

Num Num::zeroExtended(Type type) const {
  if (isLiteral() || bitsOf(this->type()) == bitsOf(type))
    return to(type);
  Value bits = as(signlessOf(this->type()), *builder);
  return {*builder, arith::ExtUIOp::create(*builder, type, bits)};
}

Num Num::heldIn(Type type) const {
  Type wide = computeType(type);
  if (builder)
    return to(type).to(wide);
  if (auto real = dyn_cast<FloatType>(type)) {
    APFloat rounded(*this->real());
    bool isInexact = false;
    rounded.convert(real.getFloatSemantics(), APFloat::rmNearestTiesToEven, &isInexact);
    return rounded.convertToDouble();
  }
  APInt bits = APInt(64, *to(type).integer()).zextOrTrunc(bitsOf(type));
  return wide == type ? bits.getSExtValue() : int64_t(bits.getZExtValue());
}

ImplicitLocOpBuilder &Num::builderOf(ArrayRef<Num> operands) {
  for (const Num &operand : operands)
    if (operand.builder)
      return *operand.builder;
  reject("is not supported on constants alone");
}

Num Num::apply(StringRef integerOp, StringRef floatOp, ArrayRef<Num> operands) {
  ImplicitLocOpBuilder &b = builderOf(operands);
  Type type = commonType(operands, b);
  StringRef name = isa<FloatType>(type) ? floatOp : integerOp;
  if (name.empty())
    reject("is not supported on " + describe(type));
  auto values = llvm::map_to_vector(operands, [&](const Num &x) { return x.as(type, b); });
  return {b, createNamed(b, name, values, type)};
}

Num operator+(const Num &a, const Num &b) {
  // Adding zero to a float is not nothing: it loses the sign of -0.
  if (!a.isFloat() && !b.isFloat() && (a.is(0) || b.is(0)))
    return a.is(0) ? b : a;
  return arithmetic("arith.addi", "arith.addf", a, b, std::plus());
}

Num operator-(const Num &a, const Num &b) {
  return b.integer() == 0 ? a : arithmetic("arith.subi", "arith.subf", a, b, std::minus());
}

Num operator*(const Num &a, const Num &b) {
  if (isNeutral(a, 1, b))
    return b;
  return isNeutral(b, 1, a) ? a : arithmetic("arith.muli", "arith.mulf", a, b, std::multiplies());
}

Num operator/(const Num &a, const Num &b) {
  if (isNeutral(b, 1, a))
    return a;
  if (!a.isFloat() && b.integer() == 0)
    reject("divides an integer by zero");
  if (a.integer() && b.integer())
    return b.is(-1) ? 0 - a : llvm::divideFloorSigned(*a.integer(), *b.integer());
  return arithmetic("arith.floordivsi", "arith.divf", a, b, std::divides());
}

Num quotient(const Num &a, const Num &b) {
  if (!a.isFloat() && b.integer() == 0)
    reject("divides an integer by zero");
  return isNeutral(b, 1, a) ? a : Num::apply("arith.divsi", "arith.divf", {a, b});
}

Num operator%(const Num &a, const Num &b) {
  if (!a.isFloat() && !b.isFloat())
    return a - a / b * b;
  Num rest = Num::apply("", "arith.remf", {a, b});
  return select(differs(rest, 0) & ((rest < 0) ^ (b < 0)), rest + b, rest);
}

Num operator-(const Num &a) {
  return a.isFloat() && !a.isLiteral() ? Num::apply("", "arith.negf", a) : a * -1;
}

Num operator&(const Num &a, const Num &b) { return bitwise("arith.andi", a, b, std::bit_and()); }
Num operator|(const Num &a, const Num &b) { return bitwise("arith.ori", a, b, std::bit_or()); }
Num operator^(const Num &a, const Num &b) { return bitwise("arith.xori", a, b, std::bit_xor()); }

Num operator<<(const Num &a, const Num &distance) {
  return shift("arith.shli", a, distance, [](uint64_t bits, int count) { return bits << count; });
}

Num operator>>(const Num &a, const Num &distance) {
  return shift("arith.shrsi", a, distance, [](int64_t bits, int count) { return bits >> count; });
}

Num logicalShiftRight(const Num &a, const Num &distance) {
  return shift("arith.shrui", a, distance, [](uint64_t bits, int count) { return bits >> count; });
}

Num min(const Num &a, const Num &b) {
  return arithmetic("arith.minsi", "arith.minimumf", a, b,
                    [](auto x, auto y) { return std::min(x, y); });
}

Num max(const Num &a, const Num &b) {
  return arithmetic("arith.maxsi", "arith.maximumf", a, b,
                    [](auto x, auto y) { return std::max(x, y); });
}

Num compare(StringRef relation, const Num &a, const Num &b) {
  if (a.isLiteral() && b.isLiteral()) {
    std::partial_ordering order =
        a.integer() && b.integer() ? *a.integer() <=> *b.integer() : *a.real() <=> *b.real();
    if (relation == "ne")
      return order != 0;
    if (order == 0)
      return relation.contains('e');
    return (order < 0 && relation[0] == 'l') || (order > 0 && relation[0] == 'g');
  }
  ImplicitLocOpBuilder &builder = Num::builderOf({a, b});
  Type type = commonType({a, b}, builder);
  Value x = a.as(type, builder), y = b.as(type, builder);
  if (isa<FloatType>(type)) {
    std::string name = (relation == "ne" ? "u" : "o") + relation.str();
    return {builder, arith::CmpFOp::create(builder, *arith::symbolizeCmpFPredicate(name), x, y)};
  }
  std::string name = (relation == "eq" || relation == "ne" ? "" : "s") + relation.str();
  return {builder, arith::CmpIOp::create(builder, *arith::symbolizeCmpIPredicate(name), x, y)};
}

Num select(const Num &condition, const Num &whenTrue, const Num &whenFalse) {
  if (condition.isLiteral())
    return condition.is(0) ? whenFalse : whenTrue;
  ImplicitLocOpBuilder &b = *condition.builder;
  Type type = commonType({whenTrue, whenFalse}, b);
  if (whenTrue.isLiteral() && whenFalse.isLiteral() && type.isF64() &&
      llvm::all_of(std::array{*whenTrue.real(), *whenFalse.real()},
                   [](double x) { return double(float(x)) == x; }))
    type = b.getF32Type();
  Value taken = condition.as(b.getI1Type(), b), first = whenTrue.as(type, b);
  return {b, arith::SelectOp::create(b, taken, first, whenFalse.as(type, b))};
}

Num math(StringRef name, ArrayRef<Num> operands) {
  return Num::apply("", ("math." + name).str(), operands);
}

Num power(const Num &base, const Num &exponent) {
  if (base.isLiteral() && exponent.isLiteral())
    return std::pow(*base.real(), *exponent.real());
  for (int count : {1, 2, 3})
    if (exponent.is(count))
      return productOf(Nums(count, base));
  if (base.isFloat() && (exponent.is(-1) || exponent.is(-2)))
    return 1 / power(base, -exponent);
  if (exponent.is(0.5) || exponent.is(-0.5))
    return math(exponent.is(0.5) ? "sqrt" : "rsqrt", base);
  return Num::apply("math.ipowi", "math.powf", {base, exponent});
}

Num productOf(ArrayRef<Num> factors) {
  Num product = 1;
  for (const Num &factor : factors)
    product = product * factor;
  return product;
}

Type computeType(Type result) {
  Builder b(result.getContext());
  if (isa<FloatType>(result))
    return bitsOf(result) < 32 ? b.getF32Type() : result;
  if (result.isInteger(1) || result.isUnsignedInteger())
    return b.getIntegerType(bitsOf(result) < 32 ? 32 : 64);
  return result;
}

Type signlessOf(Type type) {
  return isa<IntegerType>(type) ? IntegerType::get(type.getContext(), bitsOf(type)) : type;
}

Num lowest(Type type) {
  return isa<FloatType>(type) ? Num(-HUGE_VAL) : Num(llvm::minIntN(bitsOf(type)));
}

Num highest(Type type) {
  return isa<FloatType>(type) ? Num(HUGE_VAL) : Num(llvm::maxIntN(bitsOf(type)));
}

} // namespace tw::input
