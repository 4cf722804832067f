// Ops that compute each element from the same element of their broadcast operands.
#include "compiler/input/torch/Rules.h"

#include <cmath>
#include <numbers>

using namespace mlir;

namespace tw::input::torch {
namespace {

/// An op's operands at one element, tensors and numbers alike.
struct Operands {
  Call &c;
  SmallVector<std::optional<Num>> values;

  bool has(unsigned i) const { return i < values.size() && values[i]; }
  Num operator()(unsigned i, const Num &usual) const { return has(i) ? *values[i] : usual; }
  Num operator[](unsigned i) const {
    if (!has(i))
      reject("needs a tensor or a number as operand " + Twine(i));
    return *values[i];
  }
};
using X = const Operands &;

/// `x` in the compute type of `common`. An integer wraps around, but a float is not rounded.
Num wrappedTo(Type common, const Num &x) {
  return isa<FloatType>(common) ? x.to(computeType(common)) : x.heldIn(common);
}

/// A number wraps around to fit an integer type, unless it is a bound.
Num numberAs(Type common, Call &c, unsigned i) {
  if (isa<FloatType>(common) || !(c.stem().starts_with("clamp") || c.stem() == "hardtanh"))
    return wrappedTo(common, c.scalar(i));
  Type type = computeType(common);
  return clamp(c.scalar(i).to(c.b.getI64Type()), lowest(type), highest(type)).to(type);
}

/// Operands are converted to `common`, and then to its compute type. Those before `first`, which
/// are conditions, stay as they are.
Value elementwise(Call &c, Type common, function_ref<Num(X)> formula, unsigned first = 0) {
  Values inputs;
  Operands operands{c, SmallVector<std::optional<Num>>(c.op->getNumOperands())};
  for (unsigned i = 0; i < operands.values.size(); ++i)
    // No compute type holds every ui64.
    if (c.isTensor(i) && i >= first && elementOf(c.tensor(i)).isUnsignedInteger(64))
      inputs.push_back(c.convert(c.tensor(i), common));
    else if (c.isTensor(i))
      inputs.push_back(c.tensor(i));
    else if (c.has(i) && c.operand(i).getType().isIntOrFloat())
      operands.values[i] = numberAs(common, c, i);
  // Without elements, not even a division by zero is an error.
  Shape shape = c.broadcastShape(inputs);
  if (llvm::any_of(shape, [](const Num &size) { return size.is(0); }))
    return c.empty(shape, c.element());
  return c.map(inputs, shape, c.element(), [&](const Nums &elements) {
    const Num *next = elements.begin();
    for (unsigned i = 0; i < operands.values.size(); ++i) {
      if (!c.isTensor(i))
        continue;
      Num element = *next++;
      bool staysAsItIs = i < first || elementOf(c.tensor(i)) == common;
      operands.values[i] = staysAsItIs ? element : wrappedTo(common, element);
    }
    return formula(operands);
  });
}

template <Num (*formula)(X)>
Results each(Call &c) {
  return elementwise(c, c.element(), formula);
}

/// For ops whose result jumps, or grows fast, with its operands. These are rounded to the result's
/// type first, so that `x % 0.1` in bf16 divides by the 0.1 that bf16 has.
template <Combine combine>
Results onRounded(Call &c) {
  Type type = c.element();
  return elementwise(c, type, [&](X x) { return combine(x[0].heldIn(type), x[1].heldIn(type)); });
}

Results comparison(Call &c) {
  Type common = c.promoted(0, 1);
  return elementwise(
      c, common, [&](X x) { return compare(c.stem(), x[0].heldIn(common), x[1].heldIn(common)); });
}

/// For ops whose result is a truth, and whose operands keep their own types.
template <Num (*formula)(X)>
Results test(Call &c) {
  return elementwise(c, c.element(), formula, c.op->getNumOperands());
}

Num truth(const Num &x) { return differs(x, 0); }
Num sigmoid(const Num &x) { return 1 / (1 + exp(-x)); }
Num softplus(const Num &x) { return math("log1p", exp(x)); }
Num hardSigmoid(const Num &x) { return clamp(x + 3, 0, 6) / 6; }
/// Integers are whole already.
Num rounded(StringRef how, const Num &x) { return x.isFloat() ? math(how, x) : x; }

Num gelu(X x) {
  StringRef form = x.c.text(1);
  if (form == "tanh") {
    Num inner = (x[0] + 0.044715 * power(x[0], 3)) * std::sqrt(2 / std::numbers::pi);
    return 0.5 * x[0] * (1 + math("tanh", inner));
  }
  if (!form.empty() && form != "none")
    reject("needs the approximation 'none' or 'tanh'");
  return 0.5 * x[0] * (1 + math("erf", x[0] * (1 / std::numbers::sqrt2)));
}

Num floorDivide(const Num &a, const Num &b) {
  if (!a.isFloat())
    return a / b;
  // The floor of a rounded quotient can be one too high.
  Num rest = Num::apply("", "arith.remf", {a, b});
  Num towardZero = math("roundeven", (a - rest) / b);
  Num isNegative = differs(rest, 0) & ((rest < 0) ^ (b < 0));
  Num floor = select(isNegative, towardZero - 1, towardZero);
  return select(equal(b, 0), a / b, select(equal(floor, 0), math("copysign", {0, a / b}), floor));
}

/// A negative amount, or one past the width, shifts every bit out.
Num shift(X x) {
  int64_t width = computeType(x.c.element()).getIntOrFloatBitWidth();
  Num fits = (x[1] >= 0) & (x[1] < width), amount = select(fits, x[1], width - 1);
  if (x.c.stem().contains("right") || x.c.stem() == "__rshift__")
    return x[0] >> amount;
  return select(fits, x[0] << amount, 0);
}

/// From the nearer end, so that both are met exactly.
Num lerp(X x) {
  Num span = x[1] - x[0];
  return select((x[2] < 0.5) & (x[2] > -0.5), x[0] + x[2] * span, x[1] - span * (1 - x[2]));
}

Num divide(X x) {
  StringRef mode = x.c.stem() == "floor_divide" ? "floor" : x.c.text(2);
  if (mode.empty())
    return x[0] / x[1];
  if (mode != "floor" && mode != "trunc")
    reject("needs the rounding mode 'floor' or 'trunc'");
  // A narrow float is divided by a single number in f32, and by a tensor in its own type.
  Type type = x.c.element();
  bool isByNumber = !x.c.isTensor(1) || llvm::all_of(typeOf(x.c.tensor(1)).getShape(),
                                                     [](int64_t size) { return size == 1; });
  Num a = x[0].heldIn(type), b = isByNumber ? x[1] : x[1].heldIn(type);
  if (mode == "floor")
    return floorDivide(a, b);
  return rounded("trunc", isByNumber ? quotient(a, b) : quotient(a, b).heldIn(type));
}

Num truncatedRemainder(const Num &a, const Num &b) {
  return Num::apply("arith.remsi", "arith.remf", {a, b});
}

Num clampGiven(X x) {
  Num low = x.has(1) ? max(x[0], x[1]) : x[0];
  return x.has(2) ? min(low, x[2]) : low;
}

Num replaceNonFinite(X x) {
  auto type = dyn_cast<FloatType>(x.c.element());
  if (!type)
    return x[0];
  double largest = APFloat::getLargest(type.getFloatSemantics()).convertToDouble();
  Num finite = select(equal(x[0], HUGE_VAL), x(2, largest),
                      select(equal(x[0], -HUGE_VAL), x(3, -largest), x[0]));
  return select(isNan(x[0]), x(1, 0), finite);
}

Results prelu(Call &c) {
  Value x = c.tensor(0), slope = c.tensor(1);
  if (rankOf(slope) == 1)
    slope = rankOf(x) > 1 ? c.unsqueeze(slope, 1, rankOf(x) - 2) : c.squeeze(slope, 0);
  return c.map({x, slope}, c.element(),
               [](const Nums &v) { return select(v[0] > 0, v[0], v[0] * v[1]); });
}

Results gatedUnit(Call &c) {
  Value x = c.tensor(0);
  int64_t axis = c.axis(1, rankOf(x));
  Num half = c.size(x, axis) / 2;
  return c.map({c.slice(x, axis, 0, half), c.slice(x, axis, half, half)}, c.element(),
               [](const Nums &v) { return v[0] * sigmoid(v[1]); });
}

Results triangle(Call &c) {
  Value x = c.tensor(0);
  if (rankOf(x) < 2)
    reject("needs a tensor of rank 2 or more");
  Num diagonal = c.scalar(1, 0);
  return c.map(x, c.element(), [&](const Nums &v) {
    Nums at = c.position(rankOf(x));
    Num above = at.back() - at[at.size() - 2];
    return select(c.stem() == "tril" ? above <= diagonal : above >= diagonal, v[0], 0);
  });
}

Results dropout(Call &c) {
  if (c.flag(2, true) && !c.scalar(1).is(0))
    reject("is not supported in training; export the model after calling eval()");
  return {c.tensor(0), c.isUsed(1) ? c.full(c.shapeOf(c.tensor(0)), c.element(1), 1) : nullptr};
}

// clang-format off
constexpr Rule rules[] = {
    {"exp exp2 expm1 log log2 log10 log1p sqrt rsqrt sin cos tan asin acos atan sinh cosh tanh "
     "asinh acosh atanh erf erfc",
     each<+[](X x) { return math(x.c.stem(), x[0]); }>},
    {"floor ceil trunc", each<+[](X x) { return rounded(x.c.stem(), x[0]); }>},
    {"round", each<+[](X x) { return rounded("roundeven", x[0]); }>},
    {"abs", each<+[](X x) { return abs(x[0]); }>},
    {"neg", each<+[](X x) { return -x[0]; }>},
    {"sign", each<+[](X x) { return select(x[0] > 0, 1, select(x[0] < 0, -1, 0)); }>},
    {"reciprocal", each<+[](X x) { return 1 / x[0]; }>},
    {"square", each<+[](X x) { return x[0] * x[0]; }>},
    {"nan_to_num", each<replaceNonFinite>},

    {"relu", each<+[](X x) { return max(x[0], 0); }>},
    {"relu6", each<+[](X x) { return clamp(x[0], 0, 6); }>},
    {"leaky_relu", each<+[](X x) { return select(x[0] > 0, x[0], x[0] * x(1, 0.01)); }>},
    {"elu", each<+[](X x) {
       return select(x[0] > 0, x[0], math("expm1", x[0] * x(3, 1)) * x(1, 1)) * x(2, 1); }>},
    {"threshold", each<+[](X x) { return select(x[0] <= x[1], x[2], x[0]); }>},
    {"sigmoid", each<+[](X x) { return sigmoid(x[0]); }>},
    {"log_sigmoid", each<+[](X x) { return min(x[0], 0) - softplus(-abs(x[0])); }>},
    {"silu", each<+[](X x) { return x[0] / (1 + exp(-x[0])); }>},
    {"gelu", each<gelu>},
    {"softplus", each<+[](X x) {
       return select(x[0] * x(1, 1) > x(2, 20), x[0], softplus(x[0] * x(1, 1)) / x(1, 1)); }>},
    {"mish", each<+[](X x) { return x[0] * math("tanh", softplus(x[0])); }>},
    {"hardtanh", each<+[](X x) { return clamp(x[0], x(1, -1), x(2, 1)); }>},
    {"hardsigmoid", each<+[](X x) { return hardSigmoid(x[0]); }>},
    {"hardswish", each<+[](X x) { return x[0] * hardSigmoid(x[0]); }>},
    {"prelu", prelu},
    {"glu", gatedUnit},
    {"dropout native_dropout", dropout},

    {"add.Tensor add.Scalar", each<+[](X x) { return x[0] + x[1] * x(2, 1); }>},
    {"sub.Tensor sub.Scalar", each<+[](X x) { return x[0] - x[1] * x(2, 1); }>},
    {"rsub.Tensor rsub.Scalar", each<+[](X x) { return x[1] - x[0] * x(2, 1); }>},
    {"mul.Tensor mul.Scalar", each<+[](X x) { return x[0] * x[1]; }>},
    {"div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor floor_divide "
     "floor_divide.Scalar", each<divide>},
    {"remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", onRounded<operator% >},
    {"fmod.Tensor fmod.Scalar", onRounded<truncatedRemainder>},
    {"pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", onRounded<power>},
    {"atan2", each<+[](X x) { return math("atan2", {x[0], x[1]}); }>},
    {"copysign.Tensor copysign.Scalar", each<+[](X x) { return math("copysign", {x[0], x[1]}); }>},
    {"maximum max.other clamp_min clamp_min.Tensor", each<+[](X x) { return max(x[0], x[1]); }>},
    {"minimum min.other clamp_max clamp_max.Tensor", each<+[](X x) { return min(x[0], x[1]); }>},
    {"clamp clamp.Tensor", each<clampGiven>},
    {"lerp.Scalar lerp.Tensor", each<lerp>},
    {"addcmul", each<+[](X x) { return x[0] + x(3, 1) * x[1] * x[2]; }>},
    {"addcdiv", each<+[](X x) { return x[0] + x(3, 1) * x[1] / x[2]; }>},

    {"bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor __and__.Tensor __and__.Scalar",
     each<+[](X x) { return x[0] & x[1]; }>},
    {"bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor __or__.Tensor __or__.Scalar",
     each<+[](X x) { return x[0] | x[1]; }>},
    {"bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor",
     each<+[](X x) { return x[0] ^ x[1]; }>},
    {"bitwise_not", each<+[](X x) { return x[0] ^ (x.c.element().isInteger(1) ? 1 : -1); }>},
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar bitwise_left_shift.Scalar_Tensor "
     "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar "
     "bitwise_right_shift.Scalar_Tensor __lshift__.Scalar __rshift__.Scalar", each<shift>},

    {"eq.Tensor ne.Tensor lt.Tensor le.Tensor gt.Tensor ge.Tensor "
     "eq.Scalar ne.Scalar lt.Scalar le.Scalar gt.Scalar ge.Scalar", comparison},
    {"logical_and", test<+[](X x) { return truth(x[0]) & truth(x[1]); }>},
    {"logical_or", test<+[](X x) { return truth(x[0]) | truth(x[1]); }>},
    {"logical_xor", test<+[](X x) { return truth(x[0]) ^ truth(x[1]); }>},
    {"logical_not", test<+[](X x) { return equal(x[0], 0); }>},
    {"isnan", test<+[](X x) { return isNan(x[0]); }>},
    {"signbit", test<+[](X x) { return (x[0].isFloat() ? math("copysign", {1, x[0]}) : x[0]) < 0; }>},
    {"isinf", test<+[](X x) { return equal(abs(x[0]), HUGE_VAL); }>},
    {"isfinite", test<+[](X x) { return abs(x[0]) < HUGE_VAL; }>},

    {"where.self where.ScalarSelf where.ScalarOther where.Scalar", [](Call &c) -> Results {
       return elementwise(c, c.element(), [](X x) { return select(x[0], x[1], x[2]); }, 1); }},
    {"masked_fill.Scalar masked_fill.Tensor", [](Call &c) -> Results {
       return elementwise(c, c.element(), [](X x) { return select(x[1], x[2], x[0]); }, 2); }},
    {"tril triu", triangle},
};
// clang-format on

} // namespace

ArrayRef<Rule> elementwiseRules() { return rules; }

} // namespace tw::input::torch
