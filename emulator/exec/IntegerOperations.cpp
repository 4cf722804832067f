// Integer and bit operations, as the ISA guides define them.
#include "emulator/exec/VectorOperations.h"

#include <algorithm>
#include <limits>

namespace tw::emulator {
namespace {

using enum VectorOperation::Option;

template <typename T, typename Wide>
T saturate(Wide value) {
  return std::clamp<Wide>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
}

i64 signed24(u32 value) { return static_cast<i32>(value << 8) >> 8; }
u64 unsigned24(u32 value) { return value & 0xffffff; }

Flagged<u32> add(u32 a, u32 b, u32 carry) {
  u32 sum = a + b + carry;
  return {sum, carry ? sum <= a : sum < a};
}

Flagged<u32> subtract(u32 a, u32 b, u32 borrow) {
  return {a - b - borrow, borrow ? a <= b : a < b};
}
Flagged<u32> orAllOnes(Flagged<u32> sum) { return {sum.flag ? ~0u : sum.value, sum.flag}; }
Flagged<u32> orZero(Flagged<u32> rest) { return {rest.flag ? 0 : rest.value, rest.flag}; }

/// Adds an operation whose 32-bit result wraps, or saturates to `T` with the clamp bit. `Exact`
/// gives the result in 64 bits.
template <typename T, typename Exact>
VectorOperation clampable(const char *types, Exact, u32 options = 0, u32 traits = 0) {
  return {types, lanewise([](u32 a, u32 b, u32 c) { return u32(Exact{}(a, b, c)); }), options,
          traits, lanewise([](u32 a, u32 b, u32 c) { return saturate<T>(Exact{}(a, b, c)); })};
}

void addArithmetic(VectorTable &t) {
  LaneKernel plus = lanewise([](u32 a, u32 b) { return a + b; });
  LaneKernel minus = lanewise([](u32 a, u32 b) { return a - b; });
  LaneKernel reversed = lanewise([](u32 a, u32 b) { return b - a; });
  LaneKernel times = lanewise([](u32 a, u32 b) { return a * b; });
  t["add_u32"] = {"u:uu", plus, 0, 0, lanewise([](u32 a, u32 b) { return a + std::min(b, ~a); })};
  t["sub_u32"] = {"u:uu", minus, 0, 0, lanewise([](u32 a, u32 b) { return a - std::min(a, b); })};
  t["subrev_u32"] = {"u:uu", reversed, 0, 0,
                     lanewise([](u32 a, u32 b) { return b - std::min(a, b); })};
  t["add_i32"] = {"u:uu", plus, 0, 0,
                  lanewise([](i32 a, i32 b) { return saturate<i32>(i64{a} + b); })};
  t["sub_i32"] = {"u:uu", minus, 0, 0,
                  lanewise([](i32 a, i32 b) { return saturate<i32>(i64{a} - b); })};
  t["add_u16"] = {"w:ww", plus};
  t["sub_u16"] = {"w:ww", minus};
  t["subrev_u16"] = {"w:ww", reversed};
  t["add_i16"] = {"s:ss", plus, KeepsHalf};
  t["sub_i16"] = {"s:ss", minus, KeepsHalf};

  t["add_co_u32"] = {"um:uu", lanewise([](u32 a, u32 b) { return add(a, b, 0); }), 0, 0,
                     lanewise([](u32 a, u32 b) { return orAllOnes(add(a, b, 0)); })};
  t["sub_co_u32"] = {"um:uu", lanewise([](u32 a, u32 b) { return subtract(a, b, 0); }), 0, 0,
                     lanewise([](u32 a, u32 b) { return orZero(subtract(a, b, 0)); })};
  t["subrev_co_u32"] = {"um:uu", lanewise([](u32 a, u32 b) { return subtract(b, a, 0); }), 0, 0,
                        lanewise([](u32 a, u32 b) { return orZero(subtract(b, a, 0)); })};
  t["addc_co_u32"] = {"um:uum", lanewise([](u32 a, u32 b, u32 c) { return add(a, b, c); }), 0, 0,
                      lanewise([](u32 a, u32 b, u32 c) { return orAllOnes(add(a, b, c)); })};
  t["subb_co_u32"] = {"um:uum", lanewise([](u32 a, u32 b, u32 c) { return subtract(a, b, c); }), 0,
                      0, lanewise([](u32 a, u32 b, u32 c) { return orZero(subtract(a, b, c)); })};
  t["subbrev_co_u32"] = {"um:uum", lanewise([](u32 a, u32 b, u32 c) { return subtract(b, a, c); }),
                         0, 0,
                         lanewise([](u32 a, u32 b, u32 c) { return orZero(subtract(b, a, c)); })};

  t["add3_u32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) { return a + b + c; })};
  t["xad_u32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) { return (a ^ b) + c; })};
  t["lshl_add_u32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) { return (a << (b & 31)) + c; })};
  t["add_lshl_u32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) { return (a + b) << (c & 31); })};
  // The hardware shifts by at most 4, and takes larger amounts as 0.
  t["lshl_add_u64"] = {
      "q:quq", lanewise([](u64 a, u32 b, u64 c) { return (a << ((b & 7) > 4 ? 0 : b & 7)) + c; }),
      Carries};

  t["mul_lo_u32"] = {"u:uu", times};
  t["mul_lo_u16"] = {
      "w:ww", lanewise([](u32 a, u32 b) { return std::min(a * b, (a * b & 0xffff) | 0x10000); })};
  t["mul_hi_u32"] = {"u:uu", lanewise([](u32 a, u32 b) { return u32(u64{a} * b >> 32); })};
  t["mul_hi_i32"] = {"u:uu", lanewise([](i32 a, i32 b) { return i32(i64{a} * b >> 32); })};
  t["mul_hi_u32_u24"] = {
      "u:uu", lanewise([](u32 a, u32 b) { return u32(unsigned24(a) * unsigned24(b) >> 32); })};
  t["mul_hi_i32_i24"] = {
      "u:uu", lanewise([](u32 a, u32 b) { return i32(signed24(a) * signed24(b) >> 32); })};
  // An input that the types leave out is zero.
  t["mad_u32_u24"] = t["mul_u32_u24"] = clampable<u32>(
      "u:uuu", [](u32 a, u32 b, u32 c) { return unsigned24(a) * unsigned24(b) + c; });
  t["mad_i32_i24"] = t["mul_i32_i24"] =
      clampable<i32>("u:uuu", [](u32 a, u32 b, i32 c) { return signed24(a) * signed24(b) + c; });
  t["mul_u32_u24"].types = t["mul_i32_i24"].types = "u:uu";
  t["mad_u32_u16"] = clampable<u32>("u:wwu", [](u32 a, u32 b, u32 c) { return u64{a} * b + c; });
  t["mad_i32_i16"] = clampable<i32>("u:ssu", [](i32 a, i32 b, i32 c) { return i64{a} * b + c; });
  // The result keeps its low 16 bits, and stays small enough to saturate as a signed number.
  t["mad_legacy_u16"] = t["mad_u16"] = {"w:www", lanewise([](u32 a, u32 b, u32 c) {
                                          u32 sum = a * b + c;
                                          return std::min(sum, (sum & 0xffff) | 0x10000);
                                        })};
  t["mad_legacy_i16"] = t["mad_i16"] = {"s:sss", t["mad_i32_i16"].kernel};
  t["mad_u16"].options = t["mad_i16"].options = KeepsHalf;
  t["mad_u64_u32"] = {"qm:uuq", lanewise([](u32 a, u32 b, u64 c) {
                        u64 sum = u64{a} * b + c;
                        return Flagged<u64>{sum, sum < c};
                      }),
                      Carries};
  t["mad_i64_i32"] = {"qm:uuq", lanewise([](i32 a, i32 b, i64 c) {
                        __int128 sum = __int128{i64{a} * b} + c;
                        return Flagged<u64>{u64(sum), sum < 0};
                      }),
                      Carries};
}

template <typename T>
void addOrdering(VectorTable &t, const std::string &wide, const std::string &narrow) {
  bool isSigned = std::is_signed_v<T>;
  auto add = [&](const std::string &name, bool three, LaneKernel kernel) {
    t[name + wide] = {three ? "u:uuu" : "u:uu", kernel};
    t[name + narrow] = three ? VectorOperation{isSigned ? "s:sss" : "w:www", kernel, KeepsHalf}
                             : VectorOperation{isSigned ? "s:ss" : "w:ww", kernel};
  };
  add("min_", false, lanewise([](T a, T b) { return a < b ? a : b; }));
  add("max_", false, lanewise([](T a, T b) { return a > b ? a : b; }));
  add("min3_", true, lanewise([](T a, T b, T c) -> T { return std::min(std::min(a, b), c); }));
  add("max3_", true, lanewise([](T a, T b, T c) -> T { return std::max(std::max(a, b), c); }));
  add("med3_", true, lanewise([](T a, T b, T c) -> T {
        return std::max(std::min(a, b), std::min(std::max(a, b), c));
      }));
}

void addComparisons(VectorTable &t) {
  const std::tuple<const char *, const char *, LaneKernel> types[] = {
      {"_u16", "m:ww", comparison<u32>()}, {"_i16", "m:ss", comparison<i32>()},
      {"_u32", "m:uu", comparison<u32>()}, {"_i32", "m:uu", comparison<i32>()},
      {"_u64", "m:qq", comparison<u64>()}, {"_i64", "m:qq", comparison<i64>()}};
  for (auto [suffix, signature, kernel] : types) {
    u32 relations = 0;
    for (std::string name : {"f", "lt", "eq", "le", "gt", "ne", "ge", "t"})
      t["cmp_" + name + suffix] = {signature, kernel, 0, 0, nullptr, relations++};
  }
}

u32 permuteBytes(u32 high, u32 low, u32 selectors) {
  u64 bytes = join(low, high);
  u32 result = 0;
#pragma unroll
  for (unsigned shift = 0; shift < 32; shift += 8) {
    u32 selector = selectors >> shift & 0xff;
    u32 byte = selector < 8    ? bytes >> (selector & 7) * 8
               : selector < 12 ? -(bytes >> ((selector & 3) * 16 + 15) & 1)
                               : -u32{selector > 12};
    result |= (byte & 0xff) << shift;
  }
  return result;
}

u32 truthTable(u32 a, u32 b, u32 c, Parameter table) {
  u32 result = 0;
#pragma unroll
  for (unsigned row = 0; row < 8; ++row)
    result |=
        (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & -(table.value >> row & 1);
  return result;
}

void addBitOperations(VectorTable &t) {
  t["mov_b32"] = t["accvgpr_read_b32"] = t["accvgpr_write_b32"] =
      t["accvgpr_mov_b32"] = {"u:u", lanewise([](u32 a) { return a; })};
  t["mov_b64"] = {"q:q", lanewise([](u64 a) { return a; }), Carries};
  t["cndmask_b32"] = {"u:uum", lanewise([](u32 a, u32 b, u32 pick) { return pick ? b : a; }),
                      Selects};
  t["not_b32"] = {"u:u", lanewise([](u32 a) { return ~a; })};
  t["and_b32"] = {"u:uu", lanewise([](u32 a, u32 b) { return a & b; }), Merges};
  t["or_b32"] = {"u:uu", lanewise([](u32 a, u32 b) { return a | b; }), Merges};
  t["xor_b32"] = {"u:uu", lanewise([](u32 a, u32 b) { return a ^ b; })};
  t["xnor_b32"] = {"u:uu", lanewise([](u32 a, u32 b) { return ~(a ^ b); })};
  t["or3_b32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) { return a | b | c; }), Merges};
  t["and_or_b32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) { return (a & b) | c; }), Merges};
  t["lshl_or_b32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) { return a << (b & 31) | c; }),
                      Merges};
  t["bfi_b32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) { return (a & b) | (~a & c); }),
                  Merges};
  LaneKernel table =
      lanewise([](u32 a, u32 b, u32 c, Parameter p) { return truthTable(a, b, c, p); });
  t["bitop3_b32"] = {"u:uuu", table, Merges};
  t["bitop3_b16"] = {"w:www", table, Merges | KeepsHalf};
  t["perm_b32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) { return permuteBytes(a, b, c); }),
                   Merges};
  t["alignbit_b32"] = {
      "u:uuu", lanewise([](u32 a, u32 b, u32 c) { return u32(join(b, a) >> (c & 31)); }), Merges};
  t["alignbyte_b32"] = {
      "u:uuu", lanewise([](u32 a, u32 b, u32 c) { return u32(join(b, a) >> (c & 3) * 8); }),
      Merges};
  t["pack_b32_f16"] = {"u:ww", lanewise([](u32 a, u32 b) { return a | b << 16; }), Merges};

  t["lshlrev_b32"] = {"u:uu", lanewise([](u32 a, u32 b) { return b << (a & 31); })};
  t["lshrrev_b32"] = {"u:uu", lanewise([](u32 a, u32 b) { return b >> (a & 31); })};
  t["ashrrev_i32"] = {"u:uu", lanewise([](u32 a, i32 b) { return b >> (a & 31); })};
  t["lshlrev_b16"] = {"w:ww", lanewise([](u32 a, u32 b) { return b << (a & 15) & 0xffff; })};
  LaneKernel right16 = lanewise([](u32 a, i32 b) { return b >> (a & 15); });
  t["lshrrev_b16"] = {"w:ww", right16};
  t["ashrrev_i16"] = {"s:ws", right16};
  t["lshlrev_b64"] = {"q:uq", lanewise([](u32 a, u64 b) { return b << (a & 63); }), Merges,
                      Shift64};
  t["lshrrev_b64"] = {"q:uq", lanewise([](u32 a, u64 b) { return b >> (a & 63); }), Merges,
                      Shift64};
  t["ashrrev_i64"] = {"q:uq", lanewise([](u32 a, i64 b) { return b >> (a & 63); }), Merges,
                      Shift64};

  t["bfe_u32"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) {
                    return a >> (b & 31) & ((1u << (c & 31)) - 1);
                  })};
  t["bfe_i32"] = {"u:uuu", lanewise([](i32 a, u32 b, u32 c) {
                    unsigned unused = -c & 31;
                    return unused ? i32(u32(a >> (b & 31)) << unused) >> unused : 0;
                  })};
  t["bfm_b32"] = {"u:uu",
                  lanewise([](u32 a, u32 b) { return ((1u << (a & 31)) - 1) << (b & 31); })};
  t["bfrev_b32"] = {"u:u", lanewise([](u32 a) { return __builtin_bitreverse32(a); })};
  t["bcnt_u32_b32"] = {"u:uu", lanewise([](u32 a, u32 b) { return std::popcount(a) + b; })};
  t["ffbh_u32"] = {"u:u", lanewise([](u32 a) { return a ? std::countl_zero(a) : -1; })};
  t["ffbl_b32"] = {"u:u", lanewise([](u32 a) { return a ? std::countr_zero(a) : -1; })};
  t["ffbh_i32"] = {"u:u", lanewise([](i32 a) {
                     u32 differing = a ^ (a >> 31);
                     return differing ? std::countl_zero(differing) : -1;
                   })};
  t["mbcnt_lo_u32_b32"] = t["mbcnt_hi_u32_b32"] = {
      "u:uu", [](const LaneInputs &in, LaneOutputs &out) {
        for (unsigned lane = 0; lane < kLanes; ++lane) {
          u32 below = lowBits(lane) >> in.parameter;
          out.rows[0][lane] =
              std::popcount((*in.rows[0][0])[lane] & below) + (*in.rows[1][0])[lane];
        }
      }};
  t["mbcnt_hi_u32_b32"].parameter = 32;
  t["prng_b32"] = {"u:u", lanewise([](u32 a) { return a << 1 ^ (a >> 31 ? 197 : 0); })};
}

template <unsigned Bits, bool Signed>
i64 dot(u32 a, u32 b, u32 sum) {
  i64 total = Signed ? i64{i32(sum)} : i64{sum};
  auto item = [](u32 word, unsigned shift) -> i64 {
    return Signed ? signExtend(word >> shift, Bits) : word >> shift & lowBits(Bits);
  };
#pragma unroll
  for (unsigned shift = 0; shift < 32; shift += Bits)
    total += item(a, shift) * item(b, shift);
  return total;
}

template <unsigned Bits>
void addDots(VectorTable &t) {
  std::string name = "dot" + std::to_string(32 / Bits), width = std::to_string(Bits);
  t[name + "_u32_u" + width] = clampable<u32>(
      "u:uuu", [](u32 a, u32 b, u32 c) { return dot<Bits, false>(a, b, c); }, 0, Dot);
  t[name + "_i32_i" + width] = t[name + "c_i32_i" + width] =
      clampable<i32>("u:uuu", [](u32 a, u32 b, u32 c) { return dot<Bits, true>(a, b, c); }, 0, Dot);
  t[name + "c_i32_i" + width].options = Accumulates;
}

/// The sum of absolute differences; `Masked` leaves out the items where `b` is zero.
template <unsigned Bits, bool Masked = false>
u64 differences(u32 a, u32 b) {
  u64 total = 0;
  for (unsigned shift = 0; shift < 32; shift += Bits) {
    u32 x = a >> shift & lowBits(Bits), y = b >> shift & lowBits(Bits);
    total += Masked && !y ? 0 : std::max(x, y) - std::min(x, y);
  }
  return total;
}

template <bool Masked>
u64 slidingDifferences(u64 a, u32 b, u64 sums) {
  u64 result = 0;
  for (unsigned step = 0; step < 4; ++step)
    result |= ((differences<8, Masked>(a >> step * 8, b) + (sums >> step * 16)) & 0xffff)
              << step * 16;
  return result;
}

void addMediaOperations(VectorTable &t) {
  t["sad_u8"] =
      clampable<u32>("u:uuu", [](u32 a, u32 b, u32 c) { return differences<8>(a, b) + c; });
  t["sad_u16"] =
      clampable<u32>("u:uuu", [](u32 a, u32 b, u32 c) { return differences<16>(a, b) + c; });
  t["sad_u32"] =
      clampable<u32>("u:uuu", [](u32 a, u32 b, u32 c) { return differences<32>(a, b) + c; });
  t["msad_u8"] =
      clampable<u32>("u:uuu", [](u32 a, u32 b, u32 c) { return differences<8, true>(a, b) + c; });
  t["sad_hi_u8"] =
      clampable<u32>("u:uuu", [](u32 a, u32 b, u32 c) { return (differences<8>(a, b) << 16) + c; });
  t["qsad_pk_u16_u8"] = {
      "q:quq", lanewise([](u64 a, u32 b, u64 c) { return slidingDifferences<false>(a, b, c); })};
  t["mqsad_pk_u16_u8"] = {
      "q:quq", lanewise([](u64 a, u32 b, u64 c) { return slidingDifferences<true>(a, b, c); })};
  t["lerp_u8"] = {"u:uuu", lanewise([](u32 a, u32 b, u32 c) {
                    return (a & b) + ((a ^ b) >> 1 & 0x7f7f7f7f) + ((a ^ b) & c & 0x01010101);
                  })};
  t["sat_pk_u8_i16"] = {"u:u", lanewise([](i32 a) {
                          return u32{saturate<u8, i32>(i16(a))} | saturate<u8>(a >> 16) << 8;
                        })};
  t["ashr_pk_i8_i32"] = {"w:uuu", lanewise([](i32 a, i32 b, u32 c) {
                           return u8(saturate<i8>(a >> (c & 31))) | u8(saturate<i8>(b >> (c & 31)))
                                                                        << 8;
                         }),
                         KeepsHalf};
  t["ashr_pk_u8_i32"] = {"w:uuu", lanewise([](i32 a, i32 b, u32 c) {
                           return saturate<u8>(a >> (c & 31)) | saturate<u8>(b >> (c & 31)) << 8;
                         }),
                         KeepsHalf};
  t["cvt_pk_u16_u32"] = {
      "u:uu", lanewise([](u32 a, u32 b) { return saturate<u16>(a) | u32{saturate<u16>(b)} << 16; }),
      Merges};
  t["cvt_pk_i16_i32"] = {"u:uu", lanewise([](i32 a, i32 b) {
                           return u16(saturate<i16>(a)) | u32{u16(saturate<i16>(b))} << 16;
                         }),
                         Merges};
}

} // namespace

void addIntegerOperations(VectorTable &table) {
  addArithmetic(table);
  addOrdering<u32>(table, "u32", "u16");
  addOrdering<i32>(table, "i32", "i16");
  addComparisons(table);
  addBitOperations(table);
  addDots<16>(table);
  addDots<8>(table);
  addDots<4>(table);
  addMediaOperations(table);
}

} // namespace tw::emulator
