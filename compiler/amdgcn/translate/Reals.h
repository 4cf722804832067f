// What the translations of float ops share. Division and square root are correctly rounded, and
// denormals are kept.
//
// An op is written once, for f32 and f64 alike, as a `RealFunction`. `promoted` makes a handler of
// it for every float type: f16 and bf16 are widened to f32, and the result is rounded back.
#pragma once

#include "compiler/amdgcn/translate/Translator.h"

#include <bit>

namespace tw::amdgcn {

/// Bits of v_cmp_class.
inline constexpr uint32_t kNegativeFinite = 0x018, kZeros = 0x060, kPositiveInfinity = 0x200;

/// Arithmetic on f32 or f64, told apart by the operands' size.
struct Reals {
  using Op = Opcode;
  using Test = mlir::LLVM::FCmpPredicate;

  Translator &builder;
  /// In dwords.
  unsigned size;

  Operand number(double value) const {
    return size == 2 ? qword(std::bit_cast<uint64_t>(value))
                     : dword(std::bit_cast<uint32_t>(float(value)));
  }
  Operand make(Op single, Op wide, ArrayRef<Operand> in) const {
    return builder.make(size == 2 ? wide : single, size, in);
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
    return scale(x, builder.select(condition, dword(by), dword(0)));
  }
  Operand test(Test predicate, Operand x, Operand y) const {
    if (predicate == Test::_false || predicate == Test::_true)
      return Operand::mask(predicate == Test::_true);
    return builder.make(
        (size == 2 ? Op::v_cmp_eq_f64 : Op::v_cmp_eq_f32) + (unsigned(predicate) - 1), 2, {x, y});
  }
  Operand isClass(Operand x, uint32_t classes) const {
    return builder.make(size == 2 ? Op::v_cmp_class_f64 : Op::v_cmp_class_f32, 2,
                        {x, dword(classes)});
  }
  static Operand magnitude(Operand x) {
    if (x.isConst())
      return x.signedBits() < 0 ? x.negated() : x;
    x.abs = true;
    return x;
  }

  /// The constant term comes first.
  Operand polynomial(Operand x, ArrayRef<double> coefficients) const;
  Operand divide(Operand x, Operand y) const;
  Operand squareRoot(Operand x) const;
};

/// Changes the dword that holds the sign.
Operand withTop(Translator &b, Operand value, llvm::function_ref<Operand(Operand)> change);
Operand copySign(Translator &b, Operand value, Operand sign, unsigned width);

/// From `type` to f32, unless it is f64.
Operand promote(Translator &b, Operand value, mlir::Type type);
/// From f32 or f64 to `type`, rounded once.
Operand demote(Translator &b, Operand value, mlir::Type type);

using RealFunction = Operand (*)(const Reals &, ArrayRef<Operand>);

template <RealFunction function, bool onlySingle = false>
Operand promoted(const Lane &l) {
  if (onlySingle && l.type.isF64())
    refuse(l.op, "on f64");
  Values in;
  for (const Operand &operand : l.in)
    in.push_back(promote(l.builder,
                         operand.isUndef() ? Operand::constant(0, operand.size) : operand, l.type));
  return demote(l.builder, function({l.builder, in[0].size}, in), l.type);
}

/// An op that is one instruction.
template <Opcode single, Opcode wide>
Operand direct(const Reals &r, ArrayRef<Operand> in) {
  return r.make(single, wide, in);
}

/// To the nearest whole number, and ties away from zero.
Operand roundAway(const Reals &r, ArrayRef<Operand> in);

} // namespace tw::amdgcn
