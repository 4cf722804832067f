// The scalar or vector instructions for each generic operation, and the pairs that make one.
#include "compiler/amdgcn/select/Legalizer.h"

#include <bit>

namespace tw::amdgcn {
namespace {

using Op = Opcode;

struct Forms {
  Op generic, scalar, vector, scalarWide = Op::none, vectorWide = Op::none;
};
constexpr Forms forms[] = {
    {Op::add, Op::s_add_i32, Op::v_add_u32, Op::s_add_u64},
    {Op::sub, Op::s_sub_i32, Op::v_sub_u32, Op::s_sub_u64},
    {Op::mul, Op::s_mul_i32, Op::v_mul_lo_u32},
    {Op::mul_hi_u, Op::s_mul_hi_u32, Op::v_mul_hi_u32},
    {Op::bit_and, Op::s_and_b32, Op::v_and_b32},
    {Op::bit_or, Op::s_or_b32, Op::v_or_b32},
    {Op::bit_xor, Op::s_xor_b32, Op::v_xor_b32},
    {Op::shl, Op::s_lshl_b32, Op::v_lshlrev_b32, Op::s_lshl_b64, Op::v_lshlrev_b64},
    {Op::lshr, Op::s_lshr_b32, Op::v_lshrrev_b32, Op::s_lshr_b64, Op::v_lshrrev_b64},
    {Op::ashr, Op::s_ashr_i32, Op::v_ashrrev_i32, Op::s_ashr_i64, Op::v_ashrrev_i64},
    {Op::smin, Op::s_min_i32, Op::v_min_i32},
    {Op::smax, Op::s_max_i32, Op::v_max_i32},
    {Op::umin, Op::s_min_u32, Op::v_min_u32},
    {Op::umax, Op::s_max_u32, Op::v_max_u32},
    {Op::popcount, Op::s_bcnt1_i32_b32, Op::v_bcnt_u32_b32},
    {Op::leading_zeros, Op::s_flbit_i32_b32, Op::v_ffbh_u32},
    {Op::trailing_zeros, Op::s_ff1_i32_b32, Op::v_ffbl_b32},
    {Op::reverse, Op::s_brev_b32, Op::v_bfrev_b32},
};
const Forms &formsOf(Op op) {
  return *llvm::find_if(forms, [&](const Forms &row) { return row.generic == op; });
}

/// `outer(inner(a, b), c)` is `fused(a, b, c)`.
struct Fusion {
  Op outer, inner, fused;
};
constexpr Fusion fusions[] = {
    {Op::add, Op::shl, Op::v_lshl_add_u32},   {Op::add, Op::mul, Op::v_mad_u32_u24},
    {Op::add, Op::add, Op::v_add3_u32},       {Op::add, Op::bit_xor, Op::v_xad_u32},
    {Op::bit_or, Op::shl, Op::v_lshl_or_b32}, {Op::bit_or, Op::bit_and, Op::v_and_or_b32},
    {Op::bit_or, Op::bit_or, Op::v_or3_b32},  {Op::shl, Op::add, Op::v_add_lshl_u32},
};

bool areAll(const FactTable &facts, const Instr &instr, unsigned bits, bool isSigned) {
  return llvm::all_of(instr.operands, [&](const Operand &operand) {
    return isSigned ? facts[operand].fitsSigned(bits) : facts[operand].fitsUnsigned(bits);
  });
}

} // namespace

Legalizer::Legalizer(Program &program) : Rewriter(program), analysis(program) {
  walk(program.top, [&](const Instr &instr) {
    if (instr.op == Op::add && instr.operands[1].size == 1 && instr.operands[1].isConst() &&
        !analysis.isScalar(instr.results[0]))
      ++addends[instr.operands[1].bits];
  });
}

const Instr *Legalizer::absorbable(const Operand &value, Op op, const Instr &user) const {
  const Instr *inner = program.definedBy(value, op);
  bool fits = inner && analysis.usesOf(value) == 1 && !analysis.isScalar(value) &&
              analysis.depthOf(value) == analysis.depthOf(user.results[0]);
  return fits ? inner : nullptr;
}

std::optional<Operand> Legalizer::extractField(const Instr &old) {
  if (old.op != Op::bit_and && old.op != Op::ashr)
    return std::nullopt;
  bool isSigned = old.op == Op::ashr;
  const Instr *inner = program.definedBy(old.operands[0], isSigned ? Op::shl : Op::lshr);
  if (!inner || !inner->operands[1].isConst() || !old.operands[1].isConst())
    return std::nullopt;
  uint32_t first = inner->operands[1].bits, second = old.operands[1].bits;
  if (isSigned ? first > second : !llvm::isMask_32(second))
    return std::nullopt;
  uint32_t offset = isSigned ? second - first : first,
           width = isSigned ? 32 - second : std::popcount(second);
  Operand source = lookup(inner->operands[0]);
  if (analysis.isScalar(old.results[0]))
    return machine(isSigned ? Op::s_bfe_i32 : Op::s_bfe_u32, {source, dword(offset | width << 16)});
  return machine(isSigned ? Op::v_bfe_i32 : Op::v_bfe_u32, {source, dword(offset), dword(width)});
}

std::optional<Operand> Legalizer::fuse(const Instr &old) {
  for (const Fusion &fusion : fusions)
    for (unsigned i = 0; fusion.outer == old.op && i < (old.has(Commutes) ? 2 : 1); ++i) {
      const Instr *inner = absorbable(old.operands[i], fusion.inner, old);
      // The inner one may have absorbed another already.
      if (!inner || program[lookup(old.operands[i])].definition->operands.size() == 3)
        continue;
      Op op = fusion.fused;
      if (inner->op == Op::mul && !areAll(analysis.facts, *inner, 24, false)) {
        if (!areAll(analysis.facts, *inner, 24, true))
          continue;
        op = Op::v_mad_i32_i24;
      }
      Values in = lookupAll({inner->operands[0], inner->operands[1], old.operands[1 - i]});
      auto isOnBus = [&](const Operand &o) {
        return o.isLiteral() || program.bankOf(o) == Bank::Sgpr;
      };
      // A literal would need an SGPR, which only one that many instructions share is worth.
      constexpr unsigned kManyUses = 8;
      if (llvm::count_if(in, isOnBus) <= 1 &&
          (!in[2].isLiteral() || addends.lookup(in[2].bits) >= kManyUses))
        return machine(op, in);
    }
  return std::nullopt;
}

Operand Legalizer::selectLogic(const Instr &old) {
  for (unsigned i = 0; old.op == Op::mask_and && i < 2; ++i)
    if (const Instr *flip = program.definedBy(old.operands[i], Op::mask_xor);
        flip && flip->operands[1].is(-1))
      return machine(Op::s_andn2_b64, lookupAll({old.operands[1 - i], flip->operands[0]}), 2);
  Op op = old.op == Op::mask_and  ? Op::s_and_b64
          : old.op == Op::mask_or ? Op::s_or_b64
                                  : Op::s_xor_b64;
  return machine(op, lookupAll(old.operands), 2);
}

Operand Legalizer::selectScalar(const Instr &old) {
  if (old.op == Op::compare) {
    Instr instr{.op = Op::s_cselect_b64, .operands = {Operand::mask(true), Operand::mask(false)}};
    addTest(instr, old);
    return emitLegal(std::move(instr), {{Bank::Sgpr, 2}})->results[0];
  }
  if (old.op == Op::select) {
    Instr instr{.op = Op::s_cselect_b32,
                .operands = {lookup(old.operands[0]), lookup(old.operands[1])}};
    addCondition(instr, old.operands[2]);
    return emitLegal(std::move(instr), {{Bank::Sgpr, 1}})->results[0];
  }
  if (std::optional<Operand> field = extractField(old))
    return *field;
  return machine(formsOf(old.op).scalar, lookupAll(old.operands));
}

Operand Legalizer::selectVector(const Instr &old) {
  Values in = lookupAll(old.operands);
  if (old.op == Op::compare)
    return machine((in[0].size == 2 ? Op::v_cmp_eq_u64 : Op::v_cmp_eq_u32) + old.imm, in);
  if (old.op == Op::select)
    return machine(Op::v_cndmask_b32,
                   {lookupSigned(old.operands[1]), lookupSigned(old.operands[0]), in[2]});
  if (std::optional<Operand> field = extractField(old))
    return *field;
  if (std::optional<Operand> fused = fuse(old))
    return *fused;
  if (old.op == Op::mul && areAll(analysis.facts, old, 24, false))
    return machine(Op::v_mul_u32_u24, in);
  if (old.op == Op::mul && areAll(analysis.facts, old, 24, true))
    return machine(Op::v_mul_i32_i24, in);
  if (old.op == Op::popcount)
    in.push_back(dword(0));
  if (formsOf(old.op).vectorWide != Op::none)
    std::swap(in[0], in[1]);
  return machine(formsOf(old.op).vector, in);
}

Operand Legalizer::multiplyAdd(const Instr &product, Operand addend) {
  bool isScalar = analysis.isScalar(product.results[0]);
  bool isSigned =
      !areAll(analysis.facts, product, 32, false) && areAll(analysis.facts, product, 32, true);
  Values in = lookupAll(product.operands);
  Operand a = part(in[0], 0), b = part(in[1], 0), low, high;
  if (isScalar) {
    low = machine(Op::s_mul_i32, {a, b});
    high = machine(isSigned ? Op::s_mul_hi_i32 : Op::s_mul_hi_u32, {a, b});
  } else {
    Operand both = machine(isSigned ? Op::v_mad_i64_i32 : Op::v_mad_u64_u32, {a, b, addend}, 2);
    low = both.part(0);
    high = both.part(1);
  }
  for (unsigned i = 0; i < 2 && !isSigned; ++i)
    if (!analysis.facts[product.operands[i]].fitsUnsigned(32)) {
      Operand cross =
          machine(isScalar ? Op::s_mul_i32 : Op::v_mul_lo_u32, {part(in[i], 1), i ? a : b});
      high = machine(isScalar ? Op::s_add_i32 : Op::v_add_u32, {high, cross});
    }
  return pack({low, high});
}

Operand Legalizer::selectScalarWide(const Instr &old) {
  if (old.op == Op::mul)
    return multiplyAdd(old, qword(0));
  Values in = lookupAll(old.operands);
  if (old.op == Op::add || old.op == Op::sub)
    in = {part(in[0], 0), part(in[1], 0), part(in[0], 1), part(in[1], 1)};
  return machine(formsOf(old.op).scalarWide, in, 2);
}

Operand Legalizer::selectVectorWide(const Instr &old) {
  if (old.op == Op::mul)
    return multiplyAdd(old, qword(0));
  Values in = lookupAll(old.operands);
  if (old.op != Op::add && old.op != Op::sub)
    return machine(formsOf(old.op).vectorWide, {in[1], in[0]}, 2);
  bool adds = old.op == Op::add, hasWideAdd = existsOn(Op::v_lshl_add_u64, program.chip);
  for (unsigned i = 0; adds && i < 2; ++i) {
    if (const Instr *product = absorbable(old.operands[i], Op::mul, old))
      return multiplyAdd(*product, in[1 - i]);
    const Instr *shift = program.definedBy(old.operands[i], Op::shl);
    if (!shift || !shift->operands[1].isConst() || analysis.isScalar(old.operands[i]))
      continue;
    Operand shifted = lookup(shift->operands[0]), by = shift->operands[1];
    Facts range = analysis.facts[shift->operands[0]];
    // The instruction shifts by at most 4.
    if (hasWideAdd && by.bits <= 4 && !range.fitsSigned(33))
      return machine(Op::v_lshl_add_u64, {shifted, by, in[1 - i]}, 2);
    if (by.bits <= 6 && (range.fitsUnsigned(32) || range.fitsSigned(32)))
      return machine(range.isNatural() ? Op::v_mad_u64_u32 : Op::v_mad_i64_i32,
                     {part(shifted, 0), dword(1 << by.bits), in[1 - i]}, 2);
  }
  if (adds && hasWideAdd)
    return machine(Op::v_lshl_add_u64, {in[0], dword(0), in[1]}, 2);
  const Shape shapes[] = {{Bank::Vgpr, 1}, {Bank::Sgpr, 2}};
  const Instr *low = emitLegal({.op = adds ? Op::v_add_co_u32 : Op::v_sub_co_u32,
                                .operands = {part(in[0], 0), part(in[1], 0)}},
                               shapes);
  return pack({low->results[0], machine(adds ? Op::v_addc_co_u32 : Op::v_subb_co_u32,
                                        {part(in[0], 1), part(in[1], 1), low->results[1]})});
}

} // namespace tw::amdgcn
