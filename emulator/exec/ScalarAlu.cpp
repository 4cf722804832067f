// Scalar arithmetic. Every operation is a function of two 64-bit values and SCC; the operands'
// widths cut it down.
#include "emulator/exec/Bind.h"
#include "emulator/exec/Wave.h"

#include <algorithm>
#include <unordered_map>

namespace tw::emulator {
namespace {

struct Values {
  u64 a, b;
  /// The result register's old value.
  u64 old;
  bool scc;
  /// Of `a`, in bits.
  unsigned width;

  i64 sa() const { return signExtend(a, width); }
  i64 sb() const { return signExtend(b, width); }
  unsigned shift() const { return b & (width - 1); }
  u64 bitAt(u64 position) const { return u64{1} << (position & (width - 1)); }
};

using Function = u64 (*)(Values &);

enum Flag : u8 {
  ReadsScc = 1,
  /// The function sets SCC.
  SetsScc = 2,
  /// SCC becomes whether the result is not zero.
  TestsResult = 4,
  ReadsOld = 8,
};

/// How undefined bits reach the result.
enum class Flow : u8 {
  /// Any makes all.
  Spreads,
  /// Each bit depends on the same bit of the inputs.
  Bitwise,
  /// The bits of `a` move to where `b` says.
  Moves,
  /// The bits of `a` and `b` are picked, by SCC or by position.
  Picks,
};

struct Operation {
  Function function;
  u8 flags = 0;
  Flow flow = Flow::Spreads;
};

struct Plan {
  Operation operation;
  /// For the saveexec and wrexec forms: EXEC gets the result, and `dst` its old or new value.
  enum : u8 { Plain, SavesExec, WritesExec } exec = Plain;
};

u64 withCarry(Values &v, u64 sum) {
  v.scc = sum >> 32;
  return sum;
}

u64 withOverflow(Values &v, i64 sum) {
  v.scc = sum != static_cast<i32>(sum);
  return sum;
}

u64 choose(Values &v, bool first) {
  v.scc = first;
  return first ? v.a : v.b;
}

template <bool Signed>
u64 extractField(Values &v) {
  unsigned width = std::min(field(v.b, 22, 16), 64u);
  if (!Signed || width == 0)
    return v.a >> v.shift() & lowBits(width);
  return signExtend(v.sa() >> v.shift(), width);
}

u64 leadingZeros(u64 value, unsigned width) {
  value &= lowBits(width);
  return value ? std::countl_zero(value) - (64 - width) : -1;
}

u64 trailingZeros(u64 value, unsigned width) {
  return value & lowBits(width) ? std::countr_zero(value) : -1;
}

/// For each group of `from` bits that is not zero, sets a group of `to` bits.
u64 regroup(u64 value, unsigned from, unsigned to) {
  u64 result = 0;
  for (unsigned group = 0; group < 64 / std::max(from, to); ++group)
    if (value >> group * from & lowBits(from))
      result |= lowBits(to) << group * to;
  return result;
}

#define TW_SCALAR(...) [](Values &v) -> u64 { return __VA_ARGS__; }

/// By mnemonic, without `s_`, and without `_b32` or `_b64` where only the width differs.
const std::unordered_map<std::string_view, Operation> &operations() {
  [[clang::no_destroy]] static const std::unordered_map<std::string_view, Operation> table = {
      {"mov", {TW_SCALAR(v.a), 0, Flow::Picks}},
      {"movk_i32", {TW_SCALAR(v.a)}},
      {"cmov", {TW_SCALAR(v.scc ? v.a : v.old), ReadsScc | ReadsOld, Flow::Picks}},
      {"cmovk_i32", {TW_SCALAR(v.scc ? v.a : v.old), ReadsScc | ReadsOld, Flow::Picks}},
      {"cselect", {TW_SCALAR(v.scc ? v.a : v.b), ReadsScc, Flow::Picks}},

      {"add_u32", {TW_SCALAR(withCarry(v, v.a + v.b)), SetsScc}},
      {"sub_u32", {TW_SCALAR(withCarry(v, v.a - v.b)), SetsScc}},
      {"addc_u32", {TW_SCALAR(withCarry(v, v.a + v.b + v.scc)), ReadsScc | SetsScc}},
      {"subb_u32", {TW_SCALAR(withCarry(v, v.a - v.b - v.scc)), ReadsScc | SetsScc}},
      {"add_i32", {TW_SCALAR(withOverflow(v, v.sa() + v.sb())), SetsScc}},
      {"sub_i32", {TW_SCALAR(withOverflow(v, v.sa() - v.sb())), SetsScc}},
      {"addk_i32", {TW_SCALAR(withOverflow(v, v.sa() + i32(v.old))), SetsScc | ReadsOld}},
      {"lshl1_add_u32", {TW_SCALAR(withCarry(v, (v.a << 1) + v.b)), SetsScc}},
      {"lshl2_add_u32", {TW_SCALAR(withCarry(v, (v.a << 2) + v.b)), SetsScc}},
      {"lshl3_add_u32", {TW_SCALAR(withCarry(v, (v.a << 3) + v.b)), SetsScc}},
      {"lshl4_add_u32", {TW_SCALAR(withCarry(v, (v.a << 4) + v.b)), SetsScc}},
      {"mul_i32", {TW_SCALAR(v.a * v.b)}},
      {"mulk_i32", {TW_SCALAR(v.a * v.old), ReadsOld}},
      {"mul_hi_u32", {TW_SCALAR(v.a * v.b >> 32)}},
      {"mul_hi_i32", {TW_SCALAR(v.sa() * v.sb() >> 32)}},
      {"min_i32", {TW_SCALAR(choose(v, v.sa() < v.sb())), SetsScc}},
      {"min_u32", {TW_SCALAR(choose(v, v.a < v.b)), SetsScc}},
      {"max_i32", {TW_SCALAR(choose(v, v.sa() > v.sb())), SetsScc}},
      {"max_u32", {TW_SCALAR(choose(v, v.a > v.b)), SetsScc}},
      {"abs_i32", {TW_SCALAR(std::abs(v.sa())), TestsResult}},
      {"absdiff_i32", {TW_SCALAR(std::abs(signExtend(v.a - v.b, 32))), TestsResult}},

      {"not", {TW_SCALAR(~v.a), TestsResult, Flow::Bitwise}},
      {"and", {TW_SCALAR(v.a & v.b), TestsResult, Flow::Bitwise}},
      {"or", {TW_SCALAR(v.a | v.b), TestsResult, Flow::Bitwise}},
      {"xor", {TW_SCALAR(v.a ^ v.b), TestsResult, Flow::Bitwise}},
      {"andn1", {TW_SCALAR(~v.a & v.b), TestsResult, Flow::Bitwise}},
      {"andn2", {TW_SCALAR(v.a & ~v.b), TestsResult, Flow::Bitwise}},
      {"orn1", {TW_SCALAR(~v.a | v.b), TestsResult, Flow::Bitwise}},
      {"orn2", {TW_SCALAR(v.a | ~v.b), TestsResult, Flow::Bitwise}},
      {"nand", {TW_SCALAR(~(v.a & v.b)), TestsResult, Flow::Bitwise}},
      {"nor", {TW_SCALAR(~(v.a | v.b)), TestsResult, Flow::Bitwise}},
      {"xnor", {TW_SCALAR(~(v.a ^ v.b)), TestsResult, Flow::Bitwise}},

      {"lshl", {TW_SCALAR(v.a << v.shift()), TestsResult, Flow::Moves}},
      {"lshr", {TW_SCALAR(v.a >> v.shift()), TestsResult, Flow::Moves}},
      {"ashr_i32", {TW_SCALAR(v.sa() >> v.shift()), TestsResult, Flow::Moves}},
      {"ashr_i64", {TW_SCALAR(v.sa() >> v.shift()), TestsResult, Flow::Moves}},
      {"bfe_u32", {extractField<false>, TestsResult, Flow::Moves}},
      {"bfe_u64", {extractField<false>, TestsResult, Flow::Moves}},
      {"bfe_i32", {extractField<true>, TestsResult, Flow::Moves}},
      {"bfe_i64", {extractField<true>, TestsResult, Flow::Moves}},
      {"bfm_b32", {TW_SCALAR(lowBits(v.a & 31) << (v.b & 31))}},
      {"bfm_b64", {TW_SCALAR(lowBits(v.a & 63) << (v.b & 63))}},
      {"brev", {TW_SCALAR(__builtin_bitreverse64(v.a) >> (64 - v.width)), 0, Flow::Moves}},
      {"sext_i32_i8", {TW_SCALAR(signExtend(v.a, 8)), 0, Flow::Moves}},
      {"sext_i32_i16", {TW_SCALAR(signExtend(v.a, 16)), 0, Flow::Moves}},
      {"pack_ll_b32_b16", {TW_SCALAR((v.a & 0xffff) | v.b << 16), 0, Flow::Picks}},
      {"pack_lh_b32_b16", {TW_SCALAR((v.a & 0xffff) | (v.b & 0xffff0000)), 0, Flow::Picks}},
      {"pack_hh_b32_b16", {TW_SCALAR(v.a >> 16 | (v.b & 0xffff0000)), 0, Flow::Picks}},
      {"wqm", {TW_SCALAR(regroup(v.a, 4, 4)), TestsResult, Flow::Moves}},
      {"quadmask", {TW_SCALAR(regroup(v.a, 4, 1)), TestsResult, Flow::Moves}},
      {"bitreplicate_b64", {TW_SCALAR(regroup(v.a, 1, 2)), 0, Flow::Moves}},

      {"bcnt0_i32", {TW_SCALAR(v.width - std::popcount(v.a)), TestsResult}},
      {"bcnt1_i32", {TW_SCALAR(std::popcount(v.a)), TestsResult}},
      {"ff0_i32", {TW_SCALAR(trailingZeros(~v.a, v.width))}},
      {"ff1_i32", {TW_SCALAR(trailingZeros(v.a, v.width))}},
      {"flbit_i32_b32", {TW_SCALAR(leadingZeros(v.a, 32))}},
      {"flbit_i32_b64", {TW_SCALAR(leadingZeros(v.a, 64))}},
      {"flbit_i32", {TW_SCALAR(leadingZeros(v.sa() < 0 ? ~v.a : v.a, 32))}},
      {"flbit_i32_i64", {TW_SCALAR(leadingZeros(v.sa() < 0 ? ~v.a : v.a, 64))}},
      {"bitset0_b32", {TW_SCALAR(v.old & ~v.bitAt(v.a)), ReadsOld}},
      {"bitset1_b32", {TW_SCALAR(v.old | v.bitAt(v.a)), ReadsOld}},
      {"bitset0_b64", {TW_SCALAR(v.old & ~(u64{1} << (v.a & 63))), ReadsOld}},
      {"bitset1_b64", {TW_SCALAR(v.old | u64{1} << (v.a & 63)), ReadsOld}},

      // These have no result register, so their result is just SCC.
      {"bitcmp0", {TW_SCALAR(!(v.a & v.bitAt(v.b))), TestsResult}},
      {"bitcmp1", {TW_SCALAR(v.a >> v.shift() & 1), TestsResult, Flow::Moves}},
      {"cmp_eq_u64", {TW_SCALAR(v.a == v.b), TestsResult}},
      {"cmp_lg_u64", {TW_SCALAR(v.a != v.b), TestsResult}},
      {"cmp_eq_u32", {TW_SCALAR(v.a == v.b), TestsResult}},
      {"cmp_lg_u32", {TW_SCALAR(v.a != v.b), TestsResult}},
      {"cmp_lt_u32", {TW_SCALAR(v.a < v.b), TestsResult}},
      {"cmp_le_u32", {TW_SCALAR(v.a <= v.b), TestsResult}},
      {"cmp_gt_u32", {TW_SCALAR(v.a > v.b), TestsResult}},
      {"cmp_ge_u32", {TW_SCALAR(v.a >= v.b), TestsResult}},
      {"cmp_eq_i32", {TW_SCALAR(v.a == v.b), TestsResult}},
      {"cmp_lg_i32", {TW_SCALAR(v.a != v.b), TestsResult}},
      {"cmp_lt_i32", {TW_SCALAR(v.sa() < v.sb()), TestsResult}},
      {"cmp_le_i32", {TW_SCALAR(v.sa() <= v.sb()), TestsResult}},
      {"cmp_gt_i32", {TW_SCALAR(v.sa() > v.sb()), TestsResult}},
      {"cmp_ge_i32", {TW_SCALAR(v.sa() >= v.sb()), TestsResult}},
  };
  return table;
}

#undef TW_SCALAR

Taint undefinedResult(Wave &wave, const Instruction &inst, const Operation &operation,
                      const Values &in) {
  Taint a = wave.undefined.bits(inst.src[0], inst), b = wave.undefined.bits(inst.src[1], inst);
  Taint old = operation.flags & ReadsOld ? wave.undefined.bits(inst.dst, inst) : Taint{};
  Taint scc = operation.flags & ReadsScc ? wave.undefined.get(kScc, inst) : Taint{};
  Taint any = a | b | old | scc;
  auto apply = [&](u64 first, u64 second) {
    Values values{first, second, old.mask, in.scc, in.width};
    return operation.function(values);
  };
  if (!any || scc || operation.flow == Flow::Spreads || (operation.flow == Flow::Moves && b))
    return any.spread();
  if (operation.flow != Flow::Bitwise)
    return {apply(a.mask, operation.flow == Flow::Moves ? in.b : b.mask), any.origin};
  u64 actual = apply(in.a, in.b);
  return {(actual ^ apply(in.a ^ a.mask, in.b)) | (actual ^ apply(in.a, in.b ^ b.mask)) |
              (actual ^ apply(in.a ^ a.mask, in.b ^ b.mask)),
          any.origin};
}

void execute(Wave &wave, const Instruction &inst) {
  const Plan &plan = inst.planAs<Plan>();
  const Operation &operation = plan.operation;
  Values values{wave.scalar(inst.src[0]), wave.scalar(inst.src[1]), wave.scalar(inst.dst),
                wave.scalars[kScc] != 0, 32u * inst.src[0].dwords};
  u64 kept = inst.dst.dwords > 1 ? ~u64{0} : 0xffffffff;
  Taint taint = wave.tainted ? undefinedResult(wave, inst, operation, values) & kept : Taint{};
  u64 result = operation.function(values) & kept;
  if (operation.flags & (SetsScc | TestsResult))
    wave.scalars[kScc] = operation.flags & SetsScc ? values.scc : result != 0;
  if (inst.dst)
    wave.setScalar(inst.dst, plan.exec == Plan::SavesExec ? values.b : result);
  if (plan.exec != Plan::Plain)
    wave.setScalar(inst.dst2, result);
  if (!wave.tainted)
    return;
  if (plan.exec != Plan::Plain)
    wave.setUndefinedBits(inst.dst2, taint);
  if (inst.dst)
    wave.setUndefinedBits(inst.dst, taint);
  if (operation.flags & (SetsScc | TestsResult))
    wave.undefined.set(kScc, 1, result & ~taint.mask ? Taint{} : taint.spread());
}

} // namespace

bool bindScalarAlu(Instruction &inst) {
  std::string spelling = inst.mnemonic;
  if (spelling.starts_with("s_cmpk"))
    spelling.erase(5, 1);
  std::string_view name = spelling;
  consume(name, "s_");
  Plan plan{};
  if (consumeBack(name, "_saveexec_b64"))
    plan.exec = Plan::SavesExec;
  else if (consumeBack(name, "_wrexec_b64"))
    plan.exec = Plan::WritesExec;
  if (!operations().contains(name) && !consumeBack(name, "_b32"))
    consumeBack(name, "_b64");
  auto found = operations().find(name);
  if (found == operations().end())
    return false;
  plan.operation = found->second;

  if (inst.encoding == Encoding::Sopk)
    inst.addSource(Operand::constant(name.ends_with("u32") ? field(inst.words[0], 15, 0)
                                                           : signExtend(inst.words[0], 16)));
  if (inst.size == 8 && name.ends_with("i64") && field(inst.words[0], 7, 0) == 255)
    inst.src[0].value = signExtend(inst.words[1], 32);
  if (plan.exec != Plan::Plain) {
    inst.dst2 = Operand::scalar(kExec, 2);
    inst.addSource(inst.dst2);
  }
  if (plan.operation.flags & ReadsScc)
    inst.reads.add(kScc);
  if (plan.operation.flags & ReadsOld)
    inst.reads.add(inst.dst);
  if (plan.operation.flags & (SetsScc | TestsResult))
    inst.writes.add(kScc);
  inst.bind(execute, plan);
  return true;
}

} // namespace tw::emulator
