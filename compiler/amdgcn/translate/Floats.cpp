// Floating point. Division and square root are correctly rounded, and denormals are kept.
// f16 and bf16 are computed in f32 unless a packed f16 instruction does the job.
#include "compiler/amdgcn/translate/Translator.h"

#include <bit>
#include <numbers>

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;
using Test = LLVM::FCmpPredicate;

/// Bits of v_cmp_class.
constexpr uint32_t kZeros = 0x060, kPositiveInfinity = 0x200;

/// Arithmetic on f32 or f64, told apart by the operands' size.
struct Reals {
  Translator &b;
  unsigned size;

  Operand number(double value) const {
    return size == 2 ? qword(std::bit_cast<uint64_t>(value))
                     : dword(std::bit_cast<uint32_t>(float(value)));
  }
  Operand make(Op single, Op wide, ArrayRef<Operand> in) const {
    return b.make(size == 2 ? wide : single, size, in);
  }
  Operand add(Operand x, Operand y) const { return make(Op::v_add_f32, Op::v_add_f64, {x, y}); }
  Operand mul(Operand x, Operand y) const { return make(Op::v_mul_f32, Op::v_mul_f64, {x, y}); }
  Operand fma(Operand x, Operand y, Operand z) const {
    return make(Op::v_fma_f32, Op::v_fma_f64, {x, y, z});
  }
  Operand trunc(Operand x) const { return make(Op::v_trunc_f32, Op::v_trunc_f64, x); }
  Operand scale(Operand x, Operand by) const {
    return make(Op::v_ldexp_f32, Op::v_ldexp_f64, {x, by});
  }
  Operand scaleIf(Operand condition, Operand x, int by) const {
    return scale(x, b.select(condition, dword(by), dword(0)));
  }
  Operand test(Test predicate, Operand x, Operand y) const {
    if (predicate == Test::_false || predicate == Test::_true)
      return Operand::mask(predicate == Test::_true);
    return b.make((size == 2 ? Op::v_cmp_eq_f64 : Op::v_cmp_eq_f32) + (unsigned(predicate) - 1), 2,
                  {x, y});
  }
  Operand isClass(Operand x, uint32_t classes) const {
    return b.make(size == 2 ? Op::v_cmp_class_f64 : Op::v_cmp_class_f32, 2, {x, dword(classes)});
  }
  static Operand magnitude(Operand x) {
    if (x.isConst())
      return x.signedBits() < 0 ? x.negated() : x;
    x.abs = true;
    return x;
  }

  /// The constant term comes first.
  Operand polynomial(Operand x, ArrayRef<double> coefficients) const {
    Operand sum = number(coefficients.back());
    for (double coefficient : llvm::reverse(coefficients.drop_back()))
      sum = fma(sum, x, number(coefficient));
    return sum;
  }

  Operand divide(Operand x, Operand y) const {
    auto scaled = [&](Operand which) {
      return b.emit(
          {.op = size == 2 ? Op::v_div_scale_f64 : Op::v_div_scale_f32, .operands = {which, y, x}},
          {{Bank::Any, size}, {Bank::Mask, 2}});
    };
    Operand divisor = scaled(y)->results[0];
    const Instr *numerator = scaled(x);
    Operand dividend = numerator->results[0], inverse = make(Op::v_rcp_f32, Op::v_rcp_f64, divisor);
    for (unsigned step = 0; step < size; ++step)
      inverse = fma(fma(divisor.negated(), inverse, number(1)), inverse, inverse);
    Operand quotient = mul(dividend, inverse);
    if (size == 1)
      quotient = fma(fma(divisor.negated(), quotient, dividend), inverse, quotient);
    Operand rest = fma(divisor.negated(), quotient, dividend);
    quotient = make(Op::v_div_fmas_f32, Op::v_div_fmas_f64,
                    {rest, inverse, quotient, numerator->results[1]});
    return make(Op::v_div_fixup_f32, Op::v_div_fixup_f64, {quotient, y, x});
  }

  Operand squareRoot(Operand x) const {
    int shift = size == 2 ? 256 : 32;
    Operand tiny = test(Test::olt, x, number(size == 2 ? 0x1p-767 : 0x1p-96)), root;
    x = scaleIf(tiny, x, shift);
    if (size == 1) {
      // The instruction is within one unit; the residuals of the neighbours pick the nearest.
      Operand guess = b.make(Op::v_sqrt_f32, 1, x);
      Operand below = b.sub(guess, dword(1)), above = b.add(guess, dword(1));
      root = b.select(test(Test::ole, fma(below.negated(), guess, x), number(0)), below, guess);
      root = b.select(test(Test::ogt, fma(above.negated(), guess, x), number(0)), above, root);
    } else {
      // Goldschmidt's iteration.
      Operand inverse = b.make(Op::v_rsq_f64, 2, x), half = mul(inverse, number(0.5));
      root = mul(x, inverse);
      Operand error = fma(half.negated(), root, number(0.5));
      root = fma(root, error, root);
      half = fma(half, error, half);
      for (int step = 0; step < 2; ++step)
        root = fma(fma(root.negated(), root, x), half, root);
    }
    root = scaleIf(tiny, root, -shift / 2);
    return b.select(isClass(x, kZeros | kPositiveInfinity), x, root);
  }

  /// 2^(x * factor). The product is kept in two parts, and its integer part goes to the exponent.
  Operand exponential(Operand x, double factor) const {
    Operand high = mul(x, number(factor));
    Operand low = fma(x, number(factor), high.negated());
    low = fma(x, number(factor - double(float(factor))), low);
    Operand whole = b.make(Op::v_rndne_f32, 1, high);
    Operand power = b.make(Op::v_exp_f32, 1, add(add(high, whole.negated()), low));
    power = scale(power, b.make(Op::v_cvt_i32_f32, 1, whole));
    power = b.select(test(Test::olt, x, number(-160 / factor)), number(0), power);
    return b.select(test(Test::ogt, x, number(130 / factor)), number(INFINITY), power);
  }

  /// The instruction flushes denormals, so they are scaled first.
  Operand log2(Operand x) const {
    Operand tiny = test(Test::olt, x, number(0x1p-126));
    Operand logarithm = b.make(Op::v_log_f32, 1, scaleIf(tiny, x, 32));
    return add(logarithm, b.select(tiny, number(-32), number(0)));
  }
};

Operand withTop(Translator &b, Operand value, function_ref<Operand(Operand)> change) {
  Operand top = change(b.part(value, value.size - 1));
  return value.size == 1 ? top : b.pack({b.part(value, 0), top});
}

Operand copySign(Translator &b, Operand value, Operand sign, unsigned width) {
  return withTop(b, value, [&](Operand top) {
    Operand keep = dword(llvm::maskTrailingOnes<uint32_t>((width - 1) % 32));
    return b.make(Op::v_bfi_b32, 1, {keep, top, b.part(sign, sign.size - 1)});
  });
}

/// To f32, unless it is f64.
Operand promote(Translator &b, Operand value, Type type) {
  if (type.isBF16())
    return b.shl(value, 16);
  if (!type.isF16())
    return value;
  if (!value.isTemp()) {
    APFloat half(APFloat::IEEEhalf(), APInt(16, value.bits & 0xffff));
    return dword(std::bit_cast<uint32_t>(half.convertToFloat()));
  }
  if (const Instr *shift = b.program.definedBy(value, Op::lshr); shift && shift->operands[1].is(16))
    return b.make(Op::v_cvt_f32_f16_sdwa, 1, shift->operands[0], "src0_sel:WORD_1");
  return b.make(Op::v_cvt_f32_f16, 1, value);
}

Operand demote(Translator &b, Operand value, Type type) {
  if (type.isF64())
    return value.size == 2 ? value : b.make(Op::v_cvt_f64_f32, 2, value);
  if (value.size == 2) {
    Operand wide = value;
    value = b.make(Op::v_cvt_f32_f64, 1, wide);
    if (type.isF32())
      return value;
    // Rounding to odd first makes the second rounding the only one that counts.
    Reals r{b, 2};
    Operand back = b.make(Op::v_cvt_f64_f32, 2, value);
    Operand rose = r.test(Test::ogt, Reals::magnitude(back), Reals::magnitude(wide));
    Operand odd = b.bitOr(b.sub(value, b.select(rose, dword(1), dword(0))), dword(1));
    value = b.select(r.test(Test::one, back, wide), odd, value);
  }
  if (type.isF16())
    return b.make(Op::v_cvt_f16_f32, 1, value);
  if (!type.isBF16())
    return value;
  if (b.chip == Chip::Gfx950)
    return b.make(Op::v_cvt_pk_bf16_f32, 1, {value, dword(0)});
  Operand rounded = b.add(b.add(value, b.bitAnd(b.lshr(value, 16), dword(1))), dword(0x7fff));
  Operand quiet = b.bitOr(value, dword(0x400000));
  return b.lshr(b.select(Reals{b, 1}.test(Test::uno, value, value), quiet, rounded), 16);
}

using Function = Operand (*)(const Reals &, ArrayRef<Operand>);

template <Function function, bool onlySingle = false>
Operand promoted(const Lane &l) {
  if (onlySingle && l.type.isF64())
    refuse(l.op, "on f64");
  Values in;
  for (const Operand &operand : l.in)
    in.push_back(
        promote(l.b, operand.isUndef() ? Operand::constant(0, operand.size) : operand, l.type));
  return demote(l.b, function({l.b, in[0].size}, in), l.type);
}

template <Op single, Op wide>
Operand direct(const Reals &r, ArrayRef<Operand> in) {
  return r.make(single, wide, in);
}

Operand subtract(const Reals &r, ArrayRef<Operand> in) {
  return r.size == 1 ? r.b.make(Op::v_sub_f32, 1, in) : r.add(in[0], in[1].negated());
}

Operand quotient(const Reals &r, ArrayRef<Operand> in) {
  if (in[1].isConst()) {
    APFloat divisor(r.size == 2 ? APFloat::IEEEdouble() : APFloat::IEEEsingle(),
                    APInt(32 * r.size, in[1].bits));
    if (APFloat inverse = divisor; divisor.getExactInverse(&inverse))
      return r.mul(in[0], r.number(inverse.convertToDouble()));
  }
  return r.divide(in[0], in[1]);
}

/// Takes away the divisor times the largest power of two that fits, again and again. Each
/// difference is exact.
Operand modulo(const Reals &r, ArrayRef<Operand> in) {
  Translator &b = r.b;
  auto sizeOf = [&](Operand x) {
    return withTop(b, x, [&](Operand top) { return b.bitAnd(top, dword(INT32_MAX)); });
  };
  auto exponentOf = [&](Operand x) {
    return b.make(r.size == 2 ? Op::v_frexp_exp_i32_f64 : Op::v_frexp_exp_i32_f32, 1, x);
  };
  Operand dividend = sizeOf(in[0]), divisor = sizeOf(in[1]), lowest = exponentOf(divisor);
  Operand isDefined = b.logic(Op::mask_and, r.test(Test::olt, dividend, r.number(INFINITY)),
                              r.test(Test::ogt, divisor, r.number(0)));
  Operand rest = b.loop(b.select(isDefined, dividend, r.number(NAN)), [&](ArrayRef<Operand> left) {
    Operand shift = b.sub(exponentOf(left[0]), lowest);
    Operand isOver = r.test(Test::ogt, r.scale(divisor, shift), left[0]);
    Operand multiple = r.scale(divisor, b.sub(shift, b.select(isOver, dword(1), dword(0))));
    Operand next =
        b.select(r.test(Test::oge, left[0], divisor), r.add(left[0], multiple.negated()), left[0]);
    return Values{next, r.test(Test::oge, next, divisor)};
  })[0];
  return copySign(b, rest, in[0], 32 * r.size);
}

template <bool least>
Operand propagatingNan(const Reals &r, ArrayRef<Operand> in) {
  if (r.size == 1 && r.b.chip == Chip::Gfx950)
    return r.b.make(least ? Op::v_minimum3_f32 : Op::v_maximum3_f32, 1, {in[0], in[1], in[1]});
  Operand number =
      least ? r.make(Op::v_min_f32, Op::v_min_f64, in) : r.make(Op::v_max_f32, Op::v_max_f64, in);
  Operand isOrdered = r.test(Test::ord, in[0], in[1]);
  return withTop(r.b, number, [&](Operand top) {
    return r.b.select(isOrdered, top, r.b.part(r.number(NAN), r.size - 1));
  });
}

Operand roundAway(const Reals &r, ArrayRef<Operand> in) {
  Operand whole = r.trunc(in[0]);
  Operand rises = r.test(Test::oge, Reals::magnitude(r.add(in[0], whole.negated())), r.number(0.5));
  return r.add(whole,
               copySign(r.b, r.b.select(rises, r.number(1), r.number(0)), in[0], 32 * r.size));
}

template <int base>
Operand exponential(const Reals &r, ArrayRef<Operand> in) {
  if (base != 2)
    return r.exponential(in[0],
                         base == 10 ? std::numbers::ln10 / std::numbers::ln2 : std::numbers::log2e);
  Operand tiny = r.test(Test::olt, in[0], r.number(-126));
  Operand raised = r.add(in[0], r.b.select(tiny, r.number(64), r.number(0)));
  return r.scaleIf(tiny, r.b.make(Op::v_exp_f32, 1, raised), -64);
}

template <int base>
Operand logarithm(const Reals &r, ArrayRef<Operand> in) {
  Operand binary = r.log2(in[0]);
  return base == 2
             ? binary
             : r.mul(binary, r.number(std::numbers::ln2 / (base == 10 ? std::numbers::ln10 : 1)));
}

/// v_sin_f32 takes turns, and x / 2pi in f32 has lost a large x's phase. So x is reduced in f64,
/// with the bits of 2/pi that matter at its exponent, to a whole number of quarter turns and a
/// rest.
template <bool isCosine>
Operand periodic(const Reals &single, ArrayRef<Operand> in) {
  Translator &b = single.b;
  Reals r{b, 2};
  Operand x = b.make(Op::v_cvt_f64_f32, 2, in[0]);
  auto twoOverPi = [&](unsigned part) { return b.make(Op::v_trig_preop_f64, 2, {x, dword(part)}); };
  auto nearest = [&](Operand value) { return b.make(Op::v_rndne_f64, 2, value); };
  Operand high = r.mul(x, twoOverPi(0)), low = r.fma(x, twoOverPi(0), high.negated());
  high = r.fma(nearest(r.scale(high, dword(-2))), r.number(-4), high);
  Operand quarters = nearest(r.fma(x, twoOverPi(1), r.add(high, low)));
  Operand rest = r.add(r.add(high, quarters.negated()), low);
  rest = r.fma(x, twoOverPi(2), r.fma(x, twoOverPi(1), rest));

  Operand angle = r.mul(rest, r.number(std::numbers::pi / 2)), square = r.mul(angle, angle);
  Operand sine = r.mul(
      angle, r.polynomial(square, {1, -1. / 6, 1. / 120, -1. / 5040, 1. / 362880, -1. / 39916800}));
  Operand cosine =
      r.polynomial(square, {1, -1. / 2, 1. / 24, -1. / 720, 1. / 40320, -1. / 3628800});
  Operand quadrant = b.add(b.make(Op::v_cvt_i32_f64, 1, quarters), dword(isCosine));
  Operand isOdd = b.compare(Predicate::Ne, b.bitAnd(quadrant, dword(1)), dword(0));
  Operand result = b.bitXor(b.make(Op::v_cvt_f32_f64, 1, b.select(isOdd, cosine, sine)),
                            b.shl(b.bitAnd(quadrant, dword(2)), 30));
  return isCosine ? result : b.select(single.isClass(in[0], kZeros), in[0], result);
}

/// For a positive, finite x. The exponent is computed in f64, because each unit of it multiplies
/// the logarithm's error.
Operand positivePower(Translator &b, Operand x, Operand y) {
  Reals r{b, 2};
  x = b.make(Op::v_cvt_f64_f32, 2, x);
  // x = m 2^e with m between the square roots of 1/2 and 2, and ln m = 2 atanh((m - 1) / (m + 1)).
  Operand e = b.make(Op::v_frexp_exp_i32_f64, 1, r.mul(x, r.number(std::numbers::sqrt2 / 2)));
  Operand m = r.scale(x, b.sub(dword(0), e));
  Operand s = r.divide(r.add(m, r.number(-1)), r.add(m, r.number(1)));
  Operand atanh =
      r.mul(s, r.polynomial(r.mul(s, s), {1, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13}));
  Operand logarithm =
      r.fma(atanh, r.number(2 * std::numbers::log2e), b.make(Op::v_cvt_f64_i32, 2, e));
  Operand exponent = r.mul(logarithm, b.make(Op::v_cvt_f64_f32, 2, y));
  Operand whole = b.make(Op::v_rndne_f64, 2, exponent);
  Operand fraction = b.make(Op::v_cvt_f32_f64, 1, r.add(exponent, whole.negated()));
  return Reals{b, 1}.scale(b.make(Op::v_exp_f32, 1, fraction), b.make(Op::v_cvt_i32_f64, 1, whole));
}

Operand power(const Reals &r, ArrayRef<Operand> in) {
  Translator &b = r.b;
  Operand x = in[0], y = in[1], size = b.bitAnd(x, dword(INT32_MAX)),
          half = r.mul(y, r.number(0.5));
  // A rough exponent settles zeros, infinities, NaN, and what is far out of range.
  Operand rough = r.mul(y, r.log2(size));
  Operand result = b.select(r.test(Test::olt, Reals::magnitude(rough), r.number(200)),
                            positivePower(b, size, y), b.make(Op::v_exp_f32, 1, rough));
  result = b.select(r.test(Test::oeq, size, r.number(1)), r.number(1), result);
  Operand isWhole = r.test(Test::oeq, r.trunc(y), y);
  Operand isOdd = b.logic(Op::mask_and, isWhole, r.test(Test::one, r.trunc(half), half));
  result = b.select(isOdd, copySign(b, result, x, 32), result);
  constexpr uint32_t kNegativeFinite = 0x018;
  result = b.select(b.logic(Op::mask_and, r.isClass(x, kNegativeFinite), b.maskNot(isWhole)),
                    r.number(NAN), result);
  return b.select(r.test(Test::oeq, y, r.number(0)), r.number(1), result);
}

template <bool isSigned>
Operand fromInteger(const Lane &l) {
  Translator &b = l.b;
  Operand value = b.extend(l.in[0], l.width(), isSigned);
  Op toSingle = isSigned ? Op::v_cvt_f32_i32 : Op::v_cvt_f32_u32;
  Op toDouble = isSigned ? Op::v_cvt_f64_i32 : Op::v_cvt_f64_u32;
  if (value.size == 1 ||
      (isSigned ? b.facts[value].fitsSigned(32) : b.facts[value].fitsUnsigned(32))) {
    value = b.part(value, 0);
    return l.result.isF64() ? b.make(toDouble, 2, value)
                            : demote(b, b.make(toSingle, 1, value), l.result);
  }
  if (l.result.isF64()) {
    Reals r{b, 2};
    Operand high = r.scale(b.make(toDouble, 2, b.part(value, 1)), dword(32));
    return r.add(high, b.make(Op::v_cvt_f64_u32, 2, b.part(value, 0)));
  }
  // The top 32 significant bits, with a last one that says whether any other is set.
  Operand sign = isSigned ? b.ashr(value, 63) : qword(0);
  value = b.sub(b.bitXor(value, sign), sign);
  Operand shift = b.binary(Op::umin, b.unary(Op::leading_zeros, b.part(value, 1)), dword(32));
  value = b.binary(Op::shl, value, shift);
  Operand top = b.bitOr(b.part(value, 1), b.binary(Op::umin, b.part(value, 0), dword(1)));
  top = b.make(Op::v_cvt_f32_u32, 1, top);
  Operand real = Reals{b, 1}.scale(top, b.sub(dword(32), shift));
  return demote(b, b.bitOr(real, b.bitAnd(b.part(sign, 0), dword(INT32_MIN))), l.result);
}

template <bool isSigned>
Operand toInteger(const Lane &l) {
  Translator &b = l.b;
  Operand value = promote(b, l.in[0], l.type);
  Op fromDouble = isSigned ? Op::v_cvt_i32_f64 : Op::v_cvt_u32_f64;
  if (unsigned width = widthOf(l.result); width <= 32) {
    Op op = value.size == 2 ? fromDouble : isSigned ? Op::v_cvt_i32_f32 : Op::v_cvt_u32_f32;
    return b.resize(b.make(op, 1, value), 32, width, isSigned);
  }
  Reals r{b, 2};
  Operand whole = r.trunc(value.size == 2 ? value : b.make(Op::v_cvt_f64_f32, 2, value));
  Operand high = b.make(Op::v_floor_f64, 2, r.scale(whole, dword(-32)));
  return b.pack({b.make(Op::v_cvt_u32_f64, 1, r.fma(high, r.number(-0x1p32), whole)),
                 b.make(fromDouble, 1, high)});
}

template <Function round>
Operand roundedToInteger(const Lane &l) {
  return toInteger<true>({l.b, l.op, l.type, l.result, promoted<round>(l)});
}

Values splitExponent(Translator &b, Operation *op) {
  Type type = getElementTypeOrSelf(op->getOperand(0));
  unsigned width = widthOf(b.leavesOf(op->getResult(0).getType(), op).back());
  Values fractions, exponents;
  for (const Operand &leaf : b[op->getOperand(0)]) {
    Operand x = promote(b, leaf, type);
    fractions.push_back(
        demote(b, Reals{b, x.size}.make(Op::v_frexp_mant_f32, Op::v_frexp_mant_f64, x), type));
    Operand exponent =
        b.make(x.size == 2 ? Op::v_frexp_exp_i32_f64 : Op::v_frexp_exp_i32_f32, 1, x);
    exponents.push_back(b.resize(exponent, 32, width, true));
  }
  fractions.append(exponents);
  return fractions;
}

/// Two elements at a time. A pair of equal f32 is read from one register.
template <Op single, Op half, bool negatesLast = false>
Values packed(Translator &b, Operation *op) {
  Type type = getElementTypeOrSelf(op->getResult(0));
  auto lane = handlers().lanewise.at(op->getName().getStringRef());
  Values results;
  for (size_t i = 0, count = b[op->getOperand(0)].size(); i < count; i = results.size()) {
    bool isPair = i + 1 < count;
    Values in;
    std::string selectors;
    if (!type.isF16() && !(type.isF32() && isPair)) {
      for (Value operand : op->getOperands())
        in.push_back(b[operand][i]);
      results.push_back(lane({b, op, type, type, in}));
      continue;
    }
    for (Value operand : op->getOperands()) {
      Operand low = b[operand][i], high = b[operand][i + isPair];
      bool repeats = low == high;
      selectors += std::string(in.empty() ? "" : ",") + (repeats ? "0" : "1");
      if (type.isF16())
        in.push_back(repeats ? low : b.join(low, high, 16));
      else if (repeats && low.isConst() && !low.isLiteral())
        in.push_back(low);
      else
        in.push_back(b.pack({low, repeats ? Operand::undef() : high}));
    }
    std::string modifiers =
        selectors.find('0') == std::string::npos ? "" : "op_sel_hi:[" + selectors + "]";
    if (negatesLast)
      modifiers += " neg_lo:[0,1] neg_hi:[0,1]";
    Operand both = b.make(type.isF16() ? half : single, type.isF16() ? 1 : 2, in,
                          b.program.intern(StringRef(modifiers).ltrim()));
    results.push_back(both.part(0));
    if (isPair)
      results.push_back(type.isF16() ? b.lshr(both, 16) : both.part(1));
  }
  return results;
}

/// An intrinsic that the LLVM dialect has no op for, as the least or greatest of operand 0 and
/// operand `other`. The instruction makes a signalling NaN quiet.
template <Op single, Op wide, unsigned other>
Operand extreme(const Call &c) {
  (void)c.at(other);
  Type whole = c.op->getOperand(0).getType(), type = getElementTypeOrSelf(whole);
  if (!isa<FloatType>(type) || c.op->getOperand(other).getType() != whole)
    refuse(c.op, llvm::formatv("on the type {0}", whole));
  auto apply = [&](Operand x, Operand y) {
    return promoted<direct<single, wide>>({c.b, c.op, type, type, {x, y}});
  };
  Values leaves;
  for (auto [x, y] : llvm::zip_equal(c.in[0], c.in[other]))
    leaves.push_back(other ? apply(apply(x, x), apply(y, y)) : apply(x, x));
  return c.b.pack(c.b.toDwords(leaves, whole));
}

Operand signBit(const Lane &l) { return dword(1u << (l.width() - 1) % 32); }

} // namespace

void addFloatOps(Handlers &handlers) {
  auto &ops = handlers.lanewise;
  ops["llvm.fadd"] = promoted<direct<Op::v_add_f32, Op::v_add_f64>>;
  ops["llvm.fsub"] = promoted<subtract>;
  ops["llvm.fmul"] = promoted<direct<Op::v_mul_f32, Op::v_mul_f64>>;
  ops["llvm.intr.fma"] = ops["llvm.intr.fmuladd"] = promoted<direct<Op::v_fma_f32, Op::v_fma_f64>>;
  handlers.whole["llvm.fadd"] = packed<Op::v_pk_add_f32, Op::v_pk_add_f16>;
  handlers.whole["llvm.fsub"] = packed<Op::v_pk_add_f32, Op::v_pk_add_f16, true>;
  handlers.whole["llvm.fmul"] = packed<Op::v_pk_mul_f32, Op::v_pk_mul_f16>;
  handlers.whole["llvm.intr.fma"] = handlers.whole["llvm.intr.fmuladd"] =
      packed<Op::v_pk_fma_f32, Op::v_pk_fma_f16>;
  ops["llvm.fdiv"] = promoted<quotient>;
  ops["llvm.frem"] = promoted<modulo>;
  ops["llvm.intr.sqrt"] =
      promoted<[](const Reals &r, ArrayRef<Operand> in) { return r.squareRoot(in[0]); }>;
  ops["llvm.intr.floor"] = promoted<direct<Op::v_floor_f32, Op::v_floor_f64>>;
  ops["llvm.intr.ceil"] = promoted<direct<Op::v_ceil_f32, Op::v_ceil_f64>>;
  ops["llvm.intr.trunc"] = promoted<direct<Op::v_trunc_f32, Op::v_trunc_f64>>;
  ops["llvm.intr.roundeven"] = ops["llvm.intr.rint"] = ops["llvm.intr.nearbyint"] =
      promoted<direct<Op::v_rndne_f32, Op::v_rndne_f64>>;
  ops["llvm.intr.round"] = promoted<roundAway>;
  ops["llvm.intr.minnum"] = promoted<direct<Op::v_min_f32, Op::v_min_f64>>;
  ops["llvm.intr.maxnum"] = promoted<direct<Op::v_max_f32, Op::v_max_f64>>;
  handlers.calls["llvm.canonicalize"] = extreme<Op::v_max_f32, Op::v_max_f64, 0>;
  handlers.calls["llvm.minimumnum"] = extreme<Op::v_min_f32, Op::v_min_f64, 1>;
  handlers.calls["llvm.maximumnum"] = extreme<Op::v_max_f32, Op::v_max_f64, 1>;
  ops["llvm.intr.minimum"] = promoted<propagatingNan<true>>;
  ops["llvm.intr.maximum"] = promoted<propagatingNan<false>>;
  ops["llvm.intr.exp"] = promoted<exponential<0>, true>;
  ops["llvm.intr.exp2"] = promoted<exponential<2>, true>;
  ops["llvm.intr.exp10"] = promoted<exponential<10>, true>;
  ops["llvm.intr.log"] = promoted<logarithm<0>, true>;
  ops["llvm.intr.log2"] = promoted<logarithm<2>, true>;
  ops["llvm.intr.log10"] = promoted<logarithm<10>, true>;
  ops["llvm.intr.sin"] = promoted<periodic<false>, true>;
  ops["llvm.intr.cos"] = promoted<periodic<true>, true>;
  ops["llvm.intr.pow"] = promoted<power, true>;
  ops["llvm.intr.ldexp"] = [](const Lane &l) {
    if (!getElementTypeOrSelf(l.op->getOperand(1)).isInteger(32))
      refuse(l.op, "unless the exponent is i32");
    Operand value = promote(l.b, l.in[0], l.type);
    return demote(l.b, Reals{l.b, value.size}.scale(value, l.in[1]), l.type);
  };
  ops["llvm.fneg"] = [](const Lane &l) {
    return withTop(l.b, l.in[0], [&](Operand top) { return l.b.bitXor(top, signBit(l)); });
  };
  ops["llvm.intr.fabs"] = [](const Lane &l) {
    return withTop(l.b, l.in[0],
                   [&](Operand top) { return l.b.bitAnd(top, dword(signBit(l).bits - 1)); });
  };
  ops["llvm.intr.copysign"] = [](const Lane &l) {
    return copySign(l.b, l.in[0], l.in[1], l.width());
  };
  ops["llvm.fcmp"] = [](const Lane &l) {
    Operand x = promote(l.b, l.in[0], l.type), y = promote(l.b, l.in[1], l.type);
    return Reals{l.b, x.size}.test(cast<LLVM::FCmpOp>(l.op).getPredicate(), x, y);
  };
  ops["llvm.intr.is.fpclass"] = [](const Lane &l) {
    uint32_t classes = cast<LLVM::IsFPClass>(l.op).getBit();
    if (l.type.isF16())
      return l.b.make(Op::v_cmp_class_f16, 2, {l.in[0], dword(classes)});
    Operand x = promote(l.b, l.in[0], l.type);
    return Reals{l.b, x.size}.isClass(x, classes);
  };
  handlers.whole["llvm.intr.frexp"] = splitExponent;
  ops["llvm.intr.lround"] = ops["llvm.intr.llround"] = roundedToInteger<roundAway>;
  ops["llvm.intr.lrint"] = ops["llvm.intr.llrint"] =
      roundedToInteger<direct<Op::v_rndne_f32, Op::v_rndne_f64>>;
  ops["llvm.fpext"] = ops["llvm.fptrunc"] = [](const Lane &l) {
    return demote(l.b, promote(l.b, l.in[0], l.type), l.result);
  };
  ops["llvm.sitofp"] = fromInteger<true>;
  ops["llvm.uitofp"] = fromInteger<false>;
  ops["llvm.fptosi"] = toInteger<true>;
  ops["llvm.fptoui"] = toInteger<false>;
}

} // namespace tw::amdgcn
