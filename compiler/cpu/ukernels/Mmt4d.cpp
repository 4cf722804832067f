// The innermost loop of a matrix product, for one tile that lives in registers. No state, no calls.
//
//   out[i][j] (+)= sum over s < steps and e < K0 of lhs[s][i][e] * rhs[s][j][e]
//
// K0 is 1 for floats and 2 for 16-bit integers. `lhs` is dense. Rows of `out` and steps of `rhs`
// are the given numbers of elements apart. Tiles are always whole: the caller pads the edges.
#include <stdint.h>

namespace {

enum Isa { avx2, avx512 };
constexpr int vectorBytes = TW_ISA == avx512 ? 64 : 32;

template <typename T, int Lanes>
using Vector = T __attribute__((ext_vector_type(Lanes)));

template <typename T>
[[gnu::always_inline]] inline T load(const void *from) {
  T value;
  __builtin_memcpy(&value, from, sizeof value);
  return value;
}

/// The left operand is packed in the accumulator's type; the right one is widened as it is loaded.
template <typename Wide, typename Stored>
struct Floats {
  using Accumulator = Wide;
  using Lhs = Wide;
  using Rhs = Stored;
  static constexpr int depth = 1, lanes = vectorBytes / sizeof(Wide);
  using Register = Vector<Wide, lanes>;

  [[gnu::always_inline]] static Register loadRhs(const Rhs *from) {
    auto stored = load<Vector<Stored, lanes>>(from);
    if constexpr (__is_same(Stored, uint16_t)) // bf16 is the top half of an f32
      return __builtin_bit_cast(Register, __builtin_convertvector(stored, Vector<uint32_t, lanes>)
                                              << 16);
    else
      return __builtin_convertvector(stored, Register);
  }
  [[gnu::always_inline]] static Register multiplyAdd(Register a, Register b, Register sum) {
    return __builtin_elementwise_fma(a, b, sum);
  }
};

/// Pairs of 16-bit integers. Unlike the 8-bit form, this instruction never saturates.
struct i16 {
  using Accumulator = uint32_t;
  using Lhs = int16_t;
  using Rhs = int16_t;
  static constexpr int depth = 2, lanes = vectorBytes / 4;
  using Register = Vector<uint32_t, lanes>;

  [[gnu::always_inline]] static Register loadRhs(const Rhs *from) { return load<Register>(from); }
  [[gnu::always_inline]] static Register multiplyAdd(Register a, Register b, Register sum) {
    using Pairs = Vector<int16_t, 2 * lanes>;
    auto x = __builtin_bit_cast(Pairs, a), y = __builtin_bit_cast(Pairs, b);
#ifdef __AVX512BW__
    return sum + __builtin_bit_cast(Register, __builtin_ia32_pmaddwd512(x, y));
#else
    return sum + __builtin_bit_cast(Register, __builtin_ia32_pmaddwd256(x, y));
#endif
  }
};

using f64 = Floats<double, double>;
using f32 = Floats<float, float>;
using f16 = Floats<float, _Float16>;
using bf16 = Floats<float, uint16_t>;

template <typename Kind, int Rows, int Vectors>
[[gnu::always_inline]] inline void
mmt4d(typename Kind::Accumulator *out, int64_t outStride, const typename Kind::Lhs *lhs,
      const typename Kind::Rhs *rhs, int64_t rhsStride, int64_t steps, int64_t accumulate) {
  using Register = typename Kind::Register;
  Register sums[Rows][Vectors] = {};
  if (accumulate) {
#pragma unroll
    for (int i = 0; i < Rows * Vectors; ++i)
      sums[i / Vectors][i % Vectors] =
          load<Register>(out + i / Vectors * outStride + i % Vectors * Kind::lanes);
  }
#pragma unroll 2
  for (int64_t step = 0; step < steps; ++step, lhs += Rows * Kind::depth, rhs += rhsStride) {
    Register row[Vectors];
#pragma unroll
    for (int j = 0; j < Vectors; ++j)
      row[j] = Kind::loadRhs(rhs + j * Kind::lanes * Kind::depth);
#pragma unroll
    for (int i = 0; i < Rows; ++i) {
      Register element = load<typename Kind::Accumulator>(lhs + i * Kind::depth);
#pragma unroll
      for (int j = 0; j < Vectors; ++j)
        sums[i][j] = Kind::multiplyAdd(element, row[j], sums[i][j]);
    }
  }
#pragma unroll
  for (int i = 0; i < Rows * Vectors; ++i)
    __builtin_memcpy(out + i / Vectors * outStride + i % Vectors * Kind::lanes,
                     &sums[i / Vectors][i % Vectors], sizeof(Register));
}

} // namespace

// A variant of another instruction set comes out empty, and nothing refers to it.
#define TW_VARIANT(isa, kind, rows, vectors)                                                       \
  extern "C" void tw_mmt4d_##isa##_##kind##_##rows##x##vectors##v(                                 \
      kind::Accumulator *out, int64_t outStride, const kind::Lhs *lhs, const kind::Rhs *rhs,       \
      int64_t rhsStride, int64_t steps, int64_t accumulate) {                                      \
    if constexpr ((isa) == TW_ISA)                                                                 \
      mmt4d<kind, rows, vectors>(out, outStride, lhs, rhs, rhsStride, steps, accumulate);          \
  }
#define TW_TILE(isa, rows, vectors)                                                                \
  TW_VARIANT(isa, f64, rows, vectors)                                                              \
  TW_VARIANT(isa, f32, rows, vectors)                                                              \
  TW_VARIANT(isa, f16, rows, vectors)                                                              \
  TW_VARIANT(isa, bf16, rows, vectors)                                                             \
  TW_VARIANT(isa, i16, rows, vectors)
#include "Tiles.def"
