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

/// `x` as a `common` would hold it, but in the compute type.
Num wrappedTo(Type common, const Num &x) {
  Num wide = x.to(computeType(common));
  return common.isUnsignedInteger() && common.getIntOrFloatBitWidth() < 64
             ? wide & int64_t(llvm::maxUIntN(common.getIntOrFloatBitWidth()))
             : wide;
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
    if (c.isTensor(i))
      inputs.push_back(c.tensor(i));
    else if (c.has(i) && c.operand(i).getType().isIntOrFloat())
      operands.values[i] = numberAs(common, c, i);
  return c.map(inputs, c.element(), [&](const Nums &elements) {
    const Num *next = elements.begin();
    for (unsigned i = 0; i < operands.values.size(); ++i)
      if (c.isTensor(i))
        operands.values[i] =
            i < first || elementOf(c.tensor(i)) == common ? *next++ : wrappedTo(common, *next++);
    return formula(operands);
  });
}

template <Num (*formula)(X)>
Results each(Call &c) {
  return elementwise(c, c.element(), formula);
}

/// PyTorch's promotion of the first two operands: floats before integers before booleans, then
/// tensors with dimensions before those without and before numbers, then the wider.
Type promoted(Call &c) {
  auto describe = [&](unsigned i) {
    Type type = c.isTensor(i)           ? elementOf(c.tensor(i))
                : c.scalar(i).isFloat() ? Type(c.b.getF32Type())
                                        : c.operand(i).getType();
    int kind = isa<FloatType>(type) ? 2 : !type.isInteger(1);
    int standing = c.isTensor(i) ? 1 + (rankOf(c.tensor(i)) > 0) : 0;
    return std::pair(std::tuple(kind, standing, type.getIntOrFloatBitWidth()), type);
  };
  auto a = describe(0), b = describe(1);
  if (a.first == b.first && a.second != b.second)
    return isa<FloatType>(a.second) ? Type(c.b.getF32Type()) : c.b.getI64Type();
  return a.first < b.first ? b.second : a.second;
}

Results comparison(Call &c) {
  Type common = promoted(c);
  return elementwise(c, common, [&](X x) {
    // A number is rounded to the tensor's type first, so that 0.1 in f16 equals 0.1.
    auto rounded = [&](const Num &n) {
      return isa<FloatType>(common) ? Num(c.b, n.as(common, c.b)).to(computeType(common)) : n;
    };
    return compare(c.stem(), rounded(x[0]), rounded(x[1]));
  });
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
  return select(equal(b, 0), a / b, select(isNegative, towardZero - 1, towardZero));
}

/// A negative amount, or one past the width, shifts every bit out.
Num shift(X x) {
  int64_t width = computeType(x.c.element()).getIntOrFloatBitWidth();
  Num fits = (x[1] >= 0) & (x[1] < width), amount = select(fits, x[1], width - 1);
  if (x.c.stem().contains("right") || x.c.stem() == "__rshift__")
    return Num::apply("arith.shrsi", "", {x[0], amount});
  return select(fits, Num::apply("arith.shli", "", {x[0], amount}), 0);
}

/// From the nearer end, so that both are met exactly.
Num lerp(X x) {
  Num span = x[1] - x[0];
  return select((x[2] < 0.5) & (x[2] > -0.5), x[0] + x[2] * span, x[1] - span * (1 - x[2]));
}

Num divide(X x) {
  StringRef mode = x.c.text(2);
  if (mode == "floor")
    return floorDivide(x[0], x[1]);
  if (mode == "trunc")
    return x[0].isFloat() ? math("trunc", x[0] / x[1])
                          : Num::apply("arith.divsi", "", {x[0], x[1]});
  if (!mode.empty())
    reject("needs the rounding mode 'floor' or 'trunc'");
  return x[0] / x[1];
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
    {"div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode true_divide.Tensor", each<divide>},
    {"floor_divide floor_divide.Scalar", each<+[](X x) { return floorDivide(x[0], x[1]); }>},
    {"remainder.Tensor remainder.Scalar", each<+[](X x) { return x[0] % x[1]; }>},
    {"fmod.Tensor fmod.Scalar",
     each<+[](X x) { return Num::apply("arith.remsi", "arith.remf", {x[0], x[1]}); }>},
    {"pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", each<+[](X x) { return power(x[0], x[1]); }>},
    {"atan2", each<+[](X x) { return math("atan2", {x[0], x[1]}); }>},
    {"copysign.Tensor copysign.Scalar", each<+[](X x) { return math("copysign", {x[0], x[1]}); }>},
    {"maximum max.other clamp_min", each<+[](X x) { return max(x[0], x[1]); }>},
    {"minimum min.other clamp_max", each<+[](X x) { return min(x[0], x[1]); }>},
    {"clamp clamp.Tensor", each<clampGiven>},
    {"lerp.Scalar lerp.Tensor", each<lerp>},
    {"addcmul", each<+[](X x) { return x[0] + x(3, 1) * x[1] * x[2]; }>},
    {"addcdiv", each<+[](X x) { return x[0] + x(3, 1) * x[1] / x[2]; }>},

    {"bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar",
     each<+[](X x) { return x[0] & x[1]; }>},
    {"bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar",
     each<+[](X x) { return x[0] | x[1]; }>},
    {"bitwise_xor.Tensor bitwise_xor.Scalar", each<+[](X x) { return x[0] ^ x[1]; }>},
    {"bitwise_not", each<+[](X x) { return x[0] ^ (x.c.element().isInteger(1) ? 1 : -1); }>},
    {"bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Scalar", each<shift>},
    {"bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Scalar",
     each<shift>},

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
