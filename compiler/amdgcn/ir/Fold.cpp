// The simplifications of generic operations.
//
// A 64-bit operation whose range fits 32 bits becomes a 32-bit one and an extension. Constants move
// outwards, (x + c) * k becoming x * k + c * k, so that neighbouring addresses share all but an
// offset.
#include "compiler/amdgcn/ir/Builder.h"

#include <bit>

namespace tw::amdgcn {
namespace {

using Op = Opcode;

bool isShift(Op op) { return op == Op::shl || op == Op::lshr || op == Op::ashr; }
bool isBitwise(Op op) { return op == Op::bit_and || op == Op::bit_or || op == Op::bit_xor; }

/// Any number will do for an undefined operand.
Operand defined(Operand a) { return a.isUndef() ? Operand::constant(0, a.size) : a; }

uint64_t evaluate(Op op, Operand a, Operand b) {
  unsigned by = b.bits & (32 * a.size - 1);
  switch (op) {
  case Op::add:
    return a.bits + b.bits;
  case Op::sub:
    return a.bits - b.bits;
  case Op::mul:
    return a.bits * b.bits;
  case Op::mul_hi_u:
    return a.bits * b.bits >> 32;
  case Op::bit_and:
    return a.bits & b.bits;
  case Op::bit_or:
    return a.bits | b.bits;
  case Op::bit_xor:
    return a.bits ^ b.bits;
  case Op::shl:
    return a.bits << by;
  case Op::lshr:
    return a.bits >> by;
  case Op::ashr:
    return a.signedBits() >> by;
  case Op::smin:
    return std::min(a.signedBits(), b.signedBits());
  case Op::smax:
    return std::max(a.signedBits(), b.signedBits());
  case Op::umin:
    return std::min(a.bits, b.bits);
  default:
    return std::max(a.bits, b.bits);
  }
}

/// The answer, if the ranges give it.
std::optional<bool> decide(Predicate predicate, Facts a, Facts b) {
  using enum Predicate;
  if (unsigned(predicate) & 1) {
    std::optional<bool> answer = decide(opposite(predicate), a, b);
    return answer ? std::optional(!*answer) : std::nullopt;
  }
  if (predicate == Gt || predicate == Ugt)
    return decide(mirrored(predicate), b, a);
  if (predicate == Eq) {
    if (a.max < b.min || b.max < a.min)
      return false;
    return a.min == a.max && b.min == b.max ? std::optional(true) : std::nullopt;
  }
  if (predicate == Ult) {
    auto hasOneSign = [](const Facts &f) { return f.min >= 0 || f.max < 0; };
    if (!hasOneSign(a) || !hasOneSign(b))
      return b.within(0, 0) ? std::optional(false) : std::nullopt;
    if (a.isNatural() != b.isNatural())
      return a.isNatural();
  }
  if (a.max < b.min)
    return true;
  return a.min >= b.max ? std::optional(false) : std::nullopt;
}

bool comesAfter(const Operand &a, const Operand &b) {
  return std::tuple(a.kind, a.bits, a.offset) > std::tuple(b.kind, b.bits, b.offset);
}

} // namespace

Operand Builder::generic(Op op, unsigned size, ArrayRef<Operand> operands, int32_t imm) {
  Instr instr{.op = op, .imm = imm, .operands = Operands(operands)};
  if (infoOf(op).results == "m")
    return emit(std::move(instr), {{Bank::Mask, 2}})->results[0];
  if (Facts known = facts.derive(instr, size); known.min == known.max)
    return Operand::constant(known.min, size);
  return emit(std::move(instr), {{Bank::Any, size}})->results[0];
}

Operand Builder::simplify(const Instr &instr) {
  ArrayRef<Operand> in = instr.operands;
  switch (instr.op) {
  case Op::compare:
    return compare(Predicate(instr.imm), in[0], in[1]);
  case Op::select:
    return select(in[2], in[0], in[1]);
  case Op::mask_and:
  case Op::mask_or:
  case Op::mask_xor:
    return logic(instr.op, in[0], in[1]);
  case Op::bounded:
    return bounded(in[0], {in[1].signedBits(), in[2].signedBits(), in[3].bits});
  default:
    return in.size() == 1 ? unary(instr.op, in[0]) : binary(instr.op, in[0], in[1]);
  }
}

Operand Builder::unary(Op op, Operand a) {
  a = defined(a);
  if (!a.isConst())
    return generic(op, a.size, a);
  auto bits = uint32_t(a.bits);
  switch (op) {
  case Op::popcount:
    return dword(std::popcount(bits));
  case Op::leading_zeros:
    return dword(bits ? std::countl_zero(bits) : -1);
  case Op::trailing_zeros:
    return dword(bits ? std::countr_zero(bits) : -1);
  case Op::reverse:
    return dword(llvm::reverseBits(bits));
  default:
    return a;
  }
}

Operand Builder::bounded(Operand a, Facts bounds) {
  Facts known = facts[a];
  if (!a.isTemp() || (known.within(bounds.min, bounds.max) && !(known.ones & ~bounds.ones)))
    return a;
  // A few more clear bits are not worth hiding a constant that could become an offset.
  if (const Instr *sum = program.definedBy(a, Op::add);
      sum && sum->operands[1].isConst() && known.within(bounds.min, bounds.max) &&
      std::countr_zero(known.ones) >= std::countr_zero(bounds.ones))
    return a;
  auto number = [&](uint64_t bits) { return Operand::constant(bits, a.size); };
  return generic(Op::bounded, a.size,
                 {a, number(bounds.min), number(bounds.max), number(bounds.ones)});
}

Operand Builder::narrow(Operand a, unsigned depth) {
  if (a.size == 1)
    return a;
  const Instr *source = a.isTemp() ? program[a].definition : nullptr;
  if (source && depth && source->results[0] == a) {
    ArrayRef<Operand> in = source->operands;
    if (source->op == Op::add || source->op == Op::sub || source->op == Op::mul) {
      Operand left = narrow(in[0], depth - 1);
      return binary(source->op, left, narrow(in[1], depth - 1));
    }
    if (source->op == Op::shl && facts[in[1]].within(0, 31))
      return binary(Op::shl, narrow(in[0], depth - 1), in[1]);
  }
  return part(a, 0);
}

std::optional<Operand> Builder::foldWide(Op op, Operand a, Operand b) {
  Facts left = facts[a], right = facts[b];
  bool areNarrow = left.fitsSigned(32) && right.fitsSigned(32);
  if (isBitwise(op)) {
    if (op == Op::bit_and && !((left.ones & right.ones) >> 32)) {
      a = narrow(a);
      return widen(bitAnd(a, narrow(b)), false);
    }
    Operand low = binary(op, part(a, 0), part(b, 0));
    return areNarrow ? widen(low, true) : pack({low, binary(op, part(a, 1), part(b, 1))});
  }
  Facts range = facts.derive({.op = op, .operands = {a, b}}, 2);
  if (op >= Op::smin && op <= Op::umax) {
    if (areNarrow)
      return widen(binary(op, part(a, 0), part(b, 0)), true);
    Predicate order[] = {Predicate::Lt, Predicate::Gt, Predicate::Ult, Predicate::Ugt};
    Operand picked = select(compare(order[unsigned(op) - unsigned(Op::smin)], a, b), a, b);
    return range.fitsSigned(32) ? widen(bounded(part(picked, 0), range), true)
                                : bounded(picked, range);
  }
  if (isShift(op) && b.isConst() && b.bits >= 32) {
    if (op == Op::shl)
      return pack({dword(0), shl(narrow(a), b.bits - 32)});
    return widen(binary(op, part(a, 1), dword(b.bits - 32)), op == Op::ashr);
  }
  if (isShift(op) && !right.within(0, 31))
    return std::nullopt;
  if (op == Op::lshr || op == Op::ashr) {
    if (left.fitsUnsigned(32))
      return widen(binary(Op::lshr, narrow(a), b), false);
    if (op == Op::ashr && left.fitsSigned(32))
      return widen(binary(op, narrow(a), b), true);
    return std::nullopt;
  }
  if (!range.fitsSigned(32))
    return std::nullopt;
  a = narrow(a);
  return widen(bounded(binary(op, a, narrow(b)), range), true);
}

std::optional<Operand> Builder::foldWithConstant(Op op, Operand a, Operand b) {
  auto number = [&](uint64_t bits) { return Operand::constant(bits, a.size); };
  Facts known = facts[a];
  if (b.is(0) && (op == Op::add || op == Op::bit_or || op == Op::bit_xor || isShift(op)))
    return a;
  if (op == Op::mul && std::has_single_bit(b.bits))
    return shl(a, std::countr_zero(b.bits));
  if (op == Op::mul && b.is(-1))
    return sub(number(0), a);
  if (op == Op::bit_and && !(known.ones & ~b.bits))
    return a;
  if ((op == Op::bit_or || op == Op::bit_xor) && !(known.ones & b.bits) && b.signedBits() > 0)
    return add(a, b);

  // A masked offset, `inside ? x + c : far`, is scaled on both sides, which share `x * k`.
  if (const Instr *choice = program.definedBy(a, Op::select);
      choice && op == Op::shl && choice->operands[1].isConst()) {
    Operand inside = binary(op, choice->operands[0], b);
    return select(choice->operands[2], inside, binary(op, choice->operands[1], b));
  }

  const Instr *source = program[a].definition;
  if (!source || source->format() != Format::Generic || source->results[0] != a ||
      source->operands.size() != 2 || !source->operands[1].isConst())
    return std::nullopt;
  Operand x = source->operands[0], c = source->operands[1];
  Op inner = source->op;
  if (inner == op && (op == Op::add || op == Op::mul || isBitwise(op)))
    return binary(op, x, number(evaluate(op, c, b)));
  if (inner == op && isShift(op) && c.bits + b.bits < 32 * a.size)
    return binary(op, x, dword(c.bits + b.bits));
  if (inner == Op::mul && op == Op::shl)
    return mul(x, number(c.bits << b.bits));
  if (inner == Op::shl && op == Op::mul)
    return mul(x, number(b.bits << c.bits));
  if (inner == Op::lshr && op == Op::shl && c == b && a.size == 1)
    return bitAnd(x, dword(~0u << b.bits));
  if (inner == Op::bit_and && (op == Op::lshr || op == Op::ashr) && c.signedBits() >> b.bits == -1)
    return binary(op, x, b);
  if (inner == Op::shl && (op == Op::ashr || (op == Op::lshr && known.isNatural())) &&
      facts.isExact(*source))
    return c.bits >= b.bits ? shl(x, c.bits - b.bits) : ashr(x, b.bits - c.bits);
  if (inner != Op::add)
    return std::nullopt;
  if (op == Op::mul || op == Op::shl)
    return add(binary(op, x, b), number(evaluate(op, c, b)));
  bool disjoint = facts.areDisjoint(x, c);
  if (op == Op::bit_and && !(c.bits & llvm::maskTrailingOnes<uint64_t>(std::bit_width(b.bits))))
    return bitAnd(x, b);
  if (op == Op::bit_and && disjoint)
    return add(bitAnd(x, b), number(c.bits & b.bits));
  if (op == Op::lshr && (disjoint || (unsigned(std::countr_zero(c.bits)) >= b.bits &&
                                      facts[x].isNatural() && c.signedBits() > 0)))
    return add(binary(op, x, b), number(c.bits >> b.bits));
  return std::nullopt;
}

Operand Builder::binary(Op op, Operand a, Operand b) {
  a = defined(a);
  b = defined(b);
  if (isShift(op) && b.isConst())
    b = dword(b.bits & (32 * a.size - 1));
  if (a.isConst() && b.isConst())
    return Operand::constant(evaluate(op, a, b), a.size);
  if ((infoOf(op).traits & Commutes) && comesAfter(a, b))
    std::swap(a, b);
  if (op == Op::sub && b.isConst())
    return add(a, Operand::constant(-b.bits, a.size));
  if (a == b && (op == Op::sub || op == Op::bit_xor))
    return Operand::constant(0, a.size);
  if (a == b && (op == Op::bit_and || op == Op::bit_or))
    return a;
  Facts left = facts[a], right = facts[b];
  if (op == Op::ashr && left.isNatural())
    op = Op::lshr;
  if (op >= Op::smin && op <= Op::umax) {
    bool isSigned = op == Op::smin || op == Op::smax, least = op == Op::smin || op == Op::umin;
    Predicate atMost = isSigned ? Predicate::Le : Predicate::Ule;
    if (a == b || decide(atMost, left, right).value_or(false))
      return least ? a : b;
    if (decide(atMost, right, left).value_or(false))
      return least ? b : a;
  }
  if (b.isConst())
    if (std::optional<Operand> folded = foldWithConstant(op, a, b))
      return *folded;
  if (a.size == 2)
    if (std::optional<Operand> folded = foldWide(op, a, b))
      return *folded;

  // x - (x >> k) * 2^k is the low bits of x.
  for (auto [whole, other] : {std::pair(a, b), std::pair(b, a)}) {
    const Instr *product = op == Op::add ? program.definedBy(other, Op::mul) : nullptr;
    const Instr *shift = product ? program[product->operands[0]].definition : nullptr;
    if (shift && (shift->op == Op::lshr || shift->op == Op::ashr) &&
        shift->results[0] == product->operands[0] && shift->operands[0] == whole &&
        shift->operands[1].isConst() && product->operands[1].is(~0ull << shift->operands[1].bits))
      return bitAnd(whole, Operand::constant(~product->operands[1].bits, a.size));
  }
  if (op == Op::add || op == Op::sub || op == Op::bit_xor || op == Op::bit_or) {
    for (auto [sum, other] : {std::pair(a, b), std::pair(b, a)}) {
      const Instr *inner = program.definedBy(sum, Op::add);
      if (!inner || !inner->operands[1].isConst() || other.isConst())
        continue;
      Operand x = inner->operands[0], c = inner->operands[1];
      if (op == Op::sub)
        return sum == a ? add(sub(x, b), c) : sub(sub(a, x), c);
      if (op == Op::add || (facts.areDisjoint(x, c) && facts.areDisjoint(other, c)))
        return add(binary(op, x, other), c);
    }
  }
  return generic(op, a.size, {a, b});
}

Operand Builder::compare(Predicate predicate, Operand a, Operand b) {
  a = defined(a);
  b = defined(b);
  if (comesAfter(a, b))
    return compare(mirrored(predicate), b, a);
  Facts left = facts[a], right = facts[b];
  if (a == b)
    left = right = facts[dword(0)];
  if (std::optional<bool> answer = decide(predicate, left, right))
    return Operand::mask(*answer);
  if (a.size == 2 && left.fitsSigned(32) && right.fitsSigned(32))
    return compare(predicate, part(a, 0), part(b, 0));
  if (a.size == 2 && left.fitsUnsigned(32) && right.fitsUnsigned(32))
    return compare(isSignedOrder(predicate) ? asUnsigned(predicate) : predicate, part(a, 0),
                   part(b, 0));
  if (a.size == 2 && b.is(0) && (predicate == Predicate::Lt || predicate == Predicate::Ge))
    return compare(predicate, part(a, 1), dword(0));
  if (const Instr *choice = program.definedBy(a, Op::select);
      choice && b.isConst() && choice->operands[0].isConst() && choice->operands[1].isConst())
    return selectMask(choice->operands[2], compare(predicate, choice->operands[0], b),
                      compare(predicate, choice->operands[1], b));
  return generic(Op::compare, 2, {a, b}, int32_t(predicate));
}

Operand Builder::select(Operand condition, Operand a, Operand b) {
  if (!condition.isTemp())
    return condition.bits ? a : b;
  if (a == b || b.isUndef())
    return a;
  if (a.isUndef())
    return b;
  if (const Instr *flip = program.definedBy(condition, Op::mask_xor);
      flip && flip->operands[1].isConst())
    return select(flip->operands[0], b, a);
  // Rounding to bf16 picks `(x >> 16) | quiet` or `y >> 16`. One shift after the choice is enough,
  // and packing the halves takes that in.
  if (const Instr *shift = a.size == 1 ? program.definedBy(b, Op::lshr) : nullptr;
      shift && shift->operands[1].is(16)) {
    const Instr *marked = program.definedBy(a, Op::bit_or);
    Operand mark = marked ? marked->operands[1] : dword(0);
    const Instr *other = program.definedBy(marked ? marked->operands[0] : a, Op::lshr);
    if (other && other->operands[1].is(16) && mark.isConst() && mark.bits <= UINT16_MAX) {
      Operand high = bitOr(other->operands[0], dword(mark.bits << 16));
      return lshr(select(condition, high, shift->operands[0]), 16);
    }
  }
  if (a.size == 1)
    return generic(Op::select, 1, {a, b, condition});
  if (a.size == 2 && facts[a].fitsSigned(32) && facts[b].fitsSigned(32))
    return widen(select(condition, part(a, 0), part(b, 0)), true);
  Values dwords;
  for (unsigned i = 0; i < a.size; ++i)
    dwords.push_back(select(condition, part(a, i), part(b, i)));
  return pack(dwords);
}

Operand Builder::logic(Op op, Operand a, Operand b) {
  a = defined(a);
  b = defined(b);
  if (comesAfter(a, b))
    std::swap(a, b);
  if (a == b)
    return op == Op::mask_xor ? Operand::mask(false) : a;
  if (!b.isConst())
    return generic(op, 2, {a, b});
  if (op != Op::mask_xor)
    return bool(b.bits) == (op == Op::mask_and) ? a : b;
  if (!b.bits)
    return a;
  if (a.isConst())
    return Operand::mask(!a.bits);
  if (const Instr *test = program.definedBy(a, Op::compare))
    return compare(opposite(Predicate(test->imm)), test->operands[0], test->operands[1]);
  if (const Instr *flip = program.definedBy(a, Op::mask_xor); flip && flip->operands[1].isConst())
    return flip->operands[0];
  return generic(op, 2, {a, b});
}

Operand Builder::selectMask(Operand condition, Operand a, Operand b) {
  if (a == b || b.isUndef())
    return a;
  if (a.isUndef())
    return b;
  if (a.is(-1))
    return logic(Op::mask_or, condition, b);
  Operand otherwise = logic(Op::mask_and, maskNot(condition), b);
  return logic(Op::mask_or, b.is(-1) ? a : logic(Op::mask_and, condition, a), otherwise);
}

} // namespace tw::amdgcn
