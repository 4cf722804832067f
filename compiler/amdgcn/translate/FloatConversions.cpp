// Conversions between float types, and between floats and integers of up to 64 bits.
#include "compiler/amdgcn/translate/Reals.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;
using Test = LLVM::FCmpPredicate;

template <bool isSigned>
Operand fromInteger(const Lane &l) {
  Translator &b = l.builder;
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
  Translator &b = l.builder;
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

template <RealFunction round>
Operand roundedToInteger(const Lane &l) {
  return toInteger<true>({l.builder, l.op, l.type, l.result, promoted<round>(l)});
}

} // namespace

void addFloatConversions(Handlers &handlers) {
  auto &ops = handlers.lanewise;
  ops["llvm.intr.lround"] = ops["llvm.intr.llround"] = roundedToInteger<roundAway>;
  ops["llvm.intr.lrint"] = ops["llvm.intr.llrint"] =
      roundedToInteger<direct<Op::v_rndne_f32, Op::v_rndne_f64>>;
  ops["llvm.fpext"] = ops["llvm.fptrunc"] = [](const Lane &l) {
    return demote(l.builder, promote(l.builder, l.in[0], l.type), l.result);
  };
  ops["llvm.sitofp"] = fromInteger<true>;
  ops["llvm.uitofp"] = fromInteger<false>;
  ops["llvm.fptosi"] = toInteger<true>;
  ops["llvm.fptoui"] = toInteger<false>;
}

} // namespace tw::amdgcn
