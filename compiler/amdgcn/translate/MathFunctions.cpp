// Exponentials, logarithms, sine, cosine and power, in f32. The hardware has approximate
// instructions for them, so the work is to reduce the argument to where those are good.
#include "compiler/amdgcn/translate/Reals.h"

#include <numbers>

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;
using Test = LLVM::FCmpPredicate;

/// 2^(x * factor). The product is kept in two parts, and its integer part goes to the exponent.
Operand powerOfTwo(const Reals &r, Operand x, double factor) {
  Translator &b = r.builder;
  Operand high = r.mul(x, r.number(factor));
  Operand low = r.fma(x, r.number(factor), high.negated());
  low = r.fma(x, r.number(factor - double(float(factor))), low);
  Operand whole = b.make(Op::v_rndne_f32, 1, high);
  Operand power = b.make(Op::v_exp_f32, 1, r.add(r.add(high, whole.negated()), low));
  power = r.scale(power, b.make(Op::v_cvt_i32_f32, 1, whole));
  power = b.select(r.test(Test::olt, x, r.number(-160 / factor)), r.number(0), power);
  return b.select(r.test(Test::ogt, x, r.number(130 / factor)), r.number(INFINITY), power);
}

/// The instruction flushes denormals, so they are scaled first.
Operand binaryLogarithm(const Reals &r, Operand x) {
  Translator &b = r.builder;
  Operand tiny = r.test(Test::olt, x, r.number(0x1p-126));
  Operand logarithm = b.make(Op::v_log_f32, 1, r.scaleIf(tiny, x, 32));
  return r.add(logarithm, b.select(tiny, r.number(-32), r.number(0)));
}

/// Here and for logarithms, a base of 0 stands for e.
template <int base>
Operand exponential(const Reals &r, ArrayRef<Operand> in) {
  if (base != 2)
    return powerOfTwo(r, in[0],
                      base == 10 ? std::numbers::ln10 / std::numbers::ln2 : std::numbers::log2e);
  // The instruction flushes denormal results, so the integer part goes to the exponent instead. It
  // saturates, which leaves infinities as they are.
  Translator &b = r.builder;
  Operand whole = b.make(Op::v_cvt_i32_f32, 1, in[0]);
  Operand rest = b.make(Op::v_sub_f32, 1, {in[0], b.make(Op::v_cvt_f32_i32, 1, whole)});
  return r.scale(b.make(Op::v_exp_f32, 1, rest), whole);
}

template <int base>
Operand logarithm(const Reals &r, ArrayRef<Operand> in) {
  Operand binary = binaryLogarithm(r, in[0]);
  return base == 2
             ? binary
             : r.mul(binary, r.number(std::numbers::ln2 / (base == 10 ? std::numbers::ln10 : 1)));
}

/// v_sin_f32 takes turns, and x / 2pi in f32 has lost a large x's phase. So x is reduced in f64,
/// with the bits of 2/pi that matter at its exponent, to a whole number of quarter turns and a
/// rest.
template <bool isCosine>
Operand periodic(const Reals &single, ArrayRef<Operand> in) {
  Translator &b = single.builder;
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
  Translator &b = r.builder;
  Operand x = in[0], y = in[1], size = b.bitAnd(x, dword(INT32_MAX)),
          half = r.mul(y, r.number(0.5));
  // A rough exponent settles zeros, infinities, NaN, and what is far out of range.
  Operand rough = r.mul(y, binaryLogarithm(r, size));
  Operand result = b.select(r.test(Test::olt, Reals::magnitude(rough), r.number(200)),
                            positivePower(b, size, y), b.make(Op::v_exp_f32, 1, rough));
  result = b.select(r.test(Test::oeq, size, r.number(1)), r.number(1), result);
  Operand isWhole = r.test(Test::oeq, r.trunc(y), y);
  Operand isOdd = b.logic(Op::mask_and, isWhole, r.test(Test::one, r.trunc(half), half));
  result = b.select(isOdd, copySign(b, result, x, 32), result);
  result = b.select(b.logic(Op::mask_and, r.isClass(x, kNegativeFinite), b.maskNot(isWhole)),
                    r.number(NAN), result);
  return b.select(r.test(Test::oeq, y, r.number(0)), r.number(1), result);
}

} // namespace

void addMathFunctions(Handlers &handlers) {
  auto &ops = handlers.lanewise;
  ops["llvm.intr.exp"] = promoted<exponential<0>, true>;
  ops["llvm.intr.exp2"] = promoted<exponential<2>, true>;
  ops["llvm.intr.exp10"] = promoted<exponential<10>, true>;
  ops["llvm.intr.log"] = promoted<logarithm<0>, true>;
  ops["llvm.intr.log2"] = promoted<logarithm<2>, true>;
  ops["llvm.intr.log10"] = promoted<logarithm<10>, true>;
  ops["llvm.intr.sin"] = promoted<periodic<false>, true>;
  ops["llvm.intr.cos"] = promoted<periodic<true>, true>;
  ops["llvm.intr.pow"] = promoted<power, true>;
}

} // namespace tw::amdgcn
