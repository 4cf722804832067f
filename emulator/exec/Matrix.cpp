// MFMA: D = A * B + C over `blocks` independent M x M products ("Matrix Arithmetic
// Instructions" in the ISA guides).
//
// An operand is first unpacked to a table [item][lane]. In that table a row of B, and a row of C or
// D, is M consecutive lanes, so the product is rows of fused multiply-adds on host vectors.
//
// A sparse MFMA has only two of each four elements of A along k, and an index register that says
// which. Its operands are bound as A, B, D and the indices.
#include "emulator/base/Floats.h"
#include "emulator/exec/Bind.h"
#include "emulator/exec/Wave.h"

#include <algorithm>
#include <utility>

namespace tw::emulator {
namespace {

constexpr unsigned kMaxItems = 32;
constexpr unsigned kMaxDepth = 128;

struct Factor {
  enum Type : u8 { F64, F32, Xf32, F16, Bf16, I8, Narrow } type = F32;
  const SmallFloat *format = nullptr;
  unsigned bits = 32;
  /// For each k, the place of element 0 of block 0 in the unpacked table.
  u16 places[kMaxDepth] = {};
  /// If not empty, the lane that each lane is read from.
  std::vector<u8> lanes;
  /// Which byte of the scale operand applies.
  unsigned scaleShift = 0;
  bool negated = false;
};

struct Plan {
  unsigned size = 0;
  unsigned depth = 0;
  unsigned blocks = 1;
  unsigned items = 0;
  Factor factors[2];
  /// For each block and row of C and D, its place in the table.
  u16 rows[kLanes] = {};
  bool integer = false;
  bool flushes = false;
  bool scaled = false;
  bool negatesSum = false;
  bool sparse = false;
  /// Where the chosen set begins in the index register.
  unsigned indexShift = 0;

  unsigned itemsOf(unsigned which) const { return sparse && which == 0 ? items / 2 : items; }
};

template <typename T>
struct alignas(64) Table {
  T values[kMaxItems * kLanes];
};

double doubleAt(const Row *rows, unsigned lane) {
  return std::bit_cast<double>(join(rows[0][lane], rows[1][lane]));
}

template <typename T>
void unpackItem(const Row *rows, const Factor &factor, unsigned item, bool flushes,
                T *__restrict to) {
  unsigned at = item * factor.bits, shift = at % 32;
  const Row *from = rows + at / 32;
  auto each = [&](auto function) {
    for (unsigned lane = 0; lane < kLanes; ++lane)
      to[lane] = function((*from)[lane] >> shift);
  };
  switch (factor.type) {
  case Factor::F64:
    for (unsigned lane = 0; lane < kLanes; ++lane)
      to[lane] = factor.negated ? -doubleAt(from, lane) : doubleAt(from, lane);
    return;
  case Factor::F32:
    return each([](u32 x) { return asFloat(x); });
  case Factor::Xf32:
    return each(
        [](u32 x) { return std::isnan(asFloat(x)) ? asFloat(x) : asFloat(x & 0xffffe000); });
  case Factor::F16:
    return each([=](u32 x) { return fromHalf(flushes ? flushHalf(x) : x); });
  case Factor::Bf16:
    return each([=](u32 x) { return asFloat(flushes ? flushFloat(x << 16) : x << 16); });
  case Factor::I8:
    return each([](u32 x) { return static_cast<i8>(x); });
  case Factor::Narrow:
    const float *values = factor.format->table();
    const Row &next = from[shift + factor.bits > 32];
    for (unsigned lane = 0; lane < kLanes; ++lane)
      to[lane] = values[join((*from)[lane], next[lane]) >> shift & lowBits(factor.bits)];
  }
}

template <typename T>
void unpack(Wave &wave, const Instruction &inst, unsigned which, Table<T> &table) {
  const Plan &plan = inst.planAs<Plan>();
  const Factor &factor = plan.factors[which];
  for (unsigned item = 0; item < plan.itemsOf(which); ++item) {
    T *values = table.values + item * kLanes;
    unpackItem(&wave.row(inst.src[which]), factor, item, plan.flushes, values);
    if (factor.lanes.empty())
      continue;
    T original[kLanes];
    std::copy_n(values, kLanes, original);
    for (unsigned lane = 0; lane < kLanes; ++lane)
      values[lane] = original[factor.lanes[lane]];
  }
  if (!plan.scaled)
    return;
  Row spare;
  const Row &scales = wave.read(inst.src[3 + which], 0, spare);
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    u64 exponent = scales[lane] >> factor.scaleShift & 0xff;
    double scale = exponent == 255 ? NAN : std::bit_cast<double>((exponent + 1023 - 127) << 52);
    for (unsigned k = lane / plan.size * 32, end = k + 32; k < end; ++k)
      table.values[factor.places[k] + lane % plan.size] *= scale;
  }
}

/// Four rows at a time keep the host's multipliers busy.
template <typename T, unsigned Size>
[[gnu::always_inline]] inline void multiply(const Plan &plan, const T *a, const T *b, T *sums) {
  constexpr unsigned kWidth = std::min(Size, 16u);
  using Vector [[gnu::vector_size(kWidth * sizeof(T))]] = T;
  for (unsigned row = 0; row < plan.blocks * Size; row += 4) {
    for (unsigned column = 0; column < Size; column += kWidth) {
      Vector sum[4];
#pragma unroll
      for (unsigned r = 0; r < 4; ++r)
        std::memcpy(&sum[r], sums + plan.rows[row + r] + column, sizeof(Vector));
      const T *columns = b + row / Size * Size + column;
      for (unsigned k = 0; k < plan.depth; ++k) {
        Vector right;
        std::memcpy(&right, columns + plan.factors[1].places[k], sizeof right);
        const T *left = a + plan.factors[0].places[k] + row;
#pragma unroll
        for (unsigned r = 0; r < 4; ++r)
          sum[r] = __builtin_elementwise_fma(left[r] - Vector{}, right, sum[r]);
      }
#pragma unroll
      for (unsigned r = 0; r < 4; ++r)
        std::memcpy(sums + plan.rows[row + r] + column, &sum[r], sizeof(Vector));
    }
  }
}

template <typename T>
void multiply(const Plan &plan, const T *a, const T *b, T *sums) {
  if (plan.size == 4)
    multiply<T, 4>(plan, a, b, sums);
  else if (plan.size == 16)
    multiply<T, 16>(plan, a, b, sums);
  else
    multiply<T, 32>(plan, a, b, sums);
}

template <typename T>
void multiplySparse(const Plan &plan, const T *a, const Row &indices, const T *b, T *sums) {
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    T *__restrict sum = sums + plan.rows[lane % plan.size];
    for (unsigned item = 0; item < plan.itemsOf(0); ++item) {
      unsigned index = indices[lane] >> (plan.indexShift + 2 * item) & 3;
      const T *right =
          b + plan.factors[1].places[lane / plan.size * plan.items + item / 2 * 4 + index];
      for (unsigned column = 0; column < plan.size; ++column)
        sum[column] = std::fma(a[item * kLanes + lane], right[column], sum[column]);
    }
  }
}

/// An element of D is undefined if its row of A, its column of B or its C is.
void propagateUndefined(Wave &wave, const Instruction &inst) {
  const Plan &plan = inst.planAs<Plan>();
  // Bit block * size + n: row n of A, or column n of B.
  Taint lines[2];
  for (unsigned which = 0; which < 2; ++which) {
    Taint taint = wave.undefined.lanes(inst.src[which], inst) |
                  wave.undefined.lanes(inst.src[3 + which], inst);
    const std::vector<u8> &lanes = plan.factors[which].lanes;
    lines[which].origin = taint.origin;
    for (unsigned lane = 0; taint && lane < kLanes; ++lane)
      if (bit(taint.mask, lanes.empty() ? lane : lanes[lane]))
        lines[which].mask |= u64{1} << lane % (plan.size * plan.blocks);
  }
  unsigned dwordsPerItem = plan.factors[0].type == Factor::F64 ? 2 : 1;
  Taint results[kMaxItems];
  for (unsigned row = 0; row < plan.size * plan.blocks; ++row) {
    Taint columns{lines[1].mask >> row / plan.size * plan.size, lines[1].origin};
    columns = ((lines[0] & u64{1} << row).spread() | columns) & lowBits(plan.size);
    results[plan.rows[row] / kLanes] |= {columns.mask << plan.rows[row] % kLanes, columns.origin};
  }
  Taint sums[kMaxItems];
  for (unsigned dword = 0; dword < inst.dst.dwords; ++dword)
    sums[dword] = wave.undefined.lanes(inst.src[2], dword, inst);
  for (unsigned dword = 0; dword < inst.dst.dwords; ++dword)
    wave.undefined.set(inst.dst.first + dword, kAllLanes,
                       results[dword / dwordsPerItem] | sums[dword]);
}

/// A constant C stands for every element.
const Row &accumulator(Wave &wave, const Instruction &inst, unsigned dword, Row &spare) {
  return wave.read(inst.src[2], inst.src[2].kind == Operand::Vector ? dword : 0, spare);
}

/// For 32-bit results. Sums of i8 products are exact in f32.
template <typename T>
void execute(Wave &wave, const Instruction &inst) {
  const Plan &plan = inst.planAs<Plan>();
  if (wave.tainted)
    propagateUndefined(wave, inst);
  Table<T> a, b, sums;
  unpack(wave, inst, 0, a);
  unpack(wave, inst, 1, b);
  // D may overlap part of C, so all of C is read first.
  Row spare, integers[kMaxItems];
  for (unsigned dword = 0; dword < inst.dst.dwords; ++dword) {
    const Row &c = accumulator(wave, inst, dword, spare);
    if (plan.integer)
      integers[dword] = c;
    u32 kept = plan.integer ? 0 : ~0u;
    for (unsigned lane = 0; lane < kLanes; ++lane)
      sums.values[dword * kLanes + lane] = asFloat(c[lane] & kept);
  }
  if (plan.sparse)
    multiplySparse(plan, a.values, wave.row(inst.src[3]), b.values, sums.values);
  else
    multiply(plan, a.values, b.values, sums.values);
  for (unsigned dword = 0; dword < inst.dst.dwords; ++dword) {
    const T *sum = sums.values + dword * kLanes;
    Row &d = wave.row(inst.dst, dword);
    if (plan.integer) {
      for (unsigned lane = 0; lane < kLanes; ++lane)
        d[lane] = integers[dword][lane] + static_cast<i32>(sum[lane]);
    } else if (plan.flushes) {
      for (unsigned lane = 0; lane < kLanes; ++lane)
        d[lane] = flushFloat(asBits(sum[lane]));
    } else {
      for (unsigned lane = 0; lane < kLanes; ++lane)
        d[lane] = asBits(sum[lane]);
    }
  }
}

void executeDouble(Wave &wave, const Instruction &inst) {
  const Plan &plan = inst.planAs<Plan>();
  if (wave.tainted)
    propagateUndefined(wave, inst);
  Table<double> a, b, sums;
  unpack(wave, inst, 0, a);
  unpack(wave, inst, 1, b);
  const Operand &c = inst.src[2];
  unsigned count = inst.dst.dwords / 2 * kLanes;
  for (unsigned at = 0; at < count; ++at) {
    double value = c.kind == Operand::Vector ? doubleAt(&wave.row(c, at / kLanes * 2), at % kLanes)
                                             : std::bit_cast<double>(wave.scalar(c));
    sums.values[at] = plan.negatesSum ? -value : value;
  }
  multiply(plan, a.values, b.values, sums.values);
  for (unsigned at = 0; at < count; ++at)
    for (unsigned half = 0; half < 2; ++half)
      wave.row(inst.dst, at / kLanes * 2 + half)[at % kLanes] =
          std::bit_cast<u64>(sums.values[at]) >> 32 * half;
}

/// `name` is what follows the shape in the mnemonic, such as `_4b_f16`, `bf16_1k` or `_bf8_fp8`.
Factor factorType(std::string_view name, unsigned which, u32 selector, const Chip &chip) {
  auto has = [&](std::string_view part) { return name.find(part) != name.npos; };
  auto narrow = [](const SmallFloat *format) {
    return Factor{Factor::Narrow, format, format->bits()};
  };
  if (has("f8f6f4")) {
    const SmallFloat *formats[] = {&kE4M3, &kE5M2, &kE2M3, &kE3M2, &kE2M1};
    return narrow(formats[selector < 5 ? selector : 0]);
  }
  if (has("fp8") || has("bf8"))
    return narrow(findSmallFloat(name.substr(1 + 4 * which, 3), chip.arch == Arch::Gfx950));
  return has("xf32")   ? Factor{Factor::Xf32}
         : has("f32")  ? Factor{Factor::F32}
         : has("f64")  ? Factor{Factor::F64, nullptr, 64}
         : has("bf16") ? Factor{Factor::Bf16, nullptr, 16}
         : has("f16")  ? Factor{Factor::F16, nullptr, 16}
                       : Factor{Factor::I8, nullptr, 8};
}

void layOut(Plan &plan) {
  unsigned size = plan.size, groups = kLanes / size / plan.blocks;
  for (Factor &factor : plan.factors) {
    // 32 bytes in a lane are dealt out 16 at a time.
    unsigned run = plan.items * factor.bits == 256 ? plan.items / 2 : plan.items;
    for (unsigned k = 0; k < plan.depth; ++k)
      factor.places[k] =
          (k / run / groups * run + k % run) * kLanes + k / run % groups * size * plan.blocks;
  }
  bool isDouble = plan.factors[0].type == Factor::F64;
  for (unsigned block = 0; block < plan.blocks; ++block) {
    for (unsigned i = 0; i < size; ++i) {
      auto [item, lane] = size == 32   ? std::pair(16 * block + i / 8 * 4 + i % 4, i / 4 % 2 * 32)
                          : size == 16 ? isDouble ? std::pair(i / 4, i % 4 * 16)
                                                  : std::pair(4 * block + i % 4, i / 4 * 16)
                          : isDouble   ? std::pair(0u, 4 * block + 16 * i)
                                       : std::pair(i, 4 * block);
      plan.rows[block * size + i] = item * kLanes + lane;
    }
  }
}

/// Each group of 2^cbsz blocks takes A from its block `abid`, as AMD's matrix instruction
/// calculator has it.
void setBroadcasts(Plan &plan, u32 cbsz, u32 abid, u32 blgp) {
  unsigned span = plan.size << cbsz;
  for (unsigned lane = 0; lane < kLanes; ++lane) {
    if (cbsz && plan.blocks > 1)
      plan.factors[0].lanes.push_back((lane / span * span + abid * plan.size + lane % plan.size) %
                                      kLanes);
    if (blgp)
      plan.factors[1].lanes.push_back(blgp < 3    ? lane % 32 + 32 * (blgp - 1)
                                      : blgp == 3 ? (lane + 16) % kLanes
                                                  : lane % 16 + 16 * (blgp - 4));
  }
}

unsigned passesOf(const Plan &plan, const Chip &chip) {
  const Factor &a = plan.factors[0], &b = plan.factors[1];
  if (a.type == Factor::F64)
    return plan.size == 4 ? 4 : chip.arch == Arch::Gfx950 ? 16 : 8;
  if (plan.size == 4)
    return 2;
  bool slow = chip.arch == Arch::Gfx90a || plan.blocks > 1 || a.type == Factor::F32 ||
              (!plan.sparse && plan.items == 32 && (a.bits == 8 || b.bits == 8));
  return plan.size / (slow ? 2 : 4);
}

} // namespace

bool bindMatrix(Instruction &inst, const Chip &chip) {
  std::string_view name = inst.mnemonic;
  Plan plan;
  plan.scaled = consume(name, "v_mfma_scale_");
  plan.sparse = consume(name, "v_smfmac_");
  if (!plan.scaled && !plan.sparse && !consume(name, "v_mfma_"))
    return false;
  plan.integer = consume(name, "i32_");
  if (!plan.integer && !consume(name, "f32_") && !consume(name, "f64_"))
    return false;
  for (unsigned *extent : {&plan.size, &plan.size, &plan.depth}) {
    consume(name, "x");
    *extent = consumeNumber(name);
  }

  // The scaled form is a prefix that names the scales, and then an ordinary MFMA.
  u64 bits = plan.scaled ? join(inst.words[2], inst.words[3]) : inst.bits();
  u32 cbsz = field(bits, 10, 8), abid = field(bits, 14, 11), blgp = field(bits, 63, 61);
  for (unsigned which = 0; which < 2; ++which) {
    plan.factors[which] = factorType(name, which, which ? blgp : cbsz, chip);
    plan.factors[which].scaleShift =
        8 * bit(inst.bits(), 11 + which) + 16 * bit(inst.bits(), 59 + which);
  }
  Factor::Type type = plan.factors[0].type;
  bool isDouble = type == Factor::F64;
  plan.blocks = inst.dst.dwords * kLanes / (isDouble ? 2 : 1) / (plan.size * plan.size);
  plan.items = plan.depth * plan.size * plan.blocks / kLanes;
  plan.flushes = chip.arch == Arch::Gfx90a && (type == Factor::F16 || type == Factor::Bf16);
  for (unsigned which = 0; which < 2; ++which)
    if (inst.src[which].kind != Operand::Vector ||
        inst.src[which].dwords * 32 < plan.itemsOf(which) * plan.factors[which].bits)
      return false;
  layOut(plan);
  if (plan.sparse) {
    if (inst.src[2].kind != Operand::Vector)
      return false;
    plan.indexShift = cbsz % 4 ? 0 : abid * plan.items % 32;
    inst.addSource(std::exchange(inst.src[2], inst.dst));
  } else if (isDouble && chip.arch != Arch::Gfx90a) {
    plan.factors[0].negated = bit(blgp, 0);
    plan.factors[1].negated = bit(blgp, 1);
    plan.negatesSum = bit(blgp, 2);
  } else if (!isDouble && plan.items != 32) {
    setBroadcasts(plan, cbsz, abid, blgp);
  }

  inst.unit = Unit::Mfma;
  inst.passes = passesOf(plan, chip);
  inst.traits = CrossLane |
                (isDouble              ? DoublePrecision
                 : type == Factor::F32 ? 0u
                                       : NarrowInputs) |
                (isDouble && plan.size == 16 ? WideDouble : 0u);
  // Scales reach beyond the range of f32.
  inst.bind(isDouble ? executeDouble : plan.scaled ? execute<double> : execute<float>, plan);
  return true;
}

} // namespace tw::emulator
