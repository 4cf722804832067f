// Integer division, which the hardware lacks. Signed division works on magnitudes.
#include "compiler/amdgcn/ir/Builder.h"

#include "llvm/Support/DivisionByConstantInfo.h"

#include <bit>

namespace tw::amdgcn {
namespace {

Operand divideByConstant(Builder &b, Operand x, uint64_t divisor) {
  if (std::has_single_bit(divisor))
    return b.lshr(x, std::countr_zero(divisor));
  unsigned width = 32 * x.size;
  Facts known = b.facts[x];
  uint64_t most = known.isNatural() ? known.max : known.ones;
  if (most < divisor || !divisor)
    return Operand::constant(0, x.size);
  // For small numbers one 24-bit product is exact: its excess never reaches the next quotient.
  for (unsigned shift = 1; x.size == 1 && most < 1 << 24 && shift < 31; ++shift) {
    uint64_t factor = llvm::divideCeil(1ull << shift, divisor);
    if (factor < 1 << 24 && most * factor <= INT32_MAX &&
        (factor * divisor - (1ull << shift)) * most < 1ull << shift)
      return b.lshr(b.mul(x, dword(factor)), shift);
  }
  auto magic = llvm::UnsignedDivisionByConstantInfo::get(llvm::APInt(width, divisor),
                                                         width - std::bit_width(most));
  Operand quotient = b.multiplyHigh(b.lshr(x, magic.PreShift),
                                    Operand::constant(magic.Magic.getZExtValue(), x.size));
  if (magic.IsAdd)
    quotient = b.add(b.lshr(b.sub(x, quotient), 1), quotient);
  return b.bounded(b.lshr(quotient, magic.PostShift), {0, int64_t(most / divisor)});
}

/// A reciprocal that is never too large, one Newton step, and a quotient at most two too small.
Operand divideDwords(Builder &b, Operand x, Operand y) {
  Operand real = b.make(Opcode::v_rcp_iflag_f32, 1, b.make(Opcode::v_cvt_f32_u32, 1, y));
  real = b.make(Opcode::v_mul_f32, 1, {real, dword(std::bit_cast<uint32_t>(0x1p32f - 512))});
  Operand inverse = b.unary(Opcode::prefer_scalar, b.make(Opcode::v_cvt_u32_f32, 1, real));
  inverse = b.add(inverse, b.multiplyHigh(inverse, b.mul(b.sub(dword(0), y), inverse)));
  Operand quotient = b.multiplyHigh(x, inverse);
  Operand rest = b.sub(x, b.mul(quotient, y));
  for (int step = 0; step < 2; ++step) {
    Operand isShort = b.compare(Predicate::Uge, rest, y);
    quotient = b.select(isShort, b.add(quotient, dword(1)), quotient);
    rest = b.select(isShort, b.sub(rest, y), rest);
  }
  return quotient;
}

/// One quotient bit a step, from the highest that can be set.
Operand divideBitByBit(Builder &b, Operand x, Operand y) {
  auto zerosOf = [&](Operand value) {
    Operand low =
        b.add(b.unary(Opcode::leading_zeros, b.bitOr(b.part(value, 0), dword(1))), dword(32));
    return b.binary(Opcode::umin, b.unary(Opcode::leading_zeros, b.part(value, 1)), low);
  };
  Operand top = zerosOf(y);
  top = b.binary(Opcode::smax, b.sub(top, zerosOf(x)), dword(0));
  auto step = [&](ArrayRef<Operand> in) {
    Operand fits = b.compare(Predicate::Uge, in[1], in[2]);
    Operand bit = b.widen(b.select(fits, dword(1), dword(0)), false);
    return Values{b.bitOr(b.shl(in[0], 1), bit), b.select(fits, b.sub(in[1], in[2]), in[1]),
                  b.lshr(in[2], 1), b.sub(in[3], dword(1)),
                  b.compare(Predicate::Gt, in[3], dword(0))};
  };
  return b.loop({qword(0), x, b.binary(Opcode::shl, y, top), top}, step)[0];
}

} // namespace

Operand Builder::multiplyHigh(Operand x, Operand y) {
  if (x.size == 1)
    return binary(Opcode::mul_hi_u, x, y);
  auto half = [&](Operand whole, unsigned i) { return widen(part(whole, i), false); };
  auto plusProduct = [&](Operand sum, unsigned i, unsigned j) {
    Operand left = half(x, i);
    return add(mul(left, half(y, j)), sum);
  };
  Operand first = plusProduct(widen(binary(Opcode::mul_hi_u, part(x, 0), part(y, 0)), false), 1, 0);
  Operand second = plusProduct(half(first, 0), 0, 1);
  Operand top = plusProduct(half(first, 1), 1, 1);
  return add(top, half(second, 1));
}

Operand Builder::divideUnsigned(Operand a, Operand b) {
  if (a.isConst() && b.isConst())
    return Operand::constant(b.bits ? a.bits / b.bits : 0, a.size);
  Facts known = facts[a];
  if (a.size == 2 && known.fitsUnsigned(32) && facts[b].fitsUnsigned(32)) {
    a = narrow(a);
    return widen(divideUnsigned(a, narrow(b)), false);
  }
  if (b.isConst())
    return divideByConstant(*this, a, b.bits);
  Facts range = known.isNatural() ? Facts{0, known.max} : Facts::anything(a.size);
  if (a.size == 1)
    return bounded(divideDwords(*this, a, b), range);
  for (const auto &[dividend, divisor, quotient] : quotients)
    if (dividend == a && divisor == b)
      return quotient;
  auto fast = [&] { return Values{widen(divideDwords(*this, part(a, 0), part(b, 0)), false)}; };
  auto slow = [&] { return Values{divideBitByBit(*this, a, b)}; };
  Operand quotient =
      branch(compare(Predicate::Eq, bitOr(part(a, 1), part(b, 1)), dword(0)), fast, slow)[0];
  quotients.push_back({a, b, bounded(quotient, range)});
  return quotients.back()[2];
}

Operand Builder::divide(Operand a, Operand b, bool isSigned) {
  if (a.isUndef() || b.isUndef())
    return Operand::constant(0, a.size);
  if (!isSigned)
    return divideUnsigned(a, b);
  if (a.size == 2 && facts[a].within(-INT32_MAX, INT32_MAX) && facts[b].fitsSigned(32))
    return widen(divide(part(a, 0), part(b, 0), true), true);
  unsigned top = 32 * a.size - 1;
  auto negateIf = [&](Operand sign, Operand value) { return sub(bitXor(value, sign), sign); };
  Operand signA = ashr(a, top), signB = ashr(b, top);
  // A shift rounds down, so a negative dividend is raised first.
  if (b.isConst() && b.signedBits() > 1 && std::has_single_bit(b.bits))
    return ashr(add(a, bitAnd(signA, Operand::constant(b.bits - 1, a.size))),
                std::countr_zero(b.bits));
  a = negateIf(signA, a);
  Operand quotient = divideUnsigned(a, negateIf(signB, b));
  return negateIf(bitXor(signA, signB), quotient);
}

Operand Builder::remainder(Operand a, Operand b, bool isSigned) {
  Facts dividend = facts[a], divisor = facts[b];
  bool isNatural = !isSigned || dividend.isNatural();
  if (isNatural && b.isConst() && std::has_single_bit(b.bits))
    return bitAnd(a, Operand::constant(b.bits - 1, a.size));
  Operand quotient = divide(a, b, isSigned);
  Facts range = Facts::anything(a.size);
  if (divisor.isNatural() && divisor.max > 0)
    range = {isNatural ? 0 : 1 - divisor.max, divisor.max - 1};
  if (dividend.isNatural())
    range = {0, std::min(range.max, dividend.max)};
  if (a.size == 2 && range.fitsSigned(32)) {
    a = narrow(a);
    b = narrow(b);
    return widen(bounded(sub(a, mul(narrow(quotient), b)), range), true);
  }
  return bounded(sub(a, mul(quotient, b)), range);
}

} // namespace tw::amdgcn
