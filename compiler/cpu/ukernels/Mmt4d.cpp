// The innermost loop of a matmul, for one tile that lives in registers. No state, no calls.
//
//   tile[i][j] += sum over s < steps and e < k0 of
//                 rows[i][s * lhsStep + e] * rhs[s * rhsStep + j * k0 + e]
//
// Each row has a pointer of its own, so the left operand may be packed, lie in place, or be a
// convolution's window. In each pass of its loop it also prefetches a few addresses, `apart` bytes
// apart from `ahead` on, and moves that on by `aheadStep` bytes. Tiles are always whole. The caller
// inlines the function, which keeps `tile` in registers and drops the rows and vectors that it
// never reads.
//
// With TW_PORTABLE each x86 dot-product instruction is replaced by its definition in plain C++.
#include <stdint.h>
#if TW_BUILD_neon
#include <arm_neon.h>
#endif

#include "Prefetches.h"

#define TW_INLINE [[gnu::always_inline]] inline

namespace {

#if TW_BUILD_avx512
constexpr int vectorBytes = 64;
#define TW_X86(name) __builtin_ia32_##name##512
#elif TW_BUILD_avx2
constexpr int vectorBytes = 32;
#define TW_X86(name) __builtin_ia32_##name##256
#else
constexpr int vectorBytes = 16;
#endif

using U8 = uint8_t;
using I8 = int8_t;
using I16 = int16_t;
using I32 = uint32_t; // accumulators wrap
using BF16 = uint16_t;
using F16 = _Float16;
using F32 = float;
using F64 = double;

template <typename T, int Lanes>
using Vector = T __attribute__((ext_vector_type(Lanes)));
template <typename T>
using Register = Vector<T, vectorBytes / sizeof(T)>;

template <typename T>
TW_INLINE T load(const void *from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

template <typename T, typename From>
TW_INLINE Register<T> as(From value) {
  return __builtin_bit_cast(Register<T>, value);
}

/// One row at a time: its k0 terms are broadcast, and each lane holds one column's k0 terms.
template <typename Acc>
struct ByRow {
  static constexpr int height = 1, lanes = vectorBytes / sizeof(Acc);
  using AccVector = Register<Acc>;

  TW_INLINE static AccVector left(const void *row, const void *) { return load<Acc>(row); }
  TW_INLINE static AccVector right(const void *columns) { return load<AccVector>(columns); }
  TW_INLINE static AccVector gather(AccVector row, AccVector) { return row; }
  TW_INLINE static AccVector rowOf(AccVector acc, int) { return acc; }
};

/// The left operand has the accumulator's type; the right one is widened as it is loaded.
template <typename Acc, typename Stored>
struct Floats : ByRow<Acc> {
  using AccVector = Register<Acc>;

  TW_INLINE static AccVector right(const void *columns) {
    auto stored = load<Vector<Stored, ByRow<Acc>::lanes>>(columns);
    if constexpr (__is_same(Stored, BF16)) // the top half of an f32
      return as<F32>(__builtin_convertvector(stored, Register<I32>) << 16);
    else
      return __builtin_convertvector(stored, AccVector);
  }
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
    return __builtin_elementwise_fma(a, b, acc);
  }
};
using f64 = Floats<F64, F64>;
using f32 = Floats<F32, F32>;
using f16 = Floats<F32, F16>;
using bf16 = Floats<F32, BF16>;

#if !TW_BUILD_neon

/// Term `e` of each lane, widened.
template <typename T>
TW_INLINE Register<I32> term(Register<I32> packed, int e) {
  constexpr int bits = 8 * sizeof(T);
  Register<I32> top = packed << (32 - bits * (e + 1));
  return T(-1) < 0 ? as<I32>(as<int32_t>(top) >> (32 - bits)) : top >> (32 - bits);
}

template <typename Lhs, typename Rhs>
struct PlainDot : ByRow<I32> {
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
#pragma unroll
    for (int e = 0; e < int(4 / sizeof(Lhs)); ++e)
      acc += term<Lhs>(a, e) * term<Rhs>(b, e);
    return acc;
  }
};

/// Pairs of bf16 by two multiply-adds, which keep denormals.
struct bf16pairs : ByRow<F32> {
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
    auto high = [](AccVector pairs) { return as<F32>(as<I32>(pairs) & 0xffff0000); };
    auto low = [](AccVector pairs) { return as<F32>(as<I32>(pairs) << 16); };
    return __builtin_elementwise_fma(low(a), low(b),
                                     __builtin_elementwise_fma(high(a), high(b), acc));
  }
};

#if TW_PORTABLE

using i16 = PlainDot<I16, I16>;
using i16vnni = PlainDot<I16, I16>;
using i8vnni = PlainDot<U8, I8>;

struct bf16dot : ByRow<F32> {
  TW_INLINE static AccVector flush(AccVector x) {
    return __builtin_elementwise_abs(x) < 0x1p-126F ? 0 : x;
  }
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
    auto high = [](AccVector pairs) { return flush(as<F32>(as<I32>(pairs) & 0xffff0000)); };
    auto low = [](AccVector pairs) { return flush(as<F32>(as<I32>(pairs) << 16)); };
    acc = flush(__builtin_elementwise_fma(high(a), high(b), flush(acc)));
    return flush(__builtin_elementwise_fma(low(a), low(b), acc));
  }
};

#else

/// Unlike the 8-bit form, this instruction never saturates.
struct i16 : ByRow<I32> {
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
    acc += as<I32>(TW_X86(pmaddwd)(as<I16>(a), as<I16>(b)));
    // LLVM would regroup the additions of unrolled steps, and run out of registers.
    asm("" : "+v"(acc));
    return acc;
  }
};

struct i16vnni : ByRow<I32> {
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
    return as<I32>(TW_X86(vpdpwssd)(as<int>(acc), as<I16>(a), as<I16>(b)));
  }
};

struct i8vnni : ByRow<I32> {
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
    return as<I32>(TW_X86(vpdpbusd)(as<int>(acc), as<U8>(a), as<char>(b)));
  }
};

#if TW_BUILD_avx512
/// This flushes denormals, so the caller takes bf16pairs for values that could lead to any.
struct bf16dot : ByRow<F32> {
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
    return __builtin_ia32_dpbf16ps_512(acc, as<__bf16>(a), as<__bf16>(b));
  }
};
#endif

#endif // TW_PORTABLE

#else

struct i16mla : ByRow<I32> {
  TW_INLINE static AccVector left(const void *row, const void *) {
    return __builtin_convertvector(Vector<I16, lanes>(load<I16>(row)), AccVector);
  }
  TW_INLINE static AccVector right(const void *columns) {
    return __builtin_convertvector(load<Vector<I16, lanes>>(columns), AccVector);
  }
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
    return acc + a * b;
  }
};

struct i8dot : ByRow<I32> {
  TW_INLINE static AccVector multiplyAdd(AccVector a, AccVector b, AccVector acc) {
    return as<I32>(vdotq_s32(as<int32_t>(acc), as<I8>(b), as<I8>(a)));
  }
};

/// Two rows at a time. An instruction gives 2 x 2 sums of 8 terms, so four columns take two.
struct i8mm {
  static constexpr int height = 2, lanes = 4;
  struct AccVector {
    Register<int32_t> first, second;
  };
  struct Columns {
    Register<I8> first, second;
  };

  TW_INLINE static Register<I8> left(const void *upper, const void *lower) {
    return as<I8>(Register<uint64_t>{load<uint64_t>(upper), load<uint64_t>(lower)});
  }
  TW_INLINE static Columns right(const I8 *columns) {
    return {load<Register<I8>>(columns), load<Register<I8>>(columns + vectorBytes)};
  }
  TW_INLINE static AccVector gather(Register<I32> upper, Register<I32> lower) {
    return {as<int32_t>(__builtin_shufflevector(upper, lower, 0, 1, 4, 5)),
            as<int32_t>(__builtin_shufflevector(upper, lower, 2, 3, 6, 7))};
  }
  TW_INLINE static Register<I32> rowOf(AccVector acc, int row) {
    return as<I32>(row == 0 ? __builtin_shufflevector(acc.first, acc.second, 0, 1, 4, 5)
                            : __builtin_shufflevector(acc.first, acc.second, 2, 3, 6, 7));
  }
  TW_INLINE static AccVector multiplyAdd(Register<I8> a, Columns b, AccVector acc) {
    return {vmmlaq_s32(acc.first, a, b.first), vmmlaq_s32(acc.second, a, b.second)};
  }
};

#endif

template <typename Kind, int Depth, int Rows, int Vectors, typename Acc, typename Lhs, typename Rhs>
TW_INLINE void mmt4d(Acc *tile, const Lhs *const *rows, int64_t lhsStep, const Rhs *rhs,
                     int64_t rhsStep, int64_t steps, const char *ahead, int64_t apart,
                     int64_t aheadStep) {
  constexpr int height = Kind::height, groups = (Rows + height - 1) / height,
                unrolled = tw::cpu::stepsPerPass;
  auto upper = [](int group) { return group * height; };
  auto lower = [](int group) { return group * height + 1 < Rows ? group * height + 1 : Rows - 1; };
  auto place = [&](int row, int j) { return tile + (row * Vectors + j) * Kind::lanes; };

  const Lhs *lhs[Rows];
  typename Kind::AccVector acc[groups][Vectors];
#pragma unroll
  for (int i = 0; i < Rows; ++i)
    lhs[i] = rows[i];
#pragma unroll
  for (int n = 0; n < groups * Vectors; ++n)
    acc[n / Vectors][n % Vectors] =
        Kind::gather(load<Register<Acc>>(place(upper(n / Vectors), n % Vectors)),
                     load<Register<Acc>>(place(lower(n / Vectors), n % Vectors)));

  auto take = [&](int64_t step) __attribute__((always_inline)) {
    decltype(Kind::right(rhs)) columns[Vectors];
#pragma unroll
    for (int j = 0; j < Vectors; ++j)
      columns[j] = Kind::right(rhs + step * rhsStep + j * Kind::lanes * Depth);
#pragma unroll
    for (int g = 0; g < groups; ++g) {
      auto terms = Kind::left(lhs[upper(g)] + step * lhsStep, lhs[lower(g)] + step * lhsStep);
#pragma unroll
      for (int j = 0; j < Vectors; ++j)
        acc[g][j] = Kind::multiplyAdd(terms, columns[j], acc[g][j]);
    }
  };
  int64_t whole = steps & -unrolled;
#pragma nounroll
  for (int64_t step = 0; step < whole; step += unrolled, ahead += aheadStep) {
#pragma unroll
    for (int u = 0; u < unrolled; ++u) {
      if (u < tw::cpu::prefetchesPerPass(vectorBytes, Vectors))
        __builtin_prefetch(ahead + u * apart, 0, 2);
      take(step + u);
    }
  }
#pragma nounroll
  for (int64_t step = whole; step < steps; ++step)
    take(step);

#pragma unroll
  for (int n = 0; n < Rows * Vectors; ++n) {
    Register<Acc> row = Kind::rowOf(acc[n / Vectors / height][n % Vectors], n / Vectors % height);
    __builtin_memcpy(place(n / Vectors, n % Vectors), &row, sizeof row);
  }
}

} // namespace

#define TW_VARIANT(registers, kind, rows, vectors)                                                 \
  extern "C" void tw_mmt4d_##registers##_##kind##_##rows##x##vectors##v(                           \
      kind##Acc *tile, const kind##Lhs *const *lhs, int64_t lhsStep, const kind##Rhs *rhs,         \
      int64_t rhsStep, int64_t steps, const char *ahead, int64_t apart, int64_t aheadStep) {       \
    mmt4d<kind, kind##Depth, rows, vectors>(tile, lhs, lhsStep, rhs, rhsStep, steps, ahead, apart, \
                                            aheadStep);                                            \
  }
#define TW_KIND(registers, kind, feature, Lhs_, Rhs_, Acc_, depth)                                 \
  using kind##Lhs = Lhs_;                                                                          \
  using kind##Rhs = Rhs_;                                                                          \
  using kind##Acc = Acc_;                                                                          \
  constexpr int kind##Depth = depth;                                                               \
  TW_TILES_##registers(TW_VARIANT, kind)
#define TW_WANTS(registers) TW_BUILD_##registers
#include "Tiles.def"
