// Float arithmetic, rounding, signs and comparisons. f16 is computed in f32 unless a packed
// instruction does the job.
#include "compiler/amdgcn/translate/Reals.h"

using namespace mlir;

namespace tw::amdgcn {
namespace {

using Op = Opcode;
using Test = LLVM::FCmpPredicate;

Operand subtract(const Reals &r, ArrayRef<Operand> in) {
  return r.size == 1 ? r.builder.make(Op::v_sub_f32, 1, in) : r.add(in[0], in[1].negated());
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
  Translator &b = r.builder;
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

/// gfx950's instruction takes three inputs. One that has only two so far takes the next as well.
Operand extremeOfThree(Translator &b, Op op, Operand x, Operand y) {
  for (auto [chain, other] : {std::pair(x, y), std::pair(y, x)})
    if (const Instr *inner = b.program.definedBy(chain, op);
        inner && inner->operands[1] == inner->operands[2])
      return b.make(op, 1, {inner->operands[0], inner->operands[1], other});
  return b.make(op, 1, {x, y, y});
}

/// The instructions pass over NaN, so it is looked for apart from them. A chain of these ops does
/// that for two inputs at a time, and only its last result, if no other is used, is ever selected.
template <bool least>
Operand propagatingNan(const Reals &r, ArrayRef<Operand> in) {
  Translator &b = r.builder;
  if (r.size == 1 && b.chip == Chip::Gfx950)
    return extremeOfThree(b, least ? Op::v_minimum3_f32 : Op::v_maximum3_f32, in[0], in[1]);
  Op op = r.size == 1 ? (least ? Op::v_min_f32 : Op::v_max_f32)
                      : (least ? Op::v_min_f64 : Op::v_max_f64);
  auto chainOf = [&](Operand value) -> Translator::Extreme {
    auto known = value.isTemp() ? b.extremes.find(value.id()) : b.extremes.end();
    if (known != b.extremes.end() && known->second.op == op)
      return known->second;
    return {op, value, Operand::mask(true), value};
  };
  auto both = [&](Operand x, Operand y) { return b.logic(Op::mask_and, x, y); };
  Translator::Extreme x = chainOf(in[0]), y = chainOf(in[1]);
  Translator::Extreme chain{op, b.make(op, r.size, {x.number, y.number}),
                            both(x.isOrdered, y.isOrdered),
                            x.unchecked.isUndef() ? y.unchecked : x.unchecked};
  if (!x.unchecked.isUndef() && !y.unchecked.isUndef()) {
    chain.isOrdered = both(chain.isOrdered, r.test(Test::ord, x.unchecked, y.unchecked));
    chain.unchecked = Operand::undef();
  }
  Operand isOrdered =
      chain.unchecked.isUndef()
          ? chain.isOrdered
          : both(chain.isOrdered, r.test(Test::ord, chain.unchecked, chain.unchecked));
  Operand result = withTop(b, chain.number, [&](Operand top) {
    return b.select(isOrdered, top, b.part(r.number(NAN), r.size - 1));
  });
  if (result.isTemp())
    b.extremes[result.id()] = chain;
  return result;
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
    return promoted<direct<single, wide>>({c.builder, c.op, type, type, {x, y}});
  };
  Values leaves;
  for (auto [x, y] : llvm::zip_equal(c.in[0], c.in[other]))
    leaves.push_back(other ? apply(apply(x, x), apply(y, y)) : apply(x, x));
  return c.builder.pack(c.builder.toDwords(leaves, whole));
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
  ops["llvm.intr.ldexp"] = [](const Lane &l) {
    if (!getElementTypeOrSelf(l.op->getOperand(1)).isInteger(32))
      refuse(l.op, "unless the exponent is i32");
    Operand value = promote(l.builder, l.in[0], l.type);
    return demote(l.builder, Reals{l.builder, value.size}.scale(value, l.in[1]), l.type);
  };
  ops["llvm.fneg"] = [](const Lane &l) {
    return withTop(l.builder, l.in[0],
                   [&](Operand top) { return l.builder.bitXor(top, signBit(l)); });
  };
  ops["llvm.intr.fabs"] = [](const Lane &l) {
    return withTop(l.builder, l.in[0],
                   [&](Operand top) { return l.builder.bitAnd(top, dword(signBit(l).bits - 1)); });
  };
  ops["llvm.intr.copysign"] = [](const Lane &l) {
    return copySign(l.builder, l.in[0], l.in[1], l.width());
  };
  ops["llvm.fcmp"] = [](const Lane &l) {
    Operand x = promote(l.builder, l.in[0], l.type), y = promote(l.builder, l.in[1], l.type);
    return Reals{l.builder, x.size}.test(cast<LLVM::FCmpOp>(l.op).getPredicate(), x, y);
  };
  ops["llvm.intr.is.fpclass"] = [](const Lane &l) {
    uint32_t classes = cast<LLVM::IsFPClass>(l.op).getBit();
    if (l.type.isF16())
      return l.builder.make(Op::v_cmp_class_f16, 2, {l.in[0], dword(classes)});
    Operand x = promote(l.builder, l.in[0], l.type);
    return Reals{l.builder, x.size}.isClass(x, classes);
  };
  handlers.whole["llvm.intr.frexp"] = splitExponent;
}

} // namespace tw::amdgcn
