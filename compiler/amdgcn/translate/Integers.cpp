// Integer arithmetic, comparisons and casts, at any width up to 64 bits.
#include "compiler/amdgcn/translate/Translator.h"

using namespace mlir;

namespace tw::amdgcn {

Operand Translator::extend(Operand value, unsigned width, bool isSigned) {
  if (width == 1)
    return select(value, dword(isSigned ? -1 : 1), dword(0));
  unsigned spare = 32 * value.size - width;
  if (!spare || (isSigned && facts[value].fitsSigned(width)))
    return value;
  if (isSigned)
    return ashr(shl(value, spare), spare);
  return bitAnd(value, Operand::constant(llvm::maskTrailingOnes<uint64_t>(width), value.size));
}

Operand Translator::resize(Operand value, unsigned from, unsigned to, bool isSigned) {
  if (from == to)
    return value;
  if (to == 1)
    return compare(Predicate::Ne, bitAnd(narrow(value), dword(1)), dword(0));
  if (to < from)
    return to <= 32 ? narrow(value) : value;
  value = extend(value, from, isSigned);
  return to > 32 && value.size == 1 ? widen(value, isSigned) : value;
}

Predicate predicateOf(LLVM::ICmpOp op) {
  using enum Predicate;
  // In the order of LLVM's predicates.
  constexpr Predicate predicates[] = {Eq, Ne, Lt, Le, Gt, Ge, Ult, Ule, Ugt, Uge};
  return predicates[unsigned(op.getPredicate())];
}

namespace {

using Op = Opcode;

Operand number(const Lane &l, uint64_t bits) {
  return Operand::constant(bits, l.width() > 32 ? 2 : 1);
}
Operand exact(const Lane &l, unsigned i, bool isSigned) {
  return l.builder.extend(l.in[i], l.width(), isSigned);
}
/// Only an i1 needs it: elsewhere the upper bits do not matter.
Operand loose(const Lane &l, unsigned i) { return l.width() == 1 ? exact(l, i, false) : l.in[i]; }
Operand finish(const Lane &l, Operand value) {
  return l.result.isInteger(1) ? l.builder.resize(value, 32, 1, false) : value;
}

template <Op op, Op onMasks>
Operand wrapping(const Lane &l) {
  return l.width() == 1 ? l.builder.logic(onMasks, l.in[0], l.in[1])
                        : l.builder.binary(op, l.in[0], l.in[1]);
}

template <Op op>
Operand summing(const Lane &l) {
  Operand sum = wrapping<op, Op::mask_xor>(l);
  return l.width() == 1 ? sum : l.builder.foldRemainders(sum);
}

template <Op op>
Operand shift(const Lane &l) {
  Operand value = op == Op::shl ? loose(l, 0) : exact(l, 0, op == Op::ashr);
  return finish(l, l.builder.binary(op, value, l.builder.narrow(exact(l, 1, false))));
}

template <Op op, bool isSigned>
Operand ordered(const Lane &l) {
  Operand left = exact(l, 0, isSigned);
  return finish(l, l.builder.binary(op, left, exact(l, 1, isSigned)));
}

template <Operand (Builder::*method)(Operand, Operand, bool), bool isSigned>
Operand dividing(const Lane &l) {
  Operand left = exact(l, 0, isSigned);
  return finish(l, (l.builder.*method)(left, exact(l, 1, isSigned), isSigned));
}

/// Also notes the divisions that `foldRemainders` cannot tell from their instructions.
template <bool isSigned>
Operand quotient(const Lane &l) {
  Translator &b = l.builder;
  Operand result = dividing<&Builder::divide, isSigned>(l);
  if (l.width() < 32 || !l.in[1].isConst() || llvm::isPowerOf2_64(l.in[1].bits) ||
      !b.facts[l.in[1]].within(1, INT32_MAX) || !b.facts[l.in[0]].within(0, INT32_MAX))
    return result;
  // A quotient that is older than the dividend may be used where the dividend is out of scope.
  Operand low = b.part(result, 0), dividend = b.part(l.in[0], 0);
  if (low.isTemp() && dividend.isTemp() && b.program[low].size == 1 && low.id() > dividend.id())
    b.divisions.insert({low.id(), {dividend, uint32_t(l.in[1].bits)}});
  return result;
}

template <bool isSigned>
Operand resizing(const Lane &l) {
  return l.builder.resize(l.in[0], l.width(), widthOf(l.result), isSigned);
}

Operand comparison(const Lane &l) {
  Predicate predicate = predicateOf(cast<LLVM::ICmpOp>(l.op));
  bool isSigned = isSignedOrder(predicate);
  Operand left = exact(l, 0, isSigned);
  return l.builder.compare(predicate, left, exact(l, 1, isSigned));
}

Operand counted(const Lane &l, Operand count) {
  return finish(l, l.width() > 32 ? l.builder.widen(count, false) : count);
}

template <bool leading>
Operand zeros(const Lane &l) {
  Builder &b = l.builder;
  Operand value = exact(l, 0, false);
  unsigned size = value.size;
  Operand count = dword(leading ? 32 * size : l.width());
  // An empty dword counts as -1, which stays the greatest when 32 is or-ed in.
  for (unsigned i = 0; i < size; ++i) {
    Operand own = b.unary(leading ? Op::leading_zeros : Op::trailing_zeros, b.part(value, i));
    count = b.binary(Op::umin, count, b.bitOr(own, dword(32 * (leading ? size - 1 - i : i))));
  }
  return counted(l, leading ? b.sub(count, dword(32 * size - l.width())) : count);
}

/// Reverses each dword by `flip`, and their order.
Operand reversed(const Lane &l, function_ref<Operand(Operand)> flip) {
  Operand value = loose(l, 0);
  Values dwords;
  for (unsigned i = value.size; i-- > 0;)
    dwords.push_back(flip(l.builder.part(value, i)));
  return finish(l, l.builder.lshr(l.builder.pack(dwords), 32 * value.size - l.width()));
}

template <bool left>
Operand funnel(const Lane &l) {
  Builder &b = l.builder;
  Operand by = b.narrow(b.remainder(exact(l, 2, false), number(l, l.width()), false));
  Operand rest = b.sub(dword(l.width() - 1), by), high = loose(l, 0), low = exact(l, 1, false);
  high = left ? b.binary(Op::shl, high, by) : b.binary(Op::shl, b.shl(high, 1), rest);
  low = left ? b.binary(Op::lshr, b.lshr(low, 1), rest) : b.binary(Op::lshr, low, by);
  return finish(l, b.bitOr(high, low));
}

template <Op op, bool isSigned>
Operand saturating(const Lane &l) {
  Translator &b = l.builder;
  Operand x = exact(l, 0, isSigned), y = exact(l, 1, isSigned);
  Operand result = b.extend(finish(l, b.binary(op, x, y)), l.width(), isSigned);
  if (!isSigned)
    return finish(l, op == Op::add
                         ? b.select(b.compare(Predicate::Ult, result, x), number(l, -1), result)
                         : b.select(b.compare(Predicate::Ult, x, y), number(l, 0), result));
  Operand fell = b.compare(Predicate::Lt, result, x);
  Operand shouldFall = b.compare(op == Op::add ? Predicate::Lt : Predicate::Gt, y, number(l, 0));
  Operand bound = b.bitXor(b.ashr(x, 32 * x.size - 1), number(l, llvm::maxIntN(l.width())));
  return finish(l, b.select(b.logic(Op::mask_xor, fell, shouldFall), bound, result));
}

template <bool isSigned>
Operand threeWay(const Lane &l) {
  Operand x = exact(l, 0, isSigned), y = exact(l, 1, isSigned);
  Operand above = l.builder.select(l.builder.compare(Predicate::Ne, x, y), dword(1), dword(0));
  Operand order = l.builder.select(
      l.builder.compare(isSigned ? Predicate::Lt : Predicate::Ult, x, y), dword(-1), above);
  return l.builder.resize(order, 32, widthOf(l.result), true);
}

Operand overflows(const Lane &l, Op op, bool isSigned) {
  Translator &b = l.builder;
  Operand x = exact(l, 0, isSigned), y = exact(l, 1, isSigned);
  Operand result = b.extend(finish(l, b.binary(op, x, y)), l.width(), isSigned);
  if (op != Op::mul && !isSigned)
    return op == Op::add ? b.compare(Predicate::Ult, result, x) : b.compare(Predicate::Ult, x, y);
  if (op != Op::mul)
    return b.logic(Op::mask_xor, b.compare(Predicate::Lt, result, x),
                   b.compare(op == Op::add ? Predicate::Lt : Predicate::Gt, y, number(l, 0)));
  if (x.size == 1)
    return b.compare(Predicate::Ne, b.mul(b.widen(x, isSigned), b.widen(y, isSigned)),
                     b.widen(result, isSigned));
  // The upper half must extend the lower one, which in turn must fit the type.
  Operand high = b.multiplyHigh(x, y);
  if (isSigned)
    high = b.sub(b.sub(high, b.bitAnd(b.ashr(x, 63), y)), b.bitAnd(b.ashr(y, 63), x));
  return b.logic(Op::mask_or,
                 b.compare(Predicate::Ne, high, isSigned ? b.ashr(result, 63) : qword(0)),
                 b.compare(Predicate::Ne, b.mul(x, y), result));
}

template <Op op, bool isSigned>
Values checked(Translator &b, Operation *source) {
  Type type = getElementTypeOrSelf(source->getOperand(0));
  if (widthOf(type) > 64)
    refuse(source, llvm::formatv("on the type {0}", type));
  Values results, flags;
  for (auto [x, y] : llvm::zip_equal(b[source->getOperand(0)], b[source->getOperand(1)])) {
    const Operand in[] = {x, y};
    Lane l{b, source, type, type, in};
    results.push_back(finish(l, b.binary(op, loose(l, 0), loose(l, 1))));
    flags.push_back(overflows(l, op, isSigned));
  }
  results.append(flags);
  return results;
}

} // namespace

void addIntegerOps(Handlers &handlers) {
  auto &ops = handlers.lanewise;
  ops["llvm.add"] = summing<Op::add>;
  ops["llvm.sub"] = summing<Op::sub>;
  ops["llvm.mul"] = wrapping<Op::mul, Op::mask_and>;
  ops["llvm.and"] = wrapping<Op::bit_and, Op::mask_and>;
  ops["llvm.or"] = wrapping<Op::bit_or, Op::mask_or>;
  ops["llvm.xor"] = wrapping<Op::bit_xor, Op::mask_xor>;
  ops["llvm.shl"] = shift<Op::shl>;
  ops["llvm.lshr"] = shift<Op::lshr>;
  ops["llvm.ashr"] = shift<Op::ashr>;
  ops["llvm.sdiv"] = quotient<true>;
  ops["llvm.udiv"] = quotient<false>;
  ops["llvm.srem"] = dividing<&Builder::remainder, true>;
  ops["llvm.urem"] = dividing<&Builder::remainder, false>;
  ops["llvm.icmp"] = comparison;
  ops["llvm.sext"] = ops["arith.index_cast"] = resizing<true>;
  // The two `arith` ops come from lifting branches.
  for (StringRef name : {"llvm.zext", "llvm.trunc", "llvm.ptrtoint", "llvm.inttoptr",
                         "arith.trunci", "arith.index_castui"})
    ops[name] = resizing<false>;
  ops["llvm.intr.smin"] = ordered<Op::smin, true>;
  ops["llvm.intr.smax"] = ordered<Op::smax, true>;
  ops["llvm.intr.umin"] = ordered<Op::umin, false>;
  ops["llvm.intr.umax"] = ordered<Op::umax, false>;
  ops["llvm.intr.abs"] = [](const Lane &l) {
    Operand value = exact(l, 0, true);
    return finish(l, l.builder.binary(Op::smax, value, l.builder.sub(number(l, 0), value)));
  };
  ops["llvm.intr.ctlz"] = zeros<true>;
  ops["llvm.intr.cttz"] = zeros<false>;
  ops["llvm.intr.ctpop"] = [](const Lane &l) {
    Operand value = exact(l, 0, false), count = dword(0);
    for (unsigned i = 0; i < value.size; ++i)
      count = l.builder.add(count, l.builder.unary(Op::popcount, l.builder.part(value, i)));
    return counted(l, count);
  };
  ops["llvm.intr.bitreverse"] = [](const Lane &l) {
    return reversed(l, [&](Operand part) { return l.builder.unary(Op::reverse, part); });
  };
  ops["llvm.intr.bswap"] = [](const Lane &l) {
    return reversed(l, [&](Operand part) {
      return l.builder.make(Op::v_perm_b32, 1, {dword(0), part, dword(0x00010203)});
    });
  };
  ops["llvm.intr.fshl"] = funnel<true>;
  ops["llvm.intr.fshr"] = funnel<false>;
  ops["llvm.intr.sadd.sat"] = saturating<Op::add, true>;
  ops["llvm.intr.uadd.sat"] = saturating<Op::add, false>;
  ops["llvm.intr.ssub.sat"] = saturating<Op::sub, true>;
  ops["llvm.intr.usub.sat"] = saturating<Op::sub, false>;
  ops["llvm.intr.scmp"] = threeWay<true>;
  ops["llvm.intr.ucmp"] = threeWay<false>;
  ops["llvm.intr.expect"] =
      ops["llvm.intr.expect.with.probability"] = [](const Lane &l) { return l.in[0]; };
  handlers.whole["llvm.intr.sadd.with.overflow"] = checked<Op::add, true>;
  handlers.whole["llvm.intr.uadd.with.overflow"] = checked<Op::add, false>;
  handlers.whole["llvm.intr.ssub.with.overflow"] = checked<Op::sub, true>;
  handlers.whole["llvm.intr.usub.with.overflow"] = checked<Op::sub, false>;
  handlers.whole["llvm.intr.smul.with.overflow"] = checked<Op::mul, true>;
  handlers.whole["llvm.intr.umul.with.overflow"] = checked<Op::mul, false>;
}

} // namespace tw::amdgcn
