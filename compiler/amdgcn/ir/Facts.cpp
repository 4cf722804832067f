#include "compiler/amdgcn/ir/Facts.h"

#include <bit>

namespace tw::amdgcn {
namespace {

using Op = Opcode;

/// Lets the range and the bits sharpen each other.
Facts tightened(Facts facts, unsigned size) {
  facts.ones &= Facts::anything(size).ones;
  if (!(facts.ones >> (32 * size - 1))) {
    facts.min = std::max<int64_t>(facts.min, 0);
    facts.max = std::min<int64_t>(facts.max, facts.ones);
  }
  if (facts.min >= 0)
    facts.ones &= llvm::maskTrailingOnes<uint64_t>(std::bit_width(uint64_t(facts.max)));
  return facts.min <= facts.max ? facts : Facts::anything(size);
}

Facts either(const Facts &a, const Facts &b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max), a.ones | b.ones};
}

uint64_t above(unsigned zeros) { return zeros >= 64 ? 0 : ~0ull << zeros; }

} // namespace

Facts FactTable::operator[](const Operand &operand) const {
  if (operand.isConst())
    return {operand.signedBits(), operand.signedBits(), operand.bits};
  if (!operand.isTemp() || operand.id() >= known.size() || !known[operand.id()])
    return Facts::anything(operand.size);
  const Facts &whole = *known[operand.id()];
  if (operand.size == program[operand].size)
    return whole;
  if (operand.offset)
    return {whole.min >> 32, whole.max >> 32, whole.ones >> 32};
  return tightened(whole.fitsSigned(32) ? whole : Facts{INT32_MIN, INT32_MAX, whole.ones}, 1);
}

bool FactTable::isSignOf(const Operand &high, const Operand &low) const {
  if (high.is(0))
    return (*this)[low].isNatural();
  const Instr *shift = program.definedBy(high, Op::ashr);
  return shift && shift->operands[0] == low && shift->operands[1].is(31);
}

std::optional<Operand> FactTable::signExtended(const Operand &pair) const {
  const Instr *parts = program.definedBy(pair, Op::pack);
  if (parts && pair.size == 2 && isSignOf(parts->operands[1], parts->operands[0]))
    return parts->operands[0];
  return std::nullopt;
}

std::optional<Facts> FactTable::exactly(const Instr &instr, unsigned size) const {
  Facts a = (*this)[instr.operands[0]], b = (*this)[instr.operands[1]];
  __int128 least, greatest;
  if (instr.op == Op::add) {
    least = __int128(a.min) + b.min;
    greatest = __int128(a.max) + b.max;
  } else if (instr.op == Op::sub) {
    least = __int128(a.min) - b.max;
    greatest = __int128(a.max) - b.min;
  } else {
    if (instr.op == Op::shl) {
      if (!b.within(0, 32 * size - 2))
        return std::nullopt;
      b = {int64_t(1) << b.min, int64_t(1) << b.max};
    }
    std::tie(least, greatest) = std::minmax({__int128(a.min) * b.min, __int128(a.min) * b.max,
                                             __int128(a.max) * b.min, __int128(a.max) * b.max});
  }
  Facts all = Facts::anything(size);
  if (least < all.min || greatest > all.max)
    return std::nullopt;
  return Facts{int64_t(least), int64_t(greatest)};
}

bool FactTable::isExact(const Instr &instr) const {
  return exactly(instr, instr.operands[0].size).has_value();
}

Facts FactTable::derive(const Instr &instr, unsigned size, unsigned index) const {
  auto at = [&](unsigned i) { return (*this)[instr.operands[i]]; };
  auto arithmetic = [&](uint64_t ones) {
    Facts facts = exactly(instr, size).value_or(Facts::anything(size));
    facts.ones = ones;
    return facts;
  };
  Facts facts = Facts::anything(size);
  switch (instr.op) {
  case Op::add:
  case Op::sub: {
    uint64_t ones = at(0).ones | at(1).ones;
    bool carries = instr.op == Op::sub || (at(0).ones & at(1).ones);
    facts = arithmetic(carries ? above(std::countr_zero(ones)) : ones);
    break;
  }
  case Op::mul:
    facts = arithmetic(above(std::countr_zero(at(0).ones) + std::countr_zero(at(1).ones)));
    break;
  case Op::shl:
    facts = arithmetic(instr.operands[1].isConst() ? at(0).ones << (at(1).min & (32 * size - 1))
                                                   : above(std::countr_zero(at(0).ones)));
    break;
  case Op::lshr:
  case Op::ashr: {
    Facts a = at(0), by = at(1);
    if (!by.within(0, 32 * size - 1))
      by = {0, 32 * size - 1};
    if (instr.op == Op::ashr || a.isNatural())
      facts = {std::min(a.min >> by.min, a.min >> by.max),
               std::max(a.max >> by.min, a.max >> by.max)};
    if (instr.op == Op::lshr && by.min == by.max)
      facts.ones = a.ones >> by.min;
    break;
  }
  case Op::mul_hi_u: {
    auto greatest = [](const Facts &f) { return f.isNatural() ? uint64_t(f.max) : f.ones; };
    if (uint64_t most = greatest(at(0)) * greatest(at(1)) >> 32; most <= INT32_MAX)
      facts = {0, int64_t(most)};
    break;
  }
  case Op::bit_and:
    facts.ones = at(0).ones & at(1).ones;
    for (unsigned i : {0, 1})
      if (at(i).isNatural())
        facts.max = std::min(facts.max, at(i).max);
    break;
  case Op::bit_or:
  case Op::bit_xor:
    facts.ones = at(0).ones | at(1).ones;
    break;
  case Op::smin:
    facts = either(at(0), at(1));
    facts.max = std::min(at(0).max, at(1).max);
    break;
  case Op::smax:
    facts = either(at(0), at(1));
    facts.min = std::max(at(0).min, at(1).min);
    break;
  case Op::umin:
    facts = either(at(0), at(1));
    for (unsigned i : {0, 1})
      if (at(i).isNatural())
        facts = {std::max<int64_t>(facts.min, 0), std::min(facts.max, at(i).max), facts.ones};
    break;
  case Op::umax:
  case Op::select:
    facts = either(at(0), at(1));
    break;
  case Op::when:
    facts = either((*this)[instr.regions[0].terminator().operands[index]],
                   (*this)[instr.regions[1].terminator().operands[index]]);
    break;
  case Op::popcount:
    facts = {0, 32};
    break;
  case Op::bounded:
    facts = {std::max(at(0).min, at(1).min), std::min(at(0).max, at(2).min),
             at(0).ones & at(3).ones};
    break;
  case Op::prefer_scalar:
  case Op::v_readfirstlane_b32:
    facts = at(0);
    break;
  case Op::pack:
    if (size == 2 && isSignOf(instr.operands[1], instr.operands[0]))
      facts = {at(0).min, at(0).max, at(0).ones | at(1).ones << 32};
    else if (size == 2)
      facts = {int64_t(uint64_t(at(1).min) << 32), int64_t(uint64_t(at(1).max) << 32 | at(0).ones),
               at(0).ones | at(1).ones << 32};
    break;
  case Op::v_mbcnt_lo_u32_b32:
  case Op::v_mbcnt_hi_u32_b32:
    if (at(1).fitsUnsigned(30))
      facts = {0, at(1).max + (instr.op == Op::v_mbcnt_lo_u32_b32 ? 32 : 31)};
    break;
  case Op::global_load_ubyte:
  case Op::flat_load_ubyte:
  case Op::scratch_load_ubyte:
  case Op::buffer_load_ubyte:
  case Op::ds_read_u8:
    facts.ones = 0xff;
    break;
  case Op::global_load_ushort:
  case Op::flat_load_ushort:
  case Op::scratch_load_ushort:
  case Op::buffer_load_ushort:
  case Op::ds_read_u16:
  case Op::v_cvt_f16_f32:
    facts.ones = 0xffff;
    break;
  default:
    break;
  }
  return tightened(facts, size);
}

void FactTable::record(const Instr &instr) {
  known.resize(program.values.size());
  for (auto [i, result] : llvm::enumerate(instr.results))
    if (result.size <= 2 && program[result].bank == Bank::Any)
      known[result.id()] = derive(instr, result.size, i);
}

} // namespace tw::amdgcn
