#include "compiler/amdgcn/translate/Reals.h"

using namespace mlir;

namespace tw::amdgcn {

using Op = Opcode;
using Test = LLVM::FCmpPredicate;

Operand Reals::polynomial(Operand x, ArrayRef<double> coefficients) const {
  Operand sum = number(coefficients.back());
  for (double coefficient : llvm::reverse(coefficients.drop_back()))
    sum = fma(sum, x, number(coefficient));
  return sum;
}

Operand Reals::divide(Operand x, Operand y) const {
  auto scaled = [&](Operand which) {
    return builder.emit(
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

Operand Reals::squareRoot(Operand x) const {
  int shift = size == 2 ? 256 : 32;
  Operand tiny = test(Test::olt, x, number(size == 2 ? 0x1p-767 : 0x1p-96)), root;
  x = scaleIf(tiny, x, shift);
  if (size == 1) {
    // The instruction is within one unit; the residuals of the neighbours pick the nearest.
    Operand guess = builder.make(Op::v_sqrt_f32, 1, x);
    Operand below = builder.sub(guess, dword(1)), above = builder.add(guess, dword(1));
    root = builder.select(test(Test::ole, fma(below.negated(), guess, x), number(0)), below, guess);
    root = builder.select(test(Test::ogt, fma(above.negated(), guess, x), number(0)), above, root);
  } else {
    // Goldschmidt's iteration.
    Operand inverse = builder.make(Op::v_rsq_f64, 2, x), half = mul(inverse, number(0.5));
    root = mul(x, inverse);
    Operand error = fma(half.negated(), root, number(0.5));
    root = fma(root, error, root);
    half = fma(half, error, half);
    for (int step = 0; step < 2; ++step)
      root = fma(fma(root.negated(), root, x), half, root);
  }
  root = scaleIf(tiny, root, -shift / 2);
  return builder.select(isClass(x, kZeros | kPositiveInfinity), x, root);
}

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

Operand roundAway(const Reals &r, ArrayRef<Operand> in) {
  Operand whole = r.trunc(in[0]);
  Operand rises = r.test(Test::oge, Reals::magnitude(r.add(in[0], whole.negated())), r.number(0.5));
  return r.add(whole, copySign(r.builder, r.builder.select(rises, r.number(1), r.number(0)), in[0],
                               32 * r.size));
}

} // namespace tw::amdgcn
