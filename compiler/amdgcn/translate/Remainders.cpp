// Finds the remainders that affine simplification has taken apart. It writes `8 * (x mod 4) + y` as
//
//   8 * x + y - 32 * (x floordiv 4)
//
// which takes more instructions, and whose range seems to hold negative numbers. Those would make
// every later division signed, and every address 64 bits wide.
#include "compiler/amdgcn/translate/Translator.h"

namespace tw::amdgcn {
namespace {

using Op = Opcode;

constexpr unsigned kDeepestSum = 6;

/// Of a sum that wraps around at 32 bits.
struct Term {
  Operand value;
  uint32_t factor;
};

class Sum {
public:
  explicit Sum(Translator &b) : b(b) {}

  void add(const Operand &value, uint32_t factor, unsigned depth = kDeepestSum) {
    if (!value.isTemp()) {
      constant += factor * uint32_t(value.bits);
      return;
    }
    const Instr *source = b.program[value].definition;
    if (depth && source && source->results[0] == value && !b.divisions.contains(value.id())) {
      ArrayRef<Operand> in = source->operands;
      if (source->op == Op::add || source->op == Op::sub) {
        add(in[0], factor, depth - 1);
        return add(in[1], source->op == Op::add ? factor : -factor, depth - 1);
      }
      if ((source->op == Op::mul || source->op == Op::shl) && in[1].isConst())
        return add(in[0], source->op == Op::mul ? factor * in[1].bits : factor << in[1].bits,
                   depth - 1);
    }
    auto *same = llvm::find_if(terms, [&](const Term &term) { return term.value == value; });
    if (same == terms.end())
      return terms.push_back({value, factor});
    same->factor += factor;
    if (same->factor == 0)
      terms.erase(same);
  }

  /// Replaces `c * x - c * d * (x / d)` by `c * (x % d)`, for one term `x / d`.
  bool foldOne() {
    for (const Term &term : terms)
      if (int32_t(term.factor) < 0)
        for (const Translator::Division &division : divisionsGiving(term.value))
          if (fold(term, division))
            return true;
    return false;
  }

  Operand build() {
    Operand total = dword(0);
    for (const Term &term : terms)
      total = b.add(total, b.mul(term.value, dword(term.factor)));
    return b.add(total, dword(constant));
  }

private:
  const Instr *shiftGiving(const Operand &value) const {
    const Instr *shift = b.program.definedBy(value, Op::lshr);
    shift = shift ? shift : b.program.definedBy(value, Op::ashr);
    return shift && shift->operands[1].isConst() && shift->operands[1].bits < 31 ? shift : nullptr;
  }

  SmallVector<Translator::Division, 2> divisionsGiving(const Operand &value) const {
    if (auto known = b.divisions.find(value.id()); known != b.divisions.end())
      return {known->second};
    const Instr *shift = shiftGiving(value);
    if (!shift)
      return {};
    uint64_t by = shift->operands[1].bits;
    SmallVector<Translator::Division, 2> all{{shift->operands[0], 1u << by}};
    // Two shifts have become one: `x >> 6` is also `(x >> 4) / 4`.
    for (const Term &term : terms)
      if (const Instr *shorter = shiftGiving(term.value);
          shorter && shorter->op == shift->op && shorter->operands[0] == shift->operands[0] &&
          shorter->operands[1].bits < by)
        all.push_back({term.value, 1u << (by - shorter->operands[1].bits)});
    return all;
  }

  bool fold(Term quotient, const Translator::Division &division) {
    if (-quotient.factor % division.divisor)
      return false;
    uint32_t multiple = -quotient.factor / division.divisor;
    Sum dividend(b), rest = *this;
    dividend.add(division.dividend, 1);
    rest.add(division.dividend, -multiple);
    // It pays only if each term of the dividend cancels.
    if (rest.terms.size() + dividend.terms.size() != terms.size())
      return false;
    rest.add(quotient.value, -quotient.factor, 0);
    rest.add(b.remainder(division.dividend, dword(division.divisor), false), multiple, 0);
    terms = rest.terms;
    constant = rest.constant;
    return true;
  }

  Translator &b;
  SmallVector<Term, 8> terms;
  uint32_t constant = 0;
};

} // namespace

Operand Translator::foldRemainders(Operand value) {
  std::optional<Operand> low = value.size == 1 ? value : facts.signExtended(value);
  if (!low || !low->isTemp())
    return value;
  Sum sum(*this);
  sum.add(*low, 1);
  if (!sum.foldOne())
    return value;
  Operand folded = bounded(sum.build(), facts[*low]);
  return value.size == 1 ? folded : widen(folded, true);
}

} // namespace tw::amdgcn
